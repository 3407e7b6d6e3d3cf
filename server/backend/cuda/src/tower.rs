//! A vision tower on one GPU. It has a stream of its own, and a slice is some bands of rows.

use std::ops::Range;
use std::sync::Arc;

use penstock_backend::graph::Op;
use penstock_backend::{Error, Patches, Progress, Tower, TowerBackend};

use crate::driver::Context;
use crate::program::Program;
use crate::stage::{Band, Stage};
use crate::texts;
use crate::tower_plan::Plan;
use crate::turns::Turns;

/// Roughly the multiply-adds that a GPU does while the host makes and sends one number of the input.
/// A slice counts them, or the first would hold every stream for all of a large picture's patches.
const WORK_OF_A_FED_NUMBER: u64 = 1 << 18;

pub struct CudaTower {
    tower: Tower,
    plan: Plan,
    stage: Stage,
    turns: Vec<Turns>,
    runs: Vec<Option<Run>>,
    numerics_id: String,
}

struct Run {
    patches: Arc<dyn Patches>,
    /// Each operation's multiply-adds for the patches of one embedding.
    work: Vec<u64>,
    /// Where the next band starts.
    phase: usize,
    row: usize,
    embeddings: Vec<f32>,
}

impl CudaTower {
    pub fn load(
        context: &Arc<Context>,
        tower: &Tower,
        (program, plan): (Program, Plan),
        numerics_id: String,
    ) -> Result<Self, Error> {
        let sizes = plan.sizes(&program);
        let stage = Stage::new(context, program, &sizes, [plan.stores(), 0, 0])?;
        stage.gpu.write(stage.tables.address(), &plan.fixed_tables())?;
        Ok(Self {
            tower: tower.clone(),
            turns: plan.ropes.iter().cloned().map(Turns::new).collect(),
            runs: (0..plan.limits.lanes).map(|_| None).collect(),
            plan,
            stage,
            numerics_id,
        })
    }

    /// For the patches of one embedding in the run's phase: the multiply-adds, and what a slice counts.
    fn costs(&self, run: &Run) -> [u64; 2] {
        let phase = self.plan.phases[run.phase].clone();
        let fed = self.tower.graph().ops()[phase.clone()].iter().map(|op| match op {
            Op::Feed { out, .. } => (out.width() * self.tower.merged()) as u64,
            _ => 0,
        });
        let work = run.work[phase].iter().sum();
        [work, work + fed.sum::<u64>() * WORK_OF_A_FED_NUMBER]
    }

    fn run_band(&mut self, lane: usize, run: &mut Run, rows: Range<usize>) -> Result<(), Error> {
        let (patches, phase) = (run.patches.as_ref(), run.phase);
        if phase == 0 {
            self.write_tables(lane, patches, rows.clone())?;
        }
        self.stage.run_band(&Band {
            plan: &self.plan,
            patches,
            lane,
            phase,
            rows: rows.clone(),
        })?;
        if phase + 1 == self.plan.phases.len() {
            let start = run.embeddings.len();
            run.embeddings.resize(rows.end / self.tower.merged() * self.tower.width(), 0.0);
            let from = self.stage.address(self.tower.graph().logits());
            self.stage.gpu.read(from, &mut run.embeddings[start..])?;
        }
        (run.phase, run.row) =
            if rows.end < patches.rows() { (phase, rows.end) } else { (phase + 1, 0) };
        Ok(())
    }

    fn write_tables(
        &mut self,
        lane: usize,
        patches: &dyn Patches,
        rows: Range<usize>,
    ) -> Result<(), Error> {
        let (gpu, tables) = (&self.stage.gpu, self.stage.tables.address());
        if rows.start == 0 {
            let tiles: Vec<_> = texts::tiles_of(0, patches.rows() as u32).collect();
            gpu.write(tables + self.plan.tiles(lane), &tiles)?;
        }
        for turns in &mut self.turns {
            let mut words = Vec::new();
            rows.clone().for_each(|row| turns.write(patches.place(row), &mut words));
            gpu.write(tables + self.plan.turns(lane, &turns.rope, rows.start), &words)?;
        }
        Ok(())
    }
}

impl TowerBackend for CudaTower {
    fn numerics_id(&self) -> String {
        self.numerics_id.clone()
    }

    fn begin(&mut self, lane: usize, patches: Arc<dyn Patches>) -> Result<(), Error> {
        let (rows, merged) = (patches.rows(), self.tower.merged());
        self.plan.limits.check(lane, rows, merged)?;
        let work = self.tower.work_by_op(rows).map(|all| all / (rows / merged) as u64).collect();
        self.runs[lane] = Some(Run { patches, work, phase: 0, row: 0, embeddings: Vec::new() });
        Ok(())
    }

    fn advance(&mut self, lane: usize, work: u64) -> Result<Progress, Error> {
        // A run that fails is dropped.
        let run = self.runs.get_mut(lane).and_then(Option::take);
        let mut run = run.ok_or_else(|| Error::no_run(lane))?;
        let (merged, mut done, mut spent) = (self.tower.merged(), 0, 0_u64);
        while run.phase < self.plan.phases.len() {
            let ([each, cost], left) = (self.costs(&run), run.patches.rows() - run.row);
            let affordable = (work.saturating_sub(spent) / cost.max(1)).min(left as u64) as usize;
            let rows = self.plan.band(affordable * merged, left);
            if rows > affordable * merged && spent > 0 {
                break;
            }
            let band = run.row..run.row + rows;
            self.run_band(lane, &mut run, band)?;
            done += (rows / merged) as u64 * each;
            spent += (rows / merged) as u64 * cost;
        }
        self.stage.gpu.finish()?;
        if run.phase == self.plan.phases.len() {
            return Ok(Progress { work: done, embeddings: Some(run.embeddings) });
        }
        self.runs[lane] = Some(run);
        Ok(Progress { work: done, embeddings: None })
    }

    fn cancel(&mut self, lane: usize) {
        self.runs.get_mut(lane).and_then(Option::take);
    }
}
