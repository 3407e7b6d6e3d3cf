//! Requests that break servers, servers that hang, and what must not be taken for either.

use std::convert::Infallible;
use std::future::pending;
use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::future::join_all;
use futures::{StreamExt, join, stream};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::support::{Mock, Process, Tenants, assert_mentions, model, server, soon};

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Well,
    EngineStopped,
    Dead,
}

/// A server that `alice` can break. A request that says `wait` is answered once `gate` opens.
#[derive(Clone)]
struct Fragile {
    url: String,
    health: watch::Sender<Health>,
    gate: watch::Receiver<bool>,
    waiting: Arc<AtomicUsize>,
    probes: Arc<AtomicUsize>,
}

impl Fragile {
    /// It has a runtime of its own, so that its death ends all of its connections at once.
    fn start(gate: &watch::Sender<bool>) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            health: watch::Sender::new(Health::Well),
            gate: gate.subscribe(),
            waiting: Arc::default(),
            probes: Arc::default(),
        };
        let health = async |State(server): State<Self>| {
            if server.is_well() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
        };
        let router = Router::new().route("/health", get(health)).fallback(Self::answer);
        let (router, mut health) = (router.with_state(server.clone()), server.health.subscribe());
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                tokio::spawn(axum::serve(listener, router).into_future());
                let _ = health.wait_for(|health| *health == Health::Dead).await;
            });
        });
        server
    }

    fn is_well(&self) -> bool {
        *self.health.borrow() == Health::Well
    }

    async fn answer(State(mut server): State<Self>, headers: HeaderMap, body: String) -> Response {
        let says = |word| body.contains(word) && headers["x-api-key"] == "alice";
        let streamed = |body: Body| {
            let kind = ("content-type", "text/event-stream");
            ([kind, ("x-penstock-relay-fingerprint", "f")], body).into_response()
        };
        if says("crash") {
            server.health.send_replace(Health::Dead);
            return pending().await;
        }
        if says("stop") {
            server.health.send_replace(Health::EngineStopped);
            if body.contains("stream") {
                return streamed(
                    "data: 1\n\n: relay 0 1 0\n\ndata: no\n\n: relay failed\n\n".into(),
                );
            }
            return StatusCode::INTERNAL_SERVER_ERROR.into_response();
        }
        server
            .probes
            .fetch_add(headers.contains_key("x-penstock-relay-probe").into(), Ordering::SeqCst);
        if body.contains("stream") {
            let is_resumed = headers["x-penstock-relay-pin"].to_str().unwrap().contains("resume");
            let begin = "data: 1\n\n: relay 0 1 0\n\ndata: 2\n\n: relay 0 2 0\n\n";
            let end = async move {
                let _ = server.gate.wait_for(|is_open| *is_open).await;
                "data: 3\n\n: relay end\n\n"
            };
            let events = stream::iter((!is_resumed).then_some(begin)).chain(stream::once(end));
            return streamed(Body::from_stream(events.map(Ok::<_, Infallible>)));
        }
        if body.contains("wait") {
            server.waiting.fetch_add(1, Ordering::SeqCst);
            let _ = server.gate.wait_for(|is_open| *is_open).await;
        }
        "{}".into_response()
    }
}

struct Service {
    gate: watch::Sender<bool>,
    servers: Vec<Fragile>,
    gateway: Process,
    _tenants: Tenants,
}

impl Service {
    async fn start(count: usize, args: &[&str]) -> Self {
        let (gate, tenants) = (watch::Sender::new(false), Tenants::new("{}"));
        let servers: Vec<_> = (0..count).map(|_| Fragile::start(&gate)).collect();
        let urls: Vec<_> = servers.iter().map(|server| &*server.url).collect();
        let gateway = Process::gateway(&urls, &[&tenants.args(), args].concat()).await;
        Self { gate, servers, gateway, _tenants: tenants }
    }

    fn broken(&self) -> usize {
        self.servers.iter().filter(|server| !server.is_well()).count()
    }
}

#[tokio::test]
async fn a_request_breaks_two_servers_at_most_and_bystanders_are_answered() {
    let service = Service::start(4, &[]).await;
    let Service { gateway, servers, gate, .. } = &service;
    let ask = async |prompt: String| gateway.ask_as("bob", &json!({"prompt": prompt})).await;
    let mut streams = join_all((0..16).map(|number| ask(format!("stream {number}")))).await;
    for stream in &mut streams {
        assert_eq!(
            [stream.event().await.unwrap(), stream.event().await.unwrap()],
            ["data: 1", "data: 2"]
        );
    }
    let poison = json!({"prompt": "crash", "stream": true});
    let (answers, ()) = join!(join_all((0..16).map(|it| ask(format!("wait {it}")))), async {
        let waiting = || servers.iter().map(|it| it.waiting.load(Ordering::SeqCst)).sum::<usize>();
        soon("the bystanders", async || waiting() == 16).await;
        let (refusal, ()) = join!(gateway.ask_as("alice", &poison), async {
            soon("the second crash", async || service.broken() == 2).await;
            gate.send_replace(true);
        });
        assert_mentions(&refusal.error(502).await, "Two servers broke");
    });
    for answer in answers {
        answer.json().await;
    }
    for stream in streams {
        assert_eq!(stream.text().await, "data: 3\n\n");
    }
    gateway.ask_as("alice", &poison).await.error(502).await;
    gateway.ask_as("alice", &json!({"prompt": "a"})).await.json().await;
    assert_mentions(&gateway.ask_as("bob", &poison).await.text().await, "data: 3");
    assert_eq!(service.broken(), 2);
    assert!(gateway.admin_metric("resumes_total").await > 0.0);
}

#[tokio::test]
async fn a_request_that_stops_engines_is_refused_like_one_that_crashes_servers() {
    for prompt in ["stop", "stop stream"] {
        let (service, poison) = (Service::start(3, &[]).await, json!({"prompt": prompt}));
        let first = service.gateway.ask_as("alice", &poison).await.text().await;
        assert_mentions(&first, "Two servers broke");
        service.gateway.ask_as("alice", &poison).await.error(502).await;
        assert_eq!(service.broken(), 2);
    }
}

#[tokio::test]
async fn a_server_that_is_healthy_and_hangs_loses_its_requests_and_its_place() {
    let (hung, well) = join!(Mock::start(pending::<()>), Mock::start(async || "{}"));
    let gateway = Process::gateway(&[&hung.url, &well.url], &["--silence-timeout", "4"]).await;
    let ask =
        async |number| gateway.post("/completion", &json!({"prompt": [number]})).await.json().await;
    while hung.requests() == 0 {
        join_all((0..8).map(ask)).await;
    }
    assert_eq!(gateway.metric("penstock_gateway_upstreams_ready").await, 1.0);
}

#[tokio::test]
async fn a_long_silence_is_no_hang_while_the_server_answers_other_requests() {
    let service = Service::start(1, &["--silence-timeout", "4"]).await;
    let (server, long) = (&service.servers[0], json!({"prompt": "wait"}));
    let (answer, ()) = join!(service.gateway.ask_as("bob", &long), async {
        soon("some probes", async || server.probes.load(Ordering::SeqCst) >= 3).await;
        service.gate.send_replace(true);
    });
    answer.json().await;
    assert_eq!(server.waiting.load(Ordering::SeqCst), 1);
}

/// It answers when it has the head, and closes with the body unread.
fn hasty_server() -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let mut head = [0; 1024];
            let status = if socket.read(&mut head).is_ok() && head[0] == b'G' { 200 } else { 404 };
            let head =
                format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
            let _ = socket.write_all(head.as_bytes());
        }
    });
    url
}

#[tokio::test]
async fn a_large_body_that_a_server_refuses_unread_takes_no_server_out() {
    let (model, large) = (model(1), Value::from(" ".repeat(8 << 20)).to_string());
    let real = server(&model, &[]).await;
    let head =
        format!("POST /nothing HTTP/1.1\r\nconnection: close\r\ncontent-length: {}", large.len());
    for url in [&real.url, &hasty_server()] {
        let gateway = Process::gateway(&[url], &[]).await;
        for _ in 0..10 {
            let mut socket = gateway.write(format!("{head}\r\n\r\n{large}").as_bytes()).await;
            let mut answer = String::new();
            tokio::io::AsyncReadExt::read_to_string(&mut socket, &mut answer).await.unwrap();
            assert!(answer.starts_with("HTTP/1.1 404"), "{answer}");
        }
        assert!(!gateway.log().contains("not ready"), "{}", gateway.log());
        assert_eq!(gateway.metric("penstock_gateway_retries_total").await, 0.0);
    }
}
