//! What one caller can make the gateway keep.
#![cfg(target_os = "linux")]

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use futures::stream;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use crate::support::{Mock, Process, Tenants};

const CAP: &str = "-v 3145728";
static MEGABYTE: [u8; 1 << 20] = [b'x'; 1 << 20];

/// Holds `count` connections that each got `bytes`, and checks the peak and that others are served.
async fn flood(mock: &Mock, count: usize, bytes: &[u8], awaits_heads: bool) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let tenants = Tenants::new("{}");
    let gateway = Process::limited_gateway(CAP, &[&mock.url], &tenants.args()).await;
    let (before, mut open) = (gateway.peak_mebibytes(), Vec::new());
    for _ in 0..count {
        let mut socket = gateway.write(bytes).await;
        if awaits_heads {
            let mut status = [0; 12];
            socket.read_exact(&mut status).await.unwrap();
            assert_eq!(&status, b"HTTP/1.1 200");
        }
        open.push(socket);
    }
    gateway.send("GET /health", &[], &Value::Null).await.json().await;
    assert_eq!(gateway.ask_as("bob", &json!({})).await.status, 200);
    let growth = gateway.peak_mebibytes() - before;
    println!("{count} connections of {} bytes: {growth:.0} MiB", bytes.len());
    assert!(growth < 256.0, "it grew by {growth} MiB");
}

fn post(path: &str, length: usize, sent: usize) -> Vec<u8> {
    let head =
        format!("POST {path} HTTP/1.1\r\nx-api-key: alice\r\ncontent-length: {length}\r\n\r\n");
    (head + &" ".repeat(sent)).into()
}

#[tokio::test]
async fn unfinished_heads_are_bounded_with_no_key() {
    let mock = Mock::start(async || "{}").await;
    for (count, length) in [(1900, 400_000), (2500, 120_000)] {
        let head = format!("GET / HTTP/1.1\r\nx: {}", "x".repeat(length));
        flood(&mock, count, head.as_bytes(), false).await;
    }
}

#[tokio::test]
async fn unfinished_bodies_are_bounded() {
    flood(&Mock::start(async || "{}").await, 1900, &post("/tokenize", 260_000, 259_999), false)
        .await;
}

#[tokio::test]
async fn unread_replies_are_bounded_and_none_is_refused() {
    let reply = async || {
        let parts = std::iter::repeat_n(Bytes::from_static(&MEGABYTE), 8);
        (
            [("content-length", 8 << 20)],
            Body::from_stream(stream::iter(parts.map(Ok::<_, Infallible>))),
        )
    };
    flood(&Mock::start(reply).await, 100, &post("/tokenize", 250_000, 250_000), true).await;
}

#[tokio::test]
async fn a_reply_too_large_to_keep_still_arrives_whole() {
    let reply = async || {
        let parts = std::iter::repeat_n(Bytes::from_static(&MEGABYTE), 40);
        Body::from_stream(stream::iter(parts.map(Ok::<_, Infallible>)))
    };
    let mock = Mock::start(reply).await;
    let gateway = Process::gateway(&[&mock.url], &["--memory-per-caller", "64"]).await;
    let before = gateway.peak_mebibytes();
    assert_eq!(gateway.post("/tokenize", &json!({})).await.text().await.len(), 40 << 20);
    assert!(gateway.peak_mebibytes() - before < 39.0);
}
