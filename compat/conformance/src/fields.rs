//! Request fields, and the values at which they do nothing.

use std::fmt::Write;

use penstock_policy::{Kind, Parameter};
use serde_json::{Map, Value, json};

pub(crate) type Token = u32;

/// A stop string or DRY breaker that no check produces. An empty list cannot stand for none: it
/// means the server's own list, or is refused.
pub(crate) const NEVER: &str = "<penstock:never>";

/// A grammar that allows any text. A request has no other way to lift a server's default grammar.
pub(crate) const ANY_TEXT: &str = "root ::= .*";

/// A bias of this size leaves nothing of the model's own logit in an `f32`, and as a power of two
/// it divides out exactly.
pub(crate) const SCALE: f64 = (1u64 << 40) as f64;

/// A window need never be stated as more than the context, and llama-server allocates all of it.
pub(crate) fn as_stated(parameter: &Parameter, value: &Value, context: usize) -> Value {
    match value.as_u64() {
        Some(window) if parameter.kind() == Kind::Window => window.min(context as u64).into(),
        _ => value.clone(),
    }
}

/// The grammar of one text.
pub(crate) fn grammar_of(text: &str) -> String {
    let mut literal = String::new();
    for character in text.chars() {
        match character {
            '"' | '\\' => literal.extend(['\\', character]),
            _ if character.is_ascii_control() => _ = write!(literal, "\\x{:02X}", character as u8),
            _ => literal.push(character),
        }
    }
    format!("root ::= \"{literal}\"")
}

pub(crate) fn is_random_seed_of(parameter: &Parameter, value: &Value) -> bool {
    parameter.kind() == Kind::Seed && (*value == -1 || *value == u32::MAX)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Fields(Map<String, Value>);

impl Fields {
    /// One plain draw. It states every sampler setting, so that no default can show through.
    pub fn neutral() -> Self {
        Self::default().with(json!({
            "n_predict": 1, "seed": 0, "samplers": ["temperature"], "min_keep": 0,
            "temperature": 1, "dynatemp_range": 0, "dynatemp_exponent": 1,
            "top_k": 0, "top_p": 1, "min_p": 0, "typical_p": 1, "top_n_sigma": -1,
            "xtc_probability": 0, "xtc_threshold": 0.1,
            "repeat_last_n": 0, "repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0,
            "dry_multiplier": 0, "dry_base": 2, "dry_allowed_length": 1, "dry_penalty_last_n": 0,
            "dry_sequence_breakers": [NEVER],
            "mirostat": 0, "mirostat_tau": 5, "mirostat_eta": 0.1,
            "adaptive_target": -1, "adaptive_decay": 0.9,
            "logit_bias": [], "ignore_eos": false, "stop": [NEVER],
            "min_tokens": 0, "bad_words": [""],
        }))
    }

    /// Overlays the members of a JSON object.
    pub fn with(mut self, object: Value) -> Self {
        if let Value::Object(members) = object {
            self.0.extend(members);
        }
        self
    }

    pub fn set(self, name: &str, value: impl Into<Value>) -> Self {
        self.with(json!({name: value.into()}))
    }

    pub fn without(mut self, name: &str) -> Self {
        self.0.shift_remove(name);
        self
    }

    pub fn renaming(mut self, name: &str, to: &str) -> Self {
        match self.0.shift_remove(name) {
            Some(value) => self.set(to, value),
            None => self,
        }
    }

    /// Makes the server draw the first of these tokens that nothing else forbids.
    pub fn preferring(self, tokens: &[Token]) -> Self {
        let ranked = tokens.iter().rev().zip(1..);
        let biases: Vec<_> = ranked.map(|(token, rank)| (token, f64::from(rank) * SCALE)).collect();
        self.with(json!({"logit_bias": biases}))
    }

    /// Asks for the distribution that each token was drawn from.
    pub fn reporting(self, candidates: usize) -> Self {
        self.with(json!({"n_probs": candidates, "post_sampling_probs": true}))
    }

    pub fn get(&self, name: &str) -> &Value {
        self.0.get(name).unwrap_or(&Value::Null)
    }

    /// Those of `logit_bias`, if it lists amounts by token.
    pub fn biases(&self) -> Vec<(Token, f64)> {
        serde_json::from_value(self.get("logit_bias").clone()).unwrap_or_default()
    }

    pub fn runs(&self, stage: &str) -> bool {
        let chain = self.get("samplers").as_array();
        *self.get("mirostat") == 0 && chain.is_some_and(|chain| chain.contains(&stage.into()))
    }

    pub fn into_json(self) -> Value {
        Value::Object(self.0)
    }
}
