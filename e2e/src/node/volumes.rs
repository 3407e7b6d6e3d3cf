//! A pod's volumes, as folders.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{KeyToPath, ServiceAccount, Volume};
use kube::ResourceExt;
use kube::api::PostParams;
use serde_json::json;

use super::environment::{Files, Source, pod_field};
use super::sandbox::Sandbox;

/// Long enough that a token never needs renewing. It dies with its pod all the same.
const TOKEN_SECONDS: u32 = 365 * 24 * 60 * 60;

pub fn folder(sandbox: &Sandbox, volume: &Volume) -> PathBuf {
    match &volume.persistent_volume_claim {
        Some(claim) => sandbox.node.site.state.claim(&sandbox.namespace, &claim.claim_name),
        None => sandbox.folder.join("volumes").join(&volume.name),
    }
}

/// Whether this is the volume through which the API server gives a pod its service account.
pub fn is_api_access(volume: &Volume) -> bool {
    volume.projected.is_some() && volume.name.starts_with("kube-api-access-")
}

/// Makes the pod's volumes, or brings them up to date.
pub async fn sync(sandbox: &Sandbox) -> Result<()> {
    for volume in sandbox.spec.volumes.iter().flatten() {
        let synced = sync_one(sandbox, volume).await;
        synced.with_context(|| format!("could not set up the volume {:?}", volume.name))?;
    }
    Ok(())
}

async fn sync_one(sandbox: &Sandbox, volume: &Volume) -> Result<()> {
    let folder = folder(sandbox, volume);
    fs::create_dir_all(&folder)?;
    let files = if let Some(map) = &volume.config_map {
        let files = Source::ConfigMap(&map.name).read(sandbox, map.optional).await?;
        select(files, map.items.as_deref(), map.optional)?
    } else if let Some(secret) = &volume.secret {
        let source = Source::Secret(secret.secret_name.as_deref().unwrap_or_default());
        select(
            source.read(sandbox, secret.optional).await?,
            secret.items.as_deref(),
            secret.optional,
        )?
    } else if let Some(downward) = &volume.downward_api {
        let mut files = Files::new();
        for item in downward.items.iter().flatten() {
            let field =
                item.field_ref.as_ref().context("the process node supports only fieldRef")?;
            files.insert(item.path.clone(), pod_field(sandbox, &field.field_path)?.into());
        }
        files
    } else if is_api_access(volume) {
        return grant_api_access(sandbox, &folder).await;
    } else if volume.empty_dir.is_some() || volume.persistent_volume_claim.is_some() {
        return Ok(());
    } else {
        bail!("the process node does not support its kind");
    };
    replace_contents(&folder, &files)
}

fn select(files: Files, items: Option<&[KeyToPath]>, optional: Option<bool>) -> Result<Files> {
    let Some(items) = items else { return Ok(files) };
    let mut selected = Files::new();
    for item in items {
        match files.get(&item.key) {
            Some(bytes) => drop(selected.insert(item.path.clone(), bytes.clone())),
            None if optional == Some(true) => {}
            None => bail!("there is no key {:?}", item.key),
        }
    }
    Ok(selected)
}

/// Each file changes at one stroke, so that a pod never reads half of one.
fn replace_contents(folder: &Path, files: &Files) -> Result<()> {
    for (name, bytes) in files {
        let path = folder.join(name);
        if fs::read(&path).ok().as_ref() != Some(bytes) {
            let draft = folder.with_extension("draft");
            fs::write(&draft, bytes)?;
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            fs::rename(draft, path)?;
        }
    }
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_file()
            && !files.contains_key(&*entry.file_name().to_string_lossy())
        {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

/// Writes a kubeconfig with a real token of the pod's service account, so that RBAC applies.
async fn grant_api_access(sandbox: &Sandbox, folder: &Path) -> Result<()> {
    let kubeconfig = folder.join("kubeconfig");
    if kubeconfig.exists() {
        return Ok(());
    }
    let request = serde_json::from_value(json!({"spec": {
        "audiences": [],
        "expirationSeconds": TOKEN_SECONDS,
        "boundObjectRef": {
            "apiVersion": "v1", "kind": "Pod", "name": sandbox.name, "uid": sandbox.pod.uid(),
        },
    }}))?;
    let account = sandbox.spec.service_account_name.as_deref().unwrap_or("default");
    let accounts = sandbox.api::<ServiceAccount>();
    let answer = accounts.create_token_request(account, &PostParams::default(), &request).await?;
    let token = answer.status.context("the API server gave no token")?.token;
    sandbox.node.site.write_kubeconfig(&kubeconfig, &sandbox.namespace, &json!({"token": token}))
}
