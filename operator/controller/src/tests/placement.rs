//! Where pods may go, what they request, and how many there are.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::cluster::set_status;
use super::sim::{OLD_IMAGE, Sim};
use crate::autoscaler::rule;
use crate::observe::states_replicas;
use crate::plan::Action;
use crate::render::Kind;

/// The pods of the download, the server, the gate and the gateway.
fn pods(mut sim: Sim) -> [Value; 4] {
    sim.edit(&json!({"gateway": sim.world.spec.get("gateway").unwrap_or(&json!({}))}));
    sim.run_until(|sim| sim.fetches_run > 0);
    let fetch = json!(sim.fetch_pod());
    sim.settle();
    [fetch, json!(sim.last_server()), json!(sim.gate_pod()), json!(sim.world.gateways().next())]
}

fn server(changes: &Value) -> Value {
    json!(Sim::settled(changes).0.last_server().spec)
}

#[test]
fn every_kind_of_pod_takes_its_placement_and_metadata() {
    let settings = |word: &str| {
        json!({
            "tolerations": [{"key": word, "operator": "Exists"}],
            "nodeSelector": {"pool": word},
            "labels": {"team": word},
            "annotations": {"mesh": word},
            "securityContext": {"runAsUser": word.len()},
        })
    };
    let all = pods(Sim::new(&json!({"pod": settings("models"), "gateway": settings("edge")})));
    for (pod, word) in all.iter().zip(["models", "models", "models", "edge"]) {
        let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
        let words = [
            &spec["tolerations"][0]["key"],
            &spec["nodeSelector"]["pool"],
            &metadata["labels"]["team"],
            &metadata["annotations"]["mesh"],
        ];
        assert_eq!(words, [word; 4]);
        let seccomp = json!({"type": "RuntimeDefault"});
        assert_eq!(
            spec["securityContext"],
            json!({"runAsNonRoot": true, "runAsUser": word.len(), "seccompProfile": seccomp})
        );
    }
}

#[test]
fn a_job_lacks_the_labels_by_which_servers_keep_apart() {
    let by_expression = json!({"matchExpressions": [{"key": "app", "operator": "Exists"}]});
    for selector in [json!({"matchLabels": {"app": "chat"}}), by_expression] {
        let term = json!({"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"});
        let apart =
            json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        let pod = json!({"labels": {"app": "chat", "team": "a"}, "affinity": apart});
        let [fetch, server, gate, _] = pods(Sim::new(&json!({"pod": pod})));
        let has =
            |label| [&fetch, &server, &gate].map(|it| it["metadata"]["labels"][label].is_string());
        assert_eq!((has("app"), has("team")), ([false, true, false], [true; 3]));
    }
}

#[test]
fn every_pod_requests_storage_and_lets_its_node_go() {
    for pod in pods(Sim::new(&json!({}))) {
        assert!(
            pod["spec"]["containers"][0]["resources"]["requests"]["ephemeral-storage"].is_string()
        );
        let local = pod["spec"]["volumes"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["emptyDir"].is_object());
        let local: Vec<_> = local.map(|it| it["name"].as_str().unwrap()).collect();
        let told = &pod["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"];
        assert_eq!(told.as_str().unwrap_or_default(), local.join(","));
    }
}

#[test]
fn a_cache_gets_a_group_unless_the_owner_or_the_cluster_gives_one() {
    let model = json!({"uri": "hf://a/b", "cache": {"size": "1Gi"}});
    for (assigns, own, expected) in
        [(false, None, json!(65532)), (false, Some(7), json!(7)), (true, None, Value::Null)]
    {
        let mut sim = Sim::new(&json!({"model": model, "pod": {"fsGroup": own}}));
        sim.defaults.assigns_fs_group = assigns;
        for pod in &pods(sim)[..2] {
            assert_eq!(pod["spec"]["securityContext"]["fsGroup"], expected);
        }
    }
}

#[test]
fn an_owners_volume_may_have_any_name_and_no_unknown_field() {
    let own = |source: Value| json!({"pod": {"volumes": [source], "volumeMounts": [{"name": "cache", "mountPath": "/own"}]}});
    for pod in &pods(Sim::new(&own(json!({"name": "cache", "configMap": {"name": "mine"}}))))[..2] {
        let last = |list: &Value| list.as_array().unwrap().last().unwrap().clone();
        assert_eq!(
            last(&pod["spec"]["volumes"]),
            json!({"name": "own-cache", "configMap": {"name": "mine"}})
        );
        assert_eq!(
            last(&pod["spec"]["containers"][0]["volumeMounts"]),
            json!({"name": "own-cache", "mountPath": "/own"})
        );
    }
    let mut sim = Sim::new(&own(json!({"name": "cache", "configmap": {"name": "mine"}})));
    sim.settle();
    assert_eq!(sim.condition("Stalled").message, "spec.pod.volumes.0.configmap: unknown field");
}

#[test]
fn gpus_can_come_from_a_claim_template() {
    let pod =
        server(&json!({"accelerator": {"type": "cuda", "resourceClaimTemplateName": "h100"}}));
    assert_eq!(
        pod["resourceClaims"],
        json!([{"name": "gpus", "resourceClaimTemplateName": "h100"}])
    );
    let resources = &pod["containers"][0]["resources"];
    assert_eq!(resources["claims"], json!([{"name": "gpus"}]));
    assert!(!resources.to_string().contains("nvidia"), "{resources}");
}

#[test]
fn requests_follow_from_the_model_unless_stated_and_the_server_is_held_to_them() {
    let sized = |changes: Value| {
        let container = server(&changes)["containers"][0].take();
        let args: Vec<String> = serde_json::from_value(container["args"].clone()).unwrap();
        let at = args.iter().position(|it| it == "--threads").unwrap();
        (container["resources"]["requests"].clone(), args[at..].join(" "))
    };
    let usual = json!({"cpu": "4", "memory": "4096Mi", "ephemeral-storage": "4096Mi"});
    assert_eq!(sized(json!({})), (usual, "--threads 4 -c 4096 --kv-unified".into()));
    let stated = json!({
        "model": {"uri": "pvc://models/m.gguf"},
        "server": {"slots": 8, "kvTokens": 16384},
        "pod": {"resources": {"requests": {"cpu": "2500m"}, "limits": {"memory": "9Gi"}}},
    });
    let flags = "--threads 2 --parallel 8 --kv-tokens 16384 --kv-unified";
    assert_eq!(
        sized(stated),
        (json!({"cpu": "2500m", "ephemeral-storage": "1024Mi"}), flags.into())
    );
}

#[test]
fn an_older_image_gets_no_flag_that_it_would_refuse() {
    let (mut sim, _) = Sim::settled_on(OLD_IMAGE, &json!({}));
    let container = &json!(sim.last_server().spec)["containers"][0];
    assert_eq!(container["readinessProbe"]["httpGet"]["path"], "/health");
    let args = container["args"].to_string();
    assert!(
        args.ends_with(r#""--policy-state","/var/lib/penstock/policies.json","--kv-unified"]"#),
        "{args}"
    );
}

#[test]
fn the_target_of_autoscaling_follows_the_slots() {
    let scaling = serde_json::from_value(json!({"maxReplicas": 2})).unwrap();
    for (changes, expected) in [
        (json!({}), 4),
        (json!({"server": {"slots": 8}}), 8),
        (json!({"server": {"args": ["-np", "2", "--parallel", "6"]}}), 6),
        (json!({"pod": {"env": [{"name": "LLAMA_ARG_N_PARALLEL", "value": "3"}]}}), 3),
    ] {
        assert_eq!(rule(&scaling, &Sim::settled(&changes).0.world).target, expected);
    }
}

#[test]
fn turning_autoscaling_off_keeps_the_pods_until_a_count_is_chosen() {
    for count in [1, 2] {
        let mut sim = Sim::new(&json!({"autoscaling": {"maxReplicas": 3}}));
        sim.world.replicas = 3;
        sim.settle();
        sim.edit(&json!({"autoscaling": null}));
        sim.settle();
        sim.restore_from_backup(None);
        sim.settle();
        assert_eq!((sim.traffic().len(), sim.world.holds("ReplicasHeld")), (3, true));
        sim.edit(&json!({"replicas": count}));
        sim.settle();
        assert_eq!((sim.traffic().len(), sim.world.holds("ReplicasHeld")), (count, false));
    }
}

#[test]
fn a_count_is_stated_by_apply_of_either_kind_or_by_scaling() {
    let applied = |spec: Value| json!({"annotations": {"kubectl.kubernetes.io/last-applied-configuration": json!({"spec": spec}).to_string()}});
    let written = |operation, subresource: Option<&str>| {
        json!({"managedFields": [
            {"operation": operation, "subresource": subresource, "fieldsV1": {"f:spec": {"f:replicas": {}}}},
        ]})
    };
    let all = [
        applied(json!({"replicas": 1})),
        written("Apply", None),
        written("Update", Some("scale")),
        applied(json!({})),
        written("Update", None),
    ];
    let stated = all.map(|it| states_replicas(&serde_json::from_value(it).unwrap()));
    assert_eq!(stated, [true, true, true, false, false]);
}

#[test]
fn a_pod_that_waits_beside_a_drained_one_is_made_anew_once_that_has_gone() {
    let (mut sim, _) =
        Sim::settled(&json!({"model": {"uri": "hf://a/b", "cache": {"size": "1Gi"}}}));
    let now = Some(Time(sim.world.now));
    let mut old = sim.last_server().clone();
    old.metadata.name = Some("old".into());
    old.metadata.deletion_timestamp.clone_from(&now);
    old.spec.as_mut().unwrap().node_name = Some("drained".into());
    let waiting = sim.last_server();
    waiting.metadata.creation_timestamp = now;
    waiting.spec.as_mut().unwrap().node_name = None;
    let unplaced = json!({"type": "PodScheduled", "status": "False", "message": "1 node(s) didn't match pod affinity rules"});
    set_status(waiting, json!({"phase": "Pending", "conditions": [unplaced]}));
    let deletion = Action::Delete { kind: Kind::Pod, name: waiting.name_any() };
    let deletes = |sim: &Sim| sim.plan().actions.contains(&deletion);

    assert!(!deletes(&sim));
    sim.world.now = sim.plan().wake_at.unwrap();
    assert!(deletes(&sim));
    sim.world.pods.push(old);
    assert!(!deletes(&sim));
    sim.world.pods.pop();
    sim.world.now += SignedDuration::from_mins(6);
    assert!(!deletes(&sim));
}
