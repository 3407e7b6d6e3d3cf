//! Running Penstock: the chart, its monitoring, and what `config/` ships.

mod chart;
mod dist;
mod election;
mod health;
mod manual;
mod monitoring;
mod release;
mod samples;
mod selectors;
mod together;
mod upgrade;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use penstock_e2e::repository;
use serde_json::Value;

pub use self::release::Release;
pub use self::selectors::pool_members;
use crate::harness::CLUSTER;

/// The path that one of `scripts/` prints, once it has installed what is there.
fn installed(script: &str, args: &[&str]) -> PathBuf {
    let mut command = Command::new(repository().join("scripts").join(script));
    let output = command.args(args).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{script} failed");
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

fn documents(yaml: &str) -> Vec<Value> {
    let documents = serde_yaml::Deserializer::from_str(yaml);
    documents.map(|it| serde::Deserialize::deserialize(it).unwrap()).collect()
}

/// One of the samples for other autoscalers.
fn autoscaler_sample(name: &str) -> Value {
    let path = repository().join("config/autoscalers").join(name);
    documents(&std::fs::read_to_string(path).unwrap()).remove(0)
}

/// The chart's objects, as the shared cluster's release would have them with these values.
fn rendered(values: &Value) -> anyhow::Result<Vec<Value>> {
    let namespace = format!("--namespace={}", penstock_e2e::demo::OPERATOR_NAMESPACE);
    let values = format!("--set-json={values}");
    let args = ["template", "penstock", "charts/penstock", &namespace, &values];
    Ok(documents(&CLUSTER.run("helm", &args)?))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}
