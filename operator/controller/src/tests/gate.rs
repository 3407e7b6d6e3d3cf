//! What each outcome of the gate leads to.

use serde_json::{Value, json};

use super::cluster::{WRONG, WRONG_SUMMARY, container_status, set_status};
use super::sim::Sim;
use crate::evidence::{findings, last_lines};

fn check(contains: &str) -> Value {
    json!({"rollout": {"checks": [{"prompt": "The capital of France is", "contains": contains}]}})
}

/// One revision serves, and the gate is running on the next.
fn gating() -> (Sim, String) {
    let (mut sim, old) = Sim::serving(1);
    sim.use_model("hf://owner/other");
    sim.run_until(Sim::gate_is_running);
    (sim, old)
}

#[test]
fn a_failed_gate_leaves_the_active_revision_serving_and_says_why() {
    let (mut sim, old) = Sim::serving(2);
    sim.edit(&json!({"reversePrompts": [WRONG], "model": {"uri": "hf://owner/other"}}));
    sim.settle();
    assert_eq!(sim.traffic(), [&old; 2]);
    assert_eq!(sim.replicas_of(&sim.wanted()), Some(0));
    assert_eq!(sim.state(), ("Stalled", "GateFailed"));
    assert_eq!(sim.condition("GatePassed").status, "False");
    assert!(sim.condition("Stalled").message.ends_with(WRONG_SUMMARY));
    assert_eq!(sim.event_reasons(), ["ModelPinned", "GateStarted", "GateFailed"]);
    assert!(sim.events[2].warning && sim.events[2].note.ends_with(WRONG_SUMMARY));
    assert_eq!(sim.wait(), None, "a failure is not retried");
}

#[test]
fn reverting_the_spec_is_the_rollback_and_touches_no_serving_pod() {
    let (mut sim, _) = Sim::serving(2);
    let pods = sim.pod_names();
    sim.edit(&json!({"reversePrompts": [WRONG]}));
    sim.settle();
    sim.edit(&json!({"reversePrompts": null}));
    sim.settle();
    assert_eq!(sim.state(), ("Ready", "Serving"));
    assert_eq!((sim.pod_names(), sim.gates_run, sim.world.deployments.len()), (pods, 2, 1));
}

#[test]
fn a_corrected_check_gates_the_same_revision_again() {
    let mut sim = Sim::new(&check(WRONG));
    let revision = sim.wanted();
    sim.settle();
    assert!(sim.world.servers().next().is_none());
    sim.edit(&check("Paris"));
    sim.settle();
    assert_eq!(sim.traffic(), [revision]);
}

#[test]
fn a_new_check_that_the_active_revision_fails_stalls_it_but_stops_no_pod() {
    let (mut sim, revision) = Sim::serving(2);
    let pods = sim.pod_names();
    sim.edit(&check(WRONG));
    sim.settle();
    assert_eq!(sim.state(), ("Stalled", "GateFailed"));
    assert_eq!((sim.traffic(), sim.pod_names()), (vec![revision.as_str(); 2], pods));
}

#[test]
fn a_pass_under_other_checks_does_not_count() {
    let (mut sim, _) = Sim::serving(1);
    sim.edit(&json!({"sampling": {"topK": 5}}));
    sim.settle();
    let second = sim.wanted();
    sim.edit(&json!({"sampling": null}));
    sim.edit(&check(WRONG));
    sim.settle();
    assert_eq!(sim.traffic(), [second]);
}

#[test]
fn an_inconclusive_gate_is_retried_ever_more_slowly_and_never_stalls() {
    let (mut sim, old) = gating();
    sim.gate_exits = [2, 137, 143, 2, 2, 2, 2, 2].into();
    for seconds in [5, 10, 20, 40, 80, 160, 300, 300] {
        sim.settle();
        assert_eq!(sim.state(), ("Reconciling", "GateInconclusive"));
        assert_eq!(sim.traffic(), [&old]);
        assert_eq!(sim.wait(), Some(seconds));
    }
    sim.settle();
    assert_eq!(sim.traffic(), [sim.wanted()]);
    assert_eq!(sim.world.jobs.len(), 1);
}

#[test]
fn a_lost_gate_pod_or_job_or_target_is_inconclusive() {
    type Loss = fn(&mut Sim);
    let losses: [(Loss, &str); 3] = [
        (|sim| drop(sim.world.pods.pop()), "The gate's pod was lost"),
        (|sim| sim.world.jobs.clear(), "The gate's Job was deleted"),
        (
            // The gate goes on to exit 0, against whatever has the address now.
            |sim| {
                let target = sim.last_server().clone();
                sim.world.pods.retain(|pod| *pod != target);
                sim.run_cluster();
            },
            "The pod under test went away",
        ),
    ];
    for (lose, cause) in losses {
        let (mut sim, old) = gating();
        lose(&mut sim);
        sim.settle();
        assert_eq!(sim.traffic(), [&old]);
        let message = &sim.condition("Reconciling").message;
        assert!(message.contains(cause), "{message}");
        sim.wait().unwrap();
        sim.settle();
        assert_eq!(sim.traffic(), [sim.wanted()]);
    }
}

#[test]
fn a_gate_pod_that_cannot_start_is_named() {
    let (mut sim, _) = gating();
    let state = json!({"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}});
    set_status(sim.gate_pod(), container_status("gate", &state, &Value::Null));
    sim.reconcile();
    assert_eq!(sim.state(), ("Reconciling", "PodCannotStart"));
    assert!(sim.condition("Ready").message.ends_with("(ImagePullBackOff): no such image"));
}

#[test]
fn a_summary_is_cut_to_fit_an_event_and_cannot_drive_a_terminal() {
    let (mut sim, _) = gating();
    let message = format!("first\n\u{1b}[2Jsecond {}", "é".repeat(2000));
    let state = json!({"terminated": {"exitCode": 1, "message": message}});
    set_status(sim.gate_pod(), container_status("gate", &state, &Value::Null));
    sim.reconcile();
    let note = &sim.events.last().unwrap().note;
    assert!(note.len() <= 1024 && note.contains("first | [2Jsecond é"), "{note}");
}

#[test]
fn a_failure_and_its_job_outlive_the_revert_and_decide_no_later_run() {
    let (mut sim, _) = Sim::serving(1);
    sim.gate_exits.push_back(1);
    sim.edit(&json!({"sampling": {"topK": 5}}));
    let failed = sim.wanted();
    sim.settle();
    let evidence = sim.evidence.take().unwrap();
    assert_eq!(evidence.gate_pod, sim.gate_pod().metadata.name);
    assert_eq!(evidence.server_pod, sim.pod_names().pop());

    sim.edit(&json!({"sampling": null}));
    sim.settle();
    let failure = sim.world.status.last_failure.clone().unwrap();
    assert_eq!((&failure.revision, &*failure.summary), (&failed, WRONG_SUMMARY));
    assert_eq!(sim.world.jobs[0].metadata.name, failure.job);

    sim.edit(&json!({"sampling": {"topK": 5}}));
    sim.settle();
    assert_eq!(sim.traffic(), [failed]);
}

#[test]
fn what_is_kept_of_long_logs_is_the_failure_and_the_end() {
    let filler = "proved    a\ninert     b é\n".repeat(2000);
    let kept = findings(&format!("{filler}failed    c\n  expected 1\n"));
    assert!(kept.starts_with("failed    c\n  expected 1\ninert ") && kept.len() <= 8000);
    let kept = last_lines(&format!("{filler}\u{1b}last\n"));
    assert!(kept.ends_with("\nlast") && kept.len() <= 4000);
}

#[test]
fn demanding_proof_or_the_full_profile_gates_the_same_pods_again() {
    let (mut sim, _) = Sim::serving(1);
    let pods = sim.pod_names();
    for rollout in
        [json!({"requireProof": true}), json!({"profile": "full"}), json!({"profile": "short"})]
    {
        sim.edit(&json!({"rollout": rollout}));
        sim.settle();
    }
    assert_eq!((sim.gates_run, sim.pod_names()), (3, pods));
}
