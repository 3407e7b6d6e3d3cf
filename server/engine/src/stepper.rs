//! The step: schedule, run, record.

use std::mem::take;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use penstock_backend::{Backend, Error, Outputs};
use penstock_sampling::DeviceDraw;

use crate::scheduler::{Scheduler, Sequence, Step, Turn};
use crate::speculation::Drafter;
use crate::stats::SharedStats;
use crate::task::{Report, Task};
use crate::{Event, TenantId};

const PAUSED_POLL: Duration = Duration::from_millis(1);
/// How often an idle engine asks whether its device is still there.
const DEVICE_CHECK: Duration = Duration::from_secs(3);

pub enum Message {
    Run(Box<Sequence<Task>>),
    /// Work on the scheduler, to be done between two steps.
    Visit(Visit),
}

pub type Visit = Box<dyn FnOnce(&mut Scheduler<Task>) + Send>;

/// Why a stepper has nothing to do.
pub enum Pause {
    /// No request can arrive any more.
    Closed,
    Idle,
}

pub struct Stepper {
    backend: Box<dyn Backend>,
    scheduler: Scheduler<Task>,
    drafter: Drafter,
    /// A step that was submitted before the one before it was read.
    ahead: Option<Vec<Turn>>,
    outputs: Outputs,
    report: Report,
    stats: SharedStats,
    /// The tenant of each request that has arrived since the figures were last published.
    arrived: Vec<TenantId>,
}

impl Stepper {
    pub fn new(
        backend: Box<dyn Backend>,
        scheduler: Scheduler<Task>,
        drafter: Drafter,
        stats: SharedStats,
        mut report: Report,
    ) -> Self {
        report.stats.kv_blocks = backend.info().kv.blocks;
        stats.publish(&report.stats, Vec::new());
        let outputs = Outputs::default();
        Self {
            backend,
            scheduler,
            drafter,
            ahead: None,
            outputs,
            report,
            stats,
            arrived: Vec::new(),
        }
    }

    /// Drops the back ends, and with them all that was cached.
    pub fn unload(mut self) -> (Scheduler<Task>, Report, SharedStats) {
        self.scheduler.forget_cache(self.backend.info().kv.blocks);
        (self.scheduler, self.report, self.stats)
    }

    /// Runs until no request can arrive and none is left, or none has come within `patience`.
    pub fn serve(
        &mut self,
        mut first: Option<Message>,
        inbox: &Receiver<Message>,
        patience: Option<Duration>,
    ) -> Result<Pause, Error> {
        let mut last_step = Instant::now();
        let mut last_check = last_step;
        loop {
            while first.is_none() && self.scheduler.is_idle() && self.ahead.is_none() {
                if last_step.max(last_check).elapsed() >= DEVICE_CHECK {
                    self.backend.check_device()?;
                    last_check = Instant::now();
                }
                let to_check = DEVICE_CHECK.saturating_sub(last_step.max(last_check).elapsed());
                let left = patience.unwrap_or(Duration::MAX).saturating_sub(last_step.elapsed());
                first = match inbox.recv_timeout(left.min(to_check)) {
                    Ok(message) => Some(message),
                    Err(RecvTimeoutError::Timeout) if to_check < left => None,
                    Err(RecvTimeoutError::Timeout) => return Ok(Pause::Idle),
                    Err(RecvTimeoutError::Disconnected) => return Ok(Pause::Closed),
                };
            }
            for message in first.take().into_iter().chain(inbox.try_iter()) {
                match message {
                    Message::Run(sequence) => {
                        self.arrived.push(sequence.tenant.id);
                        self.scheduler.add(*sequence);
                    }
                    Message::Visit(visit) => visit(&mut self.scheduler),
                }
            }
            self.scheduler.remove(Task::is_cancelled);
            self.scheduler.resume(|task| task.resume(&mut self.report));
            if !self.scheduler.is_idle() || self.ahead.is_some() {
                self.step()?;
                last_step = Instant::now();
            }
            self.publish();
        }
    }

    fn step(&mut self) -> Result<(), Error> {
        let turns = if let Some(turns) = self.ahead.take() {
            Some(turns)
        } else {
            self.drafter.propose(self.scheduler.running())?;
            let step = self.scheduler.schedule();
            self.submit(step)?
        };
        // Every sequence is paused.
        let Some(turns) = turns else {
            std::thread::sleep(PAUSED_POLL);
            return Ok(());
        };
        // A draft needs the newest token on the host, so the two do not mix.
        if self.backend.info().asynchronous
            && self.drafter.is_off()
            && let Some(next) = self.scheduler.schedule_ahead(&turns)
        {
            self.report.stats.steps_ahead += 1;
            self.ahead = self.submit(next)?;
        }
        self.backend.wait(&mut self.outputs)?;
        self.record(&turns);
        Ok(())
    }

    /// Returns `None` if there was nothing to submit.
    fn submit(&mut self, mut step: Step) -> Result<Option<Vec<Turn>>, Error> {
        if self.backend.info().draws {
            self.ask_to_draw(&mut step);
        }
        let has_work = !step.batch.is_empty();
        if has_work {
            self.backend.submit(step.batch)?;
        }
        for turn in &step.turns {
            if let Some(Sequence { owner, slot: Some(slot), .. }) = self.scheduler.sequence_of(turn)
            {
                owner.start(*slot, turn.positions.start, &mut self.report);
            }
        }
        self.publish();
        Ok(has_work.then_some(step.turns))
    }

    /// Has the device draw each token that it can.
    fn ask_to_draw(&mut self, step: &mut Step) {
        for (turn, chunk) in step.turns.iter_mut().zip(&mut step.batch.chunks) {
            if turn.outputs.len() == 1
                && !turn.leaves_token
                && let Some(sequence) = self.scheduler.sequence_of(turn)
                && let is_ahead = turn.positions.end > sequence.tokens.len()
                && let Some(DeviceDraw { draw, is_exact }) = sequence.owner.device_draw(is_ahead)
            {
                chunk.ask_to_draw(draw, !is_exact);
                turn.leaves_token = true;
            }
        }
    }

    fn record(&mut self, turns: &[Turn]) {
        let Self { scheduler, outputs, report, ahead, .. } = self;
        report.stats.steps += 1;
        report.stats.sequence_steps += turns.len() as u64;
        let exports = outputs.exports.drain(..);
        scheduler.deliver_exports(exports, |task, kv| task.send(Event::Exported(kv), report));
        for turn in turns {
            let Some(Sequence { owner: task, .. }) = scheduler.sequence_of(turn) else { continue };
            if let Some(pooler) = task.pooler.as_mut() {
                pooler.seek(turn.positions.end - turn.outputs.len());
            }
            task.count_read(turn.positions.end, report);
            if !turn.draft.is_empty() {
                task.count_draft(turn.draft.len(), report);
            }
            let chose = outputs.drawn(turn.outputs.start).filter(|_| !turn.outputs.is_empty());
            scheduler.record(turn, |task, index| {
                let output = outputs.get(index).expect("an output for each row that wants one");
                let guess = turn.draft.get(index - turn.outputs.start).copied();
                task.advance(output, chose, guess, report)
            });
            if let Some(token) = chose {
                scheduler.confirm(turn, token, ahead.as_deref_mut().unwrap_or_default());
            }
        }
    }

    fn publish(&mut self) {
        let (load, stats) = (self.scheduler.load(), &mut self.report.stats);
        (stats.running, stats.waiting) = (load.running, load.waiting);
        (stats.kv_blocks_held, stats.preemptions) = (load.held_blocks, load.preemptions);
        stats.tenants = self.scheduler.tenant_loads();
        self.stats.publish(stats, take(&mut self.arrived));
        for (client, event) in self.report.events.drain(..) {
            // A client that has left is dropped at the next step.
            let _ = client.send(event);
        }
    }
}
