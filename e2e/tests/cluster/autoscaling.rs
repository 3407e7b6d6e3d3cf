//! The gateway in a cluster: scaling by the operator and by others, canaries and prefill pods.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use penstock_e2e::demo::condition;
use penstock_e2e::{Endpoint, repository};
use serde_json::{Value, json};

use crate::harness::{eventually, merged};
use crate::platform::pool_members;
use crate::service::{
    Service, complete, gateway_total, message, operated_namespace, pods, stock_models,
};

/// Runs `work` while clients ask without a pause. Every one of their requests must get its text.
fn under_load(endpoint: Endpoint, clients: usize, work: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..clients {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    let text = complete(endpoint, &json!({"n_predict": 60, "temperature": 0}));
                    assert_eq!(text.unwrap(), " two three four five one".repeat(12));
                }
            });
        }
        let _stop = Stop(&is_over);
        work();
    });
}

#[test]
fn a_service_goes_from_zero_to_three_and_back_and_loses_no_request() {
    let space = operated_namespace("autoscaled");
    stock_models(&space);
    let scaling = json!({"minReplicas": 0, "maxReplicas": 3, "targetRequests": 2, "scaleDownDelaySeconds": 3});
    let chat = Service::create(&space, "chat", &json!({"autoscaling": scaling}));
    let asleep = chat.reaches("ScaledToZero");
    assert_eq!(asleep["status"]["gate"]["verdict"], "Passed");
    eventually("the gate's pod has stopped", || pods(&space, "server").is_empty().then_some(()));
    chat.endpoint().get("/health").unwrap();

    under_load(chat.endpoint(), 12, || {
        space.wait_for("psvc/chat", "has three pods", |it| it["status"]["readyReplicas"] == 3);
        eventually("both gateways use them", || {
            (gateway_total(&space, "penstock_gateway_upstreams_ready") == 6.0).then_some(())
        });
    });
    let again = space.wait_for("psvc/chat", "sleeps again", |it| {
        it["status"]["desiredReplicas"] == 0 && it["status"]["replicas"] == 0
    });
    assert_eq!(again["status"]["gate"], asleep["status"]["gate"], "new replicas need no gate");
    assert_eq!(again["metadata"]["generation"], 1, "the operator never writes a spec");
}

#[test]
fn others_drive_the_scale_subresource_and_the_service_keeps_its_address() {
    let space = operated_namespace("hpa");
    stock_models(&space);
    let chat = Service::create(&space, "chat", &json!({"gateway": {"replicas": 1}}));
    chat.reaches("Serving");
    let (endpoint, body) = (chat.endpoint(), json!({}));
    space.wait_for("pdb/chat-penstock-gateway", "covers it", |it| {
        it["status"]["currentHealthy"] == 1
    });

    // As KEDA would.
    space.kubectl(&["scale", "psvc/chat", "--replicas=0"]);
    chat.reaches("ScaledToZero");
    thread::scope(|scope| {
        scope.spawn(|| complete(endpoint, &body).unwrap());
        eventually("the request is held", || {
            (gateway_total(&space, "penstock_gateway_requests_held") == 1.0).then_some(())
        });
        space.kubectl(&["scale", "psvc/chat", "--replicas=1"]);
    });

    let sample = repository().join("config/autoscalers/hpa.yaml");
    space.kubectl(&["apply", "--filename", sample.to_str().unwrap()]);
    space.wait_for("psvc/chat", "is scaled up", |it| it["status"]["readyReplicas"] == 2);
    space.wait_for("hpa/chat", "has found the pods, and lacks only a metric", |it| {
        it["status"]["conditions"].to_string().contains("FailedGetPodsMetric")
    });
    under_load(endpoint, 1, || {
        chat.declare(&body);
        eventually("the gateway has gone", || pods(&space, "gateway").is_empty().then_some(()));
    });
    assert_eq!(chat.reaches("Serving")["status"]["readyReplicas"], 2);
    assert_eq!(space.names("pdb"), ["poddisruptionbudget.policy/chat-penstock"]);
    space.kubectl(&["patch", "hpa/chat", r#"--patch={"spec":{"minReplicas":1,"maxReplicas":1}}"#]);
    space.wait_for("psvc/chat", "is scaled down", |it| it["status"]["replicas"] == 1);
}

#[test]
fn a_slow_canary_is_rolled_back_and_a_good_one_is_promoted_beside_prefill_pods() {
    let space = operated_namespace("canary");
    stock_models(&space);
    let steps = json!([{"percent": 25, "seconds": 0}, {"percent": 50, "seconds": 1}]);
    let first = json!({"prefill": {}, "rollout": {"canary": {"steps": steps, "minRequests": 3}}});
    let chat = Service::create(&space, "chat", &first);
    let old = chat.reaches("Serving")["status"]["activeRevision"].take();
    eventually("a prompt is handed off", || {
        complete(chat.endpoint(), &json!({})).unwrap();
        (gateway_total(&space, "penstock_gateway_handoffs_total") > 0.0).then_some(())
    });

    let second = merged(first, &json!({"model": {"contextSize": 512}}));
    let hasty = json!({"rollout": {"canary": {"maxLatencyMilliseconds": 1}}});
    let promoted = pods(&space, "server");
    chat.declare(&merged(second.clone(), &hasty));
    chat.reaches("CanaryStep");
    assert_eq!(pods(&space, "server").len(), 2);
    let is_ready = |pod: &Value| condition(pod, "Ready")["status"] == "True";
    eventually("the canary is ready", || pods(&space, "server").iter().all(is_ready).then_some(()));
    assert_eq!(pool_members(&space), [promoted[0]["metadata"]["name"].clone()]);
    under_load(chat.endpoint(), 1, || {
        let failed = chat.reaches("CanaryFailed");
        assert!(message(&failed, "Stalled").contains("At 25% of the traffic"), "{failed}");
        assert_eq!(failed["status"]["activeRevision"], old);
        eventually("the canary has stopped", || (pods(&space, "server").len() == 1).then_some(()));

        chat.declare(&second);
        assert_ne!(chat.reaches("Serving")["status"]["activeRevision"], old);
    });
    let events = space.kubectl(&["events", "--for=psvc/chat"]);
    assert!(events.contains("gets 50% of the traffic"), "{events}");
}

#[test]
#[ignore = "a benchmark; run `make bench-wake`"]
fn waking_a_cached_model() {
    let space = operated_namespace("wake");
    let scaling = json!({"minReplicas": 0, "maxReplicas": 1, "scaleDownDelaySeconds": 2});
    let model = json!({"uri": penstock_testkit::SMOLLM_URI});
    let spec = json!({"model": model, "server": {"args": []}, "autoscaling": scaling});
    let chat = Service::create(&space, "chat", &spec);
    chat.reaches("ScaledToZero");
    let endpoint = chat.endpoint();
    let mut times = [(); 5].map(|()| {
        eventually("no server runs", || chat.servers().is_empty().then_some(()));
        let began = Instant::now();
        complete(endpoint, &json!({"n_predict": 1})).unwrap();
        began.elapsed()
    });
    times.sort();
    println!("from zero to the first token: median {:.2?} of {times:.2?}", times[2]);
}
