//! What every generating route reads besides its prompt and its sampler settings.

use std::num::NonZeroUsize;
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
    pub timings_per_token: bool,
    pub verbose: bool,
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
