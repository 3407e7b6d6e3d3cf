//! Counts a stream's updates, and on a resume tells those that the client already has.
//!
//! A replay runs the request from its start. That rebuilds the generators, the grammar, the stop
//! matcher and the reply's parser, none of which a longer prompt would.

use std::collections::VecDeque;

use penstock_wire::relay::{Mark, Position};

use super::{Relay, digest};
use crate::answer::{Update, UpdateKind};
use crate::error::ApiError;
use crate::job::Job;

/// What a step takes while it waits, besides its text and probabilities.
const DEFERRED_BYTES: usize = 768;
const DIVERGED: &str = "The server was lost, and the replay differs from what was delivered";

pub struct Step {
    pub update: Update,
    /// A repeat goes through the dialect, for its state, and its events are dropped.
    pub is_repeat: bool,
    pub mark: Option<Mark>,
}

pub struct Replay {
    /// Empty if the stream has no marks.
    answers: Vec<Progress>,
    /// The answers that have yet to reach what was delivered.
    behind: usize,
    /// New updates wait until every answer is confirmed, so the one that ends the stream is new.
    deferred: VecDeque<Step>,
}

struct Progress {
    at: Position,
    delivered: Option<Position>,
}

impl Replay {
    pub fn new(answers: usize, relay: &Relay) -> Self {
        let resume = relay.pin().and_then(|pin| pin.resume.as_ref());
        let delivered = resume.map_or(&[][..], |resume| &resume.delivered);
        let marked = if relay.header().is_some() { answers } else { 0 };
        let answers = (0..marked).map(|answer| Progress {
            at: Position { answer, ..Position::default() },
            delivered: delivered.iter().find(|position| position.answer == answer).copied(),
        });
        let answers: Vec<_> = answers.collect();
        let behind = answers.iter().filter_map(|each| each.delivered).filter(|to| to.updates > 0);
        Self { behind: behind.count(), answers, deferred: VecDeque::new() }
    }

    pub fn is_marked(&self) -> bool {
        !self.answers.is_empty()
    }

    pub async fn next(&mut self, job: &mut Job) -> Option<Result<Step, ApiError>> {
        loop {
            if self.behind == 0 && !self.deferred.is_empty() {
                return self.deferred.pop_front().map(Ok);
            }
            match job.next().await?.and_then(|update| self.count(update)) {
                Ok(step) if self.behind > 0 && !step.is_repeat => {
                    if let Err(refusal) = job.tally.charge(DEFERRED_BYTES) {
                        return Some(Err(refusal.into()));
                    }
                    self.deferred.push_back(step);
                }
                outcome => return Some(outcome),
            }
        }
    }

    fn count(&mut self, update: Update) -> Result<Step, ApiError> {
        let (answer, is_end) = match &update.kind {
            UpdateKind::Progress(frame) => (frame.index, false),
            UpdateKind::Done(result) => (result.index, true),
        };
        let Some(Progress { at, delivered }) = self.answers.get_mut(answer) else {
            return Ok(Step { update, is_repeat: false, mark: None });
        };
        match &update.kind {
            // How many of these there are depends on the cache, so they are not counted.
            UpdateKind::Progress(frame) if frame.prompt_progress.is_some() => {
                let (is_repeat, mark) = (delivered.is_some(), Some(Mark::At(*at)));
                return Ok(Step { update, is_repeat, mark });
            }
            UpdateKind::Progress(frame) => {
                let tokens = frame.tokens.iter().map(|token| token.to_le_bytes());
                let state = tokens.fold(at.digest, |state, token| digest(state, &token));
                at.digest = digest(state, frame.content.as_bytes());
            }
            UpdateKind::Done(_) => at.digest = digest(at.digest, b"end"),
        }
        at.updates += 1;
        let goal = delivered.filter(|goal| at.updates <= goal.updates);
        match goal {
            Some(goal) if goal == *at => self.behind -= 1,
            Some(goal) if goal.updates == at.updates || is_end => {
                return Err(ApiError::Conflict(DIVERGED.into()));
            }
            _ => {}
        }
        Ok(Step { update, is_repeat: goal.is_some(), mark: Some(Mark::At(*at)) })
    }
}
