//! Flags that name a model elsewhere than on the hub, and those of `pull` and `inspect`.

use anyhow::{Context, Result, ensure};

use super::Options;
use super::flag::{Empty, Flag, comma_separated, parsed};

#[rustfmt::skip]
pub const SOURCES: &[Flag] = &[
    Flag::value(&["-mu", "--model-url"], "URL",
        "The URL of a GGUF file, to fetch into the cache.",
        |o, text| parsed(&mut o.hub.model_url, url(text)?)).env("LLAMA_ARG_MODEL_URL").empty(Empty::Unset),
    Flag::value(&["-dr", "--docker-repo"], "[REPO/]MODEL[:TAG]",
        "A model on Docker Hub, to fetch into the cache. Default: the repo ai, and the tag latest.",
        |o, text| parsed(&mut o.hub.docker_repo, text)).env("LLAMA_ARG_DOCKER_REPO").empty(Empty::Unset),
];

#[rustfmt::skip]
pub const PULL: &[Flag] = &[
    Flag::switch(&["--pin-only"],
        "Print a source that names exactly today's bytes. Keep no weights.",
        |o| o.hub.pin_only = true),
    Flag::value(&["--summary-file"], "FILE",
        "Where to write that source, the digest and the size as JSON, or else the cause of failure.",
        |o, path| parsed(&mut o.hub.summary_file, path)),
    Flag::value(&["--progress-address"], "IP:PORT",
        "Serve the bytes done and the total at /progress.",
        |o, text| parsed(&mut o.hub.progress_address, text)),
    Flag::value(&["--serve-args"], "JSON",
        "A list of a server's arguments. They are checked against the model, the files in them are pinned too, and the summary says what that server needs.",
        |o, text| { o.hub.serve_args = Some(words(text)?); Ok(()) }).env("PENSTOCK_SERVE_ARGS"),
    Flag::value(&["--serve-memory"], "BYTES",
        "The memory that such a server may take. Default: what it needs.",
        |o, text| parsed(&mut o.hub.serve_memory, text)).env("PENSTOCK_SERVE_MEMORY"),
    Flag::value(&["--tenants-with-keys"], "NAMES",
        "Fail unless these tenants of that server's policy have a key, and at least one does.",
        |o, text| { o.hub.tenants_with_keys = Some(comma_separated(text).collect()); Ok(()) })
        .env("PENSTOCK_TENANTS_WITH_KEYS"),
];

#[rustfmt::skip]
pub const FORMAT: &[Flag] = &[
    Flag::value(&["--format"], "table|json", "How to print the result. Default: table.", set_format),
];

#[rustfmt::skip]
pub const REVISION: &[Flag] = &[
    Flag::value(&["--pins"], "JSON",
        "The pins that pull --serve-args listed, to read in place of the draft model, adapters, control vectors and projector.",
        |o, text| { o.hub.pins = Some(words(text)?); Ok(()) }).env("PENSTOCK_PINS"),
    Flag::value(&["--check-record"], "FILE",
        "If this record from compare --record exists, repeat a few of its results before serving, or exit.",
        |o, path| parsed(&mut o.record_to_check, path)).env("PENSTOCK_CHECK_RECORD"),
];

fn set_format(options: &mut Options, text: &str) -> Result<()> {
    ensure!(matches!(text, "table" | "json"), "expected table or json, but got {text:?}");
    options.prints_json = text == "json";
    Ok(())
}

fn words(json: &str) -> Result<Vec<String>> {
    serde_json::from_str(json).context("expected a JSON list of strings")
}

pub fn url(text: &str) -> Result<&str> {
    let is_url = text.starts_with("https://") || text.starts_with("http://");
    ensure!(is_url, "expected a URL that starts with https:// or http://");
    Ok(text)
}
