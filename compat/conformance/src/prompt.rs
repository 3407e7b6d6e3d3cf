//! A prompt, and what the gate knows of its tokens.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::fields::Token;

#[derive(Clone)]
pub(crate) struct Prompt {
    /// The fields that carry it in a request.
    pub input: Value,
    /// The tokens that the sampler sees before its first draw.
    pub history: Vec<Token>,
    /// The text of each token that a check may let the server draw.
    pub drawable: BTreeMap<Token, String>,
}

impl Prompt {
    pub fn of_tokens(history: Vec<Token>, drawable: BTreeMap<Token, String>) -> Self {
        Self { input: json!({"prompt": history}), history, drawable }
    }

    /// The distinct tokens of the history that may be drawn, the most frequent first.
    pub fn seen(&self) -> Vec<Token> {
        let mut seen: Vec<_> = self.drawable_where(true).collect();
        seen.sort_by_key(|&token| std::cmp::Reverse(self.count(token, usize::MAX)));
        seen
    }

    /// Tokens that may be drawn and are not in the history.
    pub fn unseen(&self) -> Vec<Token> {
        self.drawable_where(false).collect()
    }

    /// How often a token occurs among the last `window` of the history.
    pub fn count(&self, token: Token, window: usize) -> usize {
        self.history.iter().rev().take(window).filter(|&&seen| seen == token).count()
    }

    fn drawable_where(&self, seen: bool) -> impl Iterator<Item = Token> {
        self.drawable.keys().copied().filter(move |token| self.history.contains(token) == seen)
    }
}
