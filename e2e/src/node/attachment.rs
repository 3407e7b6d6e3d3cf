//! What keeps a pod at `ContainerCreating`, with the cause in its events alone: a claim that another
//! node has, or a volume whose source is missing.

use std::sync::Arc;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{Event, PersistentVolumeClaim, Pod};
use kube::api::PostParams;
use kube::{Resource, ResourceExt};
use serde_json::json;
use tokio::time::sleep;

use super::sandbox::Sandbox;
use super::status::now;
use super::{seconds, volumes};

/// Says whether they came before the pod was told to stop.
pub async fn wait_for_volumes(sandbox: &Sandbox) -> bool {
    let mut told = String::new();
    while !sandbox.is_stopping() {
        let (reason, error) = match attach(sandbox).await {
            Err(error) => ("FailedAttachVolume", error),
            Ok(()) => match volumes::sync(sandbox).await {
                Err(error) => ("FailedMount", error),
                Ok(()) => return true,
            },
        };
        let message = format!("{error:#}");
        if message != told && warn(sandbox, reason, &message).await.is_ok() {
            told = message;
        }
        sleep(seconds(1)).await;
    }
    false
}

/// A `ReadWriteOnce` claim stays on a node until the last pod that has it there has ended.
async fn attach(sandbox: &Sandbox) -> Result<()> {
    let claims =
        sandbox.spec.volumes.iter().flatten().filter_map(|it| it.persistent_volume_claim.as_ref());
    for name in claims.map(|it| &it.claim_name) {
        let modes = sandbox
            .api::<PersistentVolumeClaim>()
            .get(name)
            .await?
            .spec
            .and_then(|it| it.access_modes);
        if modes.iter().flatten().any(|mode| !mode.starts_with("ReadWriteOnce")) {
            continue;
        }
        let mut attached = sandbox.node.attached.lock().await;
        let users = attached.entry((sandbox.namespace.clone(), name.clone())).or_default();
        let pods = sandbox.node.pods.state();
        let running = |uid: &String| {
            pods.iter().find(|pod| pod.metadata.uid.as_ref() == Some(uid) && !has_ended(pod))
        };
        users.retain(|uid| running(uid).is_some());
        let is_elsewhere = |pod: &&Arc<Pod>| {
            pod.spec.as_ref().is_some_and(|it| it.node_name != sandbox.spec.node_name)
        };
        if let Some(other) = users.iter().filter_map(running).find(is_elsewhere) {
            bail!(
                "Multi-Attach error for the claim {name:?}: pod {} has it on another node",
                other.name_any()
            );
        }
        users.extend(sandbox.pod.uid());
    }
    Ok(())
}

fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|it| it.phase.as_deref()), Some("Succeeded" | "Failed"))
}

async fn warn(sandbox: &Sandbox, reason: &str, message: &str) -> Result<()> {
    let event = serde_json::from_value(json!({
        "metadata": {"generateName": "process-node-"},
        "involvedObject": sandbox.pod.object_ref(&()),
        "type": "Warning",
        "reason": reason,
        "message": message,
        "lastTimestamp": now(),
    }))?;
    sandbox.api::<Event>().create(&PostParams::default(), &event).await?;
    Ok(())
}
