//! Runs a sequence's sampler: within the step if that is quick, and otherwise in the pool.
//!
//! A grammar can take seconds over one token. Its sequence then sits out the steps until the token is
//! there. The token is the same either way.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use penstock_backend::{Candidate, Output};
use penstock_sampling::{Sample, Sampler, SamplingError};

use crate::channel::Notify;
use crate::pool::Pool;
use crate::{RequestError, TenantId};

pub type Drawn = Result<Sample, RequestError>;

pub struct SamplerRunner {
    /// Absent while it is in the pool.
    sampler: Option<Box<Sampler>>,
    /// The pool's work has only a weak hold on it, so a request that is cancelled frees it at once.
    parcel: Arc<Mutex<Parcel>>,
    /// Tokens from the pool that the sequence has yet to take.
    ready: VecDeque<Drawn>,
    /// How long the pool last took.
    pub last_time: Duration,
    tenant: TenantId,
    notify: Notify,
}

#[derive(Default)]
enum Parcel {
    #[default]
    Empty,
    /// With the logits before each token of the draft, and after its last.
    Sent(Box<Sampler>, Vec<Vec<f32>>, Vec<u32>),
    Returned(Box<Sampler>, VecDeque<Drawn>, Duration),
}

impl SamplerRunner {
    pub fn new(sampler: Sampler, tenant: TenantId, notify: Notify) -> Self {
        let (sampler, ready) = (Some(Box::new(sampler)), VecDeque::new());
        Self { sampler, parcel: Arc::default(), ready, last_time: Duration::ZERO, tenant, notify }
    }

    /// The sampler, if its next draw is the sequence's next token.
    pub fn sampler(&mut self) -> Option<&mut Sampler> {
        self.sampler.as_deref_mut().filter(|_| self.ready.is_empty())
    }

    /// Whether the pool still has the sampler.
    pub fn is_pending(&mut self) -> bool {
        if self.sampler.is_none() {
            match exchange(&self.parcel, |it| matches!(it, Parcel::Returned(..))) {
                Parcel::Returned(sampler, drawn, time) => {
                    (self.sampler, self.ready, self.last_time) = (Some(sampler), drawn, time);
                }
                _ => return true,
            }
        }
        false
    }

    /// Has the pool draw from `rows` for as long as `draft` is right, unless the draw is quick.
    /// Says whether it did.
    pub fn send<'a>(
        &mut self,
        rows: impl Iterator<Item = &'a [f32]>,
        draft: &[u32],
        pool: &Pool,
    ) -> bool {
        let is_idle = self.ready.is_empty();
        let Some(sampler) = self.sampler.take_if(|sampler| is_idle && !sampler.is_quick()) else {
            return false;
        };
        let sent = Parcel::Sent(sampler, rows.map(<[f32]>::to_vec).collect(), draft.to_vec());
        *self.parcel.lock().unwrap_or_else(PoisonError::into_inner) = sent;
        let (parcel, notify) = (Arc::downgrade(&self.parcel), self.notify.clone());
        pool.run(self.tenant, move || {
            let Some(parcel) = parcel.upgrade() else { return };
            let Parcel::Sent(mut sampler, rows, draft) = exchange(&parcel, |_| true) else {
                return;
            };
            let began = Instant::now();
            let drawn = catch_unwind(AssertUnwindSafe(|| draw_along(&mut sampler, &rows, &draft)))
                .unwrap_or_else(|_| [Err(RequestError::DrawPanicked)].into());
            let returned = Parcel::Returned(sampler, drawn, began.elapsed());
            *parcel.lock().unwrap_or_else(PoisonError::into_inner) = returned;
            notify();
        });
        true
    }

    /// The next token that the pool has drawn, if there is one yet.
    pub fn take_ready(&mut self) -> Option<Drawn> {
        if self.is_pending() { None } else { self.ready.pop_front() }
    }

    /// The next token, unless the pool is yet to draw it. `is_redrawn` says that the device has drawn
    /// from the top that `output` has.
    pub fn draw(&mut self, output: Output, is_redrawn: bool, pool: &Pool) -> Option<Drawn> {
        if let Output::Logits(logits) = output {
            self.send([logits].into_iter(), &[], pool);
        }
        // What the pool has or had came from the same logits, so these are not needed.
        let Some(sampler) = self.sampler() else { return self.take_ready() };
        let token = match output {
            Output::Logits(logits) => return Some(sampler.sample(logits).map_err(Into::into)),
            Output::Top(top) if is_redrawn => sampler.sample_candidates(pairs(top)),
            Output::Top([]) => Err(SamplingError::AllMasked),
            Output::Top([best]) if best.logit.is_finite() => {
                sampler.record_best(best.id).map(|()| best.id)
            }
            Output::Top([best]) => {
                Err(SamplingError::BadLogit { token: best.id, logit: best.logit })
            }
            Output::Top(top) => sampler.sample_top(pairs(top)),
            Output::Hidden(_) => Err(SamplingError::NeedsLogits),
        };
        Some(token.map(|token| Sample { token, probabilities: None }).map_err(Into::into))
    }
}

/// Takes what the parcel holds, if that is `wanted`.
fn exchange(parcel: &Mutex<Parcel>, wanted: impl Fn(&Parcel) -> bool) -> Parcel {
    let mut parcel = parcel.lock().unwrap_or_else(PoisonError::into_inner);
    if wanted(&parcel) { std::mem::take(&mut *parcel) } else { Parcel::Empty }
}

fn draw_along(sampler: &mut Sampler, rows: &[Vec<f32>], draft: &[u32]) -> VecDeque<Drawn> {
    let mut drawn = VecDeque::new();
    for (index, logits) in rows.iter().enumerate() {
        let sample = sampler.sample(logits);
        let was_guessed = sample.as_ref().is_ok_and(|it| draft.get(index) == Some(&it.token));
        drawn.push_back(sample.map_err(Into::into));
        if !was_guessed {
            break;
        }
    }
    drawn
}

fn pairs(top: &[Candidate]) -> impl Iterator<Item = (u32, f32)> {
    top.iter().map(|candidate| (candidate.id, candidate.logit))
}
