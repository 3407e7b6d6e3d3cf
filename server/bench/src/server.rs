//! A server process of either kind, and requests to it.

use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

const PATIENCE: Duration = Duration::from_mins(15);
/// Every request has it, and a server that needs none ignores it.
pub const KEY: &str = "bench";
/// Lets the threads of the server that ran last stop spinning.
pub const PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    Penstock,
    LlamaCpp,
}

/// It is killed when dropped.
pub struct Server {
    process: Child,
    log: NamedTempFile,
    agent: ureq::Agent,
    address: SocketAddr,
}

/// A streamed completion, by the client's clock.
pub struct Timed {
    pub sent: Instant,
    /// When each frame came. There is at least one.
    pub frames: Vec<Instant>,
    /// The first frame holds more than one token when the first is part of a character.
    pub tokens_at_first: usize,
    pub tokens: usize,
    pub cached_tokens: usize,
}

impl Timed {
    pub fn prefill_rate(&self, prompt_tokens: usize) -> f64 {
        prompt_tokens as f64 / (self.frames[0] - self.sent).as_secs_f64()
    }

    /// The seconds between those of its frames that overlap a span of time.
    pub fn gaps(&self, from: Instant, to: Instant) -> impl Iterator<Item = f64> {
        let during = self.frames.windows(2).filter(move |it| it[1] > from && it[0] < to);
        during.map(|pair| (pair[1] - pair[0]).as_secs_f64())
    }

    /// The first token belongs to the prompt's pass, so the clock starts when it arrives.
    pub fn decode_rate(&self) -> f64 {
        let time = self.frames[self.frames.len() - 1] - self.frames[0];
        (self.tokens - self.tokens_at_first) as f64 / time.as_secs_f64()
    }
}

impl Server {
    /// Returns once the server is ready.
    pub fn start(
        engine: Engine,
        program: &Path,
        model: &Path,
        threads: usize,
        flags: &str,
    ) -> Result<Self> {
        Self::start_with(engine, program, &[("-m", model)], threads, flags)
    }

    /// Each of `files` comes with its flag.
    pub fn start_with(
        engine: Engine,
        program: &Path,
        files: &[(&str, &Path)],
        threads: usize,
        flags: &str,
    ) -> Result<Self> {
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let port = address.port();
        let alias = format!("bench-{}-{port}", std::process::id());
        let log = NamedTempFile::new()?;
        let mut command = Command::new(program);
        match engine {
            Engine::Penstock => command.arg("serve"),
            // Its store of old prompts would cost it time and memory, and no request here gains.
            Engine::LlamaCpp => command.args(["--cache-ram", "0", "-ngl", "0"]),
        };
        let common = format!("--host 127.0.0.1 --port {port} --alias {alias} -t {threads} {flags}");
        for (flag, path) in files {
            command.arg(flag).arg(path);
        }
        command.args(common.split_whitespace());
        for (name, _) in std::env::vars_os() {
            if name.to_string_lossy().starts_with("LLAMA_") {
                command.env_remove(name);
            }
        }
        command
            .stdin(Stdio::null())
            .stdout(log.as_file().try_clone()?)
            .stderr(log.as_file().try_clone()?);
        let process =
            command.spawn().with_context(|| format!("cannot run {}", program.display()))?;

        let config = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .max_idle_connections(0)
            .timeout_global(Some(PATIENCE));
        let mut server = Self { process, log, agent: config.build().into(), address };
        server
            .await_ready(&alias)
            .with_context(|| format!("{} did not start", program.display()))?;
        Ok(server)
    }

    /// The alias shows that it is this process which answers on the port.
    fn await_ready(&mut self, alias: &str) -> Result<()> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            if let Some(status) = self.process.try_wait()? {
                let log = std::fs::read(self.log.path())?;
                let log = String::from_utf8_lossy(&log);
                let lines: Vec<_> = log.lines().collect();
                bail!("{status}\n{}", lines[lines.len().saturating_sub(8)..].join("\n"));
            }
            let models = self.agent.get(self.url("/v1/models")).header("x-api-key", KEY).call();
            let listing = models.and_then(|mut response| response.body_mut().read_to_string());
            if listing.is_ok_and(|listing| listing.contains(alias)) {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        bail!("it was not ready within {PATIENCE:?}")
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let answer = self.get_text(path)?;
        serde_json::from_str(&answer).with_context(|| format!("unexpected answer from {path}"))
    }

    pub fn get_text(&self, path: &str) -> Result<String> {
        let mut answer = self.agent.get(self.url(path)).header("x-api-key", KEY).call()?;
        Ok(answer.body_mut().read_to_string()?)
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T> {
        let answer = self.send(path, body)?.read_to_vec()?;
        serde_json::from_slice(&answer).with_context(|| format!("unexpected answer from {path}"))
    }

    pub fn tokenize(&self, text: &str) -> Result<Vec<u32>> {
        let mut answer: Value =
            self.post("/tokenize", &json!({"content": text, "add_special": true}))?;
        Ok(serde_json::from_value(answer["tokens"].take())?)
    }

    /// Asks `goes_on` after each frame, and hangs up if it does not.
    pub fn time(&self, mut request: Value, goes_on: impl Fn() -> bool) -> Result<Timed> {
        request["stream"] = true.into();
        let sent = Instant::now();
        let (mut first, mut frames) = (None, Vec::new());
        for line in BufReader::new(self.send("/completion", &request)?.into_reader()).lines() {
            let (line, now) = (line?, Instant::now());
            let Some(frame) = line.strip_prefix("data: ") else { continue };
            let frame: Value = serde_json::from_str(frame)?;
            let count = |number: &Value| {
                Ok::<_, anyhow::Error>(
                    number.as_u64().with_context(|| format!("unexpected frame {frame}"))? as usize,
                )
            };
            let tokens = count(&frame["tokens_predicted"])?;
            let tokens_at_first = *first.get_or_insert(tokens);
            frames.push(now);
            let is_last = frame["stop"] == true;
            if is_last || !goes_on() {
                let cached_tokens = if is_last { count(&frame["timings"]["cache_n"])? } else { 0 };
                return Ok(Timed { sent, frames, tokens_at_first, tokens, cached_tokens });
            }
        }
        bail!("the stream ended before its last frame")
    }

    fn send(&self, path: &str, body: &Value) -> Result<ureq::Body> {
        let request = self
            .agent
            .post(self.url(path))
            .header("x-api-key", KEY)
            .content_type("application/json");
        let (head, mut answer) =
            request.send(body.to_string()).with_context(|| format!("POST {path}"))?.into_parts();
        ensure!(
            head.status == 200,
            "POST {path} gave {}: {}",
            head.status,
            answer.read_to_string()?
        );
        Ok(answer)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Either fails only if the process has ended already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
