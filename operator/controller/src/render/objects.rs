//! The children around the pods: Deployments, the Service, disruption budgets and the keys' Secret.

use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use penstock_api::{DisruptionBudget, ServiceSettings, labels};
use serde_json::{Value, json};

use super::child::{Child, Kind, SETTINGS, add_missing, metadata};
use super::pod::{ADMIN_KEY, ADMIN_PORT, GATE_KEY, GATEWAY_ADMIN_KEY, GATEWAY_KEY, PORT};
use crate::names::{Owner, hash};

/// The pod template as it was first rendered, so that a newer operator restores that and no other.
const STORED_TEMPLATE: &str = "penstock.dev/blueprint";

pub fn stored_template(deployment: &Deployment) -> Option<Value> {
    serde_json::from_str(deployment.annotations().get(STORED_TEMPLATE)?).ok()
}

pub fn deployment(owner: &Owner, pod_hash: &str, mut template: Value, replicas: usize) -> Child {
    template.sort_all_objects();
    let mut metadata = metadata(owner, labels::SERVER);
    metadata["labels"][labels::POD_HASH] = pod_hash.into();
    metadata["annotations"][STORED_TEMPLATE] = template.to_string().into();
    let object = json!({
        "metadata": metadata,
        "spec": {
            "replicas": replicas,
            "selector": revision_selector(owner, pod_hash, labels::SERVER),
            "template": template,
        },
    });
    Child::new(Kind::Deployment, owner.deployment_name(pod_hash), owner, object)
}

pub fn revision_selector(owner: &Owner, pod_hash: &str, component: &str) -> Value {
    json!({"matchLabels": {
        labels::SERVICE: owner.label(),
        labels::POD_HASH: pod_hash,
        labels::COMPONENT: component,
    }})
}

/// `key_for` gives the key of each entry.
pub fn keys(owner: &Owner, key_for: impl Fn(&str) -> String) -> Child {
    let entries: Value = [ADMIN_KEY, GATE_KEY, GATEWAY_KEY, GATEWAY_ADMIN_KEY]
        .map(|name| (name, key_for(name)))
        .into_iter()
        .collect();
    let object = json!({"metadata": metadata(owner, labels::SERVER), "stringData": entries});
    Child::new(Kind::Secret, owner.keys_name(), owner, object)
}

/// It covers the pods with these hashes. A candidate's would count as lost, and hold up every drain.
pub fn budget(
    owner: &Owner,
    settings: &DisruptionBudget,
    pod_hashes: &[&str],
    go_together: bool,
) -> Child {
    let most = settings.max_unavailable.unwrap_or(1);
    let most = if go_together && most > 0 { json!("100%") } else { json!(most) };
    let promoted = json!([{"key": labels::POD_HASH, "operator": "In", "values": pod_hashes}]);
    let selector = json!({
        "matchLabels": server_labels(owner),
        "matchExpressions": (!pod_hashes.is_empty()).then_some(promoted),
    });
    budget_for(owner, owner.budget_name(), labels::SERVER, &selector, &most)
}

/// Gateways are few, so they go one at a time, however many servers may.
pub fn gateway_budget(owner: &Owner, settings: &DisruptionBudget) -> Child {
    let selector = json!({"matchLabels": gateway_labels(owner)});
    let most = settings.max_unavailable.unwrap_or(1).min(1);
    budget_for(owner, owner.gateway_budget_name(), labels::GATEWAY, &selector, &most.into())
}

fn budget_for(
    owner: &Owner,
    name: String,
    component: &str,
    selector: &Value,
    most: &Value,
) -> Child {
    let object = json!({
        "metadata": metadata(owner, component),
        "spec": {
            "maxUnavailable": most,
            "selector": selector,
            // A pod that serves nobody must not block a drain.
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        },
    });
    Child::new(Kind::PodDisruptionBudget, name, owner, object)
}

pub fn gateway_labels(owner: &Owner) -> Value {
    json!({labels::SERVICE: owner.label(), labels::COMPONENT: labels::GATEWAY})
}

fn serving_labels(owner: &Owner) -> Value {
    json!({labels::SERVICE: owner.label(), labels::SERVING: "true"})
}

fn server_labels(owner: &Owner) -> Value {
    let mut all = serving_labels(owner);
    all[labels::COMPONENT] = labels::SERVER.into();
    all
}

/// It leads to the servers' admin ports, and so to no model.
pub fn discovery(owner: &Owner) -> Child {
    let port = json!({"name": "http-admin", "protocol": "TCP", "port": ADMIN_PORT, "targetPort": ADMIN_PORT});
    let spec = json!({"type": "ClusterIP", "selector": server_labels(owner), "ports": [port]});
    let object = json!({"metadata": metadata(owner, labels::GATEWAY), "spec": spec});
    Child::new(Kind::Service, owner.discovery_name(), owner, object)
}

pub fn service(owner: &Owner, settings: &ServiceSettings, via_gateway: bool) -> Child {
    let mut metadata = metadata(owner, labels::SERVER);
    add_missing(&mut metadata["labels"], &settings.labels);
    add_missing(&mut metadata["annotations"], &settings.annotations);
    metadata["annotations"][SETTINGS] = hash(settings).into();
    let object = json!({
        "metadata": metadata,
        "spec": {
            "type": settings.r#type,
            "selector": if via_gateway { gateway_labels(owner) } else { serving_labels(owner) },
            "ports": [{
                "name": "http",
                "protocol": "TCP",
                "port": settings.port.unwrap_or(PORT),
                "targetPort": PORT,
            }],
        },
    });
    Child::new(Kind::Service, owner.service_name(), owner, object)
}

pub fn selector(owner: &Owner) -> String {
    format!("{}={},{}=true", labels::SERVICE, owner.label(), labels::SERVING)
}

pub fn url(owner: &Owner, settings: &ServiceSettings) -> String {
    let port = settings.port.unwrap_or(PORT);
    format!("http://{}.{}.svc:{port}", owner.service_name(), owner.namespace)
}
