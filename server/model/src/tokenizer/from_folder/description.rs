//! A tokenizer in the form of `tokenizer.json`.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::error::Result;
use crate::metadata::{Metadata, read_json};
use crate::tokenizer::token::TokenId;

pub(super) struct Description {
    pub added_tokens: Vec<AddedToken>,
    pub model: Metadata,
    /// The normalizer, the pre-tokenizer and the post-processor.
    pub steps: Metadata,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
#[expect(clippy::struct_excessive_bools, reason = "the file's own fields")]
pub(super) struct AddedToken {
    pub id: TokenId,
    pub content: String,
    pub special: bool,
    pub normalized: bool,
    pub lstrip: bool,
    pub rstrip: bool,
    pub single_word: bool,
}

impl Description {
    pub fn read(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct File {
            #[serde(default)]
            added_tokens: Vec<AddedToken>,
            model: Map<String, Value>,
            #[serde(flatten)]
            steps: Map<String, Value>,
        }
        let File { added_tokens, model, steps } = read_json(path)?;
        let (model, steps) = (Metadata::new(path, model), Metadata::new(path, steps));
        Ok(Self { added_tokens, model, steps })
    }

    /// One with no steps yet. `model` is an object.
    pub fn of_model(path: &Path, model: Value) -> Self {
        let model = if let Value::Object(model) = model { model } else { Map::new() };
        let steps = Metadata::new(path, Map::new());
        Self { added_tokens: Vec::new(), model: Metadata::new(path, model), steps }
    }

    pub fn set_step(&mut self, key: &str, step: Value) {
        self.steps.replace(&Map::from_iter([(key.to_owned(), step)]));
    }

    /// Cuts words by `pattern`, and spells them in the byte-level alphabet.
    pub fn set_words(&mut self, pattern: &str) {
        let words = json!([
            {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false},
            {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": false},
        ]);
        self.set_step("pre_tokenizer", json!({"type": "Sequence", "pretokenizers": words}));
    }

    pub fn is_word_piece(&self) -> bool {
        let model = self.model.values();
        // Old files leave the type out.
        model.get("type").is_some_and(|it| it == "WordPiece")
            || model.contains_key("max_input_chars_per_word")
    }

    pub fn is_unigram(&self) -> bool {
        let model = self.model.values();
        model.get("type").map_or(model.contains_key("unk_id"), |it| it == "Unigram")
    }
}

/// The steps under `key` that have the type `wanted`, however deep in sequences.
pub(super) fn steps_of_type<'a>(steps: &'a Metadata, key: &str, wanted: &str) -> Vec<&'a Value> {
    let (mut pending, mut found) = (Vec::from_iter(steps.values().get(key)), Vec::new());
    while let Some(value) = pending.pop() {
        match value {
            Value::Object(_) if value["type"] == wanted => found.push(value),
            Value::Object(fields) => pending.extend(fields.values()),
            Value::Array(items) => pending.extend(items),
            _ => {}
        }
    }
    found
}
