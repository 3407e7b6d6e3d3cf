//! Log-probabilities that cover the prompt too, in `OpenAI`'s shape and in vLLM's.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::Write;
use std::sync::Arc;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::probabilities::Probabilities;
use super::text::{Decoded, Vocabulary};

/// A prompt that the reply shows.
pub struct PromptScores {
    /// Empty unless it is echoed.
    pub text: Arc<str>,
    pub prompt: Decoded,
    /// For each token after the first, if it was scored.
    pub scores: Vec<TokenScore>,
}

pub struct TokenScore {
    pub logprob: f32,
    pub rank: usize,
    pub top: Box<[(u32, f32)]>,
    pub named: Box<[(u32, f32)]>,
}

impl PromptScores {
    fn tokens(&self) -> impl Iterator<Item = (u32, Option<&TokenScore>)> + Clone {
        let scores = [None].into_iter().chain(self.scores.iter().map(Some));
        self.prompt.tokens.iter().copied().zip(scores)
    }

    /// Where each token begins in `text`, in characters. What the tokenizer put first is at 0.
    fn offsets(&self) -> impl Iterator<Item = usize> + Clone {
        let decoded = self.prompt.to_string();
        let added =
            decoded.find(&*self.text).map_or(0, |start| characters(&decoded.as_bytes()[..start]));
        let (length, vocabulary) = (characters(self.text.as_bytes()), &self.prompt.vocabulary);
        let lengths = self.tokens().map(|(id, _)| characters(vocabulary.token_bytes(id)));
        starts(0, lengths).map(move |start| start.saturating_sub(added).min(length))
    }
}

/// The `logprobs` of a text completion. `content` is llama-server's list, and the rest `OpenAI`'s.
pub struct TextLogprobs<'a> {
    pub echoed: Option<&'a PromptScores>,
    pub generated: &'a Probabilities,
    /// Absent for probabilities after sampling, which `OpenAI`'s lists cannot hold.
    pub alternatives: Option<usize>,
    /// Where the first generated token begins in the text, in characters.
    pub offset: usize,
}

impl TextLogprobs<'_> {
    /// Where the token after the generated ones begins.
    pub fn end(&self) -> usize {
        self.offset + self.lengths().sum::<usize>()
    }

    fn lengths(&self) -> impl Iterator<Item = usize> + Clone {
        let Probabilities { tokens, vocabulary } = self.generated;
        let shown = |id| if vocabulary.is_control(id) { &[] } else { vocabulary.token_bytes(id) };
        tokens.iter().map(move |token| characters(shown(token.id)))
    }
}

impl Serialize for TextLogprobs<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("content", self.generated)?;
        let Some(alternatives) = self.alternatives else { return map.end() };
        let vocabulary = &*self.generated.vocabulary;
        let given = self.echoed.into_iter().flat_map(PromptScores::tokens);
        let given = given.map(|(id, score)| (id, score.map(|it| (it.logprob, &it.top[..]))));
        let drawn = self.generated.tokens.iter().map(|it| (it.id, Some((it.chosen, &it.top[..]))));
        let all = given.chain(drawn);

        map.serialize_entry("tokens", &List(all.clone().map(|(id, _)| name(vocabulary, id))))?;
        let logprobs = all.clone().map(|(_, score)| score.map(|(logprob, _)| f64::from(logprob)));
        map.serialize_entry("token_logprobs", &List(logprobs))?;
        let tops = all.map(|(id, score)| {
            let (logprob, top) = score?;
            let listed = top.iter().copied().take(alternatives).chain([(id, logprob)]);
            // Two tokens may have one text. The likelier keeps the key.
            let mut seen = HashSet::new();
            let named = listed.map(|(id, logprob)| (name(vocabulary, id), f64::from(logprob)));
            Some(Map(named.filter(move |(name, _)| seen.insert(name.clone()))))
        });
        map.serialize_entry("top_logprobs", &List(tops))?;
        let given = self.echoed.map(PromptScores::offsets).into_iter().flatten();
        map.serialize_entry(
            "text_offset",
            &List(given.chain(starts(self.offset, self.lengths()))),
        )?;
        map.end()
    }
}

/// For each prompt token but the first, a map from token ids.
pub struct PromptLogprobs<'a> {
    prompt: &'a PromptScores,
    alternatives: usize,
}

#[derive(Serialize)]
struct Listed<'a> {
    logprob: f64,
    /// Absent for a token that was only asked for by id.
    rank: Option<usize>,
    decoded_token: Cow<'a, str>,
}

impl<'a> PromptLogprobs<'a> {
    pub fn new((prompt, alternatives): (&'a PromptScores, usize)) -> Self {
        Self { prompt, alternatives }
    }
}

impl Serialize for PromptLogprobs<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let vocabulary = &*self.prompt.prompt.vocabulary;
        serializer.collect_seq(self.prompt.tokens().map(|(id, score)| {
            let TokenScore { logprob, rank, top, named } = score?;
            let ranked =
                top.iter().take(self.alternatives).zip(1..).map(|(&it, rank)| (it, Some(rank)));
            let listed = [((id, *logprob), Some(*rank))].into_iter().chain(ranked);
            let mut seen = HashSet::new();
            let listed = (listed.chain(named.iter().map(|&it| (it, None))))
                .filter(move |((id, _), _)| seen.insert(*id));
            Some(Map(listed.map(|((id, logprob), rank)| {
                (id, Listed { logprob: logprob.into(), rank, decoded_token: name(vocabulary, id) })
            })))
        }))
    }
}

/// A token's text or, as `OpenAI` writes a part of a character, `bytes:\xe2\x80`.
fn name(vocabulary: &dyn Vocabulary, id: u32) -> Cow<'_, str> {
    let bytes = vocabulary.token_bytes(id);
    if let Ok(text) = str::from_utf8(bytes) {
        return text.into();
    }
    let mut text = String::from("bytes:");
    for byte in bytes {
        let _ = write!(text, "\\x{byte:02x}");
    }
    text.into()
}

/// How many characters begin in these bytes.
fn characters(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte & 0xc0 != 0x80).count()
}

fn starts(
    first: usize,
    lengths: impl Iterator<Item = usize> + Clone,
) -> impl Iterator<Item = usize> + Clone {
    lengths.scan(first, |next, length| Some(std::mem::replace(next, *next + length)))
}

struct List<I>(I);
struct Map<I>(I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for List<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

impl<K: Serialize, V: Serialize, I: Iterator<Item = (K, V)> + Clone> Serialize for Map<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.clone())
    }
}
