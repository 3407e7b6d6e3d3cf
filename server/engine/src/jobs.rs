//! The requests in the engine. Each starts its answers as slots and its quota allow, is charged for
//! them, and pauses while its reader is behind.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::channel::{Notify, Outbox};
use crate::pool::Pool;
use crate::scheduler::{Scheduler, Sequence};
use crate::task::{AnswerId, Report, Task};
use crate::{Event, FinishReason, Finished, Meter, TenantId, Work};

/// A paused request gives way to other tenants at once. It leaves its slots to its own after this
/// long, so that a reader who is only a moment behind loses nothing.
const GRACE: Duration = Duration::from_millis(500);
/// Freeing more biases than this would be felt in a step.
const FEW_BIASES: usize = 1024;

/// An answer that has not been given to the scheduler.
pub struct Queued {
    pub sequence: Sequence<Task>,
    /// The most tokens that it can be charged.
    pub most_tokens: usize,
}

pub struct Job {
    pub id: u64,
    pub tenant: TenantId,
    work: Work,
    outbox: Outbox,
    meter: Option<Arc<dyn Meter>>,
    queued: VecDeque<Queued>,
    /// The answers that the scheduler has, each with the tokens that it can still be charged.
    active: BTreeMap<usize, usize>,
    /// The answers that the meter has not heard the end of.
    unfinished: usize,
    has_begun: bool,
    is_paused: bool,
}

impl Job {
    pub fn new(
        (id, tenant): (u64, TenantId),
        work: Work,
        outbox: Outbox,
        meter: Option<Arc<dyn Meter>>,
        queued: VecDeque<Queued>,
    ) -> Self {
        let (active, unfinished) = (BTreeMap::new(), queued.len());
        let (has_begun, is_paused) = (false, false);
        Self { id, tenant, work, outbox, meter, queued, active, unfinished, has_begun, is_paused }
    }

    pub fn unfinished(&self) -> usize {
        self.unfinished
    }

    fn end_answers(&mut self, count: usize, totals: &mut Totals) {
        self.unfinished -= count;
        totals.unfinished -= count;
        self.meter.iter().for_each(|meter| (0..count).for_each(|_| meter.end_answer()));
    }

    fn end_all(&mut self, totals: &mut Totals) {
        totals.promised -= take(&mut self.active).into_values().sum::<usize>();
        self.end_answers(self.unfinished, totals);
    }

    /// The tokens that it may still spend, if a quota can keep an answer from starting. Embeddings
    /// and scores are of no use in part, so they are only ever refused whole.
    fn balance(&self) -> Option<usize> {
        self.meter.as_ref().filter(|_| self.has_begun && self.work.pooling().is_none())?.balance()
    }

    fn is_slow_to_free(&self) -> bool {
        let Work::Generate(generate) = &self.work else { return !self.queued.is_empty() };
        let settings = generate.settings.settings();
        !self.queued.is_empty()
            || settings.is_constrained()
            || settings.logit_bias.len() + 3 * settings.bad_words.len() > FEW_BIASES
    }
}

/// One tenant's, over all its requests.
#[derive(Default)]
struct Totals {
    unfinished: usize,
    /// The tokens that its active answers can still be charged.
    promised: usize,
}

pub struct Jobs {
    /// The most answers of one request that the scheduler has at once.
    slots: usize,
    by_id: BTreeMap<u64, Job>,
    totals: BTreeMap<TenantId, Totals>,
    /// Paused requests that may still have slots, with when they must leave them.
    pausing: BTreeMap<u64, Instant>,
    /// Requests that are over, and have yet to be taken out.
    over: BTreeSet<u64>,
}

impl Jobs {
    pub fn new(slots: usize) -> Self {
        let (by_id, totals, pausing) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        Self { slots, by_id, totals, pausing, over: BTreeSet::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn has(&self, id: u64) -> bool {
        self.by_id.contains_key(&id)
    }

    pub fn notifier(&self, id: u64) -> Option<Notify> {
        self.by_id.get(&id).map(|job| job.outbox.notify.clone())
    }

    /// Each tenant's answers that have not ended.
    pub fn unfinished(&self) -> impl Iterator<Item = (TenantId, usize)> {
        let counts = self.totals.iter().map(|(&tenant, totals)| (tenant, totals.unfinished));
        counts.filter(|&(_, count)| count > 0)
    }

    pub fn add(&mut self, job: Job, scheduler: &mut Scheduler<Task>, report: &mut Report) {
        let id = job.id;
        self.totals.entry(job.tenant).or_default().unfinished += job.unfinished;
        self.by_id.insert(id, job);
        self.start_answers(id, scheduler, report);
    }

    /// For a request whose reader may have left or caught up.
    pub fn look_at(&mut self, id: u64, scheduler: &mut Scheduler<Task>, report: &mut Report) {
        let Some((job, totals)) = self.find(id) else { return };
        if job.outbox.is_closed() {
            job.end_all(totals);
            self.over.insert(id);
        } else if job.is_paused && job.outbox.is_drained() {
            job.is_paused = false;
            self.pausing.remove(&id);
            scheduler.unpause(id);
            self.start_answers(id, scheduler, report);
        }
    }

    /// Charges what `report` has, and starts answers in the place of those that it ends.
    pub fn account(&mut self, scheduler: &mut Scheduler<Task>, report: &mut Report) {
        for (id, tokens) in take(&mut report.read) {
            self.charge(id, tokens, 0);
        }
        let mut freed = BTreeSet::new();
        for &(id @ (request, answer), ref event) in &report.events {
            match (event, self.find(request)) {
                (Event::Token(_), _) => self.charge(id, 0, 1),
                (Event::Finished(_), Some((job, totals))) => {
                    if let Some(promised) = job.active.remove(&answer) {
                        totals.promised -= promised;
                        job.end_answers(1, totals);
                        freed.insert(request);
                    }
                }
                (Event::Failed(_), Some((job, totals))) => {
                    job.end_all(totals);
                    freed.insert(request);
                }
                _ => {}
            }
        }
        for id in freed {
            self.start_answers(id, scheduler, report);
        }
    }

    /// Sends the events that have been accounted for, and pauses the requests that are too far ahead.
    pub fn deliver(&mut self, scheduler: &mut Scheduler<Task>, report: &mut Report) {
        for ((id, answer), event) in report.events.drain(..) {
            let Some(job) = self.by_id.get_mut(&id) else { continue };
            job.outbox.send(answer, event);
            if !job.is_paused && job.unfinished > 0 && job.outbox.is_full() {
                job.is_paused = true;
                self.pausing.insert(id, Instant::now() + GRACE);
                scheduler.pause(job.tenant, id);
            }
        }
    }

    /// Takes out the requests that are over, and frees the slots of those that have long been paused.
    /// Says whether that changed anything.
    pub fn sweep(&mut self, scheduler: &mut Scheduler<Task>, pool: &Pool) -> bool {
        let (now, mut has_changed) = (Instant::now(), !self.over.is_empty());
        for (id, _) in self.pausing.extract_if(.., |_, until| *until <= now) {
            scheduler.park(id);
            has_changed = true;
        }
        let over: Vec<_> =
            take(&mut self.over).iter().filter_map(|id| self.by_id.remove(id)).collect();
        for job in over {
            scheduler.remove_request(job.tenant, job.id, Task::end);
            if self.totals.get(&job.tenant).is_some_and(|totals| totals.unfinished == 0) {
                self.totals.remove(&job.tenant);
                scheduler.note_departure(job.tenant, now);
            }
            if job.is_slow_to_free() {
                pool.run(job.tenant, move || drop(job));
            }
        }
        has_changed
    }

    fn find(&mut self, id: u64) -> Option<(&mut Job, &mut Totals)> {
        let job = self.by_id.get_mut(&id)?;
        let totals = self.totals.entry(job.tenant).or_default();
        Some((job, totals))
    }

    fn charge(&mut self, (id, answer): AnswerId, prompt: usize, generated: usize) {
        let Some((job, totals)) = self.find(id) else { return };
        job.meter.iter().for_each(|meter| meter.charge(prompt, generated));
        if let Some(promised) = job.active.get_mut(&answer) {
            let spent = (prompt + generated).min(*promised);
            *promised -= spent;
            totals.promised -= spent;
        }
    }

    /// No answer is cut for a quota. So one starts beside others only if the balance covers all that
    /// the tenant's can still take, and then only the last can go beyond it.
    fn start_answers(&mut self, id: u64, scheduler: &mut Scheduler<Task>, report: &mut Report) {
        let slots = self.slots;
        let Some((job, totals)) = self.find(id) else { return };
        while job.unfinished > job.active.len() && job.active.len() < slots {
            match job.balance() {
                Some(0) if job.active.is_empty() => {
                    let unstarted = Event::Finished(Finished::empty(FinishReason::Quota));
                    let ids = job.queued.iter().map(|queued| queued.sequence.owner.id);
                    report.events.extend(ids.map(|id| (id, unstarted.clone())));
                    job.end_all(totals);
                    break;
                }
                Some(balance) if !job.active.is_empty() && balance <= totals.promised => break,
                _ if job.is_paused => break,
                _ => {}
            }
            let Queued { sequence, most_tokens } =
                job.queued.pop_front().expect("it is unfinished");
            job.active.insert(sequence.owner.id.1, most_tokens);
            totals.promised += most_tokens;
            job.has_begun = true;
            scheduler.add(sequence);
        }
        // An answer's reservation ends with it, so the room that it had here must go too.
        if job.queued.len() <= job.queued.capacity() / 2 {
            job.queued.shrink_to_fit();
        }
        if job.unfinished == 0 {
            self.over.insert(id);
        }
    }
}
