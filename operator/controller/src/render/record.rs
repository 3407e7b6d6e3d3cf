//! The `ConfigMap` with a revision's record, which its replicas and the next gate read.

use penstock_api::labels;
use serde_json::json;

use super::child::{Child, Kind, metadata};
use super::pod::Volumes;
use crate::names::Owner;

const FOLDER: &str = "/etc/penstock-record";
const ENTRY: &str = "record.json";

pub fn record(owner: &Owner, pod_hash: &str, text: &str) -> Child {
    let mut metadata = metadata(owner, labels::GATE);
    metadata["labels"][labels::POD_HASH] = pod_hash.into();
    let object = json!({"metadata": metadata, "data": {ENTRY: text}});
    Child::new(Kind::ConfigMap, owner.record_name(pod_hash), owner, object)
}

/// Gives the path of the file, which may be absent.
pub(super) fn mount(owner: &Owner, pod_hash: &str, volumes: &mut Volumes) -> String {
    let source = json!({"configMap": {"name": owner.record_name(pod_hash), "optional": true}});
    volumes.add("record", FOLDER, true, source);
    format!("{FOLDER}/{ENTRY}")
}
