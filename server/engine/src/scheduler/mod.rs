//! Decides which tokens run in each step. It sees no tensor and no sampler.
//!
//! There is no prefill or decode phase. A sequence has tokens, some of them computed, and each step
//! spends one budget on the rest, equally among tenants and oldest sequence first.

mod admission;
mod ahead;
#[cfg(test)]
mod ahead_tests;
mod budget;
#[cfg(test)]
mod fairness_tests;
#[cfg(test)]
mod history_tests;
mod pacing;
#[cfg(test)]
mod pacing_tests;
mod pausing;
#[cfg(test)]
mod picture_tests;
mod pictures;
mod queue;
mod recording;
#[cfg(test)]
mod reuse_tests;
mod sequence;
#[cfg(test)]
mod simulated;
mod step;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod transfer_tests;
mod transfers;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;
use std::ops::Range;
use std::time::Instant;

pub use pacing::{Pacer, RowCost};
use penstock_backend::{Input, ROWS_BESIDE_STREAMS};
pub use pictures::Need;
pub use sequence::{Export, Sequence};
pub use step::{BEST, Encoding, Step, Turn};

use self::budget::Demand;
use self::queue::Queue;
use crate::TenantId;
use crate::cache::{Cache, CacheShape, CacheUse};

/// Tenants come and go, so what slots remember of them needs a bound.
const MAX_ENDED: usize = 4096;

/// The most rows of a step that give logits for scores, beyond one for each sequence.
pub const SCORED_ROWS: usize = 32;
/// The step's own thread scores them, and running streams wait for that.
const SCORED_ROWS_BESIDE_STREAMS: usize = 8;

/// What a sequence's owner makes of one output.
pub enum Verdict {
    Continue(u32),
    /// Goes on without some earlier tokens. Those after them are computed again, at their new
    /// positions.
    Shift {
        token: u32,
        dropped: Range<usize>,
        limit: usize,
    },
    /// The output was that of a known token, and adds none.
    Noted,
    /// Its token is not known yet. It takes no turn until [`Scheduler::resume`] learns it.
    Pending,
    Stop,
}

pub struct Scheduler<T> {
    budget: usize,
    /// Whether sequences may start while others generate.
    pub is_continuous: bool,
    /// The rows that a step adds to those of running streams.
    pub rows_beside_streams: usize,
    /// The most units that a step imports, and the most that it exports.
    transfer_units: usize,
    /// When absent, tenants share a step by its rows alone.
    pub pacer: Option<Pacer>,
    /// The exports in flight: each one's sequence, and the unit at which it ends.
    exporting: VecDeque<(u64, usize)>,
    cache: Cache,
    /// In the order of admission.
    running: Vec<Sequence<T>>,
    waiting: Queue<T>,
    /// Those of each paused request that have no slot, in the order in which they will go on.
    parked: BTreeMap<u64, VecDeque<Sequence<T>>>,
    free_slots: BTreeSet<usize>,
    /// Each tenant's sequence that last ended in each slot.
    ended: BTreeMap<(usize, TenantId), Sequence<T>>,
    steps: usize,
    admissions: u64,
    preemptions: u64,
}

impl<T> Scheduler<T> {
    /// The cache must have paged blocks for any one sequence at its limit.
    pub fn with_cache(budget: usize, shape: CacheShape) -> Self {
        Self {
            budget,
            is_continuous: true,
            rows_beside_streams: ROWS_BESIDE_STREAMS,
            transfer_units: shape.format.units_per_step(),
            pacer: None,
            exporting: VecDeque::new(),
            running: Vec::new(),
            waiting: Queue::new(),
            parked: BTreeMap::new(),
            free_slots: (0..shape.slots).collect(),
            cache: Cache::new(shape),
            ended: BTreeMap::new(),
            steps: 0,
            admissions: 0,
            preemptions: 0,
        }
    }

    pub fn add(&mut self, sequence: Sequence<T>) {
        self.waiting.push_back(sequence);
    }

    /// The tenant's sequence in `slot` and whether it is running, or else its last that ended there.
    pub fn in_slot(&self, slot: usize, tenant: TenantId) -> Option<(&Sequence<T>, bool)> {
        let running =
            self.running.iter().find(|it| it.slot == Some(slot) && it.tenant.id == tenant);
        let ended = || self.ended.get(&(slot, tenant)).map(|sequence| (sequence, false));
        running.map(|sequence| (sequence, true)).or_else(ended)
    }

    /// Forgets the tenant's last sequence in `slot`, cache and all, and returns its length.
    pub fn erase(&mut self, slot: usize, tenant: TenantId) -> usize {
        let Some(sequence) = self.ended.remove(&(slot, tenant)) else { return 0 };
        self.cache.erase(&sequence.scope(), sequence.text(sequence.computed));
        for tile in &sequence.tiles {
            self.cache.embeddings.remove(&sequence.key_of(tile));
        }
        sequence.computed
    }

    /// Forgets what the slots remember of every other tenant.
    pub fn keep_tenants(&mut self, tenants: &BTreeSet<TenantId>) {
        self.ended.retain(|(_, tenant), _| tenants.contains(tenant));
    }

    /// For an idle scheduler. Slots keep their tokens.
    pub fn forget_cache(&mut self) {
        self.cache = Cache::new(self.cache.shape.clone());
    }

    /// `overhead` is what a step takes beside its rows, in rows.
    pub fn set_pace(&mut self, overhead: f64, now: Instant) {
        if let Some(pacer) = &mut self.pacer {
            pacer.overhead = overhead;
            pacer.forget_old_visits(now);
        }
    }

    /// The tenant's last request has ended.
    pub fn note_departure(&mut self, tenant: TenantId, now: Instant) {
        self.pacer.iter_mut().for_each(|pacer| pacer.note_departure(tenant, now));
    }

    pub fn running(&mut self) -> &mut [Sequence<T>] {
        &mut self.running
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty()
    }

    pub fn load(&self) -> Load {
        Load {
            running: self.running.len(),
            held_blocks: self.cache.held_blocks(),
            preemptions: self.preemptions,
        }
    }

    pub fn cache_use(&self) -> CacheUse {
        self.cache.usage()
    }

    /// Drops a request's sequences, and frees their blocks. `end` gets the owners that slots remember.
    pub fn remove_request(&mut self, tenant: TenantId, request: u64, mut end: impl FnMut(&mut T)) {
        self.waiting.take_request(tenant, request);
        self.parked.remove(&request);
        for index in (0..self.running.len()).rev() {
            if self.running[index].request == request {
                end(&mut self.running[index].owner);
                self.end(index);
            }
        }
    }

    pub fn schedule(&mut self) -> Step {
        self.make_room();
        self.gather_embeddings();
        let streams = self.running.iter().filter(|sequence| sequence.is_decoding());
        let (budget, scored_rows) = match streams.map(|stream| 1 + stream.draft.len()).sum() {
            0 => (self.budget, SCORED_ROWS),
            rows => (self.budget.min(self.rows_beside_streams + rows), SCORED_ROWS_BESIDE_STREAMS),
        };
        let mut step = Step::default();
        // A stream whose draw is pending has nothing to compute.
        if self.is_continuous || self.running.iter().all(|sequence| sequence.uncomputed() > 1) {
            // Each sequence that is admitted takes at least one row.
            let _ = (0..budget).try_for_each(|_| self.admit(budget, &mut step.batch));
        }

        self.schedule_imports(&mut step.batch);
        let wanted = self.running.iter().map(|it| (it.tenant.id, it.more_logits())).collect();
        let logits = budget::share(scored_rows, wanted, self.steps);
        let demand = |(sequence, logits): (&Sequence<T>, usize)| {
            let known = match sequence.import {
                Some(_) => 0,
                None if sequence.encodes() => budget,
                None => sequence.rows_left() - sequence.more_logits() + logits,
            };
            Demand {
                tenant: sequence.tenant.id,
                known,
                draft: if sequence.is_paused { 0 } else { sequence.draft.len() },
                is_new: sequence.is_new && known > 0,
                encodes: sequence.encodes(),
            }
        };
        let demands: Vec<_> = self.running.iter().zip(logits).map(demand).collect();
        self.steps += 1;
        let mut grants = budget::divide(budget, &demands, self.steps);
        if let Some(pacer) = &mut self.pacer {
            pacer.limit(&mut self.running, &mut grants, self.steps);
        }
        step.encodings = self.schedule_encodings(&mut grants);
        self.keep_tiles_whole(&mut grants);
        self.schedule_exports(&mut grants, &mut step.batch);
        for (sequence, grant) in self.running.iter_mut().zip(grants) {
            sequence.is_new = false;
            if grant.known == 0 {
                continue;
            }
            let rows = if sequence.is_indivisible { sequence.uncomputed() } else { grant.known };
            let known = sequence.tokens[sequence.computed..].iter().copied().map(Input::Token);
            let unread = sequence.unread.map(|output| Input::BestOf { output });
            let known: Vec<_> = known.chain(unread).take(rows).collect();
            // A draft pre-empts nobody.
            let mut draft = take(&mut sequence.draft);
            draft.truncate(grant.draft);
            if !self.cache.grow(&mut sequence.tables, sequence.tokens.len() + draft.len()) {
                draft.clear();
            }
            step.push(sequence, known, draft, &mut self.cache);
        }
        step
    }

    /// The sequence that took `turn`, unless it has stopped running since.
    pub fn sequence_of(&mut self, turn: &Turn) -> Option<&mut Sequence<T>> {
        let index = self.index_of(turn)?;
        Some(&mut self.running[index])
    }

    fn index_of(&self, turn: &Turn) -> Option<usize> {
        let found = self.running.binary_search_by_key(&turn.id, |sequence| sequence.id);
        found.ok().filter(|_| !turn.is_void)
    }

    fn end(&mut self, index: usize) {
        let sequence = Sequence { import: None, ..self.vacate(index) };
        let slot = sequence.slot.filter(|_| !sequence.is_aside);
        self.ended.extend(slot.map(|slot| ((slot, sequence.tenant.id), sequence)));
        if self.ended.len() > MAX_ENDED {
            let oldest = self.ended.values().map(|sequence| sequence.id).min();
            self.ended.retain(|_, sequence| Some(sequence.id) != oldest);
        }
    }

    fn preempt(&mut self, index: usize) {
        let sequence = self.vacate(index);
        self.requeue(sequence);
        self.preemptions += 1;
    }

    /// For a sequence that has just run.
    fn requeue(&mut self, sequence: Sequence<T>) {
        if sequence.is_paused {
            self.parked.entry(sequence.request).or_default().push_front(sequence);
        } else {
            self.waiting.push_front(sequence);
        }
    }

    /// Takes a sequence out of its slot and its blocks.
    fn vacate(&mut self, index: usize) -> Sequence<T> {
        let mut sequence = self.running.remove(index);
        sequence.release(&mut self.cache);
        self.free_slots.extend(sequence.slot);
        sequence
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Load {
    pub running: usize,
    pub held_blocks: usize,
    pub preemptions: u64,
}
