//! Each token's probability and its likeliest alternatives.

use std::borrow::Cow;
use std::sync::Arc;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::text::Vocabulary;

/// One generated token, and the likeliest tokens at its position.
pub struct TokenProbabilities {
    pub id: u32,
    /// The text that was released at this step, which need not be the token's own. Without any,
    /// llama-server's list leaves the token out.
    pub released: Option<String>,
    pub chosen: f32,
    pub top: Vec<(u32, f32)>,
    /// Whether the numbers are log-probabilities under the raw logits, or else probabilities among
    /// the candidates that the sampler chain left.
    pub is_raw: bool,
}

pub struct Probabilities {
    pub tokens: Vec<TokenProbabilities>,
    pub vocabulary: Arc<dyn Vocabulary>,
}

impl Probabilities {
    pub fn is_empty(&self) -> bool {
        self.tokens.iter().all(|token| token.released.is_none())
    }

    /// Leaves this many tokens off the end of llama-server's list.
    pub fn hide_last(&mut self, count: usize) {
        let listed = self.tokens.iter_mut().rev().filter(|token| token.released.is_some());
        listed.take(count).for_each(|token| token.released = None);
    }
}

impl Serialize for Probabilities {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.tokens.iter().filter_map(|token| {
            Some(Candidate {
                id: token.id,
                bytes: token.released.as_ref()?.as_bytes(),
                value: token.chosen,
                is_raw: token.is_raw,
                top: Some(Top(token, &*self.vocabulary)),
            })
        }))
    }
}

struct Candidate<'a> {
    id: u32,
    bytes: &'a [u8],
    value: f32,
    is_raw: bool,
    top: Option<Top<'a>>,
}

struct Top<'a>(&'a TokenProbabilities, &'a dyn Vocabulary);

impl Serialize for Candidate<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (value, top) =
            if self.is_raw { ("logprob", "top_logprobs") } else { ("prob", "top_probs") };
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.id)?;
        map.serialize_entry("token", &without_unfinished_end(self.bytes))?;
        map.serialize_entry("bytes", self.bytes)?;
        map.serialize_entry(value, &f64::from(self.value))?;
        self.top.iter().try_for_each(|listed| map.serialize_entry(top, listed))?;
        map.end()
    }
}

impl Serialize for Top<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(token, vocabulary) = *self;
        serializer.collect_seq(token.top.iter().map(|&(id, value)| {
            let bytes = if vocabulary.is_control(id) { &[] } else { vocabulary.token_bytes(id) };
            Candidate { id, bytes, value, is_raw: token.is_raw, top: None }
        }))
    }
}

fn without_unfinished_end(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(match str::from_utf8(bytes) {
        Err(error) if error.error_len().is_none() => &bytes[..error.valid_up_to()],
        _ => bytes,
    })
}
