//! What makes a revision, and what it is called.

use serde_json::{Value, json};

use super::sim::Sim;
use crate::defaults::Listen;
use crate::keys::RootKey;
use crate::names::Owner;

fn hashes(changes: &Value) -> (String, String) {
    let revision = Sim::new(changes).wanted();
    let (pod, policy) = revision.split_once('-').unwrap();
    (pod.into(), policy.into())
}

#[test]
fn each_field_moves_only_the_hash_that_it_belongs_to() {
    let base = hashes(&json!({}));
    for (changes, moves) in [
        (json!({"model": {"uri": "hf://owner/repo", "contextSize": 64}}), (true, false)),
        (json!({"accelerator": {"type": "cuda"}}), (true, false)),
        (json!({"server": {"args": ["--parallel", "2"]}}), (true, false)),
        (json!({"pod": {"image": "other"}}), (true, false)),
        (json!({"apiKeysSecret": "keys"}), (true, false)),
        (json!({"tenants": [{"name": "a"}]}), (false, true)),
        (json!({"sampling": {"repeatLastN": 8}}), (false, true)),
        (json!({"reversePrompts": ["User:"]}), (false, true)),
        (json!({"replicas": 7, "service": {"port": 80}}), (false, false)),
        (json!({"rollout": {"checks": [{"prompt": "a", "contains": "b"}]}}), (false, false)),
        (
            json!({"accelerator": {"type": "cpu"}, "sampling": {}, "pod": {"env": []}}),
            (false, false),
        ),
    ] {
        let (pod, policy) = hashes(&changes);
        assert_eq!((pod != base.0, policy != base.1), moves, "{changes}");
    }
}

/// If this fails, upgrading the operator would restart every model pod.
#[test]
fn hashes_are_what_earlier_versions_stored() {
    assert_eq!(Sim::new(&json!({})).wanted(), "459bc875-2848a798");
    let mut sim = Sim::new(&json!({
        "model": {"uri": "hf://a/b", "cache": {"claimName": "c"}, "tokenSecret": {"name": "t"}},
        "accelerator": {"type": "cuda", "count": 2},
        "sampling": {"temperature": 0.7, "chain": ["top_k", "temperature"], "repeatLastN": 64},
        "reversePrompts": ["User:"],
        "server": {"args": ["--parallel", "2"]},
        "pod": {"resources": {"limits": {"cpu": 2}}, "env": [{"name": "A", "value": "b"}]},
        "rollout": {"checks": [{"prompt": "a", "contains": "b"}]},
    }));
    // The image is part of a revision, and these were stored with the plain one.
    sim.defaults.cuda_image = None;
    sim.settle();
    let run = sim.world.status.gate.unwrap();
    assert_eq!(format!("{} {}", run.revision, run.checks), "aa4176b6-20513da4 a28290fa");
}

#[test]
fn an_operator_upgrade_restarts_no_pod_until_the_pods_settings_change() {
    let (mut sim, _) = Sim::serving(1);
    let pods = sim.pod_names();
    sim.defaults.image = "penstock:2".into();
    sim.defaults.listen = Listen::AllIpv6;
    assert_eq!(sim.plan().actions, []);
    sim.edit(&json!({"sampling": {"topK": 5}}));
    sim.settle();
    assert_eq!((sim.pod_names(), sim.state()), (pods, ("Ready", "Serving")));
    let notice = &sim.condition("ImageOutdated").message;
    assert!(notice.contains("penstock:1") && notice.contains("penstock:2"), "{notice}");

    sim.edit(&json!({"pod": {"annotations": {"restarted": "today"}}}));
    sim.settle();
    assert!(sim.world.status.conditions.iter().all(|it| it.type_ != "ImageOutdated"));
    let server = &sim.last_server().spec.as_ref().unwrap().containers[0];
    assert_eq!(server.image.as_deref(), Some("penstock:2"));
    assert!(server.args.as_ref().unwrap().join(" ").contains("--host :: "));
}

#[test]
fn a_key_is_good_for_one_purpose_of_one_resource_and_never_changes() {
    let key = |root: u8, namespace: &str, name: &str, purpose| {
        let owner = Owner { name: name.into(), namespace: namespace.into(), uid: String::new() };
        RootKey::new(&[root; 32]).unwrap().derive(&owner, purpose)
    };
    let first = key(b'a', "team", "chat", "admin");
    // Computed with Python's hmac module.
    assert_eq!(first, "dc487675fddac193adcf88369eb43e0463aa056aa96bbe3785bd0ddd046c8a76");
    for other in [
        key(b'b', "team", "chat", "admin"),
        key(b'a', "lab", "chat", "admin"),
        key(b'a', "team", "code", "admin"),
        key(b'a', "team", "chat", "gate"),
    ] {
        assert_ne!(other, first);
    }
    assert!(RootKey::new(format!("short{}", " ".repeat(40)).as_bytes()).is_err());
}

#[test]
fn a_corrected_default_image_reaches_a_revision_that_never_served() {
    let mut sim = Sim::new(&json!({}));
    sim.run_until(Sim::has_a_server);
    sim.defaults.image = "penstock:2".into();
    sim.settle();
    assert_eq!(sim.world.status.active_image.as_deref(), Some("penstock:2"));
}

#[test]
fn any_resource_name_gives_valid_and_distinct_child_names() {
    let long = "a".repeat(252);
    let names =
        ["chat", "qwen2.5", "qwen2-5", "7b", &long[..45], &long[..46], &long[..63], &long[..64]];
    let mut seen = std::collections::HashSet::new();
    for name in names.map(String::from).into_iter().chain([format!("{long}b"), format!("{long}c")])
    {
        let owner = Owner { name, namespace: "team".into(), uid: "u".into() };
        assert!(owner.label().len() <= 63);
        for child in [
            owner.service_name(),
            owner.deployment_name("01234567"),
            owner.job_name("fetch", &1),
            owner.keys_name(),
            owner.budget_name(),
            owner.gateway_name(),
            owner.gateway_budget_name(),
            owner.claim_name(&1),
        ] {
            assert!(
                child.len() <= 63 && child.starts_with(|c: char| c.is_ascii_lowercase()),
                "{child}"
            );
            assert!(!child.contains('.') && !child.ends_with('-'), "{child}");
            assert!(seen.insert(child));
        }
    }
    assert!(seen.contains("chat") && seen.contains(&long[..63]));
}
