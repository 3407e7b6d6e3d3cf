//! `pull --serve-args`: what would stop a server, and what it needs, before it starts.

use std::path::Path;

use penstock_testkit::{Encoding, Shape, TinyModel};
use serde_json::{Value, json};

use crate::support::{Server, assert_mentions, file, penstock, text};

fn summary(model: &impl AsRef<Path>, serve_args: &[&str], flags: &[&str]) -> Value {
    let (summary, words) = (file(""), json!(serve_args).to_string());
    let mut pull = penstock(&["pull", text(model), "--pin-only", "--serve-args", &words]);
    let ended = pull.args(["--summary-file", text(&summary)]).args(flags).output().unwrap();
    let summary: Value = std::fs::read_to_string(summary).unwrap().parse().unwrap();
    assert_eq!(ended.status.success(), summary["needs"].is_object(), "{summary}");
    summary
}

#[test]
fn an_error_that_needs_no_weights_is_found_with_no_server() {
    let model = TinyModel::random(1).temp_gguf(Encoding::F32);
    let biased = file("sampling: {logitBias: [{token: 9999999, bias: 1}]}");
    for (args, cause) in [
        (&["--treads", "1"][..], r#"did you mean "--threads""#),
        (&["--threads"], "--threads"),
        (&["--chat-template", "{% if %}"], "--chat-template"),
        (&["--policy", text(&biased)], "9999999"),
        (&["-c", "512", "--kv-tokens", "256"], "cannot hold one request"),
    ] {
        assert_mentions(summary(&model, args, &[])["invalid"].as_str().unwrap(), cause);
    }

    let (keys, policy) = (tempfile::tempdir().unwrap(), file("tenants: [{name: a}, {name: b}]"));
    let args = ["--policy", text(&policy), "--api-keys-dir", text(&keys)];
    let keyless = |names| summary(&model, &args, &["--tenants-with-keys", names])["keyless"].take();
    assert_eq!(keyless(""), "a, b");
    std::fs::write(keys.path().join("a"), "key").unwrap();
    assert_eq!([keyless("a"), keyless("a,b")], [Value::Null, "b".into()]);
}

#[test]
#[cfg(target_os = "linux")]
fn the_estimate_follows_the_cache_and_a_server_with_a_full_one_keeps_within_it() {
    // A token takes 16 KiB.
    let shape =
        Shape { heads: 16, kv_heads: 16, head_size: 128, context: 1 << 20, ..Shape::default() };
    let model = TinyModel::random_with(shape, 1).temp_gguf(Encoding::Q8_0);
    let needs = |args: &[&str], flags: &[&str]| summary(&model, args, flags)["needs"].take();
    let bytes = |needs: &Value| needs["memory_bytes"].as_u64().unwrap();
    let args = ["-t", "1", "-np", "8", "-c", "256", "--kv-tokens", "2048"];
    let (small, large) = (needs(&args, &[]), needs(&["-c", "256", "--kv-tokens", "4096"], &[]));
    assert_eq!(["slots", "context_size", "kv_tokens"].map(|it| &small[it]), [8, 256, 2048]);
    assert_eq!(bytes(&large) - bytes(&small), 2048 << 14);

    // Its training context would take 16 GiB.
    assert_eq!(needs(&[], &[])["context_size"], (2_u64 << 30) >> 14);
    let fitted = needs(&[], &["--serve-memory", "1073741824"])["context_size"].as_u64().unwrap();
    assert!((512 << 20..1 << 30).contains(&(fitted << 14)), "{fitted}");

    let mut serve = penstock(&["serve", "-m", text(&model)]);
    serve.args(args);
    let server = Server::start(serve);
    let prompts: Vec<_> = (40..48).map(|token| vec![token; 250]).collect();
    server.post("/completion", &json!({"prompt": prompts, "n_predict": 1})).json();
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    let peak = peak.unwrap().trim().parse::<u64>().unwrap() << 10;
    assert!((2000 << 14..bytes(&small)).contains(&peak), "{peak} and {small}");
}
