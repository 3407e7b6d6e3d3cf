//! Rollouts on a cluster with no GPU to spare.

use serde_json::json;

use super::cluster::{CUT_MODEL, GATED_MODEL};
use super::sim::Sim;

const OTHER: &str = "hf://owner/other";

fn full_cluster(replicas: usize, allow_downtime: bool) -> (Sim, String) {
    let rollout = json!({"strategy": "Replace", "allowDowntime": allow_downtime});
    let (mut sim, revision) = Sim::settled(&json!({"replicas": replicas, "rollout": rollout}));
    sim.room = replicas;
    (sim, revision)
}

#[test]
fn replace_takes_one_replica_at_a_time() {
    let (mut sim, _) = full_cluster(4, false);
    sim.use_model(OTHER);
    sim.run_until(|sim| {
        assert!(sim.traffic().len() >= 3 && sim.pod_names().len() <= 5);
        false
    });
    assert_eq!(sim.traffic(), [&sim.wanted(); 4]);
    assert!(sim.events.iter().all(|event| !event.warning), "{:?}", sim.event_reasons());
}

#[test]
fn replace_restores_the_replica_when_the_candidate_fails_its_gate_or_crashes() {
    for (model, reason) in [(OTHER, "GateFailed"), (CUT_MODEL, "PodCrashing")] {
        let (mut sim, old) = full_cluster(2, false);
        sim.gate_exits.push_back(1);
        sim.use_model(model);
        sim.run_until(|sim| sim.traffic().len() == 1);
        assert_eq!(sim.replicas_of(&old), Some(1));
        sim.settle();
        assert_eq!((sim.state(), sim.traffic()), (("Stalled", reason), vec![&*old; 2]));
    }
}

#[test]
fn replace_stops_nothing_until_the_model_is_fetched() {
    let (mut sim, _) = full_cluster(2, true);
    let pods = sim.pod_names();
    sim.use_model(GATED_MODEL);
    sim.settle();
    assert_eq!((sim.state(), sim.pod_names()), (("Stalled", "FetchFailed"), pods));
}

#[test]
fn the_last_serving_replica_is_stopped_only_by_consent() {
    let (mut sim, old) = full_cluster(1, false);
    sim.use_model(OTHER);
    sim.settle();
    assert_eq!((sim.state(), sim.traffic()), (("Reconciling", "Unschedulable"), vec![&*old]));
    sim.assert_says("only under spec.rollout.allowDowntime");

    sim.edit(&json!({"rollout": {"strategy": "Replace", "allowDowntime": true}}));
    sim.settle();
    assert_eq!(sim.traffic(), [sim.wanted()]);
}

#[test]
fn a_replica_that_cannot_start_makes_way_for_its_cure_without_consent() {
    let (mut sim, _) = full_cluster(1, false);
    (sim.upstream, sim.is_overwritten) = (2, true);
    sim.world.pods.clear();
    sim.run_cluster();
    sim.use_model(OTHER);
    sim.settle();
    assert_eq!(sim.traffic(), [sim.wanted()]);
}
