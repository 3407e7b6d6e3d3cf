//! An encoder's operations that span rows. Each chunk is one whole sequence.
//!
//! Attention packs a head's keys and values into float panels, as the KV cache lays them out, and
//! takes one softmax over all of the sequence. No sum reaches outside the chunk.

use super::kernels::{Exponentiate, FloatProduct};
use super::panels::PANEL;
use super::pool::Pool;
use super::shared::{SharedSlice, scratch};
use super::simd::Cpu;
use penstock_backend::graph::TwoWayAttention;
use penstock_backend::{Batch, DType, Tensor};

/// Queries that share one pass over the keys.
const BAND: usize = 24;

pub fn add_places(batch: &Batch, positions: &Tensor, types: &Tensor, rows: &mut [f32]) {
    let mut terms = vec![0.0; positions.columns()];
    let places = batch.chunks.iter().flat_map(|chunk| {
        let is_second = |position| chunk.second_text.is_some_and(|first| position >= first);
        let end = chunk.start + chunk.rows.len();
        (chunk.start..end).map(move |position| (position, usize::from(is_second(position))))
    });
    for (row, (position, text)) in rows.chunks_exact_mut(positions.columns()).zip(places) {
        for (table, index) in [(types, text.min(types.rows() - 1)), (positions, position)] {
            table.decode_row(index, &mut terms);
            row.iter_mut().zip(&terms).for_each(|(sum, term)| *sum += term);
        }
    }
}

#[derive(Clone, Default)]
struct Scratch {
    /// `[32 positions at a time][dimension][32 positions]`.
    keys: Vec<[u8; 4]>,
    /// `[32 dimensions at a time][position][32 dimensions]`.
    values: Vec<[u8; 4]>,
    scores: Vec<f32>,
    sums: Vec<f32>,
}

pub struct TwoWayAttender {
    cpu: Cpu,
    scratch: Vec<Scratch>,
}

impl TwoWayAttender {
    pub fn new(cpu: Cpu, threads: usize) -> Self {
        Self { cpu, scratch: vec![Scratch::default(); threads] }
    }

    pub fn run(
        &mut self,
        pool: &mut Pool,
        batch: &Batch,
        inputs: [&[f32]; 3],
        shape: &TwoWayAttention,
        out: &mut [f32],
    ) {
        let (heads, width) = (shape.heads, shape.heads * shape.head_size);
        let (cpu, size, out) = (self.cpu, width / heads, SharedSlice::new(out));
        let mut sequences = Vec::new();
        let mut first_row = 0;
        for chunk in batch.chunks.iter().filter(|chunk| !chunk.rows.is_empty()) {
            sequences.push((first_row, chunk.rows.len()));
            first_row += chunk.rows.len();
        }
        pool.each_with(sequences.len() * heads, &mut self.scratch, |local, task| {
            let (first_row, length) = sequences[task / heads];
            let start = first_row * width + task % heads * size;
            let [queries, keys, values] = inputs.map(|input| &input[start..]);
            let head = Head { cpu, size, width, length };
            head.pack(keys, values, local);
            for first in (0..length).step_by(BAND) {
                let rows = BAND.min(length - first);
                head.attend(&queries[first * width..], rows, local, |row, sums, scale| {
                    // SAFETY: no other task has this sequence and this head.
                    let out = unsafe { out.part(start + (first + row) * width, size) };
                    out.iter_mut().zip(sums).for_each(|(out, sum)| *out = sum * scale);
                });
            }
        });
    }
}

/// One head of one sequence, whose rows lie `width` apart.
struct Head {
    cpu: Cpu,
    size: usize,
    width: usize,
    length: usize,
}

impl Head {
    fn pack(&self, keys: &[f32], values: &[f32], local: &mut Scratch) {
        let Self { size, width, length, .. } = *self;
        let key_panels = scratch(&mut local.keys, length.next_multiple_of(PANEL) * size);
        let value_panels = scratch(&mut local.values, size.next_multiple_of(PANEL) * length);
        for position in 0..length {
            for dimension in 0..size {
                let at = position * width + dimension;
                key_panels[(position / PANEL * size + dimension) * PANEL + position % PANEL] =
                    keys[at].to_le_bytes();
                value_panels[(dimension / PANEL * length + position) * PANEL + dimension % PANEL] =
                    values[at].to_le_bytes();
            }
        }
    }

    /// Gives `finish` each query's weighted values, and what they must be multiplied by.
    fn attend(
        &self,
        queries: &[f32],
        rows: usize,
        local: &mut Scratch,
        finish: impl Fn(usize, &[f32], f32),
    ) {
        let Self { size, width, length, .. } = *self;
        let [score_stride, sum_stride] = [length, size].map(|count| count.next_multiple_of(PANEL));
        let scores = scratch(&mut local.scores, rows * score_stride);
        self.multiply(&local.keys, size, (queries, width), scores, score_stride);

        let (scale, mut totals) = (1.0 / (size as f32).sqrt(), [0.0; BAND]);
        for (scores, total) in scores.chunks_exact_mut(score_stride).zip(&mut totals) {
            for score in &mut scores[..length] {
                *score *= scale;
            }
            (_, *total) = self.cpu.run(Exponentiate(&mut scores[..length]));
        }
        let sums = scratch(&mut local.sums, rows * sum_stride);
        self.multiply(&local.values, length, (scores, score_stride), sums, sum_stride);
        for (row, sums) in sums.chunks_exact(sum_stride).enumerate() {
            finish(row, sums, 1.0 / totals[row]);
        }
    }

    fn multiply(
        &self,
        panels: &[[u8; 4]],
        depth: usize,
        (inputs, input_stride): (&[f32], usize),
        out: &mut [f32],
        out_stride: usize,
    ) {
        let rows = out.len() / out_stride;
        for first in (0..out_stride).step_by(PANEL) {
            let panel = panels[first * depth..].as_flattened();
            self.cpu.run(FloatProduct {
                dtype: DType::F32,
                panel,
                upcoming: panel.as_ptr(),
                depth,
                rows,
                inputs,
                input_stride,
                out: &mut out[first..],
                out_stride,
                resume: false,
            });
        }
    }
}
