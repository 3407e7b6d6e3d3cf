//! What the gateway costs, and what its routing gains. docs/gateway.md has the method.
//!
//! The arguments choose among `latency`, `streams` and `chats`; with none, all run.
#![expect(dead_code, reason = "the tests' helpers do more than is needed here")]

#[path = "../tests/gateway/support/mock.rs"]
mod mock;
#[path = "../tests/gateway/support/process.rs"]
mod process;

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::Request;
use axum::response::IntoResponse;
use futures::future::join_all;
use futures::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::time::sleep;

use self::mock::Mock;
use self::process::Process;

const CHAT: &str = "/v1/chat/completions";
const LATENCY_ROUNDS: usize = 5000;
const STREAMS: usize = 10_000;
/// Half of the descriptors that the gateway keeps for itself, and one for its metrics.
const SPARE_SOCKETS: usize = 513;
const EVENTS_READ: usize = 4;
const SERVERS: usize = 4;
/// It shares no factor with the servers, or round robin would be perfect affinity.
const CONVERSATIONS: usize = 5;
const TURNS: usize = 8;
const ANSWER_TOKENS: usize = 48;

#[tokio::main]
async fn main() {
    let parts: Vec<_> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let known = ["latency", "streams", "chats"];
    assert!(parts.iter().all(|part| known.contains(&&**part)), "the parts are {known:?}");
    let wants = |name: &str| parts.is_empty() || parts.iter().any(|part| part == name);
    if wants("latency") {
        latency().await;
    }
    if wants("streams") {
        streams().await;
    }
    if wants("chats") {
        chats().await;
    }
}

fn chat_request() -> Value {
    json!({"messages": [{"role": "user", "content": "word ".repeat(200)}], "stream": true})
}

/// A stream in the server's form, with an event every five seconds.
fn marked_stream(events: usize) -> impl IntoResponse {
    let events = stream::iter(1..=events).then(move |count| async move {
        if count > 1 {
            sleep(Duration::from_secs(5)).await;
        }
        let mark = if count == events { "end".into() } else { format!("0 {count} 1") };
        Ok::<_, Infallible>(format!("data: {:?}\n\n: relay {mark}\n\n", "x".repeat(240)))
    });
    let headers = [("content-type", "text/event-stream"), ("x-penstock-relay-fingerprint", "f")];
    (headers, Body::from_stream(events))
}

fn quantile(times: &mut [Duration], share: f64) -> f64 {
    times.sort();
    times[(times.len() as f64 * share) as usize].as_secs_f64() * 1e3
}

async fn latency() {
    let mock = Mock::start(async || marked_stream(1)).await;
    let gateway = Process::gateway(&[&mock.url], &[]).await;
    let client = Client::builder(TokioExecutor::new()).build_http();
    let (body, mut times) = (chat_request().to_string(), [Vec::new(), Vec::new()]);
    for _ in 0..LATENCY_ROUNDS {
        for (url, times) in [&mock.url, &gateway.url].into_iter().zip(&mut times) {
            let request = Request::post(format!("{url}{CHAT}")).body(Body::from(body.clone()));
            let began = Instant::now();
            let response = client.request(request.unwrap()).await.unwrap();
            assert_eq!(response.status(), 200);
            response.into_body().collect().await.unwrap();
            times.push(began.elapsed());
        }
    }
    for (name, share) in [("median", 0.5), ("99th percentile", 0.99)] {
        let [direct, through] = times.each_mut().map(|times| quantile(times, share));
        let added = through - direct;
        println!("latency, {name}: {direct:.3} ms direct, {through:.3} through, {added:.3} added");
    }
}

async fn streams() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let count = maximum.map_or(STREAMS, |most| STREAMS.min(most as usize / 2 - SPARE_SOCKETS));
    if count < STREAMS {
        println!("streams: each takes two descriptors, so `ulimit -Hn` allows only {count}");
    }

    let mock = Mock::start(async || marked_stream(usize::MAX)).await;
    let roomy = ["--memory-per-caller", "1024", "--silence-timeout", "600"];
    let (gateway, body) = (Process::gateway(&[&mock.url], &roomy).await, chat_request());
    let opened = stream::iter(0..count).map(|_| gateway.post(CHAT, &body)).buffer_unordered(64);
    let mut answers: Vec<_> = opened.collect().await;
    for _ in 0..EVENTS_READ {
        for answer in &mut answers {
            assert!(answer.event().await.unwrap().starts_with("data: \"x"));
        }
    }
    let open = gateway.metric("penstock_gateway_requests_active").await;
    let mebibytes = gateway.peak_mebibytes();
    println!("streams: {open} open, {mebibytes:.0} MiB resident at the peak");
}

async fn chats() {
    let model = std::env::var_os("MODEL").map_or_else(penstock_testkit::smollm, PathBuf::from);
    let (round_robin, routed) = (converse(&model, false).await, converse(&model, true).await);
    let ratio = routed / round_robin;
    println!(
        "chats, median time to first token: {round_robin:.1} ms round robin, {routed:.1} routed, \
         ratio {ratio:.3}"
    );
}

/// The median over all turns, on fresh servers. One request runs at a time, so few cores will do.
async fn converse(model: &Path, is_routed: bool) -> f64 {
    let args = ["-c", "8192", "--temp", "0", "--repeat-penalty", "1.1"];
    let servers = join_all((0..SERVERS).map(|_| Process::server(model, &args))).await;
    let urls: Vec<_> = servers.iter().map(|server| &*server.url).collect();
    let gateway = Process::gateway(&urls, &[]).await;
    let topics = ["rivers", "bridges", "bread", "clocks", "bees"];
    let (mut histories, mut times) = (vec![Vec::new(); CONVERSATIONS], Vec::new());
    for number in 0..TURNS * CONVERSATIONS {
        let (messages, topic) =
            (&mut histories[number % CONVERSATIONS], topics[number % topics.len()]);
        let question = format!("Tell me more about {topic}, at length.");
        messages.push(json!({"role": "user", "content": question}));
        let body = json!({"messages": messages, "stream": true, "max_tokens": ANSWER_TOKENS});
        let target = if is_routed { &gateway } else { &servers[number % SERVERS] };
        let began = Instant::now();
        let (mut answer, mut text, mut first) =
            (target.post(CHAT, &body).await, String::new(), None);
        while let Some(event) = answer.event().await {
            let Some(Ok(frame)) = event.strip_prefix("data: ").map(str::parse::<Value>) else {
                continue;
            };
            first.get_or_insert_with(|| began.elapsed());
            text += frame["choices"][0]["delta"]["content"].as_str().unwrap_or_default();
        }
        times.push(first.unwrap());
        messages.push(json!({"role": "assistant", "content": text}));
    }
    quantile(&mut times, 0.5)
}
