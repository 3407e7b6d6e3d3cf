//! The rows that meet a matrix: as floats, in 8 bits for quantized weights, and in 16 for fixed point.

use std::ops::Range;

use super::kernels::{ActivationBlock, FixedStretch, Quantize, STRETCH, ToFixed};
use super::pool::Pool;
use super::shared::{SharedSlice, scratch};
use super::simd::Cpu;
use penstock_backend::tensor::QUANT_BLOCK;

type Stretch = [ActivationBlock; STRETCH];

const STRETCH_COLUMNS: usize = STRETCH * QUANT_BLOCK;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Floats,
    Quantized,
    Fixed,
}

#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub columns: usize,
    /// `[row][column]`.
    pub floats: &'a [f32],
    /// `[stretch][row]`. Empty if no matrix needs it.
    pub quantized: &'a [Stretch],
    /// Likewise.
    pub fixed: &'a [FixedStretch],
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
            fixed: self.fixed.get(first..).unwrap_or_default(),
            ..self
        })
    }
}

pub struct Quantizer {
    cpu: Cpu,
    quantized: Vec<Stretch>,
    fixed: Vec<FixedStretch>,
}

impl Quantizer {
    pub fn new(cpu: Cpu) -> Self {
        Self { cpu, quantized: Vec::new(), fixed: Vec::new() }
    }

    pub fn prepare<'a>(
        &'a mut self,
        pool: &mut Pool,
        floats: &'a [f32],
        columns: usize,
        wants: impl Fn(Form) -> bool,
    ) -> Input<'a> {
        const { assert!(FixedStretch::COLUMNS == STRETCH_COLUMNS) };
        let (cpu, stride) = (self.cpu, floats.len() / columns);
        let mut input = Input { columns, floats, quantized: &[], fixed: &[], stride };
        if wants(Form::Quantized) {
            let quantize = |values: &[f32], out: &mut Stretch| cpu.run(Quantize { values, out });
            input.quantized = in_stretches(pool, &input, &mut self.quantized, quantize);
        }
        if wants(Form::Fixed) {
            let fix = |values: &[f32], out: &mut FixedStretch| cpu.run(ToFixed { values, out });
            input.fixed = in_stretches(pool, &input, &mut self.fixed, fix);
        }
        input
    }
}

/// What `convert` makes of the input's floats, as `[stretch][row]`.
fn in_stretches<'a, T: Clone + Default + Send>(
    pool: &mut Pool,
    input: &Input,
    buffer: &'a mut Vec<T>,
    convert: impl Fn(&[f32], &mut T) + Sync,
) -> &'a [T] {
    let Input { floats, columns, stride: rows, .. } = *input;
    let converted = scratch(buffer, columns.div_ceil(STRETCH_COLUMNS) * rows);
    let shared = SharedSlice::new(converted);
    pool.each(rows, |row| {
        let stretches = floats[row * columns..][..columns].chunks(STRETCH_COLUMNS);
        for (index, values) in stretches.enumerate() {
            // SAFETY: each task has a row of its own.
            convert(values, unsafe { &mut shared.part(index * rows + row, 1)[0] });
        }
    });
    converted
}

/// Copies of rows that lie apart, since the kernels take neighbours.
#[derive(Clone, Default)]
pub struct Gathered {
    floats: Vec<f32>,
    quantized: Vec<Stretch>,
    fixed: Vec<FixedStretch>,
    rows: usize,
}

impl Gathered {
    /// Copies only the forms that are wanted.
    pub fn fill(
        &mut self,
        input: &Input,
        rows: Rows,
        range: Range<usize>,
        wants: impl Fn(Form) -> bool,
    ) {
        self.rows = range.len();
        let rows = range.map(|index| rows.get(index));
        self.floats.clear();
        self.quantized.clear();
        self.fixed.clear();
        if wants(Form::Floats) {
            for row in rows.clone() {
                self.floats
                    .extend_from_slice(&input.floats[row * input.columns..][..input.columns]);
            }
        }
        if wants(Form::Quantized) {
            for stretches in input.quantized.chunks_exact(input.stride) {
                self.quantized.extend(rows.clone().map(|row| stretches[row]));
            }
        }
        if wants(Form::Fixed) {
            for stretches in input.fixed.chunks_exact(input.stride) {
                self.fixed.extend(rows.clone().map(|row| stretches[row]));
            }
        }
    }

    pub fn input(&self, columns: usize) -> Input<'_> {
        let Self { floats, quantized, fixed, rows } = self;
        Input { columns, floats, quantized, fixed, stride: *rows }
    }
}
