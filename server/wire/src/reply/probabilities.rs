//! Each token's probability and its likeliest alternatives.

use std::borrow::Cow;
use std::sync::Arc;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::text::Vocabulary;

/// One generated token, and the likeliest tokens at its position.
#[derive(Clone)]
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

    fn listed(&self, with_logs: bool) -> impl Iterator<Item = Candidate<'_>> {
        self.tokens.iter().filter_map(move |token| {
            let scales: &[Scale] = match (token.is_raw, with_logs) {
                (true, _) => &[Scale::Raw],
                (false, false) => &[Scale::Sampled],
                (false, true) => &[Scale::Sampled, Scale::SampledLog],
            };
            let (bytes, top) = (token.released.as_ref()?.as_bytes(), (token, &*self.vocabulary));
            Some(Candidate { id: token.id, bytes, value: token.chosen, scales, top: Some(top) })
        })
    }
}

impl Serialize for Probabilities {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.listed(false))
    }
}

/// Probabilities after sampling have their logarithms beside them, which `OpenAI`'s types require.
pub struct WithLogs<'a>(pub &'a Probabilities);

impl Serialize for WithLogs<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.listed(true))
    }
}

#[derive(Clone, Copy)]
enum Scale {
    Raw,
    Sampled,
    SampledLog,
}

struct Candidate<'a> {
    id: u32,
    bytes: &'a [u8],
    value: f32,
    scales: &'a [Scale],
    top: Option<(&'a TokenProbabilities, &'a dyn Vocabulary)>,
}

struct Top<'a>(&'a TokenProbabilities, &'a dyn Vocabulary, Scale);

impl Serialize for Candidate<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.id)?;
        map.serialize_entry("token", &without_unfinished_end(self.bytes))?;
        map.serialize_entry("bytes", self.bytes)?;
        for &scale in self.scales {
            let (key, top_key, value) = match scale {
                Scale::Raw => ("logprob", "top_logprobs", self.value),
                Scale::Sampled => ("prob", "top_probs", self.value),
                // JSON has no infinity.
                Scale::SampledLog => ("logprob", "top_logprobs", self.value.ln().max(f32::MIN)),
            };
            map.serialize_entry(key, &f64::from(value))?;
            if let Some((token, vocabulary)) = self.top {
                map.serialize_entry(top_key, &Top(token, vocabulary, scale))?;
            }
        }
        map.end()
    }
}

impl Serialize for Top<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(token, vocabulary, scale) = self;
        serializer.collect_seq(token.top.iter().map(|&(id, value)| {
            let bytes = if vocabulary.is_control(id) { &[] } else { vocabulary.token_bytes(id) };
            Candidate { id, bytes, value, scales: std::slice::from_ref(scale), top: None }
        }))
    }
}

fn without_unfinished_end(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(match str::from_utf8(bytes) {
        Err(error) if error.error_len().is_none() => &bytes[..error.valid_up_to()],
        _ => bytes,
    })
}
