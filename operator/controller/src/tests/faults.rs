//! Pods that do not start, and children that others change.

use kube::ResourceExt;
use serde_json::{Value, json};

use super::cluster::{CUT_MODEL, CUT_MODEL_ERROR, WRONG, container_status, set_status};
use super::sim::Sim;
use crate::world::Refusal;

fn change_deployment(sim: &mut Sim, change: impl FnOnce(&mut Value)) {
    let mut deployment = json!(sim.world.deployments[0]);
    change(&mut deployment);
    sim.world.deployments[0] = serde_json::from_value(deployment).unwrap();
}

#[test]
fn a_crashing_candidate_stalls_with_the_servers_own_error_and_then_gives_its_gpu_back() {
    let (mut sim, old) = Sim::serving(1);
    sim.use_model(CUT_MODEL);
    sim.run_until(|sim| sim.state().0 == "Stalled");
    assert!(sim.condition("Stalled").message.ends_with(&format!("code 1: {CUT_MODEL_ERROR}")));

    // The next restart, with another time in its log or a log in JSON, is no news.
    let message = CUT_MODEL_ERROR.trim_start_matches("error: ");
    let line = json!({"time": "12:00:21", "message": message, "fatal": true});
    for log in [format!("12:00:11 loading\n{CUT_MODEL_ERROR}"), format!("{{}}\n{line}\n")] {
        let last = json!({"terminated": {"exitCode": 1, "message": log}});
        set_status(sim.last_server(), container_status("server", &json!({"running": {}}), &last));
        assert!(!sim.reconcile());
    }

    let pod = sim.pod_names().pop();
    sim.settle();
    assert_eq!(
        (sim.state(), sim.replicas_of(&sim.wanted())),
        (("Stalled", "PodCrashing"), Some(0))
    );
    sim.assert_says(CUT_MODEL_ERROR);
    assert_eq!(sim.traffic(), [&old]);
    assert_eq!(sim.event_reasons(), ["ModelPinned", "PodCrashing"]);
    assert_eq!(sim.world.status.last_failure.unwrap().reason, "PodCrashing");
    assert_eq!(sim.evidence.map(|it| (it.server_pod, it.restarted)), Some((pod, true)));
}

#[test]
fn a_pod_that_was_killed_is_told_from_one_that_failed() {
    for (reason, advice) in [("OOMKilled", "spec.pod.resources"), ("Error", "startupSeconds")] {
        let mut sim = Sim::new(&json!({}));
        sim.run_until(Sim::has_a_server);
        let state =
            json!({"terminated": {"exitCode": 137, "reason": reason, "message": "loading"}});
        set_status(sim.last_server(), container_status("server", &state, &Value::Null));
        sim.reconcile();
        assert!(sim.condition("Stalled").message.ends_with(advice));
    }
}

#[test]
fn an_unschedulable_candidate_is_named_and_goes_on_when_there_is_room() {
    let (mut sim, old) = Sim::serving(1);
    sim.room = 1;
    sim.edit(&json!({"accelerator": {"type": "cuda"}}));
    sim.settle();
    assert_eq!(sim.state(), ("Reconciling", "Unschedulable"));
    sim.world.gpu_holders = vec!["trainer".into(), "pod-2".into()];
    sim.settle();
    sim.assert_says(
        "Insufficient nvidia.com/gpu. These pods hold nvidia.com/gpu: team/trainer, team/pod-2.",
    );
    sim.assert_says("set spec.rollout.strategy to Replace");
    let gate = sim.condition("GatePassed");
    assert!(gate.reason == "Inconclusive" && gate.message.contains("team/trainer"), "{gate:?}");
    assert_eq!(sim.traffic(), [&old]);
    sim.room = 2;
    sim.settle();
    assert_eq!(sim.traffic(), [sim.wanted()]);
}

#[test]
fn a_node_that_evicts_the_candidate_is_quoted_until_a_pod_is_ready() {
    let mut sim = Sim::new(&json!({}));
    sim.run_until(Sim::has_a_server);
    let mut evicted = sim.last_server().clone();
    evicted.metadata.name = Some("first".into());
    set_status(&mut evicted, json!({"phase": "Failed", "reason": "Evicted", "message": "no disk"}));
    sim.world.pods.push(evicted.clone());
    sim.reconcile();
    assert_eq!(sim.state(), ("Reconciling", "PodEvicted"));
    assert_eq!(
        sim.condition("Ready").message,
        "Pod first was ended by its node (Evicted): no disk"
    );

    sim.world.pods.pop();
    sim.settle();
    sim.world.pods.push(evicted);
    sim.reconcile();
    assert_eq!(sim.state(), ("Ready", "Serving"));
}

#[test]
fn a_quota_that_lets_no_pod_be_made_is_named() {
    let mut sim = Sim::new(&json!({}));
    sim.run_until(|sim| !sim.world.deployments.is_empty());
    let failure = json!({"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"});
    change_deployment(&mut sim, |it| it["status"] = json!({"conditions": [failure]}));
    sim.reconcile();
    assert_eq!(sim.state(), ("Reconciling", "PodRefused"));
    sim.assert_says("A server pod is refused: exceeded quota.");
}

#[test]
fn a_write_that_the_api_server_refuses_stalls_and_is_tried_again() {
    let mut sim = Sim::new(&json!({}));
    sim.world.refusal = Some(Refusal { message: "requests exceed limits".into(), revision: None });
    sim.reconcile_partly(|| false);
    assert_eq!(sim.state(), ("Stalled", "WriteRefused"));
    assert_eq!(sim.plan().actions.len(), 4);
}

#[test]
fn an_unreadable_spec_stalls_while_the_active_revision_stays_in_care() {
    let (mut sim, old) = Sim::serving(2);
    sim.edit(&json!({"server": {"fromTheFuture": true}}));
    sim.world.pods.clear();
    sim.settle();
    assert_eq!(sim.state(), ("Stalled", "InvalidSpec"));
    assert!(sim.condition("Stalled").message.starts_with("spec.server.fromTheFuture: "));
    assert_eq!(sim.traffic(), [&old; 2]);
}

#[test]
fn a_spec_too_large_for_the_status_to_keep_stalls_and_is_never_copied_there() {
    let (mut sim, old) = Sim::serving(1);
    let sampling = json!({"grammar": format!("root ::= \"{}\"", "a".repeat(60_000))});
    let tenants = ["a", "b", "c", "d", "e"].map(|it| json!({"name": it, "sampling": sampling}));
    sim.edit(&json!({"apiKeysSecret": "keys", "tenants": tenants}));
    sim.world.pods.clear();
    sim.settle();
    assert_eq!(sim.state(), ("Stalled", "InvalidSpec"));
    sim.assert_says("the status can keep 262144");
    assert_eq!(sim.traffic(), [&old]);
    sim.edit(&json!({"tenants": tenants[..4]}));
    sim.settle();
    assert_eq!(sim.state(), ("Ready", "Serving"));
}

#[test]
fn deleted_children_of_the_active_revision_return_though_the_spec_has_moved_on() {
    let (mut sim, old) = Sim::serving(2);
    let spec = sim.world.deployments[0].spec.clone();
    sim.edit(&json!({"reversePrompts": [WRONG], "model": {"uri": "hf://owner/other"}}));
    sim.settle();
    let world = &mut sim.world;
    (world.deployments, world.config_maps, world.pods, world.budgets) = Default::default();
    (world.service, sim.keys_match) = (None, None);
    sim.settle();
    assert_eq!(sim.traffic(), [&old; 2]);
    assert!(sim.world.deployments.iter().any(|it| it.spec == spec));
    assert!(sim.world.service.is_some() && sim.world.budgets.len() == 1);
}

#[test]
fn an_edit_to_our_fields_of_a_deployment_is_undone() {
    for (path, value) in [
        ("/spec/replicas", json!(9)),
        ("/spec/template/spec/containers/0/image", json!("other")),
        ("/spec/template/spec/containers/0/args/1", json!("--temp")),
        ("/spec/template/spec/containers/0/resources/limits/memory", json!("1G")),
    ] {
        let mut sim = Sim::new(&json!({"pod": {"resources": {"limits": {"memory": "1Gi"}}}}));
        sim.settle();
        let spec = sim.world.deployments[0].spec.clone();
        change_deployment(&mut sim, |it| *it.pointer_mut(path).unwrap() = value);
        sim.reconcile();
        assert_eq!(sim.world.deployments[0].spec, spec, "{path}");
    }
}

#[test]
fn sidecars_foreign_labels_and_respelled_values_are_no_drift() {
    let mut sim = Sim::new(&json!({"pod": {
        "resources": {"limits": {"cpu": "0.5", "memory": "1024Mi", "ephemeral-storage": "2e9"}},
        "env": [
            {"name": "EMPTY", "value": ""},
            {"name": "MIB", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory", "divisor": "1024Ki"}}},
        ],
    }}));
    sim.settle();
    change_deployment(&mut sim, |it| {
        it["metadata"]["labels"]["team"] = "a".into();
        let containers = &mut it["spec"]["template"]["spec"]["containers"];
        containers[0]["resources"]["limits"] =
            json!({"cpu": "500m", "memory": "1Gi", "ephemeral-storage": "2G"});
        containers[0]["env"][2] = json!({"name": "EMPTY"});
        containers[0]["env"][3]["valueFrom"]["resourceFieldRef"]["divisor"] = "1Mi".into();
        containers.as_array_mut().unwrap().insert(0, json!({"name": "mesh"}));
    });
    assert_eq!(sim.plan().actions, []);
}

#[test]
fn a_service_that_is_not_ours_is_left_alone() {
    let mut sim = Sim::new(&json!({}));
    let theirs = serde_json::from_value(json!({"metadata": {"name": "chat"}})).unwrap();
    sim.world.service.clone_from(&theirs);
    sim.settle();
    assert_eq!((sim.state(), &sim.world.service), (("Stalled", "NameTaken"), &theirs));
    sim.wait().unwrap();
    sim.world.service = None;
    sim.settle();
    assert_eq!(sim.state(), ("Ready", "Serving"));
}

#[test]
fn a_setting_that_leaves_the_spec_leaves_the_service() {
    let mut sim = Sim::new(&json!({"service": {"annotations": {"lb": "internal"}}}));
    let annotation =
        |sim: &Sim| sim.world.service.as_ref().unwrap().annotations().get("lb").cloned();
    sim.settle();
    assert_eq!(annotation(&sim).as_deref(), Some("internal"));
    sim.edit(&json!({"service": null}));
    sim.reconcile();
    assert_eq!((annotation(&sim), sim.state()), (None, ("Reconciling", "UpdatingService")));
}

#[test]
fn what_only_borrows_our_label_is_never_deleted() {
    fn theirs<K: serde::de::DeserializeOwned>() -> K {
        let metadata = json!({"name": "theirs", "labels": {"penstock.dev/service": "chat"}});
        serde_json::from_value(json!({"metadata": metadata})).unwrap()
    }
    let (mut sim, _) = Sim::serving(1);
    sim.world.config_maps.push(theirs());
    sim.world.deployments.push(theirs());
    sim.world.jobs.push(theirs());
    sim.world.claims.push(theirs());
    sim.world.budgets.insert(0, theirs());
    assert_eq!(sim.plan().actions, []);
}
