//! The Node objects and their leases.

use anyhow::{Context, Result};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::status::now;
use super::{Node, seconds};

pub async fn register(node: &Node, name: &str, gpus: u32, log_port: u16) -> Result<()> {
    // Nothing enforces requests, so only GPUs are made scarce.
    let resources = json!({"cpu": "256", "memory": "1Ti", "ephemeral-storage": "1Ti", "pods": "250", "nvidia.com/gpu": gpus.to_string()});
    let object = serde_json::from_value(json!({
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"},
        },
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "addresses": [{"type": "InternalIP", "address": node.site.addresses.host()}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": log_port}},
            "conditions": [ready()],
        },
    }))?;
    let nodes = Api::<v1::Node>::all(node.client.clone());
    nodes.create(&PostParams::default(), &object).await.context("could not register the node")?;
    Ok(())
}

pub async fn heartbeat(node: &Node, names: &[String]) {
    loop {
        for name in names {
            if let Err(error) = beat(node, name).await {
                eprintln!("renewing the lease of {name}: {error}");
            }
        }
        sleep(seconds(10)).await;
    }
}

async fn beat(node: &Node, name: &str) -> kube::Result<()> {
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name},
        "spec": {
            "holderIdentity": name,
            "leaseDurationSeconds": 40,
            "renewTime": MicroTime(Timestamp::now()),
        },
    });
    let leases = Api::<Lease>::namespaced(node.client.clone(), "kube-node-lease");
    leases.patch(name, &PatchParams::apply(name), &Patch::Apply(lease)).await?;

    // The node is marked unready when its machine has slept, and only the node can undo that.
    let status = Patch::Strategic(json!({"status": {"conditions": [ready()]}}));
    let nodes = Api::<v1::Node>::all(node.client.clone());
    nodes.patch_status(name, &PatchParams::default(), &status).await.map(drop)
}

fn ready() -> Value {
    json!({
        "type": "Ready",
        "status": "True",
        "reason": "ProcessNodeReady",
        "message": "a test fixture that runs pods as plain processes",
        "lastHeartbeatTime": now(),
    })
}
