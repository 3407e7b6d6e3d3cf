//! Servers and gateways as processes, and a client for them. The benchmarks use this too.

use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::{HeaderMap, Request};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

/// It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_mins(3);

/// One of this build's binaries, or of those in `PENSTOCK_BIN`.
fn built(name: &str) -> PathBuf {
    let own = Path::new(env!("CARGO_BIN_EXE_penstock-gateway")).with_file_name(name);
    let path = std::env::var_os("PENSTOCK_BIN").map_or(own, |folder| Path::new(&folder).join(name));
    assert!(path.exists(), "{} is missing; run `make build`", path.display());
    path
}

/// It is killed when this is dropped.
pub struct Process {
    pub child: Child,
    pub url: String,
    log: NamedTempFile,
}

impl Process {
    /// It runs at the lowest priority, so that on a busy machine it cannot outrun its client.
    pub async fn server(model: &Path, args: &[&str]) -> Self {
        let binary = built("penstock");
        let mut command = Command::new("nice");
        command.args(["-n", "19"]).arg(binary).args(["serve", "-t", "1", "-m"]).arg(model);
        Self::start(command.args(args), "model loaded").await
    }

    /// Returns once it has found every upstream ready.
    pub async fn gateway(upstreams: &[&str], args: &[&str]) -> Self {
        Self::start_gateway(Self::gateway_command(args), upstreams).await
    }

    /// `limit` is the arguments of `ulimit`.
    pub async fn limited_gateway(limit: &str, upstreams: &[&str], args: &[&str]) -> Self {
        let mut command = Command::new("sh");
        command.args(["-c", &format!(r#"ulimit {limit} && exec "$@""#), "sh"]);
        command.arg(built("penstock-gateway")).args(args);
        Self::start_gateway(command, upstreams).await
    }

    async fn start_gateway(mut command: Command, upstreams: &[&str]) -> Self {
        command.args(upstreams.iter().flat_map(|url| ["--upstream", url]));
        let gateway = Self::start(&mut command, "listening on ").await;
        for url in upstreams {
            gateway.wait_for_ready(url).await;
        }
        gateway
    }

    pub fn gateway_command(args: &[&str]) -> Command {
        let mut command = Command::new(built("penstock-gateway"));
        command.args(args);
        command
    }

    async fn start(command: &mut Command, marker: &str) -> Self {
        let log = NamedTempFile::new().unwrap();
        let child = command.args(["--port", "0"]).stderr(log.reopen().unwrap()).spawn().unwrap();
        let mut process = Self { child, url: String::new(), log };
        soon(marker, async || {
            assert!(process.child.try_wait().unwrap().is_none(), "{}", process.log());
            process.logged(marker).is_some()
        })
        .await;
        process.url = process.logged("listening on ").unwrap();
        process
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// The rest of the line that has `marker`.
    pub fn logged(&self, marker: &str) -> Option<String> {
        Some(self.log().split_once(marker)?.1.split_once('\n')?.0.into())
    }

    pub async fn wait_for_ready(&self, url: &str) {
        soon(url, async || self.logged(&format!("{url} is ready")).is_some()).await;
    }

    pub async fn send(&self, route: &str, headers: &[(&str, &str)], body: &Value) -> Answer {
        Answer::of(&self.url, route, headers, body).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Answer {
        self.send(&format!("POST {path}"), &[], body).await
    }

    pub async fn metric(&self, name: &str) -> f64 {
        let page = self.send("GET /metrics", &[], &Value::Null).await.text().await;
        let value = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {name} in:\n{page}")).parse().unwrap()
    }

    pub async fn wait_for_metric(&self, name: &str, value: f64) {
        soon(&format!("{name} = {value}"), async || self.metric(name).await == value).await;
    }

    pub fn peak_mebibytes(&self) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        peak.unwrap().trim().parse::<f64>().unwrap() / 1024.0
    }

    /// Sends `bytes` on a connection of their own, as far as they are taken.
    pub async fn write(&self, bytes: &[u8]) -> TcpStream {
        let mut socket = TcpStream::connect(&self.url["http://".len()..]).await.unwrap();
        let _ = socket.write_all(bytes).await;
        socket
    }

    pub fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A response whose body is still to be read.
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    body: Incoming,
    unread: Vec<u8>,
}

impl Answer {
    pub async fn of(url: &str, route: &str, headers: &[(&str, &str)], body: &Value) -> Self {
        let (method, path) = route.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(format!("{url}{path}"));
        let request = headers.iter().fold(request, |request, (k, v)| request.header(*k, *v));
        let body = if body.is_null() { Body::empty() } else { body.to_string().into() };
        let client = Client::builder(TokioExecutor::new()).build_http();
        let response = timeout(PATIENCE, client.request(request.body(body).unwrap())).await;
        let (head, body) = response.unwrap().unwrap().into_parts();
        Self { status: head.status.as_u16(), headers: head.headers, body, unread: Vec::new() }
    }

    /// The next server-sent event, without its blank line.
    pub async fn event(&mut self) -> Option<String> {
        assert_eq!(self.status, 200);
        loop {
            if let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") {
                let event = self.unread.drain(..end + 2).take(end).collect();
                return Some(String::from_utf8(event).unwrap());
            }
            let Some(frame) = timeout(PATIENCE, self.body.frame()).await.unwrap() else {
                assert_eq!(self.unread, b"", "the stream ended inside an event");
                return None;
            };
            self.unread.extend(frame.unwrap().into_data().unwrap());
        }
    }

    pub async fn text(mut self) -> String {
        self.unread
            .extend(timeout(PATIENCE, self.body.collect()).await.unwrap().unwrap().to_bytes());
        String::from_utf8(self.unread).unwrap()
    }

    pub async fn json(self) -> Value {
        let (status, text) = (self.status, self.text().await);
        assert_eq!(status, 200, "{text}");
        serde_json::from_str(&text).unwrap()
    }

    /// The message of an error that must have this status.
    pub async fn error(self, expected: u16) -> String {
        let (status, text) = (self.status, self.text().await);
        assert_eq!(status, expected, "{text}");
        serde_json::from_str::<Value>(&text).unwrap()["error"]["message"].as_str().unwrap().into()
    }
}

pub async fn soon(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition().await {
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        sleep(Duration::from_millis(5)).await;
    }
}
