//! Answers of `POST /completion`.

use std::sync::Arc;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::echo::{Echo, Seeded};
use super::probabilities::Probabilities;
use super::scores::PromptScores;
use super::text::Decoded;
use super::timings::Timings;

const SETTINGS: &str = "generation_settings";
/// Those of a result, in order.
const KEYS: [&str; 17] = [
    "index",
    "content",
    "tokens",
    "id_slot",
    "stop",
    "model",
    "tokens_predicted",
    "tokens_evaluated",
    SETTINGS,
    "prompt",
    "has_new_line",
    "truncated",
    "stop_type",
    "stopping_word",
    "tokens_cached",
    "timings",
    "completion_probabilities",
];

/// The whole result. As a stream's last frame, it has no `content` or `tokens`.
#[expect(clippy::struct_excessive_bools, reason = "they are independent facts")]
pub struct Completion {
    pub index: usize,
    pub content: String,
    pub tokens: Vec<u32>,
    pub id_slot: usize,
    pub model: Arc<str>,
    pub tokens_predicted: usize,
    pub tokens_evaluated: usize,
    /// Absent if the reply will not show it.
    pub echo: Option<Arc<Echo>>,
    /// Absent if it is random.
    pub seed: Option<u32>,
    pub prompt: Decoded,
    pub has_new_line: bool,
    pub truncated: bool,
    pub stop_type: StopType,
    pub stopping_word: String,
    pub tokens_cached: usize,
    pub timings: Timings,
    pub completion_probabilities: Probabilities,
    /// Present if the reply shows the prompt, and no frame has carried it.
    pub prompt_scores: Option<PromptScores>,
    /// Likewise, if the reply lists token ids.
    pub prompt_token_ids: Option<Arc<[u32]>>,
    /// How much of `content` each token released. What is left came after the last.
    pub released_bytes: Vec<u32>,
    /// Whether the limit that ended it was the context's size.
    pub is_context_full: bool,
    /// Those of `tokens_predicted` that were reasoning. It is set once the text has been parsed.
    pub reasoning_tokens: usize,
    /// Whether the last call's arguments are unfinished. It is set at the same time.
    pub ends_inside_call: bool,
}

/// Every frame of a stream but the last.
#[derive(Serialize)]
pub struct CompletionFrame {
    pub index: usize,
    pub content: String,
    pub tokens: Vec<u32>,
    pub stop: bool,
    pub id_slot: i32,
    pub tokens_predicted: usize,
    pub tokens_evaluated: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timings: Option<Timings>,
    #[serde(skip_serializing_if = "Probabilities::is_empty")]
    pub completion_probabilities: Probabilities,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_progress: Option<PromptProgress>,
    /// On an answer's first frame of text, if the reply shows the prompt.
    #[serde(skip)]
    pub prompt_scores: Option<PromptScores>,
    /// Likewise, if the reply lists token ids.
    #[serde(skip)]
    pub prompt_token_ids: Option<Arc<[u32]>>,
    /// Those of `tokens_evaluated` that came from the cache.
    #[serde(skip)]
    pub cached_tokens: usize,
}

/// How much of the prompt has been read, in tokens. `processed` includes `cache`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct PromptProgress {
    pub total: usize,
    pub cache: usize,
    pub processed: usize,
    pub time_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StopType {
    Eos,
    Word,
    Limit,
}

/// What `response_fields` keeps of each result: only paths that a result can have, each once.
#[derive(Default)]
pub struct Selection(Vec<String>);

pub struct Selected<'a>(&'a Selection, &'a Completion);

impl Selection {
    /// With no `paths`, all is kept.
    pub fn new(paths: &[String], echo: &Echo) -> Self {
        if paths.is_empty() {
            return Self(KEYS.map(String::from).into());
        }
        let timings =
            json!(Timings { draft_n: Some(0), draft_n_accepted: Some(0), ..Timings::default() });
        let mut kept = Vec::new();
        for path in paths {
            let exists = match path.split_once('/') {
                None => KEYS.contains(&path.as_str()),
                Some((SETTINGS, name)) => echo.entries.contains_key(name),
                Some((parent, name)) => parent == "timings" && timings.get(name).is_some(),
            };
            if exists && !kept.contains(path) {
                kept.push(path.clone());
            }
        }
        Self(kept)
    }

    pub fn of<'a>(&'a self, result: &'a Completion) -> Selected<'a> {
        Selected(self, result)
    }
}

impl Completion {
    /// Whether a limit ended it.
    pub fn is_cut_short(&self) -> bool {
        self.stop_type == StopType::Limit
    }

    fn write<M: SerializeMap>(&self, path: &str, map: &mut M) -> Result<(), M::Error> {
        let echo = self.echo.as_ref().map(|echo| Seeded { echo, seed: self.seed });
        match path.split_once('/') {
            Some((SETTINGS, name)) => echo.map_or(Ok(()), |echo| echo.write(name, path, map)),
            Some((_, name)) => json!(self.timings)
                .get(name)
                .map_or(Ok(()), |value| map.serialize_entry(path, value)),
            None => match path {
                "index" => map.serialize_entry(path, &self.index),
                "content" => map.serialize_entry(path, &self.content),
                "tokens" => map.serialize_entry(path, &self.tokens),
                "id_slot" => map.serialize_entry(path, &self.id_slot),
                "stop" => map.serialize_entry(path, &true),
                "model" => map.serialize_entry(path, &*self.model),
                "tokens_predicted" => map.serialize_entry(path, &self.tokens_predicted),
                "tokens_evaluated" => map.serialize_entry(path, &self.tokens_evaluated),
                SETTINGS => map.serialize_entry(path, &echo),
                "prompt" => map.serialize_entry(path, &self.prompt),
                "has_new_line" => map.serialize_entry(path, &self.has_new_line),
                "truncated" => map.serialize_entry(path, &self.truncated),
                "stop_type" => map.serialize_entry(path, &self.stop_type),
                "stopping_word" => map.serialize_entry(path, &self.stopping_word),
                "tokens_cached" => map.serialize_entry(path, &self.tokens_cached),
                "timings" => map.serialize_entry(path, &self.timings),
                _ if self.completion_probabilities.is_empty() => Ok(()),
                _ => map.serialize_entry(path, &self.completion_probabilities),
            },
        }
    }
}

impl Serialize for Completion {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        KEYS.iter().try_for_each(|key| self.write(key, &mut map))?;
        map.end()
    }
}

impl Serialize for Selected<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Self(Selection(paths), result), mut map) = (self, serializer.serialize_map(None)?);
        paths.iter().try_for_each(|path| result.write(path, &mut map))?;
        map.end()
    }
}
