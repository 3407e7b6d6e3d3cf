//! A vision tower, run in slices. A slice takes a band of rows through all the operations between two
//! attentions, or does some of the tasks of one attention.

mod activations;
mod attention;
mod band;
mod stages;

use std::ops::Range;
use std::sync::Arc;

use self::activations::Activations;
use self::attention::Attender;
use self::band::BandRunner;
use self::stages::Stages;
use crate::buffers::{self, Buffers};
use crate::pool::Pool;
use crate::products::Products;
use crate::simd::Cpu;
use crate::weights::WeightsBuilder;
use penstock_backend::{
    Demand, Error, Patches, Progress, StepLimits, Tower, TowerBackend, TowerLimits,
};

/// Raised whenever a tower's bits change.
const TOWER_VERSION: u32 = 1;
/// Fewer rows would not pay for reading the weights.
const SMALLEST_BAND: usize = 48;
/// More would push a thread's share of the activations out of its caches.
const ROWS_PER_THREAD: usize = 128;
const LARGEST_BAND: usize = 1024;

pub fn demand(tower: &Tower, limits: TowerLimits, threads: usize) -> Demand {
    let mut weights = WeightsBuilder::in_fixed_point();
    let stages = Stages::new(tower, &mut weights);
    let band = largest_band(threads).next_multiple_of(tower.merged()).min(limits.rows);
    let shared = buffers::sizes(tower.graph(), StepLimits::new(band, band));
    let embeddings = (limits.rows / tower.merged()).saturating_mul(tower.width());
    let lane = stages.widths.numbers(limits.rows).saturating_add(embeddings);
    let numbers = shared.into_iter().fold(lane.saturating_mul(limits.lanes), usize::saturating_add);
    let work = numbers.saturating_mul(size_of::<f32>());
    Demand { memory: None, weights: weights.bytes(), cache: 0, work }
}

fn largest_band(threads: usize) -> usize {
    threads.saturating_mul(ROWS_PER_THREAD).min(LARGEST_BAND)
}

struct Run {
    patches: Arc<dyn Patches>,
    activations: Activations,
    embeddings: Vec<f32>,
    /// The multiply-adds of each of the graph's operations.
    work: Vec<u64>,
    stage: usize,
    /// How far the stage has come: its rows go first, and then the tasks of its attention.
    rows_done: usize,
    tasks_done: usize,
}

pub struct CpuTower {
    pool: Pool,
    limits: TowerLimits,
    stages: Stages,
    /// For its shape alone. The weights are never read again.
    tower: Tower,
    bands: BandRunner,
    attender: Attender,
    lanes: Vec<Option<Run>>,
}

impl CpuTower {
    pub fn load(
        tower: &Tower,
        limits: TowerLimits,
        cpu: Cpu,
        mut pool: Pool,
    ) -> Result<Self, Error> {
        let mut weights = WeightsBuilder::in_fixed_point();
        let stages = Stages::new(tower, &mut weights);
        let products = Products::new(cpu, weights.pack(cpu, &mut pool)?, pool.threads());
        Ok(Self {
            limits,
            tower: tower.clone(),
            bands: BandRunner { cpu, products, buffers: Buffers::new(stages.buffers) },
            attender: Attender::new(cpu, pool.threads()),
            lanes: (0..limits.lanes).map(|_| None).collect(),
            stages,
            pool,
        })
    }

    /// Does the next slice, of about `work` or less, and returns how much it was.
    fn slice(&mut self, run: &mut Run, work: u64) -> u64 {
        let (stage, rows) = (&self.stages.all[run.stage], run.activations.rows);
        let threads = self.pool.threads();
        if run.rows_done < rows {
            let total: u64 = run.work[stage.ops.clone()].iter().sum();
            let merged = if stage.attention.is_none() { self.tower.merged() } else { 1 };
            let affordable = share(work, total, rows) / SMALLEST_BAND * SMALLEST_BAND;
            let size = affordable.clamp(SMALLEST_BAND, largest_band(threads));
            let band = run.rows_done..rows.min(run.rows_done + size.next_multiple_of(merged));
            let patches = &*run.patches;
            self.bands.run(&mut self.pool, (stage, patches), band.clone(), &mut run.activations);
            run.rows_done = band.end;
            if stage.attention.is_none() {
                run.embeddings.extend(self.bands.buffers.read(self.stages.embeddings));
            }
            return part_of(total, band, rows);
        }
        let (shape, _) = stage.attention.as_ref().expect("the run has not ended");
        let (total, count) = (run.work[stage.ops.end], attention::tasks(shape, rows));
        let size = (share(work, total, count) / threads).max(1) * threads;
        let tasks = run.tasks_done..count.min(run.tasks_done + size);
        self.attender.attend(&mut self.pool, shape, tasks.clone(), &mut run.activations);
        run.tasks_done = tasks.end;
        if tasks.end == count {
            (run.stage, run.rows_done, run.tasks_done) = (run.stage + 1, 0, 0);
        }
        let [start, end] = [tasks.start, tasks.end].map(|it| attention::queries_before(it, rows));
        part_of(total, start..end, rows * shape.heads)
    }
}

/// How many items `work` pays for, if `count` of them take `total`. It may be all that there can be.
fn share(work: u64, total: u64, count: usize) -> usize {
    (work / (total / count as u64).max(1)).min(u32::MAX.into()) as usize
}

/// The work of some of `count` items that take `total`. The parts add up exactly.
fn part_of(total: u64, items: Range<usize>, count: usize) -> u64 {
    let before = |item: usize| (u128::from(total) * item as u128 / count as u128) as u64;
    before(items.end) - before(items.start)
}

impl TowerBackend for CpuTower {
    fn numerics_id(&self) -> String {
        format!("cpu-{}-tower-{TOWER_VERSION}", crate::kernels::KERNEL_VERSION)
    }

    fn begin(&mut self, lane: usize, patches: Arc<dyn Patches>) -> Result<(), Error> {
        let (rows, merged) = (patches.rows(), self.tower.merged());
        self.limits.check(lane, rows, merged)?;
        self.cancel(lane);
        self.lanes[lane] = Some(Run {
            patches,
            activations: Activations::new(self.stages.widths, rows)?,
            embeddings: Vec::with_capacity(rows / merged * self.tower.width()),
            work: self.tower.work_by_op(rows).collect(),
            stage: 0,
            rows_done: 0,
            tasks_done: 0,
        });
        Ok(())
    }

    fn advance(&mut self, lane: usize, work: u64) -> Result<Progress, Error> {
        let run = self.lanes.get_mut(lane).and_then(Option::take);
        let mut run = run.ok_or_else(|| Error::no_run(lane))?;
        let stages = self.stages.all.len();
        let has_ended =
            |run: &Run| run.stage + 1 == stages && run.rows_done == run.activations.rows;
        Pool::rest_idle_workers();
        self.pool.note_caller();
        let mut done = self.slice(&mut run, work);
        // A small remainder would be a poor slice, and might go far over.
        while !has_ended(&run) && done < work - work / 4 {
            done += self.slice(&mut run, work - done);
        }
        Pool::rest_idle_workers();
        if has_ended(&run) {
            return Ok(Progress { work: done, embeddings: Some(run.embeddings) });
        }
        self.lanes[lane] = Some(run);
        Ok(Progress { work: done, embeddings: None })
    }

    fn cancel(&mut self, lane: usize) {
        if let Some(run) = self.lanes.get_mut(lane) {
            *run = None;
        }
    }
}
