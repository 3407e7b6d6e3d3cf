//! Products of a step's rows with weight matrices, spread over the pool.

use super::kernels::{
    Activate, ActivationBlock, FloatProduct, PREFETCH_DISTANCE, Quantize, QuantizedProduct, STRETCH,
};
use super::panels::PANEL;
use super::pool::Pool;
use super::shared::{SharedSlice, scratch};
use super::simd::Cpu;
use super::weights::{Matrix, Weights};
use penstock_backend::Activation;
use penstock_backend::tensor::QUANT_BLOCK;

/// The rows that meet a panel in one task are a band. They should stay in the second-level cache
/// while the panels stream past, and be enough to pay for fetching and unpacking a panel.
const BAND_BYTES: usize = 512 << 10;
const SMALLEST_BAND: usize = 48;
const LARGEST_BAND: usize = 132;
/// A multiple of every instruction set's tile.
const TILE_ROWS: usize = 12;

/// A matrix, and the rows that its product is written to.
pub struct Target<'a> {
    matrix: &'a Matrix,
    finish: Finish<'a>,
    out: SharedSlice<'a, f32>,
}

#[derive(Clone, Copy)]
pub enum Finish<'a> {
    Store,
    Add,
    /// The matrix is the gate, and this is the other half of the pair.
    Gated(Activation, &'a Matrix),
}

impl<'a> Target<'a> {
    pub fn new(matrix: &'a Matrix, finish: Finish<'a>, out: &'a mut [f32]) -> Self {
        Self { matrix, finish, out: SharedSlice::new(out) }
    }

    fn is_quantized(&self) -> bool {
        self.matrix.is_quantized()
            || matches!(self.finish, Finish::Gated(_, up) if up.is_quantized())
    }
}

pub struct Products {
    cpu: Cpu,
    weights: Weights,
    /// `[stretch][row]`.
    quantized: Vec<[ActivationBlock; STRETCH]>,
    /// For each thread, a band of products and one of their partners in a gate.
    sums: Vec<[Vec<[f32; PANEL]>; 2]>,
}

impl Products {
    pub fn new(cpu: Cpu, weights: Weights, threads: usize) -> Self {
        Self {
            cpu,
            weights,
            quantized: Vec::new(),
            sums: vec![[(); 2].map(|()| vec![[0.0; PANEL]; LARGEST_BAND]); threads],
        }
    }

    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    /// Multiplies the rows of `input` with every target's matrix, in one parallel loop.
    pub fn run(&mut self, pool: &mut Pool, input: &[f32], targets: &[Target]) {
        let Some(columns) = targets.first().map(|target| target.matrix.columns) else { return };
        let (cpu, rows) = (self.cpu, input.len() / columns);
        let is_quantized = targets.iter().any(Target::is_quantized);
        if is_quantized {
            let width = STRETCH * QUANT_BLOCK;
            let stretches = columns.div_ceil(width);
            let quantized = SharedSlice::new(scratch(&mut self.quantized, stretches * rows));
            pool.each_with(rows, &mut self.sums, |_, row| {
                for (index, values) in input[row * columns..][..columns].chunks(width).enumerate() {
                    // SAFETY: each task has a row of its own.
                    let out = unsafe { &mut quantized.part(index * rows + row, 1)[0] };
                    cpu.run(Quantize { values, out });
                }
            });
        }

        let operands = Operands { cpu, weights: &self.weights, input, quantized: &self.quantized };
        let panels: usize = targets.iter().map(|target| target.matrix.panels()).sum();
        let band = band_rows(rows, if is_quantized { 2 * columns } else { 4 * columns });
        pool.each_with(rows.div_ceil(band) * panels, &mut self.sums, |[sums, ups], task| {
            let first_row = task / panels * band;
            let band = band.min(rows - first_row);
            let (target, panel) = locate(targets, task % panels);
            let sums = &mut sums[..band];
            operands.multiply(target.matrix, panel, first_row, sums);
            if let Finish::Gated(activation, up) = target.finish {
                operands.multiply(up, panel, first_row, &mut ups[..band]);
                cpu.run(Activate {
                    activation,
                    gate: sums.as_flattened_mut(),
                    up: ups.as_flattened(),
                });
            }

            let width = target.matrix.rows;
            let count = PANEL.min(width - panel * PANEL);
            for (row, sums) in (first_row..).zip(sums) {
                // SAFETY: no other task has this band of rows and this panel's columns.
                let out = unsafe { target.out.part(row * width + panel * PANEL, count) };
                match target.finish {
                    Finish::Add => out.iter_mut().zip(sums).for_each(|(out, sum)| *out += *sum),
                    // A copy of a known size needs no call.
                    _ if count == PANEL => out[..PANEL].copy_from_slice(sums),
                    _ => out.copy_from_slice(&sums[..count]),
                }
            }
        });
    }
}

/// Cuts `rows` into even bands of whole tiles.
fn band_rows(rows: usize, row_bytes: usize) -> usize {
    let most = (BAND_BYTES / row_bytes).clamp(SMALLEST_BAND, LARGEST_BAND);
    rows.div_ceil(rows.div_ceil(most).max(1)).max(1).next_multiple_of(TILE_ROWS)
}

/// Finds a panel that is numbered across all targets.
fn locate<'t, 'a>(targets: &'t [Target<'a>], mut panel: usize) -> (&'t Target<'a>, usize) {
    let mut index = 0;
    while panel >= targets[index].matrix.panels() {
        panel -= targets[index].matrix.panels();
        index += 1;
    }
    (&targets[index], panel)
}

struct Operands<'a> {
    cpu: Cpu,
    weights: &'a Weights,
    input: &'a [f32],
    quantized: &'a [[ActivationBlock; STRETCH]],
}

impl Operands<'_> {
    fn multiply(&self, matrix: &Matrix, panel: usize, first_row: usize, out: &mut [[f32; PANEL]]) {
        let Matrix { dtype, columns, .. } = *matrix;
        let panel = self.weights.panel(matrix, panel);
        if let Some(layout) = &matrix.layout {
            let (blocks, input_stride) = (columns / QUANT_BLOCK, self.input.len() / columns);
            let inputs = &self.quantized[first_row..];
            QuantizedProduct { layout, panel, blocks, inputs, input_stride, out }.run(self.cpu);
        } else {
            let upcoming = panel.as_ptr().wrapping_add(PREFETCH_DISTANCE);
            self.cpu.run(FloatProduct {
                dtype,
                panel,
                upcoming,
                depth: columns,
                rows: out.len(),
                inputs: &self.input[first_row * columns..],
                input_stride: columns,
                out: out.as_flattened_mut(),
                out_stride: PANEL,
                resume: false,
            });
        }
    }
}
