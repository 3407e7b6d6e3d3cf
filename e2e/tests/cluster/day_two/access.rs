//! Slips with tenants and keys.

use penstock_e2e::Endpoint;
use penstock_e2e::demo::condition;
use serde_json::json;

use super::{assert_says, furnish, is_refused, tenants};
use crate::clients::streaming_throughout;
use crate::harness::{eventually, merged};
use crate::service::{Service, give_keys, metric, operated_namespace, pods, resource};

#[test]
fn no_slip_locks_a_tenant_out_and_a_removal_acts_whatever_is_stuck() {
    let space = operated_namespace("slips");
    furnish(&space);
    let frugal = json!({"rollout": {"strategy": "Replace", "allowDowntime": true}});
    let spec = |names| merged(frugal.clone(), &tenants(names));
    let chat = Service::create(&space, "chat", &spec("a b"));
    chat.reaches("Serving");
    let (endpoint, processes) = (chat.endpoint(), chat.processes());

    streaming_throughout(endpoint.with_key("key-a"), || {
        chat.declare(&merged(spec("a b"), &json!({"apiKeysSecret": "kesy"})));
        assert_says(&chat.reaches("WouldLockOut"), "The Secret kesy does not exist");
        chat.declare(&spec("A b"));
        let renamed = chat.reaches("WouldLockOut");
        assert_says(&renamed, "The Secret keys has no key for: A.");
        assert_eq!(renamed["status"]["lastFailure"]["reason"], "WouldLockOut");
        chat.declare(&spec("a b"));
        chat.reaches("Serving");

        give_keys(&space, &json!({"a": "key-a", "b": "key-b\nkey-a"}));
        assert_says(&chat.comes_to("KeysShared"), "gives a and b the same key");
        give_keys(&space, &json!({"a": "key-a", "b": "key-b"}));
        chat.comes_to("Serving");

        chat.declare(&merged(spec("a"), &json!({"server": {"args": ["--treads", "1"]}})));
        assert_says(&chat.reaches("CheckFailed"), "--treads");
        assert!(is_refused(endpoint.with_key("key-b")));
    });
    assert_eq!(chat.processes(), processes);

    // Nor does the next pod know the tenant.
    space.kubectl(&["delete", "pods", "--selector=app.kubernetes.io/component=server"]);
    eventually("another pod serves", || is_refused(endpoint).then_some(()));
    assert!(is_refused(endpoint.with_key("key-b")) && !is_refused(endpoint.with_key("key-a")));

    chat.declare(&spec("a"));
    chat.reaches("Serving");
    space.kubectl(&["delete", "secret/keys"]);
    assert_says(&chat.comes_to("KeysMissing"), "The Secret keys does not exist");
    assert!(is_refused(endpoint.with_key("key-a")));
    space.kubectl(&["delete", "psvc/chat"]);
}

#[test]
fn nothing_is_opened_or_unlimited_by_accident_and_strangers_learn_no_tenant() {
    let space = operated_namespace("closed");
    furnish(&space);
    let limited = |limit| json!({"apiKeysSecret": "keys", "tenants": [{"name": "a", "limits": {"tokensPerMinute": limit}}], "gateway": {"replicas": 1}});
    let refuses = |flags: &[&str], spec, words: &str| {
        let args = [&["apply", "--filename=-"], flags].concat();
        let error = space.try_kubectl(&args, &resource("chat", &spec).to_string()).unwrap_err();
        assert!(error.contains(words), "{error}");
    };
    let refuses_a_blank = || {
        for flags in [&[][..], &["--server-side", "--force-conflicts"]] {
            refuses(flags, limited(json!(null)), "tokensPerMinute is blank");
        }
    };
    refuses_a_blank();
    let chat = Service::create(&space, "chat", &limited(json!(1_000_000)));
    chat.reaches("Serving");
    let endpoint = chat.endpoint();
    streaming_throughout(endpoint.with_key("key-a"), || {
        refuses_a_blank();
        let patch = format!("--patch={}", json!({"spec": limited(json!(null))}));
        let error = space.try_kubectl(&["patch", "psvc/chat", "--type=merge", &patch], "");
        assert!(error.as_ref().is_err_and(|it| it.contains("blank")), "{error:?}");
        refuses(&[], json!({}), "spec.allowAnonymous");
    });

    for (component, series) in [
        ("server", r#"penstock_tenant_requests_total{tenant="a"}"#),
        ("gateway", r#"penstock_tenant_refusals_total{reason="tokens_per_minute",tenant="a"}"#),
    ] {
        let pod = &pods(&space, component)[0];
        assert!(metric(pod, series).is_some(), "{component}");
        for path in ["/metrics", "/metrics?key=", "/metrics?key=key-a"] {
            let page = Endpoint::of_pod(pod).unwrap().at_port(8081).get(path).unwrap();
            assert!(page.contains("penstock_unauthorized") && !page.contains("tenant="), "{page}");
        }
    }
    // An endpoint picker has no key, and knows only the serving port.
    let gauges = Endpoint::of_pod(&pods(&space, "server")[0]).unwrap().get("/metrics").unwrap();
    let names: Vec<_> =
        gauges.lines().filter_map(|it| it.split(' ').next()).filter(|it| *it != "#").collect();
    assert_eq!(
        names,
        [
            "llamacpp:requests_processing",
            "llamacpp:requests_deferred",
            "penstock_kv_cache_usage_ratio"
        ]
    );

    // No rule of the API server sees what a resource was before it was made again.
    space.kubectl(&["delete", "psvc/chat", "--cascade=orphan"]);
    chat.declare(&json!({}));
    chat.reaches("AnonymousNotAllowed");
    assert!(is_refused(endpoint));
    chat.declare(&json!({"allowAnonymous": true}));
    chat.reaches("Serving");
    assert!(!is_refused(endpoint));

    let exposed = json!({"service": {"type": "NodePort"}});
    refuses(&[], exposed.clone(), "spec.allowAnonymous");
    let idle = merged(exposed, &json!({"replicas": 0}));
    let other = Service::create(&space, "other", &idle);
    other.reaches("AnonymousNotAllowed");
    space.kubectl(&["wait", "--for=create", "service/other", "--timeout=2m"]);
    assert_eq!(space.get("service/other")["spec"]["type"], "ClusterIP");
    other.declare(&merged(idle, &json!({"allowAnonymous": true})));
    assert!(condition(&other.reaches("ScaledToZero"), "OpenToAnyone").is_null());
    space.wait_for("service/other", "is exposed", |it| it["spec"]["type"] == "NodePort");
    space.kubectl(&["delete", "psvc", "--all"]);
}
