//! What a caller sends, and what it gets back.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use penstock_policy::Settings;
use penstock_sampling::Probabilities;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::stats::SharedStats;
use crate::{ContextShift, Embed, RequestError, Tenancy};

#[derive(Debug, Clone)]
pub struct Request {
    pub prompt: Vec<u32>,
    pub settings: Settings,
    pub tenant: Tenancy,
    /// When absent, generation goes on until it stops or the context is full. With 0, the prompt is
    /// read into the cache and nothing is drawn.
    pub max_tokens: Option<usize>,
    /// Whether the prompt may reuse cached blocks. The tokens are the same either way.
    pub cache_prompt: bool,
    /// Setting it ends the reasoning block, as a spent budget does.
    pub ends_reasoning: Option<Arc<AtomicBool>>,
    /// Whether control tokens appear in the text.
    pub render_special: bool,
    /// The slot to wait for. When absent, it takes the lowest free one.
    pub slot: Option<usize>,
    /// When present, a full context does not end generation.
    pub context_shift: Option<ContextShift>,
    /// Generation ends at a later line that is indented by fewer spaces and tabs than this.
    pub min_indent: usize,
    /// Generation ends at the first line break once it has gone on for this long.
    pub time_limit: Option<Duration>,
    /// When present, nothing is drawn, and the answer is [`Finished::embedding`].
    pub embed: Option<Embed>,
}

impl Request {
    pub fn new(prompt: Vec<u32>, settings: Settings) -> Self {
        Self {
            prompt,
            settings,
            tenant: Tenancy::default(),
            max_tokens: None,
            cache_prompt: true,
            ends_reasoning: None,
            render_special: false,
            slot: None,
            context_shift: None,
            min_indent: 0,
            time_limit: None,
            embed: None,
        }
    }
}

/// A request gives `Started`, `Progress`, any number of `Token`s, then `Finished`. `Failed` can end
/// it anywhere.
#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// The request has left the queue.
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
    StopString(String),
    MaxTokens,
    ContextFull,
    Indentation,
    TimeLimit,
}

/// A request's progress so far.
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

/// A request in progress. Dropping it cancels the request at the next step.
#[derive(Debug)]
pub struct Generation {
    /// Absent once the last event has been given.
    events: Option<UnboundedReceiver<Event>>,
    stats: SharedStats,
}

impl Generation {
    pub(crate) fn new(events: UnboundedReceiver<Event>, stats: SharedStats) -> Self {
        Self { events: Some(events), stats }
    }

    /// The next event, or `None` after `Finished` or `Failed`. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Event> {
        let event = self.events.as_mut()?.recv().await;
        Some(self.deliver(event))
    }

    /// As [`Self::next`], for a thread outside any async runtime.
    pub fn next_blocking(&mut self) -> Option<Event> {
        let event = self.events.as_mut()?.blocking_recv();
        Some(self.deliver(event))
    }

    fn deliver(&mut self, event: Option<Event>) -> Event {
        let event = event.unwrap_or_else(|| Event::Failed(self.stats.stopped()));
        if matches!(event, Event::Finished(_) | Event::Failed(_)) {
            self.events = None;
        }
        event
    }
}
