//! Low-rank changes to a product. The rows that take an adapter are gathered, so that its weights
//! are read once in a step and the other rows cost nothing.

use super::kernels::ScaleAdd;
use super::pool::Pool;
use super::products::{Finish, Products, Target};
use super::shared::scratch;
use super::simd::Cpu;
use super::weights::{Matrix, WeightsBuilder};
use penstock_backend::graph::AdaptedRows;
use penstock_backend::{Batch, LowRank};

/// A [`LowRank`] in the CPU's terms.
pub struct Change {
    adapter: usize,
    rows: AdaptedRows,
    down: Matrix,
    up: Matrix,
    scale: f32,
}

impl Change {
    pub fn place<'a>(
        change: &'a LowRank,
        rows: AdaptedRows,
        weights: &mut WeightsBuilder<'a>,
    ) -> Self {
        let [down, up] = [&change.down, &change.up].map(|weight| weights.place(weight));
        Self { adapter: change.adapter, rows, down, up, scale: change.scale }
    }
}

pub struct Adapting {
    cpu: Cpu,
    /// Each row that takes the adapter, and its scale.
    picks: Vec<(usize, f32)>,
    inputs: Vec<f32>,
    narrow: Vec<f32>,
    outputs: Vec<f32>,
}

impl Adapting {
    pub fn new(cpu: Cpu) -> Self {
        Self { cpu, picks: Vec::new(), inputs: Vec::new(), narrow: Vec::new(), outputs: Vec::new() }
    }

    pub fn pick(&mut self, change: &Change, batch: &Batch, input: &[f32]) {
        self.picks.clear();
        self.inputs.clear();
        let width = change.down.columns;
        for (row, scale) in batch.adapter_scales(change.adapter, change.rows).enumerate() {
            if let Some(scale) = scale {
                self.inputs.extend_from_slice(&input[row * width..][..width]);
                self.picks.push((row, scale * change.scale));
            }
        }
    }

    /// Adds the change to the rows of `onto` that [`Self::pick`] picked.
    pub fn run(
        &mut self,
        pool: &mut Pool,
        products: &mut Products,
        change: &Change,
        onto: &mut [f32],
    ) {
        if self.picks.is_empty() {
            return;
        }
        let (Change { down, up, .. }, rows) = (change, self.picks.len());
        let narrow = scratch(&mut self.narrow, rows * down.rows);
        products.run(pool, &self.inputs, &[Target::new(down, Finish::Store, narrow)]);
        let outputs = scratch(&mut self.outputs, rows * up.rows);
        products.run(pool, narrow, &[Target::new(up, Finish::Store, outputs)]);
        for (&(row, part_scale), part) in self.picks.iter().zip(outputs.chunks_exact(up.rows)) {
            let total = &mut onto[row * up.rows..][..up.rows];
            self.cpu.run(ScaleAdd { total, total_scale: 1.0, part, part_scale });
        }
    }
}
