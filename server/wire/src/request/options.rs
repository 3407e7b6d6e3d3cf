//! What every generating route reads besides its prompt and its sampler settings.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "they mirror independent request fields")]
pub struct GenerationOptions {
    pub limit: TokenLimit,
    /// Completions of each prompt.
    pub choices: NonZeroUsize,
    pub stream: bool,
    pub include_usage: bool,
    pub return_tokens: bool,
    /// Whether a reply lists the ids of its prompt and of its answer, as vLLM's does.
    pub return_token_ids: bool,
    pub timings_per_token: bool,
    pub verbose: Option<bool>,
    /// It is only echoed.
    pub backend_sampling: bool,
    /// As it was spelled, for the echo.
    pub reasoning_format: Option<&'static str>,
    /// Whether the client may end the reasoning while the answer streams.
    pub reasoning_control: bool,
    pub cache_prompt: Option<bool>,
    /// How long a stream may stay silent before a comment is sent. Zero sends none.
    pub ping_interval: Option<Duration>,
    pub return_progress: bool,
    /// The slot to run in, before it is taken modulo their count.
    pub slot: Option<usize>,
    /// What a context shift keeps, and how many tokens it drops; 0 is half of the rest.
    pub keep: Option<Keep>,
    pub discard: usize,
    pub min_indent: usize,
    pub time_limit: Option<Duration>,
    pub scores: Scores,
    pub truncation: Option<Truncation>,
    /// Whether a text prompt gains the tokens that the model puts around one.
    pub adds_special: bool,
    /// Whether control tokens appear in the text, if the request says.
    pub shows_special: Option<bool>,
}

/// What is kept of a prompt that is longer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Truncation {
    /// When absent, as many as leave room for the answer.
    pub tokens: Option<NonZeroUsize>,
    pub keeps_start: bool,
}

/// What a reply shows of its prompt, and how it lists probabilities.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scores {
    /// Whether a text completion begins with its prompt.
    pub echo: bool,
    /// The alternatives that `logprobs` lists for each token.
    pub logprobs: Option<usize>,
    /// Likewise for `prompt_logprobs`.
    pub prompt_logprobs: Option<usize>,
    /// More tokens for it to list, at each position.
    pub named: Arc<[Vec<u32>]>,
}

impl Scores {
    /// The alternatives to compute for each prompt token, if the prompt is scored.
    pub fn alternatives(&self) -> Option<usize> {
        self.logprobs.filter(|_| self.echo).max(self.prompt_logprobs)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenLimit {
    ServerDefault,
    AtMost(usize),
}

/// The start of a sequence that a context shift leaves in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Tokens(usize),
    Prompt,
}

impl From<i32> for Keep {
    fn from(count: i32) -> Self {
        usize::try_from(count).map_or(Self::Prompt, Self::Tokens)
    }
}

impl From<Keep> for i32 {
    fn from(keep: Keep) -> Self {
        if let Keep::Tokens(count) = keep { count as i32 } else { -1 }
    }
}
