//! `penstock inspect`, and the same check before a pull: they read headers, and no weights.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use penstock_testkit::{Encoding, Gguf, GgufValue, Recording};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Server, assert_mentions, failure, output, penstock, text};

/// Serves one file by range, and counts the bytes that were asked for.
struct Site {
    url: String,
    size: usize,
    asked: Arc<AtomicUsize>,
    home: TempDir,
}

impl Site {
    fn start(model: &Gguf) -> Self {
        let (bytes, listener) = (model.to_bytes(), TcpListener::bind("127.0.0.1:0").unwrap());
        let url = format!("http://{}/m.gguf", listener.local_addr().unwrap());
        let (size, asked) = (bytes.len(), Arc::<AtomicUsize>::default());
        let count = asked.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let range = head.iter().find_map(|it| it.split_once(": bytes=")?.1.split_once('-'));
                let (first, last) = range.unwrap_or_default();
                let (first, last) = (first.parse().unwrap_or(0), last.parse().unwrap_or(size - 1));
                let body = &bytes[first..=last];
                count.fetch_add(body.len(), Ordering::SeqCst);
                let head = format!(
                    "HTTP/1.1 206 -\r\ncontent-range: bytes {first}-{last}/{size}\r\n\
                     content-length: {}\r\nconnection: close\r\n\r\n",
                    body.len()
                );
                let _ = stream.write_all(&[head.as_bytes(), body].concat());
            }
        });
        Self { url, size, asked, home: TempDir::new().unwrap() }
    }

    fn command(&self, name: &str, flags: &[&str]) -> Command {
        let mut command = penstock(&[name, &self.url]);
        command.args(flags).env("HF_HOME", self.home.path());
        command
    }

    fn assert_no_weights_were_read(&self) {
        let asked = self.asked.swap(0, Ordering::SeqCst);
        assert!(asked > 0 && asked < self.size / 4, "{asked} of {}", self.size);
    }
}

#[test]
fn headers_give_the_memory_that_a_server_then_takes_for_each_kind_of_layer() {
    for name in ["gemma-3", "qwen-3.5", "deepseek-3"] {
        let model = Recording::named(name).gguf(Encoding::F32);
        let (site, file) = (Site::start(&model), model.temp());
        let report = |context: &str| -> Value {
            let flags = ["--format", "json", "-c", context];
            let report = output(site.command("inspect", &flags), "").parse().unwrap();
            site.assert_no_weights_were_read();
            report
        };
        let (short, long) = (report("256"), report("1024"));
        assert_eq!([&long["supported"], &long["context_size"]], [&json!(true), &json!(1024)]);
        let grown = |key: &str| long[key].as_u64().unwrap() - short[key].as_u64().unwrap();
        assert!(grown("cache_bytes") > 0, "{name}");
        assert_eq!(grown("memory_bytes"), grown("cache_bytes") + grown("work_bytes"), "{name}");

        let server = Server::start(penstock(&["serve", "-m", text(&file), "-c", "1024"]));
        assert_eq!(server.get("/props").json()["cache"]["bytes"], long["cache_bytes"], "{name}");
        let table = output(penstock(&["inspect", text(&file), "-c", "1024"]), "");
        assert_mentions(&table, "Supported     yes, to generate");
        assert_mentions(&table, "Context       1024 tokens");
    }
}

#[test]
fn a_model_that_is_not_supported_is_named_with_the_cause_and_never_downloaded() {
    let mut model = Recording::named("qwen-3").gguf(Encoding::F32);
    model.metadata.insert("general.architecture".into(), GgufValue::from_json(&json!("rwkv7")));
    let site = Site::start(&model);
    let cause = format!("{}: unknown architecture \"rwkv7\"", site.url);
    assert_mentions(&failure(site.command("inspect", &[])), &format!("not supported: {cause}"));
    site.assert_no_weights_were_read();

    let ended = site.command("inspect", &["--format", "json"]).output().unwrap();
    let report: Value = serde_json::from_slice(&ended.stdout).unwrap();
    assert_eq!((ended.status.code(), &report["supported"]), (Some(1), &json!(false)));
    assert_mentions(report["cause"].as_str().unwrap(), &cause);
    site.assert_no_weights_were_read();

    // As the operator's Job runs it, with a cache and without.
    for flags in [&["--serve-args", "[]"][..], &["--serve-args", "[]", "--pin-only"]] {
        assert_mentions(&failure(site.command("pull", flags)), &cause);
        site.assert_no_weights_were_read();
    }
}

#[test]
fn a_cached_model_is_inspected_and_checked_with_no_network() {
    let site = Site::start(&Recording::named("qwen-3").gguf(Encoding::F32));
    let online = output(site.command("inspect", &[]), "");
    let ended = site.command("inspect", &["--offline"]).output().unwrap();
    assert_eq!(ended.status.code(), Some(2));
    output(site.command("pull", &[]), "");
    assert_eq!(output(site.command("inspect", &["--offline"]), ""), online);
    output(site.command("pull", &["--offline", "--serve-args", "[]"]), "");
}
