//! Downloads, pins and caches.

use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::cluster::{
    CUT_MODEL, GATED_MODEL, GATED_MODEL_ERROR, arguments, container_status, set_status,
};
use super::sim::Sim;
use crate::world::Progress;

/// The download's pod and the server's.
fn pods(changes: &Value) -> [Value; 2] {
    let mut sim = fetching(changes);
    let fetch = json!(sim.fetch_pod());
    sim.settle();
    [fetch, json!(sim.last_server())]
}

fn fetching(changes: &Value) -> Sim {
    let mut sim = Sim::new(changes);
    sim.run_until(|sim| !sim.world.pods.is_empty());
    sim
}

#[test]
fn a_moving_reference_is_pinned_once_for_its_pod_settings() {
    let (mut sim, first) = Sim::serving(1);
    sim.upstream = 2;
    sim.defaults.image = "penstock:2".into();
    sim.edit(&json!({"sampling": {"topK": 5}, "replicas": 3}));
    sim.rerun();
    sim.settle();
    assert!(sim.world.servers().all(|pod| arguments(pod)[2].ends_with("#sha256=1")));
    assert_eq!(sim.fetches_run, 1);

    sim.edit(&json!({"pod": {"annotations": {"refreshed": "today"}}}));
    sim.settle();
    assert_eq!(sim.world.status.active_model.as_deref(), Some("hf://owner/repo#sha256=2"));

    sim.edit(&json!({"sampling": null, "pod": null}));
    sim.settle();
    assert_eq!((sim.traffic(), sim.fetches_run), (vec![&*first; 3], 2));
    assert_eq!(sim.world.status.active_image.as_deref(), Some("penstock:1"));
}

#[test]
fn other_bytes_behind_the_same_spec_are_another_revision() {
    let mut sim = Sim::new(&json!({}));
    sim.upstream = 2;
    sim.settle();
    assert_ne!(sim.world.status.active_revision, Some(Sim::serving(1).1));
}

#[test]
fn what_the_status_remembers_is_bounded() {
    let (mut sim, _) = Sim::serving(1);
    for number in 0..10 {
        sim.use_model(&format!("hf://owner/repo{number}"));
        sim.settle();
    }
    let status = &sim.world.status;
    assert_eq!((status.pins.len(), status.passes.len(), status.promotions.len()), (5, 8, 2));
    assert_eq!((sim.world.deployments.len(), sim.world.jobs.len()), (1, 1));
}

#[test]
fn a_permanent_error_stalls_until_a_rerun_and_a_passing_one_backs_off() {
    let mut sim = Sim::new(&json!({"model": {"uri": GATED_MODEL}}));
    sim.settle();
    assert_eq!((sim.state(), sim.plan().wake_at), (("Stalled", "FetchFailed"), None));
    sim.assert_says(GATED_MODEL_ERROR);

    sim.fetch_exits = [2, 137, 2, 0].into();
    sim.rerun();
    for seconds in [5, 10, 20] {
        sim.settle();
        assert_eq!(sim.state(), ("Reconciling", "FetchRetrying"));
        assert_eq!(sim.wait(), Some(seconds));
    }
    sim.settle();
    assert_eq!(sim.state(), ("Ready", "Serving"));
}

#[test]
fn a_rerun_after_a_crash_pins_the_bytes_afresh() {
    let (mut sim, cut) = Sim::settled(&json!({"model": {"uri": CUT_MODEL}}));
    sim.upstream = 2;
    sim.rerun();
    sim.settle();
    assert_ne!(sim.world.status.candidate_revision, Some(cut));
    assert_eq!(sim.world.status.pins[0].uri, format!("{CUT_MODEL}#sha256=2"));
}

#[test]
fn progress_is_written_in_steps() {
    let mut sim = fetching(&json!({}));
    sim.reconcile();
    assert_eq!(
        sim.plan().wake_at,
        Some(sim.world.now + SignedDuration::from_hours(1)),
        "a pod that waits for a node is polled"
    );
    let mut running = container_status("fetch", &json!({"running": {}}), &Value::Null);
    running["podIP"] = "10.0.0.1".into();
    set_status(sim.fetch_pod().unwrap(), running);
    let pod = sim.fetch_pod().unwrap().name_any();
    let mut writes_at = |done| {
        sim.world.downloads.insert(pod.clone(), Progress { done, total: Some(100_000_000) });
        sim.reconcile()
    };
    assert_eq!([1_000_000, 2_000_000, 7_500_000].map(&mut writes_at), [true, false, true]);
    sim.assert_says("Fetching hf://owner/repo: 7.5 of 100.0 MB.");
    assert_eq!(sim.wait(), Some(2));
}

#[test]
fn the_download_takes_no_gpu_and_keeps_bytes_only_in_a_shared_cache() {
    let [fetch, server] = pods(&json!({"accelerator": {"type": "cuda"}})).map(|it| it.to_string());
    // The Job tolerates the GPU nodes' taint, since it goes where the servers may.
    let (request, toleration) = (r#""nvidia.com/gpu":"1""#, r#""key":"nvidia.com/gpu""#);
    assert!(server.contains(request) && !fetch.contains(request) && fetch.contains(toleration));
    assert!(fetch.contains("--pin-only"));
    for pod in pods(&json!({"model": {"uri": "hf://a/b", "cache": {"claimName": "models"}}})) {
        let pod = pod.to_string();
        assert!(pod.contains(r#""claimName":"models""#), "{pod}");
        assert!(!pod.contains("--pin-only") && !pod.contains("requiredDuring"), "{pod}");
    }
}

#[test]
fn each_source_setting_reaches_the_download_and_the_server() {
    let secret = |name, key| json!({"secretKeyRef": {"name": name, "key": key}});
    let aws = json!({"secretKeyRef": {"name": "c", "key": "AWS_ACCESS_KEY_ID", "optional": false}});
    let cases = [
        (
            json!({"uri": "hf://a/b", "tokenSecret": {"name": "t"}, "endpoint": "https://m"}),
            json!({"HF_TOKEN": secret("t", "token"), "HF_ENDPOINT": "https://m"}),
        ),
        (
            json!({"uri": "https://h/m", "tokenSecret": {"name": "t", "key": "k"}, "caBundle": {"configMap": "ca"}}),
            json!({"PENSTOCK_HTTPS_TOKEN": secret("t", "k"), "SSL_CERT_FILE": "/etc/penstock/ca/ca.crt"}),
        ),
        (
            json!({"uri": "s3://b/m", "credentialsSecret": "c", "endpoint": "http://s", "region": "r"}),
            json!({"AWS_ACCESS_KEY_ID": aws, "AWS_ENDPOINT_URL_S3": "http://s", "AWS_REGION": "r"}),
        ),
        (
            json!({"uri": "oci://r.io/m:1", "credentialsSecret": "c", "endpoint": "https://m"}),
            json!({"DOCKER_CONFIG": "/etc/penstock/registry", "PENSTOCK_OCI_MIRRORS": "r.io=https://m"}),
        ),
        (
            json!({"uri": "hf://a/b", "proxy": {"url": "http://p:3128", "noProxy": ".corp"}}),
            json!({"https_proxy": "http://p:3128", "http_proxy": "http://p:3128", "no_proxy": ".corp"}),
        ),
    ];
    for (model, expected) in cases {
        for pod in pods(&json!({"model": model})) {
            let env = pod["spec"]["containers"][0]["env"].as_array().unwrap();
            assert!(env.iter().all(|it| it["name"] != "AWS_ENDPOINT_URL"), "it would redirect STS");
            for (name, expected) in expected.as_object().unwrap() {
                let found = env.iter().find(|it| it["name"] == *name).unwrap();
                assert_eq!(found.get("value").unwrap_or(&found["valueFrom"]), expected, "{name}");
            }
        }
    }
}

#[test]
fn a_read_write_once_cache_keeps_its_pods_on_one_node() {
    for pod in pods(&json!({"model": {"uri": "hf://a/b", "cache": {"size": "1Gi"}}})) {
        let required =
            "/spec/affinity/podAffinity/requiredDuringSchedulingIgnoredDuringExecution/0";
        let term = pod.pointer(required).unwrap();
        let ours = pod["metadata"]["labels"]["penstock.dev/cache"].as_str().unwrap();
        assert_eq!(term["labelSelector"]["matchLabels"], json!({"penstock.dev/cache": ours}));
        assert_eq!(term["topologyKey"], "kubernetes.io/hostname");
    }
}

#[test]
fn a_claim_that_the_operator_made_is_shared_by_revisions_and_stays_while_a_rollback_needs_it() {
    let cached = |uri, size| {
        let cache =
            json!({"size": size, "storageClassName": "fast", "accessMode": "ReadWriteMany"});
        json!({"model": {"uri": uri, "cache": cache}})
    };
    let (mut sim, _) = Sim::settled(&cached("hf://a/a", "1Gi"));
    let claims = sim.world.claims.clone();
    let spec = json!({"accessModes": ["ReadWriteMany"], "storageClassName": "fast", "resources": {"requests": {"storage": "1Gi"}}});
    assert_eq!(json!(claims[0].spec), spec);
    sim.edit(&cached("hf://a/b", "1Gi"));
    sim.settle();
    assert_eq!(sim.world.claims, claims);

    sim.edit(&cached("hf://a/b", "2Gi"));
    sim.run_until(Sim::gate_is_running);
    assert_eq!(sim.world.claims.len(), 2);
    sim.settle();
    sim.edit(&json!({"reversePrompts": ["a"]}));
    sim.settle();
    assert_eq!(sim.world.status.kept_claims, [claims[0].name_any()]);
    assert!(sim.world.claims.len() == 2 && sim.event_reasons().contains(&"CacheKept"));

    sim.edit(&cached("hf://a/c", "2Gi"));
    sim.settle();
    assert!(sim.world.claims.len() == 1 && sim.world.claims != claims);
}

#[test]
fn the_download_converts_a_model_only_into_a_shared_cache() {
    let converts = |cache: Value| {
        let model = json!({"uri": "hf://a/b", "quantize": "Q4_0", "cache": cache});
        pods(&json!({"model": model})).map(|pod| pod.to_string().contains(r#""--quantize","Q4_0""#))
    };
    assert_eq!(converts(Value::Null), [false, true]);
    assert_eq!(converts(json!({"size": "1Gi"})), [true, true]);
}
