//! Runs the tower for a given time.
//!
//! A step's budget is in the decoder's rows, and the tower may be on a much slower device. So the two
//! are compared by the clock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock_backend::{Error, Patches, Progress, TowerBackend};
use penstock_model::{Model, Vision};

use super::plan::{LANES, limits};
use crate::watchdog::Watchdog;
use crate::{EngineConfig, EngineError};

/// In seconds. The engine looks for news after each slice.
const LONGEST_SLICE: f64 = 0.1;
/// Before any slice has been timed, this many multiply-adds a second are expected.
const FIRST_SPEED: f64 = 2.5e9;
/// What a slice's weight in the speed is multiplied by at each later one.
const DECAY: f64 = 0.9;

pub struct TimedTower {
    pub vision: Arc<Vision>,
    backend: Box<dyn TowerBackend>,
    /// Decayed sums of multiply-adds and of seconds.
    sums: [f64; 2],
    /// The seconds that each lane may still take. A slice cannot always be as short as it is asked to
    /// be, so a lane may owe some.
    credits: [f64; LANES],
    /// The multiply-adds of one embedding, in each lane's run.
    row_work: [u64; LANES],
}

impl TimedTower {
    pub fn load(
        model: &Model,
        vision: &Arc<Vision>,
        config: &EngineConfig,
    ) -> Result<Self, EngineError> {
        let limits = limits(vision, config.context_for(model));
        let load = || config.tower_device().load_tower(vision.tower(), limits);
        let (backend, (sums, credits, row_work)) = (model.read_weights(load)??, Default::default());
        Ok(Self { vision: vision.clone(), backend, sums, credits, row_work })
    }

    pub fn numerics_id(&self) -> String {
        self.backend.numerics_id()
    }

    pub fn begin(&mut self, lane: usize, patches: Arc<dyn Patches>) -> Result<(), Error> {
        let tower = self.vision.tower();
        let rows = (patches.rows() / tower.merged()) as u64;
        (self.credits[lane], self.row_work[lane]) = (0.0, tower.work(patches.rows()) / rows.max(1));
        self.backend.begin(lane, patches)
    }

    pub fn cancel(&mut self, lane: usize) {
        self.backend.cancel(lane);
    }

    /// Gives a lane its time in a new step. What it left unused is gone.
    pub fn allow(&mut self, lane: usize, seconds: f64) {
        self.credits[lane] = self.credits[lane].min(0.0) + seconds;
    }

    /// For a step in which nobody waits for the tower.
    pub fn forgive(&mut self) {
        self.credits.fill(0.0);
    }

    pub fn has_time(&self, lane: usize) -> bool {
        self.credits[lane] > 0.0
    }

    pub fn work_of(&self, lane: usize, embeddings: usize) -> u64 {
        self.row_work[lane].saturating_mul(embeddings as u64).max(1)
    }

    /// Runs one slice, of at most about `most` multiply-adds.
    pub fn slice(
        &mut self,
        lane: usize,
        most: u64,
        watchdog: &Watchdog,
    ) -> Result<(Progress, Duration), Error> {
        let [work, seconds] = self.sums;
        let speed = if work > 0.0 && seconds > 0.0 { work / seconds } else { FIRST_SPEED };
        let wanted = (self.credits[lane].min(LONGEST_SLICE) * speed) as u64;
        watchdog.expect(LONGEST_SLICE);
        let began = Instant::now();
        let progress = self.backend.advance(lane, wanted.min(most).max(1))?;
        let time = began.elapsed();
        self.sums = [work * DECAY + progress.work as f64, seconds * DECAY + time.as_secs_f64()];
        // A slice that ended early leaves a crumb, which is not worth another.
        let spent = time.as_secs_f64().max(self.credits[lane].min(LONGEST_SLICE));
        self.credits[lane] -= spent;
        Ok((progress, time))
    }
}
