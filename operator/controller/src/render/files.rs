//! The `ConfigMap`s by which pods serve without the operator, and by which it finds them again.

use k8s_openapi::api::core::v1::ConfigMap;
use penstock_api::{InferenceServiceStatus, labels};
use penstock_traffic::Assignment;
use serde_json::json;

use super::child::{Child, Kind, metadata};
use super::pod::Volumes;
use crate::names::Owner;
use crate::revision::PolicyFile;

const FOLDER: &str = "/etc/penstock/promoted";
const POLICY: &str = "policy.json";
const ASSIGNMENT: &str = "assignment.json";
const CHECKPOINT: &str = "status.json";

pub fn policy(owner: &Owner, pod_hash: &str, policy: &PolicyFile) -> Child {
    file(owner, owner.policy_name(pod_hash), labels::SERVER, POLICY, &json!(policy))
}

pub fn assignment(owner: &Owner, assignment: &Assignment) -> Child {
    file(owner, owner.assignment_name(), labels::GATEWAY, ASSIGNMENT, &json!(assignment))
}

pub fn checkpoint(owner: &Owner, status: &InferenceServiceStatus) -> Child {
    file(owner, owner.checkpoint_name(), labels::SERVER, CHECKPOINT, &json!(status))
}

pub fn read_checkpoint(map: &ConfigMap) -> Option<InferenceServiceStatus> {
    serde_json::from_str(map.data.as_ref()?.get(CHECKPOINT)?).ok()
}

fn file(
    owner: &Owner,
    name: String,
    component: &str,
    entry: &str,
    value: &serde_json::Value,
) -> Child {
    let mut value = value.clone();
    value.sort_all_objects();
    let object =
        json!({"metadata": metadata(owner, component), "data": {entry: value.to_string()}});
    Child::new(Kind::ConfigMap, name, owner, object)
}

/// Gives the path of the file, which is absent until the revision is promoted.
pub(super) fn mount_policy(owner: &Owner, pod_hash: &str, volumes: &mut Volumes) -> String {
    mount(&owner.policy_name(pod_hash), POLICY, volumes)
}

pub(super) fn mount_assignment(owner: &Owner, volumes: &mut Volumes) -> String {
    mount(&owner.assignment_name(), ASSIGNMENT, volumes)
}

fn mount(name: &str, entry: &str, volumes: &mut Volumes) -> String {
    volumes.add("promoted", FOLDER, true, json!({"configMap": {"name": name, "optional": true}}));
    format!("{FOLDER}/{entry}")
}
