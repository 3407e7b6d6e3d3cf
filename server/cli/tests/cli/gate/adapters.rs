//! The proofs of a declared and a locked `lora`, which need a server with adapters.

use penstock_testkit::{Encoding, TinyModel};
use serde_json::json;

use super::Service;
use crate::support::text;

const POLICY: &str = "
sampling: {lora: [{id: 0, scale: 0.5}]}
tenants: [{name: a, sampling: {lora: [{id: 1, scale: 1}]}, locked: [lora]}]";
const CHECKS: [&str; 3] = ["sampling.lora", "tenants.a.locked.lora", "tenants.a.sampling.lora"];

#[test]
fn a_declared_adapter_is_proved_and_one_that_is_not_applied_fails() {
    let model = TinyModel::random(1);
    let adapters = [2, 3].map(|seed| model.adapter(seed).gguf().temp());
    let flags = ["--lora", text(&adapters[0]), "--lora", text(&adapters[1])];
    let service = Service::with_flags(model.temp_gguf(Encoding::Q8_0), POLICY, &flags);
    assert_eq!(service.gate_lying(&CHECKS, |_| {}).exits(0).named("proved"), CHECKS);

    let another_default = service.gate_lying(&CHECKS[..1], |request| {
        request.body.entry("lora").or_insert(json!([{"id": 0, "scale": 0.4}]));
    });
    assert_eq!(another_default.exits(1).named("failed"), CHECKS[..1]);
}

#[test]
fn tenants_that_may_use_few_adapters_or_none_pass() {
    let model = TinyModel::random(1);
    let adapters = [2, 3].map(|seed| model.adapter(seed).gguf().temp());
    let flags = ["--lora", text(&adapters[0]), "--lora", text(&adapters[1])];
    let policy = "
sampling: {lora: [{id: 0, scale: 0.5}]}
tenants:
  - {name: a, sampling: {lora: [{id: 0, scale: 0}, {id: 1, scale: 1}], temperature: 0.5}, locked: [temperature]}
  - {name: b, adapters: [1]}
  - {name: c, adapters: []}";
    let service = Service::with_flags(model.temp_gguf(Encoding::Q8_0), policy, &flags);
    let proved =
        ["tenants.a.sampling.lora", "tenants.a.sampling.temperature", "tenants.b.sampling.lora"];
    let checks = [&proved[..], &["tenants.c.sampling.lora"]].concat();
    let run = service.gate_lying(&checks, |_| {}).exits(0);
    assert_eq!(run.named("proved"), proved, "{}", run.report);
}
