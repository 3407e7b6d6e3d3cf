//! The rows that meet a matrix: as floats, and in 8 bits for quantized weights.

use std::ops::Range;

use super::kernels::{ActivationBlock, Quantize, STRETCH};
use super::pool::Pool;
use super::shared::{SharedSlice, scratch};
use super::simd::Cpu;
use penstock_backend::tensor::QUANT_BLOCK;

type Stretch = [ActivationBlock; STRETCH];

const STRETCH_COLUMNS: usize = STRETCH * QUANT_BLOCK;

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub columns: usize,
    /// `[row][column]`.
    pub floats: &'a [f32],
    /// `[stretch][row]`. Empty if no matrix needs it.
    pub quantized: &'a [Stretch],
    /// The distance from one stretch of a row to its next.
    pub stride: usize,
}

/// Some rows of an input.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    Every {
        first: usize,
        step: usize,
    },
    /// In ascending order.
    Listed(&'a [usize]),
}

impl Rows<'_> {
    fn get(self, index: usize) -> usize {
        match self {
            Self::Every { first, step } => first + index * step,
            Self::Listed(rows) => rows[index],
        }
    }
}

impl Input<'_> {
    pub fn rows(&self) -> usize {
        self.floats.len() / self.columns
    }

    /// An input that starts with this range of `rows`, if they are neighbours.
    pub fn starting_with(self, rows: Rows, range: &Range<usize>) -> Option<Self> {
        let first = rows.get(range.start);
        (rows.get(range.end - 1) - first < range.len()).then(|| Self {
            floats: &self.floats[first * self.columns..],
            quantized: self.quantized.get(first..).unwrap_or_default(),
            ..self
        })
    }
}

pub struct Quantizer {
    cpu: Cpu,
    quantized: Vec<Stretch>,
}

impl Quantizer {
    pub fn new(cpu: Cpu) -> Self {
        Self { cpu, quantized: Vec::new() }
    }

    pub fn prepare<'a>(
        &'a mut self,
        pool: &mut Pool,
        floats: &'a [f32],
        columns: usize,
        needs_codes: bool,
    ) -> Input<'a> {
        let (cpu, rows) = (self.cpu, floats.len() / columns);
        if !needs_codes {
            return Input { columns, floats, quantized: &[], stride: rows };
        }
        let quantized = scratch(&mut self.quantized, columns.div_ceil(STRETCH_COLUMNS) * rows);
        let shared = SharedSlice::new(quantized);
        pool.each(rows, |row| {
            let stretches = floats[row * columns..][..columns].chunks(STRETCH_COLUMNS);
            for (index, values) in stretches.enumerate() {
                // SAFETY: each task has a row of its own.
                let out = unsafe { &mut shared.part(index * rows + row, 1)[0] };
                cpu.run(Quantize { values, out });
            }
        });
        Input { columns, floats, quantized, stride: rows }
    }
}

/// Copies of rows that lie apart, since the kernels take neighbours.
#[derive(Clone, Default)]
pub struct Gathered {
    floats: Vec<f32>,
    quantized: Vec<Stretch>,
    rows: usize,
}

impl Gathered {
    /// Copies only the forms that are wanted.
    pub fn fill(
        &mut self,
        input: &Input,
        rows: Rows,
        range: Range<usize>,
        [floats, quantized]: [bool; 2],
    ) {
        self.rows = range.len();
        let rows = range.map(|index| rows.get(index));
        self.floats.clear();
        self.quantized.clear();
        if floats {
            for row in rows.clone() {
                self.floats
                    .extend_from_slice(&input.floats[row * input.columns..][..input.columns]);
            }
        }
        if quantized {
            for stretches in input.quantized.chunks_exact(input.stride) {
                self.quantized.extend(rows.clone().map(|row| stretches[row]));
            }
        }
    }

    pub fn input(&self, columns: usize) -> Input<'_> {
        Input { columns, floats: &self.floats, quantized: &self.quantized, stride: self.rows }
    }
}
