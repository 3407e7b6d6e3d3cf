//! What load balancers and drains see.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::gateways::selects_the_gateway;
use super::sim::Sim;
use crate::names::pod_hash_in;
use crate::objects::{is_ready, is_selected, named};
use crate::plan::Action;

fn budget(sim: &Sim) -> Value {
    json!(named(&sim.world.budgets, "chat-penstock").unwrap().spec)
}

#[test]
fn a_candidate_is_selected_from_the_start_and_is_neither_ready_nor_in_the_budget() {
    let (mut sim, old) = Sim::serving(1);
    sim.use_model("hf://owner/other");
    sim.run_until(Sim::gate_is_running);
    assert!(is_selected(sim.last_server()) && !is_ready(sim.last_server()));
    assert_eq!(
        budget(&sim)["selector"]["matchExpressions"][0]["values"],
        json!([pod_hash_in(&old)])
    );
}

#[test]
fn pods_that_a_claim_keeps_on_one_node_may_be_evicted_together() {
    let cached = json!({"uri": "hf://a/b", "cache": {"size": "1Gi"}});
    for (most, expected) in [(1, json!("100%")), (0, json!(0))] {
        let (sim, _) = Sim::settled(
            &json!({"replicas": 2, "model": cached, "disruptionBudget": {"maxUnavailable": most}}),
        );
        assert_eq!(budget(&sim)["maxUnavailable"], expected);
    }
    let (mut sim, _) =
        Sim::settled(&json!({"replicas": 2, "model": {"uri": "pvc://models/m.gguf"}}));
    assert_eq!(budget(&sim)["maxUnavailable"], 1);
    sim.world.single_node_claims.insert("models".into());
    sim.settle();
    assert_eq!(budget(&sim)["maxUnavailable"], "100%");
    // Some storage ignores the mode.
    sim.last_server().spec.as_mut().unwrap().node_name = Some("another".into());
    sim.settle();
    assert_eq!(budget(&sim)["maxUnavailable"], 1);
}

#[test]
fn a_new_gateway_shares_the_service_before_it_takes_it() {
    let (mut sim, _) = Sim::serving(1);
    sim.edit(&json!({"gateway": {}}));
    sim.run_until(|sim| !sim.assignments.is_empty());
    sim.run_cluster();
    let status = sim.world.pods.last_mut().unwrap().status.as_mut().unwrap();
    status.conditions.as_mut().unwrap()[0].last_transition_time = Some(Time(sim.world.now));
    sim.reconcile();
    assert!(sim.world.gateways().all(is_selected) && !selects_the_gateway(&sim.world));
    assert_eq!(sim.wait(), Some(30));
    sim.reconcile();
    assert!(selects_the_gateway(&sim.world));
}

/// The status is written before a plan's actions run.
#[test]
fn no_resource_is_ready_while_a_dropped_gateway_still_routes_to_the_old_revision() {
    let (mut sim, _) = Sim::settled(&json!({"gateway": {}}));
    sim.edit(&json!({"gateway": null, "model": {"uri": "hf://owner/other"}}));
    sim.run_until(|sim| sim.state().0 != "Ready");
    let mut told = 0;
    while sim.state().0 != "Ready" {
        let plan = sim.plan();
        if plan.actions.iter().any(|it| matches!(it, Action::Assign { .. })) {
            let ready = plan.status.conditions.iter().find(|it| it.type_ == "Ready").unwrap();
            assert_eq!(ready.status, "False", "{}", ready.message);
            told += 1;
        }
        assert!(sim.reconcile() | sim.run_cluster(), "it stands still");
    }
    assert!(told > 0 && sim.world.gateways().any(is_selected));
}

#[test]
fn a_gateway_that_is_dropped_shares_the_service_before_it_stops() {
    let (mut sim, _) = Sim::settled(&json!({"gateway": {}}));
    sim.edit(&json!({"gateway": null}));
    sim.settle();
    assert!(sim.world.gateways().any(is_selected) && !selects_the_gateway(&sim.world));
    assert_eq!(sim.wait(), Some(30));
    sim.settle();
    assert_eq!(sim.world.gateways().count(), 0);
}
