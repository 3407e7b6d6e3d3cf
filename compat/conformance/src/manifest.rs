//! The compatibility manifest: how each option, route and field of llama-server fares here.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::plan::Check;

macro_rules! shards {
    ($($area:literal),+ $(,)?) => {
        [$(($area, include_str!(concat!("../../llama-server/b10621/", $area, ".json")))),+]
    };
}

const SHARDS: &[(&str, &str)] = &shards!(
    "routes",
    "sampling-and-grammar",
    "chat-templates",
    "streams-and-realtime",
    "embeddings-and-rerank",
    "lora-adapters",
    "model-source",
    "runtime-and-context",
    "ggml-runtime",
    "speculative",
    "authentication",
    "transport-tls-cors",
    "observability-and-slots",
    "logging-and-presets",
    "multimodal-and-audio",
    "router-models",
    "ui-tools-mcp-gcp",
);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Shard {
    entries: Vec<Entry>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    /// A flag, a method and a path, or a request field.
    pub id: String,
    pub state: State,
    pub checks: Vec<String>,
    /// How it differs from llama-server, or why it is not served.
    pub note: Option<String>,
    /// llama-server's other spellings of it.
    #[serde(default)]
    pub aliases: Vec<String>,
    pub env: Option<String>,
    /// How many words follow a flag.
    #[serde(default)]
    pub values: usize,
    #[serde(skip)]
    pub area: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Supported,
    ByDesign,
    NotApplicable,
    Deferred,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Option,
    Route,
    Field,
}

impl Entry {
    pub fn kind(&self) -> Kind {
        match &self.id {
            id if id.starts_with('-') => Kind::Option,
            id if id.contains(' ') => Kind::Route,
            _ => Kind::Field,
        }
    }

    pub fn spellings(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.id).chain(&self.aliases).map(String::as_str)
    }

    pub fn works(&self) -> bool {
        matches!(self.state, State::Supported | State::ByDesign)
    }
}

/// Every entry, area by area.
pub fn entries() -> &'static [Entry] {
    static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
        let read = |&(area, text)| match serde_json::from_str::<Shard>(text) {
            Ok(shard) => shard.entries.into_iter().map(move |entry| Entry { area, ..entry }),
            Err(error) => panic!("the built-in manifest shard {area} is malformed: {error}"),
        };
        SHARDS.iter().flat_map(read).collect()
    });
    &ENTRIES
}

/// The names of the checks that the gate can run on a live server.
pub fn live_checks() -> Vec<String> {
    crate::checks::all().into_iter().chain(scripted_checks()).map(|check| check.name).collect()
}

/// The scripts that an entry names, and that apply to a live server. A rollout has no time for them.
pub(crate) fn scripted_checks() -> Vec<Check<'static>> {
    let mut checks = crate::checks::live::checks();
    checks.retain(|check| entries().iter().any(|entry| entry.checks.contains(&check.name)));
    checks
}
