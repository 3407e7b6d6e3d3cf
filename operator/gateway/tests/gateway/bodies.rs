//! The limits on one body, and on a caller's large bodies at once.

use std::future::pending;
use std::time::Duration;

use penstock_wire::MAX_BODY_BYTES;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::support::{Mock, Process, assert_mentions, soon};

async fn post(gateway: &Process, length: usize) -> TcpStream {
    let mut socket = TcpStream::connect(&gateway.url["http://".len()..]).await.unwrap();
    let head =
        format!("POST /tokenize HTTP/1.1\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n");
    socket.write_all(head.as_bytes()).await.unwrap();
    socket.write_all(&vec![b' '; length]).await.unwrap();
    socket
}

async fn answer(gateway: &Process, length: usize) -> String {
    let mut text = String::new();
    let mut socket = post(gateway, length).await;
    timeout(Duration::from_mins(1), socket.read_to_string(&mut text)).await.unwrap().unwrap();
    text
}

#[tokio::test]
async fn a_body_past_the_limit_reaches_no_server() {
    let mock = Mock::start(async || "{}").await;
    let gateway = Process::gateway(&[&mock.url], &[]).await;
    assert_mentions(&answer(&gateway, MAX_BODY_BYTES).await, "200 OK");
    let refusal = answer(&gateway, MAX_BODY_BYTES + 1).await;
    assert!(refusal.starts_with("HTTP/1.1 413") && refusal.contains("32 MiB"), "{refusal}");
    assert_eq!(mock.requests(), 1);
}

#[tokio::test]
async fn large_bodies_count_until_their_answers_end_and_keep_no_small_one_out() {
    const SMALL: usize = 256 << 10;
    let mock = Mock::start(pending::<()>).await;
    let gateway = Process::gateway(&[&mock.url], &["--silence-timeout", "600"]).await;
    let forwarded = async |count| soon("the requests", async || mock.requests() == count).await;
    // Large bodies may take 160 MiB of a share of 192, with their connections.
    let mut open = Vec::new();
    for length in [MAX_BODY_BYTES; 4].into_iter().chain([31 << 20]) {
        open.push(post(&gateway, length).await);
        forwarded(open.len()).await;
    }
    let refusal = answer(&gateway, 1 << 20).await;
    assert!(refusal.starts_with("HTTP/1.1 429") && refusal.contains("Retry-After"), "{refusal}");
    for _ in 0..5 {
        open.push(post(&gateway, SMALL).await);
        forwarded(open.len()).await;
    }

    drop(open);
    gateway.wait_for_metric("penstock_gateway_requests_active", 0.0).await;
    let _again = post(&gateway, MAX_BODY_BYTES).await;
    forwarded(11).await;
}
