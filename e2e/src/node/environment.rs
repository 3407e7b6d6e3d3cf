//! The variables that a container declares, and the objects that they and volumes read.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Container, EnvVarSource, Secret};
use kube::ResourceExt;

use super::sandbox::Sandbox;
use super::substitute::expand;

pub type Files = BTreeMap<String, Vec<u8>>;

/// A `ConfigMap` or a Secret in the pod's namespace, by name.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    ConfigMap(&'a str),
    Secret(&'a str),
}

impl Source<'_> {
    /// The object's entries. One that is optional and missing has none.
    pub async fn read(self, sandbox: &Sandbox, optional: Option<bool>) -> Result<Files> {
        let mut files = Files::new();
        let (text, binary) = match self {
            Self::ConfigMap(name) => match sandbox.api::<ConfigMap>().get_opt(name).await? {
                Some(map) => (map.data, map.binary_data),
                None if optional == Some(true) => return Ok(files),
                None => bail!("configmap {name:?} not found"),
            },
            Self::Secret(name) => match sandbox.api::<Secret>().get_opt(name).await? {
                Some(secret) => (None, secret.data),
                None if optional == Some(true) => return Ok(files),
                None => bail!("secret {name:?} not found"),
            },
        };
        files.extend(text.into_iter().flatten().map(|(key, text)| (key, text.into_bytes())));
        files.extend(binary.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)));
        Ok(files)
    }
}

pub async fn declared(
    sandbox: &Sandbox,
    container: &Container,
) -> Result<BTreeMap<String, String>> {
    ensure!(container.env_from.is_none(), "the process node does not support envFrom");
    let mut variables = BTreeMap::new();
    for variable in container.env.iter().flatten() {
        let value = match &variable.value_from {
            Some(source) => look_up(sandbox, source).await?,
            None => Some(expand(variable.value.as_deref().unwrap_or_default(), &variables)),
        };
        variables.extend(value.map(|value| (variable.name.clone(), value)));
    }
    Ok(variables)
}

async fn look_up(sandbox: &Sandbox, from: &EnvVarSource) -> Result<Option<String>> {
    let (source, key, optional) = if let Some(field) = &from.field_ref {
        return pod_field(sandbox, &field.field_path).map(Some);
    } else if let Some(entry) = &from.config_map_key_ref {
        (Source::ConfigMap(&entry.name), &entry.key, entry.optional)
    } else if let Some(entry) = &from.secret_key_ref {
        (Source::Secret(&entry.name), &entry.key, entry.optional)
    } else {
        bail!("the process node supports only fieldRef, configMapKeyRef and secretKeyRef");
    };
    let value = source.read(sandbox, optional).await?.remove(key);
    ensure!(value.is_some() || optional == Some(true), "{source:?} has no key {key:?}");
    Ok(value.map(String::from_utf8).transpose()?)
}

/// The downward API.
pub fn pod_field(sandbox: &Sandbox, path: &str) -> Result<String> {
    let pod = sandbox.latest();
    let entry = |prefix, map: &BTreeMap<String, String>| {
        let key = path.strip_prefix(prefix)?.strip_suffix("']")?;
        Some(map.get(key).cloned().unwrap_or_default())
    };
    let value = match path {
        "metadata.name" => Some(pod.name_any()),
        "metadata.namespace" => pod.namespace(),
        "metadata.uid" => pod.uid(),
        "spec.nodeName" => sandbox.spec.node_name.clone(),
        "spec.serviceAccountName" => sandbox.spec.service_account_name.clone(),
        "status.podIP" | "status.podIPs" => Some(sandbox.ip.to_string()),
        "status.hostIP" | "status.hostIPs" => Some(sandbox.node.site.addresses.host().to_string()),
        _ => entry("metadata.labels['", pod.labels())
            .or_else(|| entry("metadata.annotations['", pod.annotations())),
    };
    value.with_context(|| format!("the process node does not support the field {path}"))
}
