use std::io::Read;
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use super::{Files, Site};
use crate::support::{Reply, Server, assert_mentions, holds_soon, merged};

const PUSHED: &[&str] = &["--policy-state", "state", "--api-keys-dir", "keys"];

/// A policy whose id is its top-k.
fn entry(top_k: u8) -> Value {
    let policy = format!("sampling: {{topK: {top_k}}}\ntenants: [{{name: a, locked: [topK]}}]");
    json!({"id": top_k.to_string(), "policy": policy})
}

fn push(site: &Site, active: &Value, candidate: &Value) -> Reply {
    site.call("admin", "PUT /admin/policies", &json!({"active": active, "candidate": candidate}))
}

/// The top-k that a request which asks for 9 is seen to sample with.
fn top_k(site: &Site, who: &str, headers: &[(&str, &str)]) -> usize {
    let body = json!({
        "prompt": "a", "n_predict": 1, "top_k": 9, "top_p": 1, "min_p": 0, "temperature": 99,
        "n_probs": 50, "post_sampling_probs": true,
    });
    let result = site.call_with(who, headers, "POST /completion", &body).json();
    result["completion_probabilities"][0]["top_probs"].as_array().unwrap().len()
}

#[test]
fn a_candidate_is_the_gates_alone_until_it_is_made_active() {
    let site = Files::roomy().serve(PUSHED);
    let (as_a, none) = (("x-penstock-tenant", "a"), Value::Null);
    for who in ["a", "gate"] {
        site.get(who, "/props").error(503, "unavailable_error");
    }
    assert_eq!(site.server.get("/health").status, 503);
    assert_eq!(Server::send_to(&site.admin, "GET /health", &[], "").status, 200);

    let status = push(&site, &none, &entry(2)).json();
    assert_eq!(status, site.get("admin", "/admin/status").json());
    assert_eq!((&status["active"], &status["candidate"]), (&none, &json!("2")));
    assert_eq!((site.server.get("/health").status, site.get("a", "/props").status), (200, 503));
    assert_eq!((top_k(&site, "gate", &[as_a]), top_k(&site, "gate", &[])), (2, 9));

    push(&site, &entry(2), &entry(3)).json();
    assert_eq!((top_k(&site, "a", &[]), top_k(&site, "gate", &[as_a])), (2, 3));
    assert_eq!(top_k(&site, "gate", &[as_a, ("x-penstock-policy", "2")]), 2);
    assert_eq!(site.metric(r#"penstock_policy_info{id="3",role="candidate"}"#), 1.0);
    let props = |who, header| site.call_with(who, &[header], "GET /props", &none);
    assert_mentions(
        &props("gate", ("x-penstock-policy", "4")).error(503, "unavailable_error"),
        "4",
    );
    assert_mentions(&props("gate", ("x-penstock-tenant", "z")).refusal(), "no tenant \"z\"");
    for header in [as_a, ("x-penstock-policy", "3")] {
        props("a", header).error(403, "permission_error");
    }

    let _streams = [site.stream("a"), site.stream("gate")];
    assert_eq!(push(&site, &entry(3), &none).json()["running"], 1);
    assert_eq!(top_k(&site, "a", &[]), 3);
}

#[test]
fn a_bad_push_changes_nothing_and_a_restart_keeps_the_last_good_one() {
    let site = Files::roomy().serve(PUSHED);
    push(&site, &entry(2), &entry(3)).json();
    for (policy, cause) in [
        ("sampling: {topK: -1}", "policy 5: sampling.topK"),
        ("tenants: [{name: b, sampling: {logitBias: [{token: 9999999, ban: true}]}}]", "tenant b"),
    ] {
        let refusal = push(&site, &entry(4), &json!({"id": "5", "policy": policy})).refusal();
        assert_mentions(&refusal, cause);
    }
    assert_mentions(
        &push(&site, &merged(&entry(4), &json!({"id": "a b"})), &entry(3)).refusal(),
        "id",
    );
    assert_mentions(&site.call("admin", "PUT /admin/policies", &json!({})).refusal(), "active");
    for who in ["a", "gate", ""] {
        let clear = json!({"active": null, "candidate": null});
        assert_eq!(site.call(who, "PUT /admin/policies", &clear).status, 401);
        assert_eq!(site.get(who, "/admin/status").status, 401);
    }
    assert_eq!(top_k(&site, "a", &[]), 2);
    assert!(!site.metrics().contains(r#"tenant="b""#));

    drop(site.server);
    let site = site.files.serve(PUSHED);
    assert_eq!(
        (top_k(&site, "a", &[]), top_k(&site, "gate", &[("x-penstock-tenant", "a")])),
        (2, 3)
    );

    drop(site.server);
    site.files.write("state", r#"{"version": 2}"#);
    site.files.write("admin", "");
    let site = site.files.serve(PUSHED);
    assert_mentions(&site.server.log(), "it has version 2");
    assert_eq!(
        (site.server.get("/health").status, push(&site, &entry(4), &entry(4)).status),
        (503, 401)
    );
    site.files.write("admin", "admin-secret");
    assert!(holds_soon(|| push(&site, &entry(4), &Value::Null).status == 200));
}

#[test]
fn a_request_in_flight_keeps_the_policy_that_it_began_with() {
    let site = Files::roomy().serve(&[PUSHED, &["-np", "1"]].concat());
    push(&site, &entry(1), &Value::Null).json();
    let fields = json!({"n_predict": 40, "ignore_eos": true, "return_tokens": true});
    let greedy = site.complete("a", &fields).json()["tokens"].to_string();

    let ahead = site.stream("a");
    let body = merged(&json!({"prompt": crate::support::COUNTING}), &fields);
    let headers = "X-Api-Key: a-secret\r\nConnection: close\r\n";
    let mut waiting = site.server.begin_with("/completion", headers, &body);
    assert!(holds_soon(|| site.tenant_metric("requests_waiting", "a") == 1.0));
    let without_a = json!({"id": "other", "policy": "tenants: [{name: b}]"});
    let status = push(&site, &without_a, &Value::Null).json();
    assert_eq!((&status["running"], &status["waiting"]), (&json!(1), &json!(1)));
    assert_eq!(site.get("a", "/props").status, 401);
    assert!(!site.metrics().contains(r#"tenant="a""#));

    drop(ahead);
    let mut answer = String::new();
    waiting.read_to_string(&mut answer).unwrap();
    assert_mentions(&answer, &greedy);
}

#[test]
fn a_policy_file_is_read_again_and_a_bad_one_leaves_the_last_good_in_force() {
    let policy = |top_k| entry(top_k)["policy"].as_str().unwrap().to_owned();
    let site = Files::roomy().serve_policy(&policy(2), &["--api-keys-dir", "keys"]);
    assert_eq!(push(&site, &entry(3), &Value::Null).status, 409);
    for (failures, bad) in [(1.0, "sampling: {topk: 3}"), (2.0, "")] {
        site.files.write("policy.yaml", bad);
        assert!(holds_soon(|| site.metric("penstock_policy_reload_failures_total") == failures));
        assert_eq!(site.metric("penstock_policy_last_reload_successful"), 0.0);
        assert_eq!(top_k(&site, "a", &[]), 2);
    }
    assert_mentions(&site.server.log(), "did you mean");
    site.files.write("policy.yaml", &policy(3));
    assert!(holds_soon(|| site.metric("penstock_policy_last_reload_successful") == 1.0));
    assert_eq!(top_k(&site, "a", &[]), 3);
}

#[test]
fn the_admin_port_answers_while_the_model_loads_and_while_the_server_drains() {
    let (files, silent_hub) = (Files::roomy(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut command = files.command(&[PUSHED, &["-m", "hf://owner/repo"]].concat());
    command.env("HF_ENDPOINT", format!("http://{}", silent_hub.local_addr().unwrap()));
    command.env("HF_HOME", files.path("cache"));
    let mut server = Server::bind(command);
    let admin = server.wait_for_log("the admin port is http://");
    let site = Site { server, admin, files };
    assert_eq!(site.get("admin", "/admin/status").json()["numerics_id"], Value::Null);
    assert_eq!(site.metric("llamacpp:requests_deferred"), 0.0);
    push(&site, &entry(2), &Value::Null).error(503, "unavailable_error");

    drop(site.server);
    let mut site = site.files.serve(PUSHED);
    push(&site, &entry(2), &Value::Null).json();
    let stream = site.stream("a");
    site.server.signal("TERM");
    assert!(holds_soon(|| TcpStream::connect(&site.server.address).is_err()));
    assert_eq!(site.get("admin", "/admin/status").json()["running"], 1);
    assert_eq!(Server::send_to(&site.admin, "GET /health?serving", &[], "").status, 200);
    drop(stream);
    assert!(site.server.child.wait().unwrap().success());
}

#[test]
fn the_admin_port_names_tenants_only_to_the_admins_key_and_that_for_metrics() {
    let files = Files::roomy();
    files.write("metrics", "metrics-secret\n");
    let site = files.serve_policy("tenants: [{name: a}]", &["--metrics-key-file", "metrics"]);
    for (key, is_shown) in [
        ("admin-secret", true),
        ("metrics-secret", true),
        ("a-secret", false),
        ("gate-secret", false),
        ("", false),
    ] {
        let by_header = Server::send_to(&site.admin, "GET /metrics", &[("x-api-key", key)], "");
        let by_query = Server::send_to(&site.admin, &format!("GET /metrics?key={key}"), &[], "");
        for page in [by_header.text, by_query.text] {
            assert_mentions(&page, "llamacpp:requests_processing 0");
            assert_eq!(page.contains("tenant="), is_shown, "{key}");
        }
    }
    assert_eq!(site.get("metrics", "/admin/status").status, 401);
}
