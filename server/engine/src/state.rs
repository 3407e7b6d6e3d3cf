//! What the engine's thread keeps between steps: the requests, and its ways to hear and to tell.

use std::mem::take;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::jobs::{Job, Jobs};
use crate::pictures::Workspaces;
use crate::pool::Pool;
use crate::scheduler::{RowCost, Scheduler};
use crate::stats::SharedStats;
use crate::task::{Report, Task};
use crate::watchdog::Watchdog;
use crate::{TenantId, TenantLoad};

/// A flood of messages must leave time for steps.
const MESSAGES_PER_STEP: usize = 256;

pub enum Message {
    Run(Box<Job>),
    /// This request's reader has left or caught up, or one of its draws is done.
    Changed(u64),
    /// Work on the scheduler, to be done between two steps.
    Visit(Visit),
}

pub type Visit = Box<dyn FnOnce(&mut Scheduler<Task>) + Send>;

pub struct State {
    pub scheduler: Scheduler<Task>,
    pub jobs: Jobs,
    pub cost: RowCost,
    pub report: Report,
    pub pool: Pool,
    pub workspaces: Workspaces,
    pub watchdog: Watchdog,
    pub inbox: Receiver<Message>,
    /// Those that came during a wait.
    pub messages: Vec<Message>,
    pub stats: SharedStats,
    /// The answers that have arrived since the figures were last published.
    pub arrived: Vec<(TenantId, usize)>,
}

impl State {
    /// Waits for one more message, and says whether it came. Gives `None` if none ever can.
    pub fn wait(&mut self, patience: Duration) -> Option<bool> {
        match self.inbox.recv_timeout(patience) {
            Ok(message) => self.messages.push(message),
            Err(RecvTimeoutError::Timeout) => return Some(false),
            Err(RecvTimeoutError::Disconnected) => return None,
        }
        Some(true)
    }

    pub fn has_news(&mut self) -> bool {
        self.messages.extend(self.inbox.try_recv());
        !self.messages.is_empty()
    }

    /// Starts the answer of a running sequence that waits for the tower, and so has had no turn.
    pub fn announce(&mut self, index: usize) {
        let sequence = &mut self.scheduler.running()[index];
        let cached = sequence.computed_tokens().len();
        if let Some(slot) = sequence.slot {
            sequence.owner.start(sequence.tenant.id, slot, cached, &mut self.report);
        }
    }

    pub fn handle_messages(&mut self) {
        let Self { scheduler, jobs, report, inbox, messages, arrived, .. } = self;
        messages.extend(inbox.try_iter().take(MESSAGES_PER_STEP));
        if messages.is_empty() {
            return;
        }
        for message in messages.drain(..) {
            match message {
                Message::Run(job) => {
                    arrived.push((job.tenant, job.unfinished()));
                    jobs.add(*job, scheduler, report);
                }
                Message::Changed(id) => jobs.look_at(id, scheduler, report),
                Message::Visit(visit) => {
                    jobs.sweep(scheduler, &self.pool);
                    visit(scheduler);
                }
            }
        }
        jobs.sweep(scheduler, &self.pool);
        scheduler.resume(|task| task.resume(report));
        self.publish();
    }

    /// Charges the tokens, then shows the figures, and only then sends the events.
    pub fn publish(&mut self) {
        let Self { scheduler, jobs, report, .. } = self;
        jobs.account(scheduler, report);
        let mut tenants = scheduler.tenant_loads();
        for (tenant, unfinished) in jobs.unfinished() {
            let load: &mut TenantLoad = tenants.entry(tenant).or_default();
            load.waiting = unfinished.saturating_sub(load.running);
        }
        let (load, stats) = (scheduler.load(), &mut report.stats);
        stats.running = load.running;
        stats.waiting = tenants.values().map(|load| load.waiting).sum();
        (stats.kv_blocks_held, stats.preemptions) = (load.held_blocks, load.preemptions);
        (stats.tenants, stats.cache) = (tenants, scheduler.cache_use());
        self.stats.publish(stats, take(&mut self.arrived));
        jobs.deliver(scheduler, report);
        if jobs.sweep(scheduler, &self.pool) {
            self.publish();
        }
    }
}
