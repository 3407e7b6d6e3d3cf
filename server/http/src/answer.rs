//! One completion: from the engine's events to native frames and a native result.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use penstock_engine::{Event, FinishReason, Finished, ProbabilityScale, Score, Token};
use penstock_wire::GenerationOptions;
use penstock_wire::reply::{
    Completion, CompletionFrame, Decoded, Echo, Probabilities, PromptProgress, PromptScores,
    StopType, Timings, TokenProbabilities, TokenScore, Vocabulary,
};

/// About what a frame or a result takes as JSON, before anything that grows.
const ENVELOPE_BYTES: usize = 1024;
/// About what one alternative takes as JSON.
const CANDIDATE_BYTES: usize = 128;

/// What the answers to one request have in common.
pub struct Common {
    pub options: GenerationOptions,
    pub model: Arc<str>,
    pub vocabulary: Arc<dyn Vocabulary>,
    /// Absent if the reply shows neither the settings nor the prompt.
    pub echo: Option<Arc<Echo>>,
    /// How much of the request, besides its prompt, an answer's first and last events may repeat.
    pub repeated_bytes: usize,
}

pub struct Update {
    pub kind: UpdateKind,
    /// The memory that it was charged.
    pub held_bytes: usize,
    /// About how long it is as JSON.
    pub json_bytes: usize,
}

pub enum UpdateKind {
    /// Sent only when the request is streamed.
    Progress(Box<CompletionFrame>),
    /// It holds whatever no frame has carried.
    Done(Box<Completion>),
}

pub struct Answer {
    index: usize,
    /// Absent if it is random.
    seed: Option<u32>,
    prompt: Arc<[u32]>,
    slot: usize,
    cached_tokens: usize,
    has_new_line: bool,
    has_sent: bool,
    text_bytes: usize,
    unsent: Unsent,
    /// Present until it is sent, if the reply shows the prompt.
    shown_prompt: Option<PromptScores>,
}

#[derive(Default)]
struct Unsent {
    content: String,
    tokens: Vec<u32>,
    released_bytes: Vec<u32>,
    probabilities: Vec<TokenProbabilities>,
    held_bytes: usize,
}

/// The memory that an event takes until it has been sent, in lists that grow by doubling.
pub fn held_bytes(event: &Event) -> usize {
    match event {
        Event::Token(Token { text, probabilities, .. }) => {
            let text = text.as_ref().map_or(0, String::len);
            let listed = probabilities.as_ref().map_or(0, |reported| {
                size_of_val(&reported.top[..]) + 3 * size_of::<TokenProbabilities>() + text + 64
            });
            3 * (2 * size_of::<u32>() + text) + listed
        }
        Event::Scored(Score { top, named, .. }) => {
            size_of_val(&top[..]) + size_of_val(&named[..]) + 3 * size_of::<TokenScore>() + 64
        }
        Event::Finished(Finished { text, reason, .. }) => {
            let word = if let FinishReason::StopString(word) = reason { word.len() } else { 0 };
            ENVELOPE_BYTES + 3 * text.len() + word
        }
        _ => 0,
    }
}

impl Answer {
    pub fn new(
        index: usize,
        prompt: Arc<[u32]>,
        seed: Option<u32>,
        shown_prompt: Option<PromptScores>,
    ) -> Self {
        Self {
            index,
            seed,
            prompt,
            slot: 0,
            cached_tokens: 0,
            has_new_line: false,
            has_sent: false,
            text_bytes: 0,
            unsent: Unsent::default(),
            shown_prompt,
        }
    }

    /// `event` has been charged its [`held_bytes`].
    pub fn handle(&mut self, event: Event, common: &Common) -> [Option<Update>; 2] {
        self.unsent.held_bytes += held_bytes(&event);
        let update = match event {
            Event::Started { slot, cached_tokens } => {
                (self.slot, self.cached_tokens) = (slot, cached_tokens);
                self.progress(cached_tokens, Duration::ZERO, common)
            }
            Event::Moved { slot } => {
                self.slot = slot;
                None
            }
            Event::Progress { read_tokens, elapsed } => self.progress(read_tokens, elapsed, common),
            Event::Scored(Score { logprob, rank, top, named, .. }) => {
                let top = top.into_boxed_slice();
                if let Some(prompt) = &mut self.shown_prompt {
                    prompt.scores.push(TokenScore { logprob, rank, top, named: named.into() });
                }
                None
            }
            Event::Token(token) => self.record(token, common),
            Event::Finished(finished) => {
                self.release(&finished.text);
                let left_over = !(self.unsent.content.is_empty() && self.unsent.tokens.is_empty());
                let flush =
                    left_over.then(|| self.frame(finished.timings, false, common)).flatten();
                return [flush, Some(self.result(finished, common))];
            }
            Event::Exported(_) | Event::Failed(_) => None,
        };
        [update, None]
    }

    fn record(&mut self, token: Token, common: &Common) -> Option<Update> {
        self.unsent.tokens.push(token.id);
        self.unsent.released_bytes.push(token.text.as_ref().map_or(0, String::len) as u32);
        // A sampler that is asked for no alternatives reports nothing, so it was asked for one.
        let lists_alternatives = common.options.scores.logprobs != Some(0);
        self.unsent.probabilities.extend(token.probabilities.map(|reported| TokenProbabilities {
            id: token.id,
            released: token.text.as_deref().map(Into::into),
            chosen: reported.chosen,
            is_raw: reported.scale == ProbabilityScale::RawLog,
            top: if lists_alternatives { reported.top.into_boxed_slice().into() } else { vec![] },
        }));
        // A token that ends inside a character travels with the one that completes it.
        self.release(&token.text?);
        self.frame(token.timings, token.hit_stop, common)
    }

    fn release(&mut self, text: &str) {
        self.has_new_line |= text.contains('\n');
        self.text_bytes += text.len();
        self.unsent.content.push_str(text);
    }

    fn progress(&mut self, processed: usize, elapsed: Duration, common: &Common) -> Option<Update> {
        let (total, cache) = (self.prompt.len(), self.cached_tokens);
        let progress =
            PromptProgress { total, cache, processed, time_ms: elapsed.as_millis() as u64 };
        let is_shown = common.options.stream && common.options.return_progress;
        let timings =
            Timings::new(cache, (processed.saturating_sub(cache), elapsed), (0, Duration::ZERO));
        is_shown.then(|| self.send(0, Some(timings), Some(progress), common))
    }

    fn frame(
        &mut self,
        timings: penstock_engine::Timings,
        hit_stop: bool,
        common: &Common,
    ) -> Option<Update> {
        let shown = (common.options.timings_per_token || hit_stop).then(|| on_the_wire(timings));
        common.options.stream.then(|| self.send(timings.generated_tokens, shown, None, common))
    }

    fn send(
        &mut self,
        tokens_predicted: usize,
        timings: Option<Timings>,
        prompt_progress: Option<PromptProgress>,
        common: &Common,
    ) -> Update {
        let is_first = prompt_progress.is_none() && !std::mem::replace(&mut self.has_sent, true);
        let prompt_scores = self.shown_prompt.take_if(|_| is_first);
        let prompt_token_ids = self.prompt_token_ids(is_first, common);
        let json_bytes = self.unsent.json_bytes()
            + prompt_token_ids.as_deref().map_or(0, listed_bytes)
            + prompt_scores.as_ref().map_or(0, json_bytes)
            + if is_first { common.repeated_bytes } else { 0 };
        // Scores that are held back stay charged.
        let is_carried = is_first || self.shown_prompt.is_none();
        let Unsent { content, tokens, probabilities, held_bytes, .. } =
            if is_carried { take(&mut self.unsent) } else { Unsent::default() };
        let frame = CompletionFrame {
            index: self.index,
            content,
            tokens,
            stop: false,
            id_slot: -1,
            tokens_predicted,
            tokens_evaluated: self.prompt.len(),
            timings,
            completion_probabilities: common.probabilities(probabilities),
            prompt_progress,
            prompt_scores,
            prompt_token_ids,
            cached_tokens: self.cached_tokens,
        };
        Update { kind: UpdateKind::Progress(frame.into()), held_bytes, json_bytes }
    }

    fn prompt_token_ids(&self, is_first: bool, common: &Common) -> Option<Arc<[u32]>> {
        (is_first && common.options.return_token_ids).then(|| self.prompt.clone())
    }

    fn result(
        &mut self,
        Finished { reason, timings, dropped_tokens, .. }: Finished,
        common: &Common,
    ) -> Update {
        let prompt = common.echo.as_ref().map_or(0, |_| size_of_val(&*self.prompt));
        let prompt_scores = self.shown_prompt.take();
        let prompt_token_ids = self.prompt_token_ids(!self.has_sent, common);
        let prompt = prompt
            + prompt_scores.as_ref().map_or(0, json_bytes)
            + prompt_token_ids.as_deref().map_or(0, listed_bytes);
        let json_bytes =
            self.unsent.json_bytes() + common.repeated_bytes + prompt + self.text_bytes;
        let Unsent { content, tokens, released_bytes, probabilities, held_bytes } =
            take(&mut self.unsent);
        // One that its quota never let start has read nothing.
        let read = if reason == FinishReason::Quota { 0 } else { self.prompt.len() };
        let is_context_full = reason == FinishReason::ContextFull;
        let truncated = is_context_full || reason == FinishReason::Quota || dropped_tokens > 0;
        let lists_tokens = common.options.return_tokens || common.options.return_token_ids;
        let (stop_type, stopping_word) = match reason {
            FinishReason::EndToken => (StopType::Eos, String::new()),
            FinishReason::StopString(word) => (StopType::Word, word),
            _ => (StopType::Limit, String::new()),
        };
        let result = Completion {
            index: self.index,
            content,
            tokens: if lists_tokens { tokens } else { Vec::new() },
            id_slot: self.slot,
            model: common.model.clone(),
            tokens_predicted: timings.generated_tokens,
            tokens_evaluated: read,
            echo: common.echo.clone(),
            seed: self.seed,
            prompt: Decoded { tokens: self.prompt.clone(), vocabulary: common.vocabulary.clone() },
            has_new_line: self.has_new_line,
            truncated,
            stop_type,
            stopping_word,
            tokens_cached: read + timings.generated_tokens.saturating_sub(1) - dropped_tokens,
            timings: on_the_wire(timings),
            completion_probabilities: common.probabilities(probabilities),
            prompt_scores,
            prompt_token_ids,
            released_bytes,
            is_context_full,
            reasoning_tokens: 0,
            ends_inside_call: false,
        };
        Update { kind: UpdateKind::Done(result.into()), held_bytes, json_bytes }
    }
}

impl Common {
    fn probabilities(&self, tokens: Vec<TokenProbabilities>) -> Probabilities {
        Probabilities { tokens, vocabulary: self.vocabulary.clone() }
    }
}

impl Unsent {
    fn json_bytes(&self) -> usize {
        let candidates = self.probabilities.iter().map(|token| 1 + token.top.len()).sum::<usize>();
        ENVELOPE_BYTES
            + self.content.len()
            + size_of_val(&self.tokens[..])
            + CANDIDATE_BYTES * candidates
    }
}

/// About what token ids take as JSON.
fn listed_bytes(ids: &[u32]) -> usize {
    2 * size_of_val(ids)
}

fn json_bytes(prompt: &PromptScores) -> usize {
    let listed = prompt.scores.iter().map(|score| 1 + score.top.len() + score.named.len());
    prompt.text.len() + CANDIDATE_BYTES * listed.sum::<usize>()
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
