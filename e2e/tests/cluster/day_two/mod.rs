//! Mistakes that people make on a cluster, and what the systems around Penstock expect of it.

mod access;
mod edits;
mod endpoints;
mod nodes;
mod outage;
mod restore;
mod stuck;
mod upgrade;

use penstock_e2e::Endpoint;
use serde_json::{Value, json};

use crate::harness::Namespace;
use crate::service::{complete, give_keys, stock_models};

/// The tenants `a` and `b` have the keys `key-a` and `key-b`.
fn furnish(space: &Namespace) {
    stock_models(space);
    give_keys(space, &json!({"a": "key-a", "b": "key-b"}));
}

fn tenants(names: &str) -> Value {
    let list: Vec<_> = names.split_whitespace().map(|name| json!({"name": name})).collect();
    json!({"apiKeysSecret": "keys", "tenants": list})
}

fn is_refused(endpoint: Endpoint) -> bool {
    complete(endpoint, &json!({})).is_err_and(|error| format!("{error:#}").contains("401"))
}

#[track_caller]
fn assert_says(resource: &Value, words: &str) {
    let said = crate::service::message(resource, "Ready");
    assert!(said.contains(words), "{said}");
}

/// An admission policy of this `kind` for the pods that are made in the namespace.
fn admit_pods(space: &Namespace, kind: &str, mut spec: Value, selector: &Value) {
    let is_validating = kind.starts_with("Validating");
    let object = |kind: &str, spec: Value| {
        let version = if is_validating { "v1" } else { "v1beta1" };
        let version = format!("admissionregistration.k8s.io/{version}");
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": space.name}, "spec": spec})
    };
    spec["matchConstraints"] = json!({
        "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space.name}},
        "objectSelector": {"matchLabels": selector},
    });
    space.apply(&object(kind, spec));
    let mut binding = json!({"policyName": space.name});
    if is_validating {
        binding["validationActions"] = json!(["Deny"]);
    }
    space.apply(&object(&format!("{kind}Binding"), binding));
}
