//! The Job that runs `penstock pull`, on no GPU.

use penstock_api::{InferenceServiceSpec, labels};
use serde_json::json;

use super::child::{Child, metadata};
use super::pod::{ADMIN_PORT, SUMMARY_FILE, Volumes, job, variable};
use super::source;
use crate::defaults::Listen;
use crate::names::Owner;

pub fn fetch_job(
    owner: &Owner,
    spec: &InferenceServiceSpec,
    name: &str,
    image: &str,
    listen: Listen,
) -> Child {
    let address = match listen {
        Listen::AllIpv6 => format!("[{}]:{ADMIN_PORT}", listen.host()),
        Listen::AllIpv4 | Listen::PodIp => format!("{}:{ADMIN_PORT}", listen.host()),
    };
    let model = source::argument(&spec.model.uri);
    let mut args =
        vec!["pull", &model, "--summary-file", SUMMARY_FILE, "--progress-address", &address];
    match (&spec.model.cache, spec.model.quantize) {
        // With no shared cache, whatever it downloaded would go with its pod.
        (None, _) => args.push("--pin-only"),
        (Some(_), Some(quantization)) => args.extend(["--quantize", quantization.name()]),
        (Some(_), None) => {}
    }
    // A conversion holds whole tensors, so it may use what a server may.
    let limits = spec.pod.resources.as_ref().map(|it| &it.limits);
    let memory = if args.contains(&"--quantize") {
        json!(limits.and_then(|it| it.get("memory")))
    } else {
        json!("1Gi")
    };
    let container = json!({
        "name": labels::FETCH,
        "image": image,
        "command": ["penstock"],
        "args": args,
        "env": [variable("PENSTOCK_SERVE_ARGS", &json!(spec.server.args).to_string())],
        "resources": {
            "requests": {"cpu": "100m", "memory": "128Mi"},
            "limits": {"cpu": "2", "memory": memory},
        },
    });

    // A claim binds where its first pod runs, and may attach to one node only. So the Job goes
    // where the servers may, and beside those that there are.
    let servers = json!({labels::SERVICE: owner.label(), labels::COMPONENT: labels::SERVER});
    let beside =
        json!({"labelSelector": {"matchLabels": servers}, "topologyKey": source::SAME_NODE});
    let affinity = json!({
        "nodeAffinity": spec.pod.affinity.as_ref().map(|it| &it.node_affinity),
        "podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 100, "podAffinityTerm": beside},
        ]},
    });
    let template = source::reading_pod(owner, spec, container, Volumes::default(), affinity);
    job(owner, name, &metadata(owner, labels::FETCH), template)
}
