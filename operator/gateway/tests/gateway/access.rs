use futures::future::join_all;
use futures::join;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    Answer, Managed, Mock, Process, assert_mentions, endless, file, model, server, soon, text,
};

const POLICY: &str = "tenants:
- {name: few, limits: {concurrentRequests: 2}}
- {name: thrifty, limits: {tokensPerMinute: 1}}
- {name: free}";

/// Each tenant's key is its name.
fn keys() -> TempDir {
    let folder = TempDir::new().unwrap();
    for name in ["few", "thrifty", "free", "undeclared"] {
        std::fs::write(folder.path().join(name), name).unwrap();
    }
    folder
}

async fn ask(gateway: &Process, key: &str, body: &Value) -> Answer {
    gateway.send("POST /completion", &[("authorization", &format!("Bearer {key}"))], body).await
}

#[tokio::test]
async fn a_request_with_no_valid_key_wakes_nothing() {
    let (keys, body) = (keys(), json!({}));
    let managed = Managed::start(&["--api-keys-dir", text(&keys)]).await;
    let policy = "tenants: [{name: free}]";
    managed.assign(&json!({"policy": policy})).await;
    for key in ["", "guess", "undeclared", crate::support::ADMIN_KEY] {
        ask(&managed.gateway, key, &body).await.error(401).await;
    }
    managed.gateway.send("GET /metrics", &[], &Value::Null).await.error(401).await;
    managed.gateway.send("GET /", &[], &Value::Null).await.error(401).await;
    let status = managed.status().await;
    assert_eq!((&status["requests"], &status["idle_ms"]), (&json!(0), &Value::Null));

    let mock = Mock::start(async || "{}").await;
    managed.assign(&json!({"policy": policy, "upstreams": [{"url": mock.url}]})).await;
    ask(&managed.gateway, "free", &body).await.json().await;
    std::fs::write(keys.path().join("free"), "rotated").unwrap();
    soon("the new key", async || ask(&managed.gateway, "rotated", &body).await.status == 200).await;
    ask(&managed.gateway, "free", &body).await.error(401).await;
}

#[tokio::test]
async fn a_folder_of_keys_closes_the_gateway_even_with_no_tenants() {
    let (mock, policy) = (Mock::start(async || "{}").await, file("apiKeysDir: keys"));
    let gateway = Process::gateway(&[&mock.url], &["--policy", text(&policy)]).await;
    ask(&gateway, "", &json!({})).await.error(401).await;
}

#[tokio::test]
async fn the_playground_opens_with_no_key() {
    let (model, key) = (model(1), file("secret"));
    let keyed = ["--api-key-file", text(&key)];
    let server = server(&model, &keyed).await;
    let gateway = Process::gateway(&[&server.url], &keyed).await;
    let page = gateway.send("GET /", &[], &Value::Null).await;
    assert!(page.headers.contains_key("content-security-policy"));
    assert_mentions(&page.text().await, "</html>");
    gateway.send("GET /props", &[], &Value::Null).await.error(401).await;
}

#[tokio::test]
async fn internal_headers_and_routes_are_closed_to_clients() {
    let (model, key, body) = (model(1), file("secret"), json!({"prompt": "a", "n_predict": 1}));
    let keyed = ["--gateway-key-file", text(&key)];
    let (keyed_server, plain_server) = join!(server(&model, &keyed), server(&model, &[]));
    let gateway = Process::gateway(&[&keyed_server.url], &keyed).await;
    let pin = r#"{"version":1,"seed":1,"id":"a","created":1}"#;
    let export = r#"{"version":1,"seed":1,"id":"a","created":1,"handoff":"export"}"#;
    for (target, pin) in
        [(&gateway, pin), (&keyed_server, pin), (&keyed_server, export), (&plain_server, export)]
    {
        let headers = [("x-penstock-relay-pin", pin), ("x-penstock-relay-key", "guess")];
        target.send("POST /completion", &headers, &body).await.error(403).await;
    }
    for target in [&gateway, &keyed_server, &plain_server] {
        target.send("GET /relay/meter", &[], &Value::Null).await.error(404).await;
    }
    let answer = gateway.post("/completion", &endless()).await;
    assert!(answer.headers.keys().all(|name| !name.as_str().contains("relay")));
}

#[tokio::test]
async fn quotas_hold_across_servers_and_gateways() {
    let (model, keys, policy, key) = (model(1), keys(), file(POLICY), file("secret"));
    let args = [
        "--policy",
        text(&policy),
        "--api-keys-dir",
        text(&keys),
        "--gateway-key-file",
        text(&key),
    ];
    let servers = join_all((0..2).map(|_| server(&model, &args))).await;
    let urls = [&*servers[0].url, &*servers[1].url];
    let watched = [&args[..], &["--admin-port", "0"]].concat();
    let both = join_all((0..2).map(|_| Process::gateway(&urls, &watched))).await;
    let (long, short) = (endless(), json!({"prompt": "a b c d e f", "n_predict": 1}));

    // With one on each server, neither is at the limit by itself.
    let mut running =
        vec![ask(&servers[0], "few", &long).await, ask(&servers[1], "few", &long).await];
    for gateway in &both {
        soon("a refusal", async || ask(gateway, "few", &short).await.status == 429).await;
        ask(gateway, "free", &short).await.json().await;
    }
    running.pop();
    soon("a place", async || ask(&both[0], "few", &short).await.status == 200).await;
    for gateway in both.iter().cycle().take(6) {
        ask(gateway, "few", &short).await.json().await;
    }

    ask(&both[0], "thrifty", &short).await.json().await;
    for gateway in &both {
        // No server would count this one, so only the gateway can refuse it for its tokens.
        let invalid = json!({});
        soon("a refusal", async || ask(gateway, "thrifty", &invalid).await.status == 429).await;
        let refused = ask(gateway, "thrifty", &invalid).await;
        assert!(refused.headers["retry-after"].to_str().unwrap().parse::<u32>().unwrap() > 60);
        assert_mentions(&refused.error(429).await, "1 tokens a minute");
    }

    both[0].post("/completion", &short).await.error(401).await;
    let admin = both[0].logged("the admin port is ").unwrap();
    let page = Answer::of(&admin, "GET /metrics", &[], &Value::Null).await.text().await;
    for line in [
        r#"penstock_tenant_refusals_total{reason="tokens_per_minute",tenant="thrifty"} 2"#,
        r#"penstock_tenant_refusals_total{reason="tokens_per_minute",tenant="few"} 0"#,
        "penstock_unauthorized_requests_total 1",
    ] {
        assert_mentions(&page, &format!("\n{line}\n"));
    }
}
