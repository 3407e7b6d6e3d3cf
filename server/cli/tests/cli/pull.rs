//! `penstock pull` as a script or the operator uses it, and the flags that fetch.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};

use penstock_testkit::{Encoding, TinyModel};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{assert_mentions, failure, output, penstock};

/// Serves one model, as a file and as a registry's `ai/tiny:v1`.
struct Site {
    url: String,
    model: Vec<u8>,
    digest: String,
    home: TempDir,
    /// While this is held for writing, a download stops after 100 bytes.
    gate: Arc<RwLock<()>>,
}

impl Site {
    fn start() -> Self {
        let file = TinyModel::random(1).gguf(Encoding::F16).temp();
        let sum = Command::new("sha256sum").stdin(fs::File::open(&file).unwrap()).output().unwrap();
        let digest = format!("sha256:{}", String::from_utf8_lossy(&sum.stdout[..64]));
        let (model, listener) =
            (fs::read(&file).unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let media_type = "application/vnd.docker.ai.gguf.v3";
        let layer = json!({"mediaType": media_type, "digest": digest, "size": model.len()});
        let manifest = json!({"layers": [layer]}).to_string();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let site = Self { url, model, digest, home: TempDir::new().unwrap(), gate: Arc::default() };
        let (model, gate) = (site.model.clone(), site.gate.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let (status, body) = match head[0].split(' ').nth(1).unwrap() {
                    "/v2/ai/tiny/manifests/v1" => (200, manifest.as_bytes()),
                    path if path == "/m.gguf" || path.contains("/blobs/") => (200, &model[..]),
                    path => (path[1..].parse().unwrap_or(404), &model[..100]),
                };
                let length = body.len();
                let _ = write!(
                    stream,
                    "HTTP/1.1 {status} -\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n"
                );
                let _ = stream.write_all(&body[..100]);
                let _open = (!head.concat().contains("bytes=0-0")).then(|| gate.read());
                let _ = stream.write_all(&body[100..]);
            }
        });
        site
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = penstock(args);
        command.env("HF_HOME", self.home.path()).current_dir(&self.home);
        command.env("PENSTOCK_OCI_MIRRORS", format!("docker.io={}", self.url));
        command
    }

    fn summary(&self) -> String {
        fs::read_to_string(self.home.path().join("summary")).unwrap()
    }
}

#[test]
fn a_pull_reports_its_progress_and_then_a_source_that_runs_those_bytes() {
    let site = Site::start();
    let (url, closed) = (format!("{}/m.gguf", site.url), site.gate.write());
    let mut pull = site.command(&["pull", &url, "--summary-file", "summary"]);
    pull.args(["--progress-address", "127.0.0.1:0"]).stderr(Stdio::piped()).stdout(Stdio::piped());
    let mut pull = pull.spawn().unwrap();
    let first_line = BufReader::new(pull.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let address = first_line.rsplit(' ').next().unwrap();
    let progress = || ureq::get(address).call().unwrap().into_body().read_to_string().unwrap();
    let deadline = Instant::now() + Duration::from_secs(50);
    let stopped = json!({"done": 100, "total": site.model.len()}).to_string();
    while progress() != stopped {
        assert!(Instant::now() < deadline, "{}", progress());
        std::thread::sleep(Duration::from_millis(20));
    }
    drop(closed);
    let path = String::from_utf8(pull.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(fs::read(path.trim_end()).unwrap(), site.model);

    let uri = format!("{url}#{}", site.digest.replace(':', "="));
    let expected =
        json!({"version": 1, "uri": uri, "digest": site.digest, "bytes": site.model.len()});
    assert_eq!(serde_json::from_str::<Value>(&site.summary()).unwrap(), expected);
    assert_eq!(output(site.command(&["pull", &url, "--pin-only"]), ""), format!("{uri}\n"));
    output(site.command(&["generate", "-m", &uri, "--offline", "-p", "a", "-n", "1"]), "");
    let other = format!("{}#sha256={}", path.trim_end(), "0".repeat(64));
    assert_mentions(&failure(site.command(&["serve", "--port", "0", "-m", &other])), "pinned");
}

#[test]
fn a_failure_that_is_transient_has_its_own_exit_code() {
    let site = Site::start();
    for (status, code) in [("404", 1), ("401", 1), ("503", 2), ("429", 2)] {
        let url = format!("{}/{status}", site.url);
        let ended = site.command(&["pull", &url, "--summary-file", "summary"]).output().unwrap();
        assert_eq!(ended.status.code(), Some(code), "{status}");
        assert_mentions(&site.summary(), &format!("answered {status}"));
    }
}

#[test]
fn llama_servers_flags_and_variables_fetch_the_model() {
    let site = Site::start();
    let url = format!("{}/m.gguf", site.url);
    for (flag, variable, value) in
        [("-mu", "LLAMA_ARG_MODEL_URL", &*url), ("-dr", "LLAMA_ARG_DOCKER_REPO", "tiny:v1")]
    {
        let path = output(site.command(&["pull", flag, value]), "");
        assert_eq!(fs::read(path.trim_end()).unwrap(), site.model);
        let mut by_variable = site.command(&["pull"]);
        by_variable.env(variable, value);
        assert_eq!(output(by_variable, ""), path);
        assert_mentions(&failure(site.command(&["serve", "-m", "a", flag, value])), "one of them");
    }
}
