//! How traffic and pods move from one revision to the next.

use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use penstock_api::labels;
use serde_json::json;

use super::sim::{OLD_IMAGE, Sim};
use crate::objects::is_selected;
use crate::plan::Action;

#[test]
fn a_new_resource_is_gated_promoted_and_then_ready() {
    let mut sim = Sim::new(&json!({"replicas": 3}));
    let revision = sim.wanted();
    sim.run_until(Sim::gate_is_running);
    assert_eq!(sim.state(), ("Reconciling", "Gating"));
    assert_eq!(sim.replicas_of(&revision), Some(1));
    assert!(sim.traffic().is_empty());

    sim.settle();
    assert_eq!(sim.traffic(), [&revision; 3]);
    assert_eq!(sim.state(), ("Ready", "Serving"));
    assert_eq!(
        sim.event_reasons(),
        ["ModelPinned", "GateStarted", "GatePassed", "Promoted", "Serving"]
    );
    let status = &sim.world.status;
    assert_eq!((status.replicas, status.ready_replicas, status.observed_generation), (3, 3, 1));
    assert_eq!(status.url.as_deref(), Some("http://chat.team.svc:8080"));
}

#[test]
fn a_settled_resource_writes_nothing_as_time_passes() {
    let (mut sim, _) = Sim::serving(2);
    sim.world.now += SignedDuration::from_hours(24);
    assert!(!sim.reconcile());
    assert_eq!(sim.plan().wake_at, None);
}

#[test]
fn an_edit_is_not_ready_from_the_first_status_of_its_generation() {
    let (mut sim, _) = Sim::serving(1);
    sim.edit(&json!({"sampling": {"topK": 5}}));
    sim.reconcile();
    assert_eq!(sim.state(), ("Reconciling", "Starting"));
    assert_eq!(sim.condition("Ready").observed_generation, Some(2));
    assert_eq!(sim.world.status.candidate_revision, Some(sim.wanted()));
}

#[test]
fn a_pass_is_in_the_status_before_traffic_moves() {
    let (mut sim, old) = Sim::serving(1);
    sim.use_model("hf://owner/other");
    let new = sim.wanted();
    sim.run_until(|sim| sim.world.status.active_revision.as_ref() == Some(&new));
    assert_eq!(sim.traffic(), [&old]);

    // The status alone carries the pass from here, as it must across a restart.
    sim.world.jobs.clear();
    sim.settle();
    assert_eq!((sim.traffic(), sim.gates_run), (vec![new.as_str()], 2));
}

#[test]
fn old_pods_leave_the_service_after_new_ones_join_and_are_then_pruned() {
    let (mut sim, old) = Sim::serving(1);
    sim.use_model("hf://owner/other");
    let new = sim.wanted();
    sim.run_until(|sim| sim.traffic().contains(&new.as_str()));
    assert_eq!(sim.traffic(), [&old, &new]);
    sim.reconcile();
    assert_eq!(sim.replicas_of(&old), Some(0));
    sim.run_cluster();
    let leaving = sim.world.pods.iter().find(|pod| pod.metadata.deletion_timestamp.is_some());
    assert!(is_selected(leaving.unwrap()), "it drains as a terminating endpoint");
    assert_eq!(sim.traffic(), [&new]);
    sim.settle();
    assert_eq!(sim.replicas_of(&old), None);
    assert_eq!(
        (sim.world.jobs.len(), sim.world.config_maps.len()),
        (1, 7),
        "its files, two records with their copies, the policy and the checkpoint"
    );
}

#[test]
fn room_for_one_more_pod_is_enough_to_roll_out_at_full_capacity() {
    let (mut sim, _) = Sim::serving(4);
    sim.room = 5;
    sim.edit(&json!({"model": {"uri": "hf://owner/other"}}));
    sim.run_until(|sim| {
        assert!(sim.traffic().len() >= 4);
        false
    });
    assert_eq!(sim.traffic(), [&sim.wanted(); 4]);
    assert!(sim.events.iter().all(|event| !event.warning), "{:?}", sim.event_reasons());
}

#[test]
fn scaling_and_replacement_pods_need_no_gate() {
    let (mut sim, revision) = Sim::serving(1);
    for replicas in [3, 0, 2] {
        sim.edit(&json!({"replicas": replicas}));
        sim.world.pods.clear();
        sim.settle();
        assert_eq!(sim.traffic(), vec![&revision; replicas]);
        assert_eq!(sim.state().0, "Ready");
    }
    assert_eq!(sim.gates_run, 1);
}

#[test]
fn at_zero_replicas_no_pod_runs_and_the_gate_waits() {
    let mut sim = Sim::new(&json!({"replicas": 0}));
    sim.settle();
    assert!(sim.world.pods.is_empty());
    assert_eq!(sim.state(), ("Ready", "ScaledToZero"));
    assert_eq!(sim.condition("GatePassed").status, "Unknown");
}

#[test]
fn an_edit_during_the_gate_drops_the_candidate() {
    let (mut sim, _) = Sim::serving(1);
    sim.use_model("hf://owner/other");
    let dropped = sim.wanted();
    sim.run_until(Sim::gate_is_running);
    sim.use_model("hf://owner/third");
    sim.settle();
    assert_eq!(sim.replicas_of(&dropped), None);
    assert_eq!(sim.traffic(), [sim.wanted()]);
}

#[test]
fn a_return_to_a_revision_that_passed_needs_no_second_gate() {
    let (mut sim, first) = Sim::serving(2);
    sim.use_model("hf://owner/other");
    sim.settle();
    sim.use_model("hf://owner/repo");
    sim.settle();
    assert_eq!((sim.traffic(), sim.gates_run), (vec![first.as_str(); 2], 2));
}

#[test]
fn an_older_candidate_that_someone_labels_by_hand_loses_the_label() {
    let (mut sim, _) = Sim::settled_on(OLD_IMAGE, &json!({}));
    sim.use_model("hf://owner/other");
    sim.run_until(Sim::gate_is_running);
    let pod = sim.pod_names().pop().unwrap();
    let candidate = sim.world.pods.iter_mut().find(|it| it.name_any() == pod).unwrap();
    candidate.labels_mut().insert(labels::SERVING.into(), "true".into());
    assert_eq!(sim.plan().actions, [Action::Select { pod, policy: None }]);
}

#[test]
fn a_revert_in_the_middle_of_a_rollout_brings_the_old_pods_back_with_no_gate() {
    let (mut sim, old) = Sim::serving(3);
    sim.room = 4;
    let spec = sim.world.spec.clone();
    sim.edit(&json!({"model": {"uri": "hf://owner/other"}, "reversePrompts": ["a"]}));
    let new = sim.wanted();
    sim.run_until(|sim| sim.traffic() == [&old, &old, &new]);
    assert_eq!(sim.state(), ("Reconciling", "Draining"));
    sim.edit(&json!({"model": spec["model"], "reversePrompts": null}));
    sim.settle();
    assert_eq!((sim.traffic(), sim.gates_run), (vec![old.as_str(); 3], 2));
}

#[test]
fn a_retiring_pod_keeps_its_own_policy_and_its_replacement_gets_that_too() {
    let (mut sim, old) = Sim::settled_on(OLD_IMAGE, &json!({"replicas": 2}));
    sim.edit(&json!({"model": {"uri": "hf://owner/other"}, "reversePrompts": ["a"]}));
    let new = sim.wanted();
    sim.run_until(|sim| sim.traffic().contains(&new.as_str()));
    // The new revision's second pod stays out of reach, so an old one is still needed.
    sim.run_until(|sim| sim.servers.len() == 4);
    sim.servers.values_mut().last().unwrap().is_cut_off = true;
    sim.servers.values_mut().last().unwrap().active = None;
    sim.servers.values_mut().last().unwrap().candidate = None;
    sim.settle();
    let first = sim.pod_names().remove(0);
    sim.world.pods.retain(|pod| pod.name_any() != first);
    sim.run_cluster();
    sim.settle();
    assert_eq!(sim.traffic(), [&new, &old]);
}
