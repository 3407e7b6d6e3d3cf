//! Edits that must cost no pod, cache or replica.

use penstock_e2e::demo::condition;
use serde_json::{Value, json};

use super::assert_says;
use crate::clients::streaming_throughout;
use crate::harness::{eventually, merged};
use crate::service::{Service, message, operated_namespace, pods, stock_models, tiny_model};

#[test]
fn cheap_errors_stop_no_pod_and_an_overwritten_model_is_pinned_again() {
    let space = operated_namespace("cheap-errors");
    let models = stock_models(&space);
    let frugal = json!({"model": {"contextSize": 512}, "rollout": {"strategy": "Replace", "allowDowntime": true}});
    let chat = Service::create(&space, "chat", &json!({}));
    let before = chat.reaches("Serving")["status"]["activeModel"].take();
    let processes = chat.processes();
    streaming_throughout(chat.endpoint(), || {
        for (mistake, words) in [
            (json!({"server": {"args": ["--treads", "1"]}}), r#"did you mean "--threads""#),
            (json!({"server": {"args": ["--chat-template", "{% if %}"]}}), "--chat-template"),
            (json!({"sampling": {"logitBias": [{"token": 9_999_999, "bias": 1}]}}), "9999999"),
            (
                json!({"pod": {"resources": {"requests": {"memory": "16Mi"}}}}),
                "raise the memory in spec.pod.resources",
            ),
        ] {
            chat.declare(&merged(frugal.clone(), &mistake));
            assert_says(&chat.reaches("CheckFailed"), words);
        }
        chat.declare(&json!({}));
        chat.reaches("Serving");
        assert_eq!(chat.processes(), processes);

        let mut other = tiny_model();
        other.set("general.name", "other");
        other.write(models.join("tiny.gguf")).unwrap();
        let noticed = space.wait_for("psvc/chat", "has noticed", |it| {
            condition(it, "SourceChanged")["status"] == "True"
        });
        assert!(message(&noticed, "SourceChanged").contains("penstock.dev/rerun-gate"));
        chat.annotate("rerun-gate", "1");
        space
            .wait_for("psvc/chat", "has the new bytes", |it| it["status"]["activeModel"] != before);
        assert!(condition(&chat.reaches("Serving"), "SourceChanged").is_null());
    });
    space.kubectl(&["delete", "psvc/chat"]);
}

#[test]
fn slots_are_declared_requests_follow_and_a_removed_cache_waits_for_a_rollback() {
    let space = operated_namespace("sized");
    stock_models(&space);
    let uncached = json!({"model": {"contextSize": 512, "quantize": "Q8_0"}, "server": {"args": [], "slots": 8, "kvTokens": 4096}});
    let chat = Service::create(
        &space,
        "chat",
        &merged(uncached.clone(), &json!({"model": {"cache": {"size": "1Gi"}}})),
    );
    let estimate = chat.reaches("Serving")["status"]["estimate"].take();
    let props: Value = serde_json::from_str(&chat.endpoint().get("/props").unwrap()).unwrap();
    let sizes = [
        &props["total_slots"],
        &props["default_generation_settings"]["n_ctx"],
        &props["kv_tokens"],
    ];
    assert_eq!(sizes, [8, 512, 4096]);
    assert_eq!(sizes, ["slots", "contextSize", "kvTokens"].map(|it| &estimate[it]));
    let pod = &chat.servers()[0];
    let requests = json!({"cpu": "1", "memory": estimate["memory"], "ephemeral-storage": "1Gi"});
    assert_eq!(pod["spec"]["containers"][0]["resources"]["requests"], requests);
    assert_eq!(
        (&pod["status"]["qosClass"], &pod["spec"]["securityContext"]["fsGroup"]),
        (&json!("Burstable"), &json!(65532))
    );
    assert_eq!(
        pod["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"],
        "state"
    );

    streaming_throughout(chat.endpoint(), || {
        chat.declare(&uncached);
        chat.reaches("Serving");
        eventually("the old pod has gone", || (chat.servers().len() == 1).then_some(()));
    });
    let kept = chat.reaches("Serving")["status"]["keptClaims"][0].take();
    assert!(chat.event("CacheKept").contains(kept.as_str().unwrap()));
    assert!(
        space.get(&format!("pvc/{}", kept.as_str().unwrap()))["metadata"]["deletionTimestamp"]
            .is_null()
    );
    space.kubectl(&["delete", "psvc/chat"]);
}

#[test]
fn pods_stay_when_autoscaling_goes_and_a_candidate_that_never_starts_gives_its_place_back() {
    let space = operated_namespace("counts");
    stock_models(&space);
    let scaled =
        json!({"autoscaling": {"minReplicas": 3, "maxReplicas": 3}, "gateway": {"replicas": 1}});
    let chat = Service::create(&space, "chat", &scaled);
    chat.reaches("Serving");
    streaming_throughout(chat.endpoint(), || {
        chat.declare(&json!({}));
        let held = chat.reaches("Serving");
        assert!(
            held["status"]["readyReplicas"] == 3
                && message(&held, "ReplicasHeld").contains("3 pods")
        );
        eventually("the gateway has gone", || pods(&space, "gateway").is_empty().then_some(()));

        let nowhere = json!({"resources": {"requests": {"cpu": "9999"}}});
        chat.declare(&json!({"replicas": 2, "pod": nowhere, "rollout": {"strategy": "Replace"}}));
        chat.reaches("Unschedulable");
        space.wait_for("psvc/chat", "is a pod short", |it| it["status"]["readyReplicas"] == 1);
        let nearly_an_hour = r#"--patch={"status": {"rollout": {"idleSeconds": 3598}}}"#;
        space.kubectl(&[
            "patch",
            "psvc/chat",
            "--subresource=status",
            "--type=merge",
            nearly_an_hour,
        ]);
        assert_says(&chat.comes_to("DeadlineExceeded"), "an hour without progress");
        space.wait_for("psvc/chat", "has its pod back", |it| it["status"]["readyReplicas"] == 2);
    });
    space.kubectl(&["delete", "psvc/chat"]);
}
