//! What a gate is told of the active revision, and what is kept of its findings.

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::cluster::{arguments, container_status, set_status, variable};
use super::sim::Sim;
use crate::evidence::findings;
use crate::names::pod_hash_in;
use crate::objects::named;

fn gating(sim: &mut Sim, changes: &Value) -> Pod {
    sim.edit(changes);
    sim.run_until(Sim::gate_is_running);
    sim.gate_pod().clone()
}

fn end_gate(sim: &mut Sim, code: i32, status: &Value) {
    let state = json!({"terminated": {"exitCode": code, "message": status.to_string()}});
    set_status(sim.gate_pod(), container_status("gate", &state, &Value::Null));
    if code == 0 {
        sim.admitted.insert(sim.wanted());
    }
    sim.settle();
}

fn has_record(sim: &Sim, revision: &str) -> bool {
    let exists = |it| named(&sim.world.config_maps, &sim.world.owner.record_name(it)).is_some();
    exists(revision) && exists(pod_hash_in(revision))
}

#[test]
fn a_gate_gets_the_active_revisions_record_and_the_owners_bounds() {
    let bounds = json!({"rollout": {"compare": {"expect": "Similar", "maxDivergence": 0.2}}});
    let mut sim = Sim::new(&json!({}));
    let first = gating(&mut sim, &bounds);
    assert_eq!(variable(&first, "PENSTOCK_BASELINE"), None);
    assert!(!arguments(&first).join(" ").contains("--expect"));
    sim.settle();

    let record = sim.world.owner.record_name(pod_hash_in(&sim.wanted()));
    assert!(json!(sim.last_server()).to_string().contains(&record));
    // The same pods serve another policy, and then the first again.
    for sampling in [json!({"topK": 5}), Value::Null] {
        sim.edit(&json!({"sampling": sampling}));
        sim.settle();
    }
    let record = sim.world.owner.record_name(&sim.wanted());
    let next = gating(&mut sim, &json!({"model": {"uri": "hf://owner/other"}}));
    assert!(json!(next).to_string().contains(&record));
    assert!(arguments(&next).join(" ").contains("--expect Similar --max-divergence 0.2"));
    sim.settle();

    sim.world.config_maps.clear();
    let unrecorded = gating(&mut sim, &json!({"sampling": {"topK": 6}}));
    assert!(!arguments(&unrecorded).join(" ").contains("--expect"));
}

#[test]
fn another_file_of_one_repository_is_the_same_model() {
    for (old, new, is_same) in [
        ("hf://a/b:Q8_0", "hf://a/b@main/b-q4.gguf", true),
        ("hf://a/b", "hf://a/bb", false),
        ("oci://r.io:5000/a/b:q8", "oci://r.io:5000/a/b:q4", true),
        ("oci://r.io:5000/a/b:q8", "oci://r.io:5000/a/c:q8", false),
        ("pvc://models/a.gguf", "pvc://models/b.gguf", false),
    ] {
        let (mut sim, _) = Sim::settled(&json!({"model": {"uri": old}}));
        let gate = gating(&mut sim, &json!({"model": {"uri": new}}));
        assert_eq!(variable(&gate, "PENSTOCK_SAME_MODEL"), Some(&*is_same.to_string()), "{new}");
    }
}

#[test]
fn a_gate_is_told_which_tenants_can_call() {
    let mut sim =
        Sim::new(&json!({"apiKeysSecret": "keys", "tenants": [{"name": "a"}, {"name": "b"}]}));
    sim.keyless.insert("a");
    sim.settle();
    let gate = gating(&mut sim, &json!({"apiKeysSecret": "kyes"}));
    assert_eq!(variable(&gate, "PENSTOCK_TENANTS_WITH_KEYS"), Some("b"));

    let check = json!({"prompt": "a", "contains": "b", "tenant": "c"});
    sim.edit(&json!({"rollout": {"checks": [check]}}));
    sim.settle();
    sim.assert_says(r#"spec.rollout.checks[0].tenant: "c" is no tenant"#);
}

#[test]
fn the_figures_and_what_is_unproved_reach_the_status_and_outlive_a_return() {
    let (mut sim, _) = Sim::serving(1);
    gating(&mut sim, &json!({"sampling": {"topK": 5}}));
    let figures = json!({"result": "Similar", "expect": "Similar", "meanDivergence": 0.004});
    let status = json!({"summary": "pass", "unproved": ["sampling.topK"], "comparison": figures});
    end_gate(&mut sim, 0, &status);
    assert_eq!(json!(sim.world.status.gate)["comparison"], figures);
    let compared = sim.events.iter().find(|it| it.reason == "Compared").unwrap();
    assert!(compared.note.ends_with("Similar (expected: Similar); mean KL divergence 0.004."));

    for sampling in [Value::Null, json!({"topK": 5})] {
        sim.edit(&json!({"sampling": sampling}));
        sim.settle();
    }
    assert_eq!(sim.world.status.gate.as_ref().unwrap().unproved, ["sampling.topK"]);
    assert!(sim.condition("GatePassed").message.ends_with("Unproved: sampling.topK."));
}

#[test]
fn a_record_is_kept_only_for_a_revision_that_is_admitted() {
    let (mut sim, old) = Sim::serving(1);
    sim.gate_exits.push_back(1);
    sim.use_model("hf://owner/other");
    sim.settle();
    let new = sim.wanted();
    assert!(has_record(&sim, &old) && !has_record(&sim, &new));
    sim.override_gate(&new);
    sim.settle();
    assert!(has_record(&sim, &old) && has_record(&sim, &new));

    for number in 0..10 {
        sim.use_model(&format!("hf://owner/repo{number}"));
        sim.settle();
    }
    assert!(!has_record(&sim, &old) && !has_record(&sim, &new));
    assert!(sim.world.status.passes.iter().all(|pass| has_record(&sim, &pass.revision)));
}

#[test]
fn a_record_is_no_part_of_a_report() {
    let log = "{\"version\":1}\nproved    compare\n  moved a\nreported  b\nfailed    c\n";
    assert_eq!(findings(log), "failed    c\nreported  b");
}

#[test]
fn a_gate_that_keeps_crashing_says_so_and_ends() {
    let (mut sim, old) = Sim::serving(1);
    sim.gate_exits = [101, 2, 3, 139].into();
    sim.use_model("hf://owner/other");
    sim.settle();
    while sim.wait().is_some() {
        sim.settle();
    }
    assert_eq!((sim.state(), sim.gates_run), (("Stalled", "GateCrashed"), 5));
    sim.assert_says("The gate itself crashed 3 times");
    assert_eq!(sim.world.status.last_failure.as_ref().unwrap().reason, "GateCrashed");
    assert_eq!((sim.traffic(), sim.event_reasons().pop()), (vec![&*old], Some("GateCrashed")));
    sim.rerun();
    sim.settle();
    assert_eq!(sim.traffic(), [sim.wanted()]);
}

#[test]
fn the_gate_goes_through_a_gateway_and_waits_for_one() {
    let mut sim = Sim::new(&json!({}));
    let gate = gating(&mut sim, &json!({"gateway": {}}));
    let gateway = sim.world.gateways().next().unwrap();
    assert_eq!(arguments(&gate)[2], format!("http://{}:8080", super::cluster::address(gateway)));
    sim.settle();
    assert_eq!(sim.assignment().gate.as_ref().unwrap().target, None);

    sim.edit(&json!({"sampling": {"topK": 5}}));
    for _ in 0..5 {
        sim.world.pods.retain(|pod| !json!(pod).to_string().contains("penstock-gateway"));
        sim.reconcile();
    }
    sim.assert_says("The gate goes through the gateway. No gateway pod is ready.");
    sim.settle();
    assert_eq!(sim.traffic(), [sim.wanted()]);
}

#[test]
fn every_pod_runs_the_image_and_the_adapters_that_the_download_saw() {
    let mut sim = Sim::new(&json!({"server": {"args": ["--lora", "hf://a/$(B)"]}}));
    sim.image_id = "docker.io/library/penstock@sha256:1".into();
    sim.side_files = vec!["hf://a/b@1".into()];
    sim.run_until(|sim| !sim.world.pods.is_empty());
    let told = variable(sim.fetch_pod().unwrap(), "PENSTOCK_SERVE_ARGS");
    assert_eq!(
        told,
        Some(
            r#"["--policy","/etc/penstock/check/policy.yaml","--kv-unified","--lora","hf://a/$$(B)"]"#
        )
    );
    sim.run_until(Sim::has_a_server);
    sim.image_id = "docker.io/library/penstock@sha256:2".into();
    sim.edit(&json!({"replicas": 2}));
    sim.settle();
    for pod in &sim.world.pods {
        let image = pod.spec.as_ref().unwrap().containers[0].image.as_deref();
        assert_eq!(image, Some("penstock:1@sha256:1"));
    }
    assert_eq!(variable(sim.last_server(), "PENSTOCK_PINS"), Some(r#"["hf://a/b@1"]"#));
    assert!(sim.world.status.conditions.iter().all(|it| it.type_ != "ImageOutdated"));
}

#[test]
fn a_corrected_default_or_a_rerun_pins_the_image_afresh_and_one_loaded_by_hand_is_left() {
    let mut sim = Sim::new(&json!({}));
    sim.image_id = "penstock@sha256:1".into();
    sim.run_until(Sim::has_a_server);
    (sim.defaults.image, sim.gate_exits) = ("penstock:2".into(), [1].into());
    sim.settle();
    assert_eq!(sim.world.status.pins[0].pulled_image.as_deref(), Some("penstock:2@sha256:1"));
    sim.image_id = "docker.io/library/import-2027-01-01@sha256:3".into();
    sim.rerun();
    sim.settle();
    assert_eq!(sim.world.status.active_image.as_deref(), Some("penstock:2"));
}
