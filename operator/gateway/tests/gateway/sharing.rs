//! What tenants share of a gateway: its queue, its connections and its metrics.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::support::{Managed, Mock, Process, Tenants, assert_mentions, file, soon, text};

#[tokio::test]
async fn a_tenant_that_fills_the_queue_gives_way_to_another() {
    let (tenants, mock, body) = (Tenants::new("{}"), Mock::start(async || "{}").await, json!({}));
    let managed = Managed::start(&[&tenants.args()[2..4], &["--max-held", "8"]].concat()).await;
    let (gateway, policy) = (&managed.gateway, "tenants: [{name: alice}, {name: bob}]");
    managed.assign(&json!({"policy": policy})).await;
    let ask = async |tenant| (tenant, gateway.ask_as(tenant, &body).await.status);
    let mut asked: FuturesUnordered<_> = ["alice"; 9].map(ask).into_iter().collect();
    assert_eq!(asked.next().await, Some(("alice", 503)));

    asked.extend(["bob"; 5].map(ask));
    let mut refused: Vec<_> = asked.by_ref().take(5).collect().await;
    refused.sort_unstable();
    assert_eq!(refused, [[("alice", 503); 4].as_slice(), &[("bob", 503)]].concat());
    managed.assign(&json!({"policy": policy, "upstreams": [{"url": mock.url}]})).await;
    assert_eq!(asked.map(|(_, status)| status).collect::<Vec<_>>().await, [200; 8]);
}

#[tokio::test]
async fn a_tenant_that_takes_every_connection_gives_way_to_another() {
    let (tenants, mock) = (Tenants::new("{}"), Mock::start(async || "{}").await);
    let gateway = Process::limited_gateway("-n 128", &[&mock.url], &tenants.args()).await;
    let head = b"POST /tokenize HTTP/1.1\r\nx-api-key: alice\r\ncontent-length: 9\r\nexpect: 100-continue\r\n\r\n";
    let mut stalled = Vec::new();
    for _ in 0..32 {
        let mut socket = gateway.write(head).await;
        socket.read_exact(&mut [0; 12]).await.unwrap();
        stalled.push(socket);
    }
    for _ in 0..200 {
        stalled.push(gateway.write(b"GET /").await);
    }
    assert_mentions(&gateway.ask_as("alice", &json!({})).await.error(503).await, "32 connections");
    gateway.send("GET /health", &[], &Value::Null).await.json().await;
    gateway.ask_as("bob", &json!({})).await.json().await;
}

#[tokio::test]
async fn a_stalled_request_is_dropped() {
    let mock = Mock::start(async || "{}").await;
    let gateway = Process::gateway(&[&mock.url], &["--timeout", "1"]).await;
    for start in ["POST / HTTP/1.1\r\n", "POST / HTTP/1.1\r\ncontent-length: 9\r\n\r\n{"] {
        gateway.write(start.as_bytes()).await.read_to_end(&mut Vec::new()).await.unwrap();
    }
    assert_eq!(mock.requests(), 0);
}

#[tokio::test]
async fn the_public_metrics_show_a_caller_nothing_of_a_tenant_but_itself() {
    let (tenants, key) = (Tenants::new("{concurrentRequests: 1}"), file("own"));
    let mock = Mock::start(std::future::pending::<()>).await;
    let keys = ["--gateway-key-file", text(&key), "--api-key-file", text(&key)];
    let args = [&tenants.args(), &keys[..], &["--silence-timeout", "600"]].concat();
    let gateway = Process::gateway(&[&mock.url], &args).await;
    let _running = gateway.write(b"POST /completion HTTP/1.1\r\nx-api-key: alice\r\n\r\n").await;
    soon("the request", async || gateway.admin_metric("requests_active").await == 1.0).await;
    gateway.ask_as("alice", &json!({})).await.error(429).await;

    let page = async |key| {
        gateway.send("GET /metrics", &[("x-api-key", key)], &Value::Null).await.text().await
    };
    let (alice, bob, own) = (page("alice").await, page("bob").await, page("own").await);
    assert_mentions(&alice, "{reason=\"concurrent_requests\",tenant=\"alice\"} 1\n");
    for (page, active) in [(&alice, 1), (&bob, 0), (&own, 1)] {
        assert_mentions(page, &format!("\npenstock_gateway_requests_active {active}\n"));
    }
    assert!(!bob.contains("alice") && !bob.contains("429") && !own.contains("alice"), "{bob}{own}");
}
