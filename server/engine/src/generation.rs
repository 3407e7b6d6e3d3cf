//! One answer that is generated: from each token to its text, and to the end.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::atomic::Ordering;

use penstock_backend::Want;
use penstock_backend::draw::LONGEST_TOP;
use penstock_budget::Reservation;
use penstock_sampling::{DeviceDraw, Piece, Release, Sample, Sampler, StopMatcher};

use crate::indentation::Indentation;
use crate::sampling::SamplerRunner;
use crate::scheduler::{BEST, Verdict};
use crate::{FinishReason, Generate, Timings, Token};

/// An answer's reservation grows once in this many tokens.
const RESERVED_TOKENS: usize = 64;

pub struct Generation {
    pub runner: SamplerRunner,
    options: Generate,
    stops: StopMatcher,
    indentation: Indentation,
    prompt_tokens: usize,
    context_size: usize,
    pub dropped_tokens: usize,
    /// Where they are in the sequence, marks included.
    pub pictures: Vec<Range<usize>>,
    memory: Reservation,
}

impl Generation {
    /// `memory` is empty, and is for what the answer grows by.
    pub fn new(
        runner: SamplerRunner,
        options: Generate,
        (prompt_tokens, context_size): (usize, usize),
        memory: Reservation,
    ) -> Self {
        Self {
            runner,
            stops: options.settings.stop_matcher(),
            indentation: Indentation::new(options.min_indent),
            options,
            prompt_tokens,
            context_size,
            dropped_tokens: 0,
            pictures: Vec::new(),
            memory,
        }
    }

    /// The least that its rows can return. `padding` is present if a device should select the top, and
    /// counts the logits that are no token's.
    pub fn want(&mut self, padding: Option<usize>) -> Want {
        let is_steady = self.options.ends_reasoning.is_none();
        let Some(sampler) = self.runner.sampler().filter(|_| is_steady) else {
            return Want::Logits;
        };
        if sampler.takes_best_logit() {
            return BEST;
        }
        let needed = sampler.top_needed().filter(|_| sampler.is_quick());
        // A top of one would be taken for `BEST`.
        let count =
            needed.zip(padding).map(|(needed, padding)| needed.saturating_add(padding).max(2));
        let count = count.filter(|&count| count <= LONGEST_TOP).and_then(NonZeroUsize::new);
        count.map_or(Want::Logits, Want::Top)
    }

    /// Its next draw, or with `is_ahead` the one after, if a device can run it.
    pub fn device_draw(&mut self, is_ahead: bool) -> Option<DeviceDraw> {
        let mut draw = self.runner.sampler()?.device_draw(is_ahead)?;
        draw.is_exact &= self.options.ends_reasoning.is_none();
        Some(draw)
    }

    /// Call it before each draw.
    pub fn follow_controls(&mut self) {
        if self.options.ends_reasoning.as_ref().is_some_and(|asked| asked.load(Ordering::Relaxed)) {
            self.runner.sampler().into_iter().for_each(Sampler::end_reasoning);
        }
    }

    pub fn has_new_line(&self) -> bool {
        self.indentation.has_new_line()
    }

    /// The sequence's length when it has `generated` tokens.
    pub fn length(&self, generated: usize) -> usize {
        self.prompt_tokens + generated - self.dropped_tokens
    }

    /// The length of the sequence at which it ends or shifts.
    pub fn limit(&self) -> usize {
        let most = self.options.max_tokens.map_or(usize::MAX, NonZeroUsize::get);
        (self.prompt_tokens.saturating_add(most) - self.dropped_tokens).min(self.context_size)
    }

    /// Takes a token that `timings` count already. Gives how the sequence goes on, or why it ends.
    pub fn take(
        &mut self,
        Sample { token: id, probabilities }: Sample,
        timings: Timings,
    ) -> (Token, Result<Verdict, FinishReason>) {
        let generated = timings.generated_tokens;
        if generated % RESERVED_TOKENS == 1 {
            self.reserve(generated);
        }
        let is_end = self.options.settings.vocabulary().is_end(id);
        let is_full = self.length(generated) >= self.context_size;
        let is_spent = self.options.max_tokens.is_some_and(|most| most.get() == generated);
        let shift = self.options.context_shift.filter(|_| is_full);
        let dropped = shift
            .and_then(|shift| shift.dropped(self.prompt_tokens, self.context_size, &self.pictures));
        let is_last = is_end || is_spent || is_full && dropped.is_none();
        let (text, cut) = self.release(id, is_last, &timings);
        let hit_stop = matches!(cut, Some(FinishReason::StopString(_)));

        // In llama-server's order of precedence.
        let outcome = match (cut, dropped) {
            _ if is_end => Err(FinishReason::EndToken),
            (Some(reason), _) => Err(reason),
            (_, None) if is_full => Err(FinishReason::ContextFull),
            _ if is_spent => Err(FinishReason::MaxTokens),
            (_, None) => Ok(Verdict::Continue(id)),
            (_, Some(dropped)) => {
                self.dropped_tokens += dropped.len();
                self.pictures.retain(|picture| !dropped.contains(&picture.start));
                for picture in self.pictures.iter_mut().filter(|it| it.start >= dropped.end) {
                    *picture = picture.start - dropped.len()..picture.end - dropped.len();
                }
                Ok(Verdict::Shift { token: id, dropped, limit: self.limit() })
            }
        };
        (Token { id, text, hit_stop, probabilities, timings }, outcome)
    }

    /// The text that is still held back.
    pub fn finish(&mut self) -> String {
        let mut text = self.stops.finish();
        self.indentation.cut(&mut text);
        text
    }

    /// The text that `token` lets go, and whatever in that text ends generation.
    fn release(
        &mut self,
        token: u32,
        is_last: bool,
        timings: &Timings,
    ) -> (Option<String>, Option<FinishReason>) {
        let Generate { settings: compiled, render_special, hides_end, .. } = &self.options;
        let (settings, vocabulary) = (compiled.settings(), compiled.vocabulary());
        let (is_end, whole) = (vocabulary.is_end(token), vocabulary.piece(token));
        let is_early = timings.generated_tokens <= settings.min_tokens;
        let is_stop = !is_end && !is_early && compiled.is_stop_token(token);
        let is_left_out = !settings.include_stop_str_in_output && (is_stop || is_end && *hides_end);
        let shown = if is_left_out { &[] } else { compiled.piece(token, *render_special) };
        let is_hidden = shown.is_empty() && compiled.is_named_by_a_stop(token);
        let bytes = if is_hidden { whole } else { shown };
        let piece = Piece { bytes, is_hidden, is_early, is_last: is_last || is_stop };
        let by_token =
            is_stop.then(|| FinishReason::StopString(String::from_utf8_lossy(whole).into_owned()));
        let (mut text, stop) = match self.stops.push_piece(piece) {
            Release::Incomplete => return (None, by_token),
            Release::Text(text) => (text, by_token),
            Release::Stopped { text, word } => (text, Some(FinishReason::StopString(word))),
        };
        let outdented = self.indentation.cut(&mut text).then_some(FinishReason::Indentation);
        let is_late = self.options.time_limit.is_some_and(|limit| timings.generation_time > limit);
        let late = (is_late && text.contains('\n')).then_some(FinishReason::TimeLimit);
        (Some(text), outdented.or(stop).or(late))
    }

    /// Counts what the answer has grown by, with lists that have just doubled. It goes on even if
    /// the share is full: that is a few bytes a token, and it is new work that must wait.
    fn reserve(&mut self, generated: usize) {
        let bytes = |tokens: usize| {
            Sampler::cost(&self.options.settings, tokens) + tokens * size_of::<u32>()
        };
        let room = 2 * (self.prompt_tokens + generated + RESERVED_TOKENS);
        let grown = bytes(room) - bytes(self.prompt_tokens) + 2 * self.stops.held_bytes();
        let _ = self.memory.try_grow_to(grown);
    }
}
