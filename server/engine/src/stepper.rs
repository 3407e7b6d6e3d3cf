//! The step: schedule, run, record.

use std::time::{Duration, Instant};

use penstock_backend::{Backend, Error, Output, Outputs};
use penstock_model::Model;
use penstock_sampling::DeviceDraw;

use crate::pictures::Encoder;
use crate::scheduler::{Encoding, Sequence, Step, Turn};
use crate::speculation::Drafter;
use crate::state::{Message, State};
use crate::timing::StepTimes;
use crate::{EngineConfig, EngineError, Event};

/// The longest that a step waits for all its draws together.
const PATIENCE: Duration = Duration::from_millis(10);
/// Beside other tenants, it waits for at most this part of its own time.
const PATIENCE_AMONG_TENANTS: u32 = 8;
/// How often an engine whose requests all wait looks at them again unasked.
const WAITING_POLL: Duration = Duration::from_millis(100);
/// How often an idle engine asks whether its device is still there.
const DEVICE_CHECK: Duration = Duration::from_secs(3);

/// Why a stepper has nothing to do.
pub enum Pause {
    /// No request can arrive any more.
    Closed,
    Idle,
}

/// A step that has been submitted.
struct Flight {
    turns: Vec<Turn>,
    rows: f64,
    /// The tower does these once the step has been read.
    encodings: Vec<Encoding>,
    /// False once the tower has run beside it.
    is_timed: bool,
}

/// The model on its device. All else is the [`State`]'s, which outlives it when the engine sleeps.
pub struct Stepper {
    backend: Box<dyn Backend>,
    drafter: Drafter,
    encoder: Option<Encoder>,
    /// A step that was submitted before the one before it was read.
    ahead: Option<Flight>,
    outputs: Outputs,
    times: StepTimes,
    /// When the device began the oldest step in flight.
    began: Instant,
}

impl Stepper {
    pub fn load(model: &Model, config: &EngineConfig) -> Result<Self, EngineError> {
        let drafter = Drafter::new(config, model)?;
        let backend = config.load(model, config.context_for(model))?;
        let encoder = model.vision().map(|it| Encoder::load(model, it, config)).transpose()?;
        let times = StepTimes::new(model.info().parameters, backend.info().rows_beside_streams);
        let (outputs, began) = (Outputs::default(), Instant::now());
        Ok(Self { backend, drafter, encoder, ahead: None, outputs, times, began })
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub fn tower_numerics_id(&self) -> Option<String> {
        self.encoder.as_ref().map(Encoder::numerics_id)
    }

    /// Runs until no request can arrive and none is left, or none has come within `patience`.
    pub fn serve(&mut self, state: &mut State, patience: Option<Duration>) -> Result<Pause, Error> {
        let mut last_step = Instant::now();
        let mut last_check = last_step;
        loop {
            state.watchdog.expect(0.0);
            state.handle_messages();
            self.prepare_pictures(state);
            if !state.jobs.is_empty() || self.ahead.is_some() {
                let has_run = self.step(state)?;
                state.publish();
                // A sequence that was just admitted may need a picture.
                if !has_run && !self.prepare_pictures(state) {
                    state.wait(WAITING_POLL);
                }
                last_step = Instant::now();
                continue;
            }
            if last_step.max(last_check).elapsed() >= DEVICE_CHECK {
                self.backend.check_device()?;
                last_check = Instant::now();
            }
            let to_check = DEVICE_CHECK.saturating_sub(last_step.max(last_check).elapsed());
            let left = patience.unwrap_or(Duration::MAX).saturating_sub(last_step.elapsed());
            state.watchdog.rest();
            match state.wait(left.min(to_check)) {
                None => return Ok(Pause::Closed),
                Some(false) if left <= to_check => return Ok(Pause::Idle),
                Some(_) => {}
            }
        }
    }

    /// Says whether the tower has anything to run.
    fn prepare_pictures(&mut self, state: &mut State) -> bool {
        let Some(encoder) = &mut self.encoder else { return false };
        encoder.prepare(state);
        if !state.report.events.is_empty() {
            state.publish();
        }
        state.scheduler.running().iter().any(|sequence| sequence.lane.is_some())
    }

    fn encode(
        &mut self,
        encodings: &[Encoding],
        is_alone: bool,
        state: &mut State,
    ) -> Result<(), Error> {
        let Some(encoder) = self.encoder.as_mut().filter(|_| !encodings.is_empty()) else {
            return Ok(());
        };
        // The step's tokens do not wait for the tower.
        state.publish();
        self.ahead.iter_mut().for_each(|ahead| ahead.is_timed = false);
        encoder.run(encodings, self.times.row_seconds(), is_alone, state)
    }

    /// Says whether there was anything to run.
    fn step(&mut self, state: &mut State) -> Result<bool, Error> {
        state.scheduler.set_pace(self.times.overhead(), Instant::now());
        let flight = if let Some(flight) = self.ahead.take() {
            Some(flight)
        } else {
            let (watchdog, cost) = (&state.watchdog, state.cost);
            let expect = |step: &Step| watchdog.expect(self.times.expected(cost.of_step(step)));
            self.drafter.propose(state.scheduler.running(), &expect)?;
            let step = state.scheduler.schedule();
            if step.batch.is_empty() && !step.encodings.is_empty() {
                return self.encode(&step.encodings, true, state).map(|()| true);
            }
            self.began = Instant::now();
            self.submit(step, 0.0, state)?
        };
        let Some(Flight { turns, rows, encodings, is_timed }) = flight else { return Ok(false) };
        // A draft needs the newest token on the host, so the two do not mix.
        if self.backend.info().asynchronous
            && self.drafter.is_off()
            && let Some(next) = state.scheduler.schedule_ahead(&turns)
        {
            state.report.stats.steps_ahead += 1;
            self.ahead = self.submit(next, rows, state)?;
        }
        let in_flight = rows + self.ahead.as_ref().map_or(0.0, |ahead| ahead.rows);
        state.watchdog.expect(self.times.expected(in_flight));
        self.backend.wait(&mut self.outputs)?;
        let time = std::mem::replace(&mut self.began, Instant::now()).elapsed();
        if is_timed {
            self.times.observe(rows, time);
        }

        self.draw_in_pool(&turns, time, state);
        self.record(&turns, state);
        self.encode(&encodings, false, state)?;
        Ok(true)
    }

    /// Returns `None` if there was nothing to submit. `before` counts the rows that are in flight.
    fn submit(
        &mut self,
        mut step: Step,
        before: f64,
        state: &mut State,
    ) -> Result<Option<Flight>, Error> {
        if self.backend.info().draws {
            ask_to_draw(&mut step, state);
        }
        let (has_work, rows) = (!step.batch.is_empty(), state.cost.of_step(&step));
        if has_work {
            state.watchdog.expect(self.times.expected(before + rows));
            self.backend.submit(step.batch)?;
        }
        for turn in &step.turns {
            if let Some(Sequence { owner, tenant, slot: Some(slot), .. }) =
                state.scheduler.sequence_of(turn)
            {
                owner.start(tenant.id, *slot, turn.positions.start, &mut state.report);
            }
        }
        state.publish();
        let (turns, encodings) = (step.turns, step.encodings);
        Ok(has_work.then_some(Flight { turns, rows, encodings, is_timed: true }))
    }

    /// Starts every slow draw at once, and waits for them up to one deadline.
    fn draw_in_pool(&self, turns: &[Turn], step_time: Duration, state: &mut State) {
        let mut patience = PATIENCE;
        if state.jobs.unfinished().nth(1).is_some() {
            patience = patience.min(step_time / PATIENCE_AMONG_TENANTS);
        }
        let logits = |index| match self.outputs.get(index) {
            Some(Output::Logits(logits)) => Some(logits),
            _ => None,
        };
        let (mut awaited, mut tenant) = (Vec::new(), None);
        for turn in
            turns.iter().filter(|turn| turn.outputs.clone().next().and_then(logits).is_some())
        {
            let Some(sequence) = state.scheduler.sequence_of(turn) else { continue };
            let Some(generation) = sequence.owner.generation() else { continue };
            generation.follow_controls();
            let (runner, rows) = (&mut generation.runner, turn.outputs.clone().filter_map(logits));
            // One that missed the deadline last time is likely to miss it again.
            if runner.send(rows, &turn.draft, &state.pool) && runner.last_time <= patience {
                awaited.push(turn);
                tenant = Some(sequence.tenant.id);
            }
        }
        let deadline = Instant::now() + patience;
        loop {
            awaited.retain(|turn| {
                let generation =
                    state.scheduler.sequence_of(turn).and_then(|it| it.owner.generation());
                generation.is_some_and(|generation| generation.runner.is_pending())
            });
            let is_another =
                |it: &Message| matches!(it, Message::Run(job) if Some(job.tenant) != tenant);
            let left = deadline.saturating_duration_since(Instant::now());
            if awaited.is_empty() || left.is_zero() || state.messages.last().is_some_and(is_another)
            {
                return;
            }
            state.wait(left);
        }
    }

    fn record(&mut self, turns: &[Turn], state: &mut State) {
        let (Self { outputs, ahead, .. }, State { scheduler, report, pool, .. }) = (self, state);
        report.stats.steps += 1;
        report.stats.sequence_steps += turns.len() as u64;
        let exports = outputs.exports.drain(..);
        scheduler.deliver_exports(exports, |task, kv| task.send(Event::Exported(kv), report));
        for turn in turns {
            let Some(Sequence { owner: task, .. }) = scheduler.sequence_of(turn) else { continue };
            task.count_turn(turn.positions.end, turn.outputs.len(), report);
            if !turn.draft.is_empty() {
                task.count_draft(turn.draft.len(), report);
            }
            scheduler.record_scores(turn, |task, position, index| {
                let output = outputs.get(index).expect("an output for each row that wants one");
                task.score(position, output, report)
            });
            let chose = outputs.drawn(turn.outputs.start).filter(|_| !turn.outputs.is_empty());
            scheduler.record(turn, |task, index| {
                let output = outputs.get(index).expect("an output for each row that wants one");
                let guess = turn.draft.get(index - turn.outputs.start).copied();
                task.advance(output, (chose, guess), pool, report)
            });
            if let Some(token) = chose {
                scheduler.confirm(turn, token, ahead.as_mut().map_or(&mut [], |it| &mut it.turns));
            }
        }
    }
}

/// Has the device draw each token that it can.
fn ask_to_draw(step: &mut Step, state: &mut State) {
    for (turn, chunk) in step.turns.iter_mut().zip(&mut step.batch.chunks) {
        if turn.outputs.len() == 1
            && !turn.leaves_token
            && let Some(sequence) = state.scheduler.sequence_of(turn)
            && let is_ahead = turn.positions.end > sequence.tokens.len()
            && let Some(generation) = sequence.owner.generation()
            && let Some(DeviceDraw { draw, is_exact }) = generation.device_draw(is_ahead)
        {
            chunk.ask_to_draw(draw, !is_exact);
            turn.leaves_token = true;
        }
    }
}
