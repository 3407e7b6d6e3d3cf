//! Products of a step's rows with weight matrices, spread over the pool.

use std::ops::Range;

use super::inputs::{Form, Gathered, Input, Quantizer, Rows};
use super::kernels::{
    Activate, FixedProduct, FloatProduct, Fp8Product, PREFETCH_DISTANCE, QuantizedProduct, add,
};
use super::panels::PANEL;
use super::pool::Pool;
use super::reordered::Reordered;
use super::shared::SharedSlice;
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
    /// Added to the products with the matrix and with its partner, unless they are empty.
    biases: [&'a [f32]; 2],
    inputs: Rows<'a>,
    rows: usize,
    out: SharedSlice<'a, f32>,
    out_stride: usize,
}

#[derive(Clone, Copy)]
pub enum Finish<'a> {
    Store,
    Add,
    Activated(Activation),
    /// The matrix is the gate, and this is the other half of the pair.
    Gated(Activation, &'a Matrix),
}

impl<'a> Target<'a> {
    /// It reads as many rows as `out` has, from the first.
    pub fn new(matrix: &'a Matrix, finish: Finish<'a>, out: &'a mut [f32]) -> Self {
        let (rows, inputs) = (out.len() / matrix.rows, Rows::Every { first: 0, step: 1 });
        let (out, out_stride) = (SharedSlice::new(out), matrix.rows);
        Self { matrix, finish, biases: [&[]; 2], inputs, rows, out, out_stride }
    }

    /// One for each head of the input's rows, and of those of `out`.
    pub fn for_heads(matrices: &'a [Matrix], out: &'a mut [f32]) -> Vec<Self> {
        let (heads, size) = (matrices.len(), matrices[0].rows);
        let (rows, out) = (out.len() / (heads * size), SharedSlice::new(out));
        let target = |(head, matrix)| Self {
            inputs: Rows::Every { first: head, step: heads },
            rows,
            out: out.after(head * size),
            out_stride: heads * size,
            ..Self::new(matrix, Finish::Store, &mut [])
        };
        matrices.iter().enumerate().map(target).collect()
    }

    pub fn reading(self, inputs: Rows<'a>) -> Self {
        Self { inputs, ..self }
    }

    pub fn with_biases(self, biases: [&'a [f32]; 2]) -> Self {
        Self { biases, ..self }
    }

    fn reads(&self, form: Form) -> bool {
        let partner = if let Finish::Gated(_, up) = self.finish { up } else { self.matrix };
        self.matrix.form() == form || partner.form() == form
    }

    fn write(&self, panel: usize, first_row: usize, sums: &[[f32; PANEL]]) {
        let count = PANEL.min(self.matrix.rows - panel * PANEL);
        for (row, sums) in (first_row..).zip(sums) {
            // SAFETY: no other task has this band of rows and this panel's columns.
            let out = unsafe { self.out.part(row * self.out_stride + panel * PANEL, count) };
            match self.finish {
                Finish::Add => add(out, sums),
                // A copy of a known size needs no call.
                _ if count == PANEL => out[..PANEL].copy_from_slice(sums),
                _ => out.copy_from_slice(&sums[..count]),
            }
        }
    }
}

/// Some rows of one target. Each of its matrix's panels is a task.
struct Band {
    target: usize,
    rows: Range<usize>,
    first_task: usize,
}

#[derive(Clone)]
struct Scratch {
    /// A band of products, and one of their partners in a gate.
    sums: [Vec<[f32; PANEL]>; 2],
    gathered: Gathered,
    /// The loop and the band that `gathered` is for. A thread takes neighbouring tasks, so it
    /// seldom gathers.
    gathered_for: (u64, usize),
    reordered: [Reordered; 2],
}

pub struct Products {
    quantizer: Quantizer,
    multiplier: Multiplier,
}

struct Multiplier {
    cpu: Cpu,
    weights: Weights,
    bands: Vec<Band>,
    loops: u64,
    scratch: Vec<Scratch>,
}

impl Products {
    pub fn new(cpu: Cpu, weights: Weights, threads: usize) -> Self {
        let sums = [(); 2].map(|()| vec![[0.0; PANEL]; LARGEST_BAND]);
        let scratch = vec![
            Scratch {
                sums,
                gathered: Gathered::default(),
                gathered_for: (0, 0),
                reordered: Default::default()
            };
            threads
        ];
        let multiplier = Multiplier { cpu, weights, bands: Vec::new(), loops: 0, scratch };
        Self { quantizer: Quantizer::new(cpu), multiplier }
    }

    pub fn weights(&self) -> &Weights {
        &self.multiplier.weights
    }

    /// Multiplies the rows of `input` with every target's matrix, in one parallel loop.
    pub fn run(&mut self, pool: &mut Pool, input: &[f32], targets: &[Target]) {
        let Some(columns) = targets.first().map(|target| target.matrix.columns) else { return };
        let wants = |form| targets.iter().any(|target| target.reads(form));
        let input = self.quantizer.prepare(pool, input, columns, wants);
        self.multiplier.run(pool, &input, targets);
    }

    /// Likewise for an input that serves several loops.
    pub fn multiply(&mut self, pool: &mut Pool, input: &Input, targets: &[Target]) {
        self.multiplier.run(pool, input, targets);
    }
}

impl Multiplier {
    fn run(&mut self, pool: &mut Pool, input: &Input, targets: &[Target]) {
        let has_codes = !input.quantized.is_empty() || !input.fixed.is_empty();
        let row_bytes = input.columns * if has_codes { 2 } else { 4 };
        let mut tasks = 0;
        self.bands.clear();
        for (target, &Target { matrix, rows, .. }) in targets.iter().enumerate() {
            let size = band_rows(rows, row_bytes);
            for first in (0..rows).step_by(size) {
                let rows = first..rows.min(first + size);
                self.bands.push(Band { target, rows, first_task: tasks });
                tasks += matrix.panels();
            }
        }
        self.loops += 1;
        let Self { cpu, ref weights, ref bands, loops, .. } = *self;
        pool.each_with(tasks, &mut self.scratch, |local, task| {
            let index = bands.partition_point(|band| band.first_task <= task) - 1;
            let Band { target, ref rows, first_task } = bands[index];
            let (target, panel) = (&targets[target], task - first_task);
            let input = input.starting_with(target.inputs, rows).unwrap_or_else(|| {
                if std::mem::replace(&mut local.gathered_for, (loops, index)) != (loops, index) {
                    local.gathered.fill(input, target.inputs, rows.clone(), |it| target.reads(it));
                }
                local.gathered.input(input.columns)
            });

            let operands = Operands { cpu, weights, input, panel, band: (loops, index) };
            let [own, partners] = &mut local.reordered;
            let [sums, ups] = local.sums.each_mut().map(|sums| &mut sums[..rows.len()]);
            operands.multiply(target.matrix, target.biases[0], own, sums);
            if let Finish::Gated(activation, _) | Finish::Activated(activation) = target.finish {
                match target.finish {
                    Finish::Gated(_, up) => operands.multiply(up, target.biases[1], partners, ups),
                    _ => ups.fill([1.0; PANEL]),
                }
                let (gate, up) = (sums.as_flattened_mut(), ups.as_flattened());
                cpu.run(Activate { activation, gate, up });
            }
            target.write(panel, rows.start, sums);
        });
    }
}

/// Cuts `rows` into even bands of whole tiles.
fn band_rows(rows: usize, row_bytes: usize) -> usize {
    let most = (BAND_BYTES / row_bytes).clamp(SMALLEST_BAND, LARGEST_BAND);
    rows.div_ceil(rows.div_ceil(most).max(1)).max(1).next_multiple_of(TILE_ROWS)
}

struct Operands<'a> {
    cpu: Cpu,
    weights: &'a Weights,
    input: Input<'a>,
    panel: usize,
    band: (u64, usize),
}

impl Operands<'_> {
    fn multiply(
        &self,
        matrix: &Matrix,
        bias: &[f32],
        reordered: &mut Reordered,
        out: &mut [[f32; PANEL]],
    ) {
        let Matrix { dtype, columns, .. } = *matrix;
        let panel = self.weights.panel(matrix, self.panel);
        if matrix.is_fixed {
            let Input { fixed: inputs, stride: input_stride, .. } = self.input;
            self.cpu.run(FixedProduct { panel, inputs, input_stride, out });
        } else if let Some(layout) =
            matrix.layout.as_ref().filter(|it| !it.format.has_whole_levels())
        {
            Fp8Product { layout, panel, columns, inputs: self.input.floats, out }.run(self.cpu);
        } else if let Some(layout) = &matrix.layout {
            let (inputs, input_stride) = if matrix.reordered.is_some() {
                let floats = &self.input.floats[..out.len() * columns];
                let order = self.weights.column_order(matrix.reordered);
                (reordered.of(self.cpu, self.band, floats, columns, order), out.len())
            } else {
                (self.input.quantized, self.input.stride)
            };
            let blocks = columns / QUANT_BLOCK;
            QuantizedProduct { layout, panel, blocks, inputs, input_stride, out }.run(self.cpu);
        } else {
            let upcoming = panel.as_ptr().wrapping_add(PREFETCH_DISTANCE);
            self.cpu.run(FloatProduct {
                dtype,
                panel,
                upcoming,
                depth: columns,
                rows: out.len(),
                inputs: self.input.floats,
                input_stride: columns,
                out: out.as_flattened_mut(),
                out_stride: PANEL,
                resume: false,
            });
        }
        if !bias.is_empty() {
            for sums in out {
                add(sums, &bias[self.panel * PANEL..]);
            }
        }
    }
}
