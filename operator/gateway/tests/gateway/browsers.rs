//! Web pages before a gateway that needs no key.

use serde_json::{Value, json};

use crate::support::{Managed, Mock, Process, assert_mentions, model, server};

const FOREIGN: [(&str, &str); 1] = [("origin", "https://page.test")];

#[tokio::test]
async fn a_foreign_page_reaches_no_server_and_wakes_none() {
    let (managed, body) = (Managed::start(&[]).await, json!({}));
    managed.assign(&body).await;
    for route in ["POST /completion", "OPTIONS /completion", "GET /props", "GET /metrics"] {
        let refusal = managed.gateway.send(route, &FOREIGN, &body).await;
        assert!(!refusal.headers.contains_key("access-control-allow-origin"));
        assert_mentions(&refusal.error(403).await, "--cors-origins");
    }
    let rebound = [("host", "page.test"), ("user-agent", "Mozilla/5.0")];
    managed.gateway.send("GET /props", &rebound, &body).await.error(403).await;
    assert_eq!(managed.status().await["idle_ms"], Value::Null);

    let mock = Mock::start(async || ([("access-control-allow-origin", "*")], "{}")).await;
    let strict = Process::gateway(&[&mock.url], &[]).await;
    strict.send("POST /completion", &FOREIGN, &body).await.error(403).await;
    let told = Process::gateway(&[&mock.url], &["--cors-origins", FOREIGN[0].1]).await;
    told.send("POST /completion", &FOREIGN, &body).await.json().await;
}

#[tokio::test]
async fn its_own_page_and_those_that_the_server_lists_get_through() {
    let (model, body) = (model(1), json!({"content": "a"}));
    let server = server(&model, &["--cors-origins", FOREIGN[0].1]).await;
    let gateway = Process::gateway(&[&server.url], &[]).await;
    let listed = gateway.send("POST /tokenize", &FOREIGN, &body).await;
    assert_eq!(
        (listed.status, &listed.headers["access-control-allow-origin"]),
        (200, &FOREIGN[0].1.parse().unwrap())
    );
    // The server's list lacks the first. The second is a site that points its name at this machine.
    for (host, status) in [("localhost:81", 200), ("llm.test:81", 403)] {
        let origin = format!("http://{host}");
        let headers = [("origin", origin.as_str()), ("host", host)];
        assert_eq!(gateway.send("POST /tokenize", &headers, &body).await.status, status);
    }
}
