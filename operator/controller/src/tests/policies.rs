//! Policies reach running pods, by way of the gate.

use k8s_openapi::jiff::SignedDuration;
use serde_json::{Value, json};

use super::cluster::{UNRUNNABLE, WRONG};
use super::sim::{OLD_IMAGE, Sim};

fn prompts(word: &str) -> Value {
    json!({"reversePrompts": [word]})
}

fn holds_a_candidate(sim: &Sim) -> bool {
    sim.world.reports.values().any(|report| report.candidate.is_some())
}

#[test]
fn a_policy_change_is_gated_on_a_running_pod_and_restarts_none_under_either_strategy() {
    for strategy in ["Surge", "Replace"] {
        let (mut sim, old) =
            Sim::settled(&json!({"replicas": 3, "rollout": {"strategy": strategy}}));
        let (pods, deployments) = (sim.pod_names(), sim.world.deployments.clone());
        sim.edit(&prompts("User:"));
        sim.run_until(Sim::gate_is_running);
        assert_eq!(sim.traffic(), [&old; 3]);
        sim.settle();
        assert_eq!(sim.traffic(), [&sim.wanted(); 3]);
        assert_eq!((sim.pod_names(), &sim.world.deployments), (pods, &deployments));
        assert_eq!(sim.event_reasons(), ["GateStarted", "GatePassed", "Promoted", "Serving"]);
        assert!(sim.fetches_run == 1 && !holds_a_candidate(&sim));
    }
}

#[test]
fn a_policy_that_fails_or_is_refused_is_withdrawn_and_new_pods_get_the_active_one() {
    for (word, reason) in [(WRONG, "GateFailed"), (UNRUNNABLE, "PolicyRefused")] {
        let (mut sim, old) = Sim::serving(1);
        sim.edit(&prompts(word));
        sim.edit(&json!({"replicas": 3}));
        sim.settle();
        assert_eq!((sim.state(), sim.traffic()), (("Stalled", "GateFailed"), vec![&*old; 3]));
        sim.assert_says(word);
        assert!(!holds_a_candidate(&sim) && sim.plan().actions.is_empty());
        assert_eq!(sim.world.status.last_failure.unwrap().reason, reason);
    }
}

#[test]
fn it_is_ready_only_once_every_pod_has_answered() {
    let (mut sim, old) = Sim::serving(2);
    let silent = sim.pod_names().remove(0);
    sim.servers.get_mut(&silent).unwrap().is_cut_off = true;
    assert!(!sim.reconcile(), "one missed answer changes nothing");

    sim.edit(&prompts("User:"));
    sim.settle();
    assert_eq!(sim.state(), ("Reconciling", "UpdatingPolicy"));
    sim.assert_says(&format!("1 of 2 pods. Pod {silent} is silent: no route."));
    assert_eq!(sim.traffic(), [old, sim.wanted()]);

    sim.servers.get_mut(&silent).unwrap().is_cut_off = false;
    assert_eq!(sim.wait(), Some(1));
    sim.settle();
    assert_eq!(sim.state(), ("Ready", "Serving"));
}

#[test]
fn an_older_pod_that_the_operator_cannot_reach_gets_no_traffic_and_is_named() {
    let (mut sim, revision) = Sim::settled_on(OLD_IMAGE, &json!({}));
    sim.edit(&json!({"replicas": 2}));
    sim.run_until(|sim| sim.pod_names().len() == 2);
    let late = sim.pod_names().pop().unwrap();
    sim.servers.entry(late.clone()).or_default().is_cut_off = true;
    sim.world.now += SignedDuration::from_mins(1);
    sim.settle();
    assert_eq!((sim.state(), sim.traffic()), (("Reconciling", "PodUnreachable"), vec![&*revision]));
    sim.assert_says(&late);
    assert_eq!(sim.world.status.replicas, 1);
}

#[test]
fn lost_or_stale_keys_are_written_again_and_cost_no_traffic() {
    for keys_match in [None, Some(false)] {
        let (mut sim, revision) = Sim::serving(2);
        sim.keys_match = keys_match;
        sim.reconcile();
        assert_eq!((sim.keys_match, sim.traffic()), (Some(true), vec![&*revision; 2]));
    }
}

#[test]
fn a_tenant_with_no_key_shows_in_the_status_and_stalls_nothing() {
    let tenants = json!([{"name": "sales"}, {"name": "support"}]);
    let (mut sim, _) = Sim::settled(&json!({"apiKeysSecret": "keys", "tenants": tenants}));
    assert_eq!(sim.condition("TenantsHaveKeys").status, "True");
    sim.keyless.insert("sales");
    sim.settle();
    assert_eq!(sim.world.status.tenants_without_keys, ["sales"]);
    assert_eq!(sim.condition("TenantsHaveKeys").message, "The Secret keys has no key for: sales.");
    assert_eq!((sim.state(), sim.event_reasons()), (("Ready", "Serving"), vec!["KeysMissing"]));

    sim.keyless.clear();
    sim.settle();
    assert_eq!((&*sim.condition("TenantsHaveKeys").status, sim.gates_run), ("True", 1));
}
