//! The rules that the binaries' own tests cannot tell apart, since `--timeout` shortens them all.

use std::future::pending;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::routing::{get, post};
use penstock_process::{Listener, Port, Timeouts};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::timeout;

const SHORT: Duration = Duration::from_millis(100);
const LONG: Duration = Duration::from_hours(1);
const PATIENT: Timeouts = Timeouts { idle: LONG, head: LONG, body: LONG, write: LONG };
const ECHO: &str = "POST /echo HTTP/1.1\r\ncontent-length: 3\r\n\r\n";

async fn serve(timeouts: Timeouts, router: Router) -> String {
    let listener = Listener::bind("127.0.0.1", 0, false).await.unwrap();
    let port = Port { listener, limit: 8, timeouts, tls: None };
    let address = port.url().unwrap()["http://".len()..].to_owned();
    tokio::spawn(port.serve(router.route("/echo", post(async |body: Bytes| body)), pending()));
    address
}

async fn send(address: &str, text: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address).await.unwrap();
    socket.write_all(text.as_bytes()).await.unwrap();
    socket
}

/// The deadline only turns a hang into a failure.
async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(Duration::from_mins(1), work).await.unwrap()
}

async fn rest(mut socket: TcpStream) -> String {
    let mut text = String::new();
    soon(socket.read_to_string(&mut text)).await.unwrap();
    text
}

async fn read_until(socket: &mut TcpStream, end: &str) {
    let mut seen = Vec::new();
    while !seen.ends_with(end.as_bytes()) {
        seen.push(soon(socket.read_u8()).await.unwrap());
    }
}

#[test]
fn the_idle_limit_shortens_the_others_and_never_lengthens_them() {
    let seconds = |idle| {
        let Timeouts { idle, head, body, write } = Timeouts::new(Duration::from_secs(idle));
        [idle, head, body, write].map(|limit| limit.as_secs())
    };
    assert_eq!([seconds(3600), seconds(20)], [[3600, 10, 30, 120], [20, 10, 20, 20]]);
}

#[tokio::test]
async fn a_slow_head_is_dropped_while_an_idle_connection_stays() {
    let address = serve(Timeouts { head: SHORT, ..PATIENT }, Router::new()).await;
    let mut idle = send(&address, &format!("{ECHO}one\r\n")).await;
    read_until(&mut idle, "one").await;
    assert_eq!(rest(send(&address, "POST /echo HTTP/1.1\r\n").await).await, "");
    idle.write_all(format!("{ECHO}twoPOST /e").as_bytes()).await.unwrap();
    assert!(rest(idle).await.ends_with("two"));
}

#[tokio::test]
async fn a_stalled_body_is_dropped() {
    let address = serve(Timeouts { body: SHORT, ..PATIENT }, Router::new()).await;
    assert!(rest(send(&address, &format!("{ECHO}o")).await).await.starts_with("HTTP/1.1 400"));
}

#[tokio::test]
async fn an_unread_stream_is_dropped() {
    let (alive, mut dropped) = mpsc::channel::<()>(1);
    let endless = async move || {
        Body::from_stream(futures::stream::repeat_with(move || {
            Ok::<_, axum::Error>(vec![alive.capacity() as u8; 1 << 16])
        }))
    };
    let endless = std::sync::Arc::new(std::sync::Mutex::new(Some(endless)));
    let router = Router::new().route("/", get(move || endless.lock().unwrap().take().unwrap()()));
    let address = serve(Timeouts { write: SHORT, ..PATIENT }, router).await;
    let _deaf = send(&address, "GET / HTTP/1.1\r\n\r\n").await;
    assert_eq!(soon(dropped.recv()).await, None);
}

#[tokio::test]
async fn pipelined_requests_are_answered_in_order_however_they_are_cut() {
    let address = serve(PATIENT, Router::new()).await;
    let requests: Vec<_> = (100..600).map(|number| format!("{ECHO}{number}")).collect();
    let requests = requests.concat() + "GET /nothing HTTP/1.1\r\nconnection: close\r\n\r\n";
    for size in [7, 1000, requests.len()] {
        let mut socket = send(&address, "").await;
        socket.set_nodelay(true).unwrap();
        for part in requests.as_bytes().chunks(size) {
            socket.write_all(part).await.unwrap();
            tokio::task::yield_now().await;
        }
        let answers = rest(socket).await;
        let bodies = answers.split("\r\n\r\n").skip(1).filter_map(|it| it.get(..3)?.parse().ok());
        assert_eq!(bodies.collect::<Vec<u32>>(), (100..600).collect::<Vec<_>>());
    }
}

#[tokio::test]
async fn a_body_that_nobody_read_is_never_taken_for_a_request() {
    let (address, hidden) = (serve(PATIENT, Router::new()).await, format!("{ECHO}bad"));
    let head = format!("POST /nothing HTTP/1.1\r\ncontent-length: {}\r\n\r\n", hidden.len());
    let mut socket = send(&address, &head).await;
    read_until(&mut socket, "\r\n\r\n").await;
    socket.write_all(hidden.as_bytes()).await.unwrap();
    assert_eq!(rest(socket).await, "");
}

#[tokio::test]
async fn nonsense_and_a_head_past_the_limit_are_refused_at_once() {
    let address = serve(PATIENT, Router::new()).await;
    let large = |length| {
        format!("GET / HTTP/1.1\r\nconnection: close\r\nx: {}\r\n\r\n", "x".repeat(length))
    };
    for (text, status) in
        [("\x16\x03\x01".into(), 400), (large(130_000), 404), (large(400_000), 431)]
    {
        let answer = rest(send(&address, &text).await).await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{answer}");
    }
}
