//! One completion: from the engine's events to native frames and a native result.

use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock_engine::{Event, FinishReason, Finished, Token};
use penstock_policy::Seed;
use penstock_wire::{
    Completion, CompletionFrame, GenerationOptions, Object, PromptProgress, StopType, Timings,
    TokenProbabilities,
};

use crate::access::Pass;
use crate::context::Context;
use crate::error::ApiError;
use crate::probabilities;

/// What the answers to one HTTP request have in common.
pub struct Order {
    pub service: Arc<Context>,
    pub options: GenerationOptions,
    pub echo: Object,
    pub arrived: Instant,
    pub pass: Arc<Pass>,
    pub ends_reasoning: Option<Arc<std::sync::atomic::AtomicBool>>,
}

#[expect(clippy::large_enum_variant, reason = "the large one comes with every token")]
pub enum Update {
    /// Sent only when the request is streamed.
    Progress(CompletionFrame),
    /// It holds whatever no frame has carried.
    Done(Box<Completion>),
}

pub struct Answer {
    order: Arc<Order>,
    index: usize,
    seed: Seed,
    prompt: Arc<[u32]>,
    slot: usize,
    cached_tokens: usize,
    has_new_line: bool,
    unsent: Unsent,
}

#[derive(Default)]
struct Unsent {
    content: String,
    tokens: Vec<u32>,
    probabilities: Vec<TokenProbabilities>,
}

impl Answer {
    pub fn new(order: Arc<Order>, index: usize, seed: Seed, prompt: Arc<[u32]>) -> Self {
        let unsent = Unsent::default();
        Self { order, index, seed, prompt, slot: 0, cached_tokens: 0, has_new_line: false, unsent }
    }

    pub fn handle(&mut self, event: Event) -> Vec<Result<Update, ApiError>> {
        match event {
            Event::Started { slot, cached_tokens, .. } => {
                (self.slot, self.cached_tokens) = (slot, cached_tokens);
                self.progress(cached_tokens, Duration::ZERO).into_iter().map(Ok).collect()
            }
            Event::Moved { slot, .. } => {
                self.slot = slot;
                Vec::new()
            }
            Event::Progress { read_tokens, elapsed, .. } => {
                self.progress(read_tokens, elapsed).into_iter().map(Ok).collect()
            }
            Event::Token(token) => self.record(token).into_iter().map(Ok).collect(),
            Event::Exported(kv) => {
                self.order.service.relay.keep_exported(self.index, &kv);
                Vec::new()
            }
            Event::Finished(finished) => {
                self.release(&finished.text);
                let left_over = !(self.unsent.content.is_empty() && self.unsent.tokens.is_empty());
                let flush = left_over.then(|| self.frame(finished.timings, false)).flatten();
                flush.into_iter().chain([self.result(finished)]).map(Ok).collect()
            }
            Event::Failed(error) => vec![Err(error.into())],
        }
    }

    fn record(&mut self, token: Token) -> Option<Update> {
        let Order { service, arrived, pass, .. } = &*self.order;
        if token.timings.generated_tokens == 1 {
            service.metrics.observe_first_token(arrived.elapsed());
            pass.observe_first_token(arrived.elapsed());
        }
        self.unsent.tokens.push(token.id);
        // A token that ends inside a character travels with the one that completes it.
        let text = token.text?;
        self.unsent.probabilities.extend(
            token.probabilities.map(|reported| {
                probabilities::entry(&service.tokenizer, token.id, &text, &reported)
            }),
        );
        self.release(&text);
        self.frame(token.timings, token.hit_stop)
    }

    fn release(&mut self, text: &str) {
        self.has_new_line |= text.contains('\n');
        self.unsent.content.push_str(text);
    }

    fn progress(&mut self, processed: usize, elapsed: Duration) -> Option<Update> {
        let options = &self.order.options;
        let (total, cache) = (self.prompt.len(), self.cached_tokens);
        let progress =
            PromptProgress { total, cache, processed, time_ms: elapsed.as_millis() as u64 };
        (options.stream && options.return_progress).then(|| {
            if self.order.service.config.extras.copies_quirks {
                self.unsent.tokens.push(0);
            }
            Update::Progress(CompletionFrame { prompt_progress: Some(progress), ..self.unsent(0) })
        })
    }

    fn frame(&mut self, timings: penstock_engine::Timings, hit_stop: bool) -> Option<Update> {
        let options = &self.order.options;
        let shown = (options.timings_per_token || hit_stop).then(|| on_the_wire(timings));
        options.stream.then(|| {
            Update::Progress(CompletionFrame {
                timings: shown,
                ..self.unsent(timings.generated_tokens)
            })
        })
    }

    fn unsent(&mut self, tokens_predicted: usize) -> CompletionFrame {
        let unsent = take(&mut self.unsent);
        CompletionFrame {
            index: self.index,
            content: unsent.content,
            tokens: unsent.tokens,
            stop: false,
            id_slot: -1,
            tokens_predicted,
            tokens_evaluated: self.prompt.len(),
            timings: None,
            completion_probabilities: unsent.probabilities,
            prompt_progress: None,
        }
    }

    fn result(&mut self, Finished { reason, timings, dropped_tokens, .. }: Finished) -> Update {
        let Order { service, options, echo, arrived, .. } = &*self.order;
        service.metrics.observe_answer(arrived.elapsed(), &timings);
        let Unsent { content, tokens, mut probabilities } = take(&mut self.unsent);
        let truncated =
            matches!(reason, FinishReason::ContextFull | FinishReason::Quota) || dropped_tokens > 0;
        let (stop_type, stopping_word) = match reason {
            FinishReason::EndToken => (StopType::Eos, String::new()),
            FinishReason::StopString(word) => (StopType::Word, word),
            _ => (StopType::Limit, String::new()),
        };
        let stop_tokens = service.tokenizer.encode(&stopping_word, false, false).len();
        probabilities.truncate(probabilities.len().saturating_sub(stop_tokens));
        let mut generation_settings = echo.clone();
        if let Seed::Fixed(seed) = self.seed {
            generation_settings.insert("seed".into(), seed.into());
        }
        Update::Done(Box::new(Completion {
            index: self.index,
            content,
            tokens: if options.return_tokens { tokens } else { Vec::new() },
            id_slot: self.slot as i32,
            stop: true,
            model: service.name().to_owned(),
            tokens_predicted: timings.generated_tokens,
            tokens_evaluated: self.prompt.len(),
            generation_settings,
            prompt: service.tokenizer.decode(&self.prompt, true),
            has_new_line: self.has_new_line,
            truncated,
            stop_type,
            stopping_word,
            tokens_cached: self.prompt.len() + timings.generated_tokens.saturating_sub(1)
                - dropped_tokens,
            timings: on_the_wire(timings),
            completion_probabilities: probabilities,
        }))
    }
}

fn on_the_wire(measured: penstock_engine::Timings) -> Timings {
    let mut timings = Timings::new(
        measured.cached_tokens,
        (measured.prompt_tokens, measured.prompt_time),
        (measured.generated_tokens, measured.generation_time),
    );
    if measured.drafted_tokens > 0 {
        timings.draft_n = Some(measured.drafted_tokens);
        timings.draft_n_accepted = Some(measured.accepted_draft_tokens);
    }
    timings
}
