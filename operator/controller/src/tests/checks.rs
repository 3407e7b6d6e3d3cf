//! Errors that are found before a pod is stopped, rollouts that come no further, and sources that change.

use k8s_openapi::jiff::SignedDuration;
use serde_json::{Value, json};

use super::cluster::{BAD_FLAG, UNRUNNABLE, WRONG};
use super::sim::{OLD_IMAGE, Sim};

fn frugal() -> Value {
    json!({"rollout": {"strategy": "Replace", "allowDowntime": true}})
}

impl Sim {
    /// Gives whether the rollout has been given up by then.
    fn idle_for(&mut self, minutes: i64) -> bool {
        let end = self.world.now + SignedDuration::from_mins(minutes);
        self.settle();
        while self.world.now < end {
            self.world.now = self.plan().wake_at.unwrap_or(end).min(end);
            self.settle();
        }
        self.state() == ("Stalled", "DeadlineExceeded")
    }
}

#[test]
fn a_bad_flag_or_policy_stops_no_pod_even_where_downtime_is_allowed() {
    let bad_policy = json!({"model": {"uri": "hf://a/b"}, "reversePrompts": [UNRUNNABLE]});
    for (mistake, word) in
        [(json!({"server": {"args": [BAD_FLAG]}}), BAD_FLAG), (bad_policy, UNRUNNABLE)]
    {
        let (mut sim, _) = Sim::settled(&frugal());
        let pods = sim.pod_names();
        sim.edit(&mistake);
        sim.settle();
        assert_eq!((sim.state(), sim.pod_names()), (("Stalled", "CheckFailed"), pods));
        sim.assert_says(word);
        sim.edit(&json!({"server": null, "reversePrompts": null}));
        sim.settle();
        assert_eq!(sim.state(), ("Ready", "Serving"));
    }
}

#[test]
fn a_model_that_is_pinned_already_is_checked_again_with_each_policy() {
    let (mut sim, _) = Sim::settled(&frugal());
    sim.edit(&json!({"model": {"uri": "hf://a/b"}, "reversePrompts": [WRONG]}));
    sim.settle();
    let (pods, pins) = (sim.pod_names(), sim.world.status.pins.clone());
    sim.upstream = 2;
    sim.edit(&json!({"reversePrompts": [UNRUNNABLE]}));
    sim.settle();
    assert_eq!((sim.state(), sim.pod_names()), (("Stalled", "CheckFailed"), pods));
    sim.edit(&json!({"reversePrompts": ["a"]}));
    sim.settle();
    assert_eq!((sim.state().0, &sim.world.status.pins[0].uri), ("Ready", &pins[0].uri));
}

#[test]
fn an_hour_without_progress_gives_the_pod_back() {
    let (mut sim, old) = Sim::settled(&json!({"replicas": 2, "rollout": {"strategy": "Replace"}}));
    sim.fetch_exits.extend([2; 11]);
    sim.gate_exits.extend([2; 100]);
    sim.use_model("hf://owner/other");
    assert!(!sim.idle_for(80), "the pin, after half an hour, was progress");
    assert_eq!(sim.traffic(), [&old]);
    assert!(sim.idle_for(15));
    sim.assert_says("an hour without progress");
    assert_eq!(sim.traffic(), [&old; 2]);
}

#[test]
fn that_clock_stops_at_zero_in_a_canary_and_while_surge_waits_for_a_node() {
    let canary = json!({"rollout": {"canary": {"steps": [{"percent": 10, "seconds": 0}]}}});
    let (mut sim, _) = Sim::settled(&canary);
    sim.use_model("hf://owner/other");
    sim.settle();
    sim.world.now += SignedDuration::from_hours(5);
    sim.settle();
    assert_eq!(sim.state().1, "CanaryStep");

    for (strategy, expires) in [("Surge", false), ("Replace", true)] {
        let (mut sim, _) = Sim::settled(&json!({"replicas": 2, "rollout": {"strategy": strategy}}));
        sim.room = 1;
        sim.use_model("hf://owner/other");
        assert_eq!(sim.idle_for(300), expires, "{strategy}");
    }

    let (mut sim, _) = Sim::settled(&json!({"gateway": {}}));
    sim.gate_exits.extend([2; 1000]);
    sim.edit(&json!({"reversePrompts": ["a"]}));
    assert!(!sim.idle_for(40));
    sim.edit(&json!({"replicas": 0}));
    assert!(!sim.idle_for(300));
    sim.edit(&json!({"replicas": 1}));
    assert!(!sim.idle_for(15) && sim.idle_for(10), "it goes on from where it stopped");
}

#[test]
fn an_overwritten_source_is_told_of_and_a_rerun_pins_it_again() {
    for image in ["penstock:1", OLD_IMAGE] {
        let (mut sim, old) = Sim::settled_on(image, &json!({"replicas": 2}));
        sim.rerun();
        sim.settle();
        assert_eq!(sim.fetches_run, 1, "a rerun follows no source by itself");
        (sim.upstream, sim.is_overwritten) = (2, true);
        // An older pod tells only by failing to start.
        if image == OLD_IMAGE {
            sim.world.pods.remove(0);
        }
        sim.settle();
        assert!(sim.condition("SourceChanged").message.contains("penstock.dev/rerun-gate"));
        sim.rerun();
        sim.run_until(Sim::gate_is_running);
        assert!(sim.traffic().contains(&&*old));
        sim.settle();
        assert_eq!((sim.state().0, sim.world.holds("SourceChanged")), ("Ready", false));
        assert_eq!(sim.world.status.active_model.unwrap(), "hf://owner/repo#sha256=2");
    }
}

#[test]
fn a_return_to_an_overwritten_source_stops_no_pod_and_says_the_way_out() {
    let (mut sim, _) = Sim::settled(&frugal());
    (sim.upstream, sim.is_overwritten) = (2, true);
    sim.use_model("hf://owner/other");
    sim.settle();
    let pods = sim.pod_names();
    sim.use_model("hf://owner/repo");
    sim.settle();
    assert_eq!((sim.state(), sim.pod_names()), (("Stalled", "FetchFailed"), pods));
    sim.assert_says("penstock.dev/rerun-gate");
    sim.rerun();
    sim.settle();
    assert_eq!(sim.world.status.active_model.unwrap(), "hf://owner/repo#sha256=2");
}
