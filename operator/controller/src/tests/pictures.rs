//! The fields for pictures.

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::cluster::{arguments, variable};
use super::sim::Sim;

fn served(changes: &Value) -> Pod {
    let (mut sim, _) = Sim::settled(changes);
    sim.last_server().clone()
}

#[test]
fn the_download_checks_and_the_servers_get_the_declared_settings() {
    let mut sim = Sim::new(&json!({
        "model": {"uri": "hf://owner/repo", "projector": "hf://a/$(B)"},
        "pictures": {"enabled": true, "minTokens": 8, "maxTokens": 64, "hosts": ["a", "b:81"]},
    }));
    sim.side_files = vec!["hf://a/b@1/mmproj.gguf".into()];
    let flags = "--mmproj hf://a/$$(B) --image-min-tokens 8 --image-max-tokens 64 \
        --media-hosts a,b:81 --require-pictures";
    sim.run_until(|sim| !sim.world.pods.is_empty());
    let checked = variable(sim.fetch_pod().unwrap(), "PENSTOCK_SERVE_ARGS").unwrap();
    assert!(serde_json::from_str::<Vec<String>>(checked).unwrap().join(" ").contains(flags));
    sim.settle();
    assert!(arguments(sim.last_server()).join(" ").contains(flags));
    assert_eq!(sim.world.status.pins[0].side_files, sim.side_files);

    let off = served(&json!({"pictures": {"enabled": false}}));
    assert!(arguments(&off).join(" ").contains("--no-mmproj"));
}

#[test]
fn each_setting_makes_a_revision_and_none_keeps_the_old_one() {
    let revision = |changes: Value| Sim::settled(&changes).1;
    let plain = revision(json!({}));
    assert_eq!(revision(json!({"pictures": {"hosts": []}})), plain);
    for changes in [
        json!({"model": {"uri": "hf://owner/repo", "projector": "hf://a/b"}}),
        json!({"pictures": {"enabled": true}}),
        json!({"pictures": {"minTokens": 1}}),
        json!({"pictures": {"maxTokens": 1}}),
        json!({"pictures": {"hosts": ["a"]}}),
    ] {
        let (mut sim, _) = Sim::settled(&json!({}));
        sim.edit(&changes);
        sim.settle();
        let active = sim.world.status.active_revision.clone().unwrap();
        assert_ne!(active, plain, "{changes}");
        // It is found again only if the status has kept the field.
        let promoted =
            crate::revision::Revision::promoted(&sim.world.status, &active, &sim.defaults);
        assert!(promoted.is_some(), "{changes}");
    }
}

#[test]
fn a_projectors_claim_is_mounted_unless_it_is_the_models() {
    for (projector, path, claims) in [
        ("pvc://models/b.gguf", "/mnt/model/b.gguf", &["models"][..]),
        ("pvc://other/b.gguf", "/mnt/projector/b.gguf", &["models", "other"]),
    ] {
        let pod = served(&json!({"model": {"uri": "pvc://models/a.gguf", "projector": projector}}));
        assert!(arguments(&pod).join(" ").contains(&format!("--mmproj {path} ")));
        let spec = pod.spec.unwrap();
        let volumes = spec.volumes.iter().flatten();
        let found = volumes.filter_map(|it| Some(&it.persistent_volume_claim.as_ref()?.claim_name));
        assert_eq!(found.collect::<Vec<_>>(), claims);
        let mut mounts = spec.containers[0].volume_mounts.iter().flatten();
        assert!(mounts.any(|it| format!("{}/b.gguf", it.mount_path) == path));
    }
}
