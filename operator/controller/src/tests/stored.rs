//! A resource as an earlier operator left it in a cluster.

use penstock_api::InferenceServiceStatus;
use serde_json::{Value, json};

use super::sim::Sim;
use crate::defaults::Defaults;
use crate::revision::{Declared, Revision};

#[test]
fn a_stored_resource_loses_no_field_and_names_the_revision_that_it_ran() {
    let text = include_str!("../../../../compat/stored/resource.yaml");
    let stored: Value = serde_yaml::from_str(text).unwrap();
    let status: InferenceServiceStatus = serde_json::from_value(stored["status"].clone()).unwrap();
    let written = json!(status);
    for (name, value) in stored["status"].as_object().unwrap() {
        assert_eq!(&written[name], value, "status.{name}");
    }

    // With other hashes, an upgrade of the operator would gate and replace every pod.
    let declared = Declared::read(&stored["spec"]).unwrap();
    let pin = status.pins.iter().find(|pin| pin.settings == declared.settings).unwrap();
    let defaults = Defaults { image: "a newer image".into(), ..Sim::new(&json!({})).defaults };
    assert_eq!(stored["status"]["activeRevision"], Revision::new(declared, pin, &defaults).name);
}
