//! Draws a sequence's tokens, and keeps a slow draw from holding up the step.
//!
//! A grammar can take seconds over one token. Such a draw runs on a thread of its own, and its
//! sequence sits out the steps until it is done. The token is the same either way.

use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use penstock_backend::Candidate;
use penstock_sampling::{Probabilities, Sampler, SamplingError};

use crate::RequestError;

/// How long a step waits for one draw.
const PATIENCE: Duration = Duration::from_millis(10);

pub type Drawn = Result<(u32, Option<Probabilities>), RequestError>;

pub struct Drawer {
    sampler: Arc<Mutex<Sampler>>,
    /// A grammar's cost can leap from one token to the next.
    is_unpredictable: bool,
    was_slow: bool,
    pending: Option<Receiver<(Drawn, Duration)>>,
}

impl Drawer {
    pub fn new(sampler: Sampler) -> Self {
        let is_unpredictable = sampler.settings().is_constrained();
        Self { sampler: Arc::new(sampler.into()), is_unpredictable, was_slow: false, pending: None }
    }

    /// It blocks while a draw is pending.
    pub fn sampler(&self) -> MutexGuard<'_, Sampler> {
        self.sampler.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is_pending(&self) -> bool {
        self.pending.is_some()
    }

    pub fn is_working(&self) -> bool {
        Arc::strong_count(&self.sampler) > 1
    }

    /// Gives nothing if the draw is left pending.
    pub fn draw(&mut self, logits: &[f32]) -> Option<Drawn> {
        if self.is_unpredictable || self.was_slow {
            let (sampler, logits) = (self.sampler.clone(), logits.to_vec());
            let (done, pending) = channel();
            let work = move || _ = done.send(timed(&sampler, &logits));
            if thread::Builder::new().name("draw".into()).spawn(work).is_ok() {
                self.pending = Some(pending);
                return self.wait(if self.was_slow { Duration::ZERO } else { PATIENCE });
            }
        }
        let (drawn, time) = timed(&self.sampler, logits);
        self.was_slow = time > PATIENCE;
        Some(drawn)
    }

    /// For the best logits alone, which are quick to draw from.
    pub fn draw_from_top(&self, top: &[Candidate]) -> Drawn {
        let token = match top {
            [] => Err(SamplingError::AllMasked),
            [best] if best.logit.is_finite() => {
                self.sampler().record_best(best.id).map(|()| best.id)
            }
            [best] => Err(SamplingError::BadLogit { token: best.id, logit: best.logit }),
            _ => self.sampler().sample_top(pairs(top)),
        };
        Ok((token?, None))
    }

    /// For the candidates that the device drew from.
    pub fn draw_again(&self, top: &[Candidate]) -> Drawn {
        Ok((self.sampler().sample_candidates(pairs(top))?, None))
    }

    /// The pending draw, if it is done.
    pub fn poll(&mut self) -> Option<Drawn> {
        self.wait(Duration::ZERO)
    }

    fn wait(&mut self, patience: Duration) -> Option<Drawn> {
        let (drawn, time) = match self.pending.as_ref()?.recv_timeout(patience) {
            Ok(done) => done,
            Err(RecvTimeoutError::Timeout) => return None,
            Err(RecvTimeoutError::Disconnected) => (Err(RequestError::DrawPanicked), patience),
        };
        (self.pending, self.was_slow) = (None, time > PATIENCE);
        Some(drawn)
    }
}

fn pairs(top: &[Candidate]) -> impl Iterator<Item = (u32, f32)> {
    top.iter().map(|candidate| (candidate.id, candidate.logit))
}

fn timed(sampler: &Mutex<Sampler>, logits: &[f32]) -> (Drawn, Duration) {
    let began = Instant::now();
    let drawn = sampler.lock().unwrap_or_else(PoisonError::into_inner).sample(logits);
    (drawn.map(|it| (it.token, it.probabilities)).map_err(Into::into), began.elapsed())
}
