//! One answer inside the engine: what each of its outputs becomes, and what is counted of it.

use std::collections::HashMap;
use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use penstock_backend::Output;
use penstock_budget::Reservation;
use penstock_policy::Settings;

use crate::embedding::Pooler;
use crate::generation::Generation;
use crate::pictures::PromptPictures;
use crate::pool::Pool;
use crate::sampling::Drawn;
use crate::scheduler::Verdict;
use crate::scoring::Scorer;
use crate::{Event, FinishReason, Finished, Stats, TenantId, Timings};

/// The number of a request in its engine, and that of one of its answers.
pub type AnswerId = (u64, usize);

/// What a step has to tell the outside. The figures go out first, so that a client who has its
/// answer finds it counted.
#[derive(Default)]
pub struct Report {
    pub stats: Stats,
    pub events: Vec<(AnswerId, Event)>,
    /// Prompt tokens to charge.
    pub read: Vec<(AnswerId, usize)>,
    /// How many of each tenant's answers have started.
    started: HashMap<TenantId, u64>,
}

/// The request that is running in a slot, or else the last one that did.
#[derive(Debug, Clone, Default)]
pub struct SlotUse {
    pub running: bool,
    /// Counts the tenant's answers that started before it.
    pub request_number: u64,
    /// Only those that [`Settings::props`] shows.
    pub settings: Arc<Settings>,
    pub choice: u32,
    pub max_tokens: Option<usize>,
    pub prompt_tokens: usize,
    /// Tokens that have their keys and values computed.
    pub cached_tokens: usize,
    pub has_new_line: bool,
    pub timings: Timings,
}

pub enum Kind {
    Generate(Box<Generation>),
    Pool(Pooler),
    Read,
}

pub struct Task {
    pub id: AnswerId,
    /// Absent once it has ended. A slot remembers a task for long, so it keeps only `summary`.
    work: Option<(Kind, Reservation)>,
    pub scorer: Option<Box<Scorer>>,
    pub pictures: PromptPictures,
    summary: SlotUse,
    /// Whether its prompt is charged, and how much of that it has read.
    pub pays_for_prompt: bool,
    read_tokens: usize,
    /// The positions that a context shift has yet to compute again. The request chose how many.
    shifted: Range<usize>,
    /// When it started, or drew its newest token.
    clock: Instant,
    /// Absent until it starts.
    slot: Option<usize>,
    /// The tokens that it last had drafted, and how many of them were right.
    pub last_draft: (usize, usize),
}

impl Task {
    pub fn new(id: AnswerId, kind: Kind, summary: SlotUse, memory: Reservation) -> Self {
        Self {
            id,
            work: Some((kind, memory)),
            scorer: None,
            pictures: PromptPictures::default(),
            summary,
            pays_for_prompt: true,
            read_tokens: 0,
            shifted: 0..0,
            clock: Instant::now(),
            slot: None,
            last_draft: (0, 0),
        }
    }

    pub fn generation(&mut self) -> Option<&mut Generation> {
        match &mut self.work {
            Some((Kind::Generate(generation), _)) => Some(generation),
            _ => None,
        }
    }

    /// Frees all but what a slot shows of it.
    pub fn end(&mut self) {
        (self.work, self.scorer, self.pictures) = Default::default();
    }

    /// In its caller's share.
    pub fn empty_reservation(&mut self) -> Option<Reservation> {
        self.work.as_mut().map(|(_, memory)| memory.split_off(0))
    }

    /// Counts and charges its prompt up to `end`.
    pub fn pay_up_to(&mut self, end: usize, report: &mut Report) {
        report.stats.prompt_tokens += self.read_up_to(end, report) as u64;
    }

    pub fn describe(&self, running: bool, cached_tokens: usize) -> SlotUse {
        SlotUse { running, cached_tokens, ..self.summary.clone() }
    }

    /// Announces the answer the first time that it runs, and after that any change of slot.
    pub fn start(&mut self, tenant: TenantId, slot: usize, cached: usize, report: &mut Report) {
        if let Some(former) = self.slot.replace(slot) {
            if former != slot {
                self.send(Event::Moved { slot }, report);
            }
            return;
        }
        let started = report.started.entry(tenant).or_default();
        (self.summary.request_number, self.clock) = (*started, Instant::now());
        *started += 1;
        report.stats.requests += 1;
        report.stats.cached_tokens += cached as u64;
        self.summary.timings.cached_tokens = cached;
        self.summary.timings.prompt_tokens = self.summary.prompt_tokens - cached;
        self.read_up_to(cached, report);
        self.send(Event::Started { cached_tokens: cached, slot }, report);
    }

    /// Takes note of a turn that ends at position `end`, with that many `outputs`.
    pub fn count_turn(&mut self, end: usize, outputs: usize, report: &mut Report) {
        if self.summary.timings.generated_tokens > 0 {
            let again = (self.shifted.start..end.min(self.shifted.end)).len();
            self.shifted.start += again;
            report.stats.prompt_tokens += again as u64;
            report.read.extend((again > 0).then_some((self.id, again)));
            return;
        }
        self.pay_up_to(end, report);
        if end >= self.summary.prompt_tokens {
            let found = self.pictures.end_prompt() as u64;
            report.stats.pictures_cached += if self.pays_for_prompt { found } else { 0 };
        }
        if let Some((Kind::Pool(pooler), _)) = &mut self.work {
            pooler.seek(end - outputs);
        } else {
            self.send(Event::Progress { read_tokens: end, elapsed: self.clock.elapsed() }, report);
        }
    }

    /// Takes the output that predicts the prompt's token at `position`.
    pub fn score(&mut self, position: usize, output: Output, report: &mut Report) -> Verdict {
        match self.scorer.as_ref().map(|scorer| scorer.score(position, output)) {
            Some(Ok((score, count))) => {
                repeat_n(score, count).for_each(|score| self.send(Event::Scored(score), report));
            }
            Some(Err(error)) => return self.stop(Event::Failed(error.into()), report),
            None => {}
        }
        Verdict::Noted
    }

    pub fn count_draft(&mut self, tokens: usize, report: &mut Report) {
        self.last_draft = (tokens, 0);
        self.summary.timings.drafted_tokens += tokens;
        report.stats.drafts += 1;
        let positions = &mut report.stats.accepted_by_position;
        positions.resize(positions.len().max(tokens), 0);
        report.stats.drafted_tokens += tokens as u64;
    }

    /// Takes one output. `chose` is what the device drew, and `guess` what the draft has in its place.
    pub fn advance(
        &mut self,
        output: Output,
        (chose, guess): (Option<u32>, Option<u32>),
        pool: &Pool,
        report: &mut Report,
    ) -> Verdict {
        match &mut self.work {
            Some((Kind::Generate(generation), _)) => {
                generation.follow_controls();
                let chose = chose.filter(|_| matches!(output, Output::Top(_)));
                let drawn = generation.runner.draw(output, chose.is_some(), pool);
                if let (Some(Ok(sample)), Some(chose)) = (&drawn, chose) {
                    report.stats.draw_mismatches += u64::from(sample.token != chose);
                }
                return self.take(drawn, guess, report);
            }
            Some((Kind::Pool(pooler), _)) => {
                if !pooler.add(output) {
                    return Verdict::Noted;
                }
            }
            Some((Kind::Read, _)) | None => {}
        }
        self.count_time(&mut report.stats);
        self.finish(FinishReason::MaxTokens, report)
    }

    /// Goes on from a draw that missed its step, if that is done.
    pub fn resume(&mut self, report: &mut Report) -> Verdict {
        let drawn = self.generation().and_then(|generation| generation.runner.take_ready());
        self.take(drawn, None, report)
    }

    fn take(&mut self, drawn: Option<Drawn>, guess: Option<u32>, report: &mut Report) -> Verdict {
        let sample = match drawn {
            None => return Verdict::Pending,
            Some(Ok(sample)) => sample,
            Some(Err(error)) => return self.stop(Event::Failed(error), report),
        };
        self.count_time(&mut report.stats);
        self.count_token(guess == Some(sample.token), &mut report.stats);
        let timings = self.summary.timings;
        let generation = self.generation().expect("only a generation draws");
        let length = generation.length(timings.generated_tokens);
        let (token, outcome) = generation.take(sample, timings);
        self.summary.has_new_line = generation.has_new_line();
        report.stats.longest_sequence = report.stats.longest_sequence.max(length);
        self.send(Event::Token(token), report);
        if let Ok(Verdict::Shift { dropped, .. }) = &outcome {
            self.shifted = dropped.start..length - dropped.len() - 1;
        }
        outcome.unwrap_or_else(|reason| self.finish(reason, report))
    }

    fn finish(&mut self, reason: FinishReason, report: &mut Report) -> Verdict {
        let mut finished = Finished { timings: self.summary.timings, ..Finished::empty(reason) };
        match self.work.take() {
            Some((Kind::Generate(mut generation), _)) => {
                finished.text = generation.finish();
                finished.dropped_tokens = generation.dropped_tokens;
            }
            Some((Kind::Pool(pooler), _)) => match pooler.finish() {
                Ok(rows) => finished.embedding = rows,
                Err(error) => return self.stop(Event::Failed(error), report),
            },
            Some((Kind::Read, _)) | None => {}
        }
        self.stop(Event::Finished(finished), report)
    }

    fn stop(&mut self, last: Event, report: &mut Report) -> Verdict {
        self.end();
        self.send(last, report);
        Verdict::Stop
    }

    /// Gives how many of the tokens are new. A prompt that is read again is not charged again.
    fn read_up_to(&mut self, end: usize, report: &mut Report) -> usize {
        let new = end.saturating_sub(self.read_tokens);
        self.read_tokens += new;
        report.read.extend((self.pays_for_prompt && new > 0).then_some((self.id, new)));
        new
    }

    fn count_time(&mut self, stats: &mut Stats) {
        let (now, timings) = (Instant::now(), &mut self.summary.timings);
        let elapsed = now - std::mem::replace(&mut self.clock, now);
        if timings.generated_tokens == 0 {
            timings.prompt_time = elapsed;
            stats.prompt_time += elapsed;
        } else {
            timings.generation_time += elapsed;
            stats.generation_time += elapsed;
        }
    }

    fn count_token(&mut self, was_guessed: bool, stats: &mut Stats) {
        self.summary.timings.generated_tokens += 1;
        stats.generated_tokens += 1;
        if was_guessed {
            stats.accepted_by_position[self.last_draft.1] += 1;
            self.last_draft.1 += 1;
            self.summary.timings.accepted_draft_tokens += 1;
            stats.accepted_draft_tokens += 1;
        }
    }

    pub fn send(&self, event: Event, report: &mut Report) {
        report.events.push((self.id, event));
    }
}
