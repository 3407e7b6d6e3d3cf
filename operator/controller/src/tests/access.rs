//! Edits to tenants and keys.

use k8s_openapi::jiff::SignedDuration;
use serde_json::{Value, json};

use super::callers::Openness;
use super::cluster::{BAD_FLAG, NO_SECRET, WRONG};
use super::sim::{OLD_IMAGE, Sim};

const LOCKED_OUT: (&str, &str) = ("Stalled", "WouldLockOut");
const NOT_ALLOWED: (&str, &str) = ("Stalled", "AnonymousNotAllowed");

fn tenants(names: &str) -> Value {
    let list: Vec<_> = names.split_whitespace().map(|name| json!({"name": name})).collect();
    json!({"apiKeysSecret": "keys", "tenants": list})
}

fn served(sim: &Sim) -> String {
    Vec::from_iter(sim.served()).join(" ")
}

/// Each way to run, with one replica that the strategy may stop.
fn services() -> impl Iterator<Item = Sim> {
    let frugal = json!({"rollout": {"strategy": "Replace", "allowDowntime": true}});
    let ways = [
        ("penstock:1", json!({})),
        ("penstock:1", json!({"gateway": {}})),
        ("penstock:1", frugal),
        (OLD_IMAGE, json!({})),
    ];
    ways.into_iter().map(|(image, changes)| {
        let (mut sim, _) = Sim::settled_on(image, &tenants("a b"));
        sim.edit(&changes);
        sim.settle();
        sim
    })
}

#[test]
fn a_mistyped_secret_or_name_is_held_back_and_stops_no_pod() {
    for (slip, words) in [
        (json!({"apiKeysSecret": NO_SECRET}), "The Secret kesy does not exist"),
        (tenants("A b"), "no key for: A."),
    ] {
        for mut sim in services() {
            let (serving, active) =
                (sim.pod_names().remove(0), sim.world.status.active_revision.clone());
            sim.edit(&slip);
            sim.settle();
            // The download of an older image checks nothing, so there it takes a new pod to tell.
            let by_a_pod =
                sim.defaults.image == OLD_IMAGE && sim.world.spec["apiKeysSecret"] == NO_SECRET;
            let expected = if by_a_pod { ("Stalled", "GateFailed") } else { LOCKED_OUT };
            assert_eq!((sim.state(), &*served(&sim)), (expected, "a b"));
            sim.assert_says(words);
            assert!(sim.pod_names() == [&*serving] && sim.world.status.active_revision == active);
            sim.edit(&tenants("a b"));
            sim.settle();
            assert_eq!((sim.state(), sim.pod_names()), (("Ready", "Serving"), vec![serving]));
        }
    }
}

#[test]
fn a_rename_goes_on_by_itself_once_the_new_name_has_a_key() {
    for mut sim in services() {
        sim.keyless.insert("c");
        sim.edit(&tenants("c b"));
        sim.settle();
        sim.world.now += SignedDuration::from_hours(3);
        sim.settle();
        assert_eq!((sim.state(), &*served(&sim)), (LOCKED_OUT, "a b"));
        sim.keyless.clear();
        sim.settle();
        assert_eq!((sim.state(), &*served(&sim)), (("Ready", "Serving"), "b c"));
    }
}

#[test]
fn a_second_slip_keeps_the_old_name_and_giving_up_the_new_one_removes_it() {
    let (mut sim, _) = Sim::settled(&tenants("a b"));
    for (names, expected) in [("A b", "a b"), ("AA b", "a b"), ("AA", "a"), ("b", "b")] {
        sim.edit(&tenants(names));
        sim.settle();
        assert_eq!(served(&sim), expected, "{names}");
    }
}

#[test]
fn a_removed_tenant_is_refused_at_once_whatever_else_is_stuck() {
    let obstacles = [
        json!({"server": {"args": [BAD_FLAG]}}),
        json!({"server": {"fromTheFuture": true}}),
        json!({"reversePrompts": [WRONG]}),
        json!({"model": {"uri": "hf://owner/gated"}}),
        json!({"apiKeysSecret": NO_SECRET}),
    ];
    for obstacle in obstacles {
        for mut sim in services() {
            sim.edit(&tenants("b"));
            sim.edit(&obstacle);
            sim.reconcile();
            assert_eq!(served(&sim), "b", "{obstacle}");
            sim.settle();
            sim.world.pods.clear();
            sim.settle();
            assert_eq!((sim.state().0, &*served(&sim)), ("Stalled", "b"), "{obstacle}");
        }
    }
}

#[test]
fn a_removal_does_not_wait_for_a_node_on_which_to_see_a_new_tenants_key() {
    for (image, has_key_at_first) in
        [("penstock:1", true), ("penstock:1", false), (OLD_IMAGE, true)]
    {
        let (mut sim, _) = Sim::settled_on(image, &tenants("a b"));
        sim.room = 1;
        sim.keyless.extend((!has_key_at_first).then_some("c"));
        sim.edit(&tenants("c b"));
        sim.edit(&json!({"apiKeysSecret": "others"}));
        sim.settle();
        assert_eq!(served(&sim), if has_key_at_first { "b" } else { "a b" });
        sim.keyless.clear();
        sim.wait();
        sim.settle();
        assert_eq!((sim.state().1, &*served(&sim)), ("Unschedulable", "b"), "{image}");
    }
}

#[test]
fn a_mistyped_secret_does_not_replace_pods_that_were_adopted_with_no_record() {
    let (mut sim, _) = Sim::settled_on(OLD_IMAGE, &tenants("a b"));
    sim.world.config_maps.clear();
    sim.restore_from_backup(None);
    sim.defaults.image = "penstock:2".into();
    sim.edit(&json!({"apiKeysSecret": NO_SECRET}));
    sim.settle();
    assert_eq!((sim.state(), &*served(&sim)), (LOCKED_OUT, "a b"));
}

#[test]
fn a_limit_that_goes_is_an_event() {
    let limited =
        |limits| json!({"apiKeysSecret": "keys", "tenants": [{"name": "a", "limits": limits}]});
    let (mut sim, _) = Sim::settled(&limited(json!({"maxTokens": 9, "tokensPerMinute": 9})));
    sim.edit(&limited(json!({"maxTokens": 10})));
    sim.settle();
    let notes = sim.events.iter().filter(|it| it.reason == "LimitsRemoved").map(|it| &it.note);
    assert_eq!(notes.collect::<Vec<_>>(), ["These limits no longer hold: tokensPerMinute of a."]);
}

#[test]
fn only_a_keyless_tenant_of_the_same_edit_holds_a_removal_back() {
    for edits in [&["b c"][..], &["a b A", "b A"], &["b", "b A"]] {
        for mut sim in services() {
            sim.edit(&json!({"server": {"args": [BAD_FLAG]}}));
            for names in edits {
                sim.edit(&tenants(names));
                sim.settle();
            }
            assert_eq!(served(&sim), "b", "{edits:?}");
        }
    }
}

#[test]
fn a_revision_that_a_deadline_restores_does_not_bring_a_tenant_back() {
    let (mut sim, old) = Sim::settled(&tenants("a b"));
    sim.edit(&json!({"replicas": 2, "model": {"uri": "hf://a/b"}, "rollout": {"deadline": "1m"}}));
    sim.edit(&tenants("b"));
    sim.run_until(|sim| sim.world.status.active_revision.as_ref() != Some(&old));
    sim.world.now += SignedDuration::from_mins(2);
    sim.settle();
    assert_eq!((sim.traffic(), &*served(&sim)), (vec![&*old; 2], "b"));
}

#[test]
fn a_deadline_does_not_restore_a_revision_with_no_keys() {
    let (mut sim, old) = Sim::serving(2);
    sim.edit(&tenants("a"));
    sim.edit(&json!({"rollout": {"deadline": "1m"}}));
    sim.run_until(|sim| sim.world.status.active_revision.as_ref() != Some(&old));
    sim.world.now += SignedDuration::from_mins(2);
    sim.settle();
    assert_eq!((sim.openness(), sim.state()), (Some(Openness::Closed), ("Ready", "Serving")));
}

#[test]
fn it_is_not_ready_while_nobody_has_a_key_or_two_share_one() {
    let (mut sim, _) = Sim::settled(&tenants("a b"));
    sim.shared_keys = vec![vec!["a".into(), "b".into()]];
    sim.settle();
    assert_eq!(sim.state(), ("Stalled", "KeysShared"));
    sim.assert_says("gives a and b the same key");

    let (mut sim, _) =
        Sim::settled(&json!({"apiKeysSecret": NO_SECRET, "tenants": [{"name": "a"}]}));
    assert_eq!(sim.state(), ("Stalled", "KeysMissing"));
    sim.assert_says("The Secret kesy does not exist, or is empty. Create it with a key for: a.");
    sim.edit(&tenants("a"));
    sim.settle();
    assert_eq!(sim.state(), ("Ready", "Serving"));
}

#[test]
fn keys_are_taken_away_only_with_consent() {
    let (mut sim, _) = Sim::settled(&tenants("a"));
    sim.edit(&json!({"apiKeysSecret": null, "tenants": null}));
    sim.settle();
    assert_eq!(
        (sim.state(), sim.openness(), &*served(&sim)),
        (NOT_ALLOWED, Some(Openness::Closed), "")
    );
    sim.edit(&json!({"allowAnonymous": true}));
    sim.settle();
    assert_eq!((sim.state(), sim.openness()), (("Ready", "Serving"), Some(Openness::Open)));
}

#[test]
fn a_service_is_exposed_only_once_every_pod_needs_a_key() {
    let kind = |sim: &Sim| json!(sim.world.service)["spec"]["type"].take();
    let (mut sim, _) = Sim::settled(&json!({"service": {"type": "LoadBalancer"}}));
    assert_eq!((sim.state(), kind(&sim)), (NOT_ALLOWED, json!("ClusterIP")));
    sim.edit(&tenants("a"));
    sim.run_until(Sim::gate_is_running);
    assert_eq!(kind(&sim), "ClusterIP");
    sim.settle();
    assert_eq!((sim.state(), kind(&sim)), (("Ready", "Serving"), json!("LoadBalancer")));
}

#[test]
fn a_service_that_was_exposed_with_no_keys_serves_on_with_a_condition() {
    let (mut sim, _) =
        Sim::settled(&json!({"service": {"type": "NodePort"}, "allowAnonymous": true}));
    sim.edit(&json!({"allowAnonymous": null}));
    for _ in 0..2 {
        sim.settle();
        assert_eq!((sim.state(), sim.openness()), (("Ready", "Serving"), Some(Openness::Exposed)));
        assert_eq!(sim.condition("OpenToAnyone").status, "True");
        sim.world.service = None;
    }
}
