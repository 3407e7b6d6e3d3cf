//! The `ConfigMap`s with a revision's record, which its replicas and the next gate read.

use penstock_api::labels;
use serde_json::json;

use super::child::{Child, Kind, metadata};
use super::pod::Volumes;
use crate::names::{Owner, pod_hash_in};

const FOLDER: &str = "/etc/penstock-record";
const ENTRY: &str = "record.json";

/// The next gate needs that of the very revision. Pods outlive policies, so they mount a copy that
/// is named after their hash.
pub fn records(owner: &Owner, revision: &str, text: &str) -> [Child; 2] {
    let object = json!({"metadata": metadata(owner, labels::GATE), "data": {ENTRY: text}});
    [pod_hash_in(revision), revision].map(|subject| {
        Child::new(Kind::ConfigMap, owner.record_name(subject), owner, object.clone())
    })
}

/// Gives the path of the file, which may be absent.
pub(super) fn mount(owner: &Owner, subject: &str, volumes: &mut Volumes) -> String {
    let source = json!({"configMap": {"name": owner.record_name(subject), "optional": true}});
    volumes.add("record", FOLDER, true, source);
    format!("{FOLDER}/{ENTRY}")
}
