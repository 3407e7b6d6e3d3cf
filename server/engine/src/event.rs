//! What a caller gets back.

use std::time::Duration;

use penstock_sampling::{Probabilities, Score};

use crate::RequestError;

/// An answer gives `Started`, `Progress`, any number of `Token`s, then `Finished`. One that a spent
/// quota keeps from starting gives only `Finished`. `Failed` ends the whole request.
#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// The answer has left the queue.
    Started {
        cached_tokens: usize,
        slot: usize,
    },
    /// It had to wait again, and has come back in another slot.
    Moved {
        slot: usize,
    },
    /// Part of the prompt has been read. The last of these covers all of it.
    Progress {
        /// Cached tokens count too.
        read_tokens: usize,
        elapsed: Duration,
    },
    /// Of the next prompt token, from the second on. All come before the first `Token`.
    Scored(Score),
    Token(Token),
    /// The keys and values of the next positions, for a request that saves a slot or is handed off.
    /// It may come before `Started`.
    Exported(Vec<u8>),
    Finished(Finished),
    Failed(RequestError),
}

/// A token that was drawn. End tokens and those of a stop string count too.
#[derive(Debug, Clone, PartialEq)]
pub struct Token {
    pub id: u32,
    /// The text released now. It is empty while it might begin a stop string, and absent while it
    /// ends inside a character.
    pub text: Option<String>,
    /// Whether this token completed a stop string.
    pub hit_stop: bool,
    pub probabilities: Option<Probabilities>,
    pub timings: Timings,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Finished {
    pub reason: FinishReason,
    /// Text that was still held back. It follows that of the tokens.
    pub text: String,
    pub timings: Timings,
    /// Tokens that context shifts dropped.
    pub dropped_tokens: usize,
    /// One row, or with no pooling one for each token.
    pub embedding: Vec<Vec<f32>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum FinishReason {
    EndToken,
    /// Or the text of a stop token.
    StopString(String),
    MaxTokens,
    ContextFull,
    Indentation,
    TimeLimit,
    /// It never started, because earlier answers had spent the request's quota.
    Quota,
}

impl Finished {
    pub(crate) fn empty(reason: FinishReason) -> Self {
        let (text, timings, embedding) = (String::new(), Timings::default(), Vec::new());
        Self { reason, text, timings, dropped_tokens: 0, embedding }
    }
}

/// An answer's progress so far.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Timings {
    pub cached_tokens: usize,
    /// Prompt tokens that were not cached.
    pub prompt_tokens: usize,
    /// From leaving the queue to the first token.
    pub prompt_time: Duration,
    pub generated_tokens: usize,
    /// From the first token to the newest.
    pub generation_time: Duration,
    pub drafted_tokens: usize,
    pub accepted_draft_tokens: usize,
}

impl Event {
    /// Its place in the channel, and what it owns. Keys and values are the caller's to count.
    pub(crate) fn bytes(&self) -> usize {
        let owned = match self {
            Self::Token(Token { text, probabilities, .. }) => {
                let listed = probabilities.as_ref().map_or(0, |it| size_of_val(&it.top[..]));
                text.as_ref().map_or(0, String::capacity) + listed
            }
            Self::Scored(score) => size_of_val(&score.top[..]) + size_of_val(&score.named[..]),
            Self::Finished(Finished { text, embedding, .. }) => {
                text.capacity() + embedding.iter().map(|row| row_bytes(row.len())).sum::<usize>()
            }
            _ => 0,
        };
        EVENT_BYTES + owned
    }
}

/// With its answer's number, and what the allocator adds to a token's text.
pub(crate) const EVENT_BYTES: usize = size_of::<(usize, Event)>() + 64;

/// One row of an embedding.
pub(crate) fn row_bytes(width: usize) -> usize {
    width * size_of::<f32>() + 3 * size_of::<Vec<f32>>()
}
