//! One request inside the engine: from each output to a token, its text, and the end.

use std::collections::HashMap;
use std::mem::take;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use penstock_backend::draw::LONGEST_TOP;
use penstock_backend::{Output, Want};
use penstock_sampling::{DeviceDraw, Release, Sampler, SamplingError, StopMatcher, Vocabulary};
use tokio::sync::mpsc::UnboundedSender;

use crate::drawer::{Drawer, Drawn};
use crate::embedding::Pooler;
use crate::indentation::Indentation;
use crate::scheduler::{BEST, Sequence, Verdict};
use crate::{
    Event, FinishReason, Finished, Request, RequestError, SlotUse, Stats, TenantId, Timings, Token,
};

/// What a step has to tell the outside. The figures go out first, so that a client who has its
/// answer finds it counted.
#[derive(Default)]
pub struct Report {
    pub stats: Stats,
    pub events: Vec<(UnboundedSender<Event>, Event)>,
    /// How many of each tenant's requests have started.
    started: HashMap<TenantId, u64>,
}

pub struct Task {
    /// Its prompt has moved to the sequence.
    request: Request,
    prompt_tokens: usize,
    pub drawer: Drawer,
    stops: StopMatcher,
    indentation: Indentation,
    vocabulary: Arc<Vocabulary>,
    context_size: usize,
    dropped_tokens: usize,
    events: UnboundedSender<Event>,
    timings: Timings,
    /// When it started, or drew its newest token.
    clock: Instant,
    /// Its number among its tenant's requests that have started. Absent until it does.
    number: Option<u64>,
    slot: usize,
    /// The tokens that it last had drafted, and how many of them were right.
    pub last_draft: (usize, usize),
    pub pooler: Option<Pooler>,
}

impl Task {
    /// Checks `request`, and builds its sampler.
    pub fn sequence(
        mut request: Request,
        vocabulary: &Arc<Vocabulary>,
        context_size: usize,
        events: UnboundedSender<Event>,
    ) -> Result<Sequence<Self>, RequestError> {
        let prompt = take(&mut request.prompt);
        let prompt_tokens = prompt.len();
        if prompt.is_empty() {
            return Err(RequestError::EmptyPrompt);
        }
        let pooler = request.embed.map(|embed| Pooler::new(embed, prompt_tokens));
        request.max_tokens = if pooler.is_some() { Some(0) } else { request.max_tokens };
        // An embedding needs no room for an answer.
        if prompt_tokens + usize::from(pooler.is_none()) > context_size {
            return Err(RequestError::ContextExceeded { prompt_tokens, context_size });
        }
        let task = Self {
            prompt_tokens,
            drawer: Drawer::new(Sampler::new(&request.settings, vocabulary, &prompt)?),
            stops: StopMatcher::new(&request.settings.stop),
            indentation: Indentation::new(request.min_indent),
            vocabulary: Arc::clone(vocabulary),
            context_size,
            dropped_tokens: 0,
            events,
            timings: Timings::default(),
            clock: Instant::now(),
            number: None,
            slot: 0,
            last_draft: (0, 0),
            pooler,
            request,
        };
        let is_plain =
            task.drawer.sampler().takes_best_logit() && task.request.ends_reasoning.is_none();
        let want = if is_plain { BEST } else { Want::Logits };
        let (limit, Request { cache_prompt, slot, tenant, .. }) = (task.limit(), &task.request);
        let placement = (*cache_prompt, *slot, *tenant);
        let mut sequence = Sequence::new(task, prompt, want, limit);
        (sequence.reuses_cache, sequence.required_slot, sequence.tenant) = placement;
        Ok(sequence)
    }

    /// The highest logits alone, if few of them decide every draw. `padding` logits are no token's.
    pub fn narrower_want(&self, padding: usize) -> Option<Want> {
        let is_plain = self.pooler.is_none() && self.request.ends_reasoning.is_none();
        // A top of one would be taken for `BEST`.
        let count = self.drawer.sampler().top_needed()?.saturating_add(padding).max(2);
        NonZeroUsize::new(count).filter(|_| is_plain && count <= LONGEST_TOP).map(Want::Top)
    }

    /// Its next draw, or with `is_ahead` the one after, if a device can run it.
    pub fn device_draw(&self, is_ahead: bool) -> Option<DeviceDraw> {
        if self.pooler.is_some() || self.drawer.is_pending() {
            return None;
        }
        let mut draw = self.drawer.sampler().device_draw(is_ahead)?;
        draw.is_exact &= self.request.ends_reasoning.is_none();
        Some(draw)
    }

    /// A draw cannot be stopped, so it keeps its slot. That bounds how many can run.
    pub fn is_cancelled(&self) -> bool {
        self.events.is_closed() && !self.drawer.is_working()
    }

    pub fn describe(&self, running: bool, cached_tokens: usize) -> SlotUse {
        SlotUse {
            running,
            request_number: self.number.unwrap_or_default(),
            request: self.request.clone(),
            prompt_tokens: self.prompt_tokens,
            cached_tokens,
            has_new_line: self.indentation.has_new_line(),
            timings: self.timings,
        }
    }

    /// Announces the request the first time that it runs, and after that any change of slot.
    pub fn start(&mut self, slot: usize, cached_tokens: usize, report: &mut Report) {
        let has_moved = std::mem::replace(&mut self.slot, slot) != slot;
        if self.number.is_some() {
            if has_moved {
                self.send(Event::Moved { slot }, report);
            }
            return;
        }
        let started = report.started.entry(self.request.tenant.id).or_default();
        (self.number, self.clock) = (Some(*started), Instant::now());
        *started += 1;
        report.stats.requests += 1;
        self.timings.cached_tokens = cached_tokens;
        self.timings.prompt_tokens = self.prompt_tokens - cached_tokens;
        self.send(Event::Started { cached_tokens, slot }, report);
    }

    pub fn count_read(&self, read_tokens: usize, report: &mut Report) {
        if self.timings.generated_tokens == 0 {
            self.send(Event::Progress { read_tokens, elapsed: self.clock.elapsed() }, report);
        }
    }

    pub fn count_draft(&mut self, tokens: usize, report: &mut Report) {
        self.last_draft = (tokens, 0);
        self.timings.drafted_tokens += tokens;
        report.stats.drafts += 1;
        let positions = &mut report.stats.accepted_by_position;
        positions.resize(positions.len().max(tokens), 0);
        report.stats.drafted_tokens += tokens as u64;
    }

    /// Draws one token. `chose` is what the device drew, and `guess` what the draft has in its place.
    pub fn advance(
        &mut self,
        output: Output,
        chose: Option<u32>,
        guess: Option<u32>,
        report: &mut Report,
    ) -> Verdict {
        if self.pooler.as_mut().is_some_and(|pooler| !pooler.add(output)) {
            return Verdict::Noted;
        }
        // It was pre-empted meanwhile, and these are the logits that the draw already has.
        if self.drawer.is_pending() {
            return self.resume(report);
        }
        self.count_time(&mut report.stats);
        if self.request.max_tokens == Some(0) {
            return self.finish(FinishReason::MaxTokens, report);
        }
        if self.request.ends_reasoning.as_ref().is_some_and(|asked| asked.load(Ordering::Relaxed)) {
            self.drawer.sampler().end_reasoning();
        }
        let drawn = match (output, chose) {
            (Output::Logits(logits), _) => self.drawer.draw(logits),
            (Output::Top(top), Some(chose)) => {
                let drawn = self.drawer.draw_again(top);
                let differs = matches!(drawn, Ok((token, _)) if token != chose);
                report.stats.draw_mismatches += u64::from(differs);
                Some(drawn)
            }
            (Output::Top(top), None) => Some(self.drawer.draw_from_top(top)),
            (Output::Hidden(_), _) => Some(Err(SamplingError::NeedsLogits.into())),
        };
        drawn.map_or(Verdict::Paused, |drawn| self.take(drawn, guess, report))
    }

    /// Goes on from a pause, if its draw is done.
    pub fn resume(&mut self, report: &mut Report) -> Verdict {
        self.drawer.poll().map_or(Verdict::Paused, |drawn| self.take(drawn, None, report))
    }

    fn take(&mut self, drawn: Drawn, guess: Option<u32>, report: &mut Report) -> Verdict {
        let (id, probabilities) = match drawn {
            Ok(drawn) => drawn,
            Err(error) => {
                self.send(Event::Failed(error), report);
                return Verdict::Stop;
            }
        };
        self.count_token(guess == Some(id), &mut report.stats);

        let (text, cut) = self.release(id);
        let hit_stop = matches!(cut, Some(FinishReason::StopString(_)));
        let token = Token { id, text, hit_stop, probabilities, timings: self.timings };
        self.send(Event::Token(token), report);

        // In llama-server's order of precedence.
        let is_full = self.length() >= self.context_size;
        let is_spent = self.request.max_tokens == Some(self.timings.generated_tokens);
        let shift = self.request.context_shift.filter(|_| is_full);
        let dropped = shift.and_then(|shift| shift.dropped(self.context_size));
        match (cut, dropped) {
            _ if self.vocabulary.is_end(id) => self.finish(FinishReason::EndToken, report),
            (Some(reason), _) => self.finish(reason, report),
            (_, None) if is_full => self.finish(FinishReason::ContextFull, report),
            _ if is_spent => self.finish(FinishReason::MaxTokens, report),
            (_, None) => Verdict::Continue(id),
            (_, Some(dropped)) => {
                self.dropped_tokens += dropped.len();
                Verdict::Shift { token: id, dropped, limit: self.limit() }
            }
        }
    }

    fn length(&self) -> usize {
        self.drawer.sampler().history().len() - self.dropped_tokens
    }

    /// The length of the sequence at which it ends or shifts.
    fn limit(&self) -> usize {
        let whole =
            self.prompt_tokens.saturating_add(self.request.max_tokens.unwrap_or(usize::MAX));
        (whole - self.dropped_tokens).min(self.context_size)
    }

    /// The text that `token` lets go, and whatever in that text ends generation.
    fn release(&mut self, token: u32) -> (Option<String>, Option<FinishReason>) {
        let release =
            self.stops.push(self.drawer.sampler().piece(token, self.request.render_special));
        let (mut text, stop) = match release {
            Release::Incomplete => return (None, None),
            Release::Text(text) => (text, None),
            Release::Stopped { text, word } => (text, Some(FinishReason::StopString(word))),
        };
        let outdented = self.indentation.cut(&mut text).then_some(FinishReason::Indentation);
        let is_late = self.request.time_limit.is_some_and(|t| self.timings.generation_time > t);
        let late = (is_late && text.contains('\n')).then_some(FinishReason::TimeLimit);
        (Some(text), outdented.or(stop).or(late))
    }

    fn finish(&mut self, reason: FinishReason, report: &mut Report) -> Verdict {
        let mut text = self.stops.finish();
        self.indentation.cut(&mut text);
        let (timings, dropped_tokens) = (self.timings, self.dropped_tokens);
        let event = match self.pooler.take().map_or(Ok(Vec::new()), Pooler::finish) {
            Ok(embedding) => {
                Event::Finished(Finished { reason, text, timings, dropped_tokens, embedding })
            }
            Err(error) => Event::Failed(error),
        };
        self.send(event, report);
        Verdict::Stop
    }

    fn count_time(&mut self, stats: &mut Stats) {
        let now = Instant::now();
        let elapsed = now - std::mem::replace(&mut self.clock, now);
        if self.timings.generated_tokens == 0 {
            self.timings.prompt_time = elapsed;
            stats.prompt_time += elapsed;
            stats.prompt_tokens += self.timings.prompt_tokens as u64;
            stats.cached_tokens += self.timings.cached_tokens as u64;
        } else {
            self.timings.generation_time += elapsed;
            stats.generation_time += elapsed;
        }
    }

    fn count_token(&mut self, was_guessed: bool, stats: &mut Stats) {
        self.timings.generated_tokens += 1;
        stats.generated_tokens += 1;
        stats.longest_sequence = stats.longest_sequence.max(self.length());
        if was_guessed {
            stats.accepted_by_position[self.last_draft.1] += 1;
            self.last_draft.1 += 1;
            self.timings.accepted_draft_tokens += 1;
            stats.accepted_draft_tokens += 1;
        }
    }

    pub fn send(&self, event: Event, report: &mut Report) {
        report.events.push((self.events.clone(), event));
    }
}
