//! An encoder's operations that span rows. Each chunk is one whole sequence.
//!
//! Attention packs the keys and values into float panels, as the KV cache lays them out, and takes
//! one softmax over all that a query sees. No sum reaches outside the chunk.

use std::ops::Range;

use super::kernels::{Exponentiate, FloatProduct};
use super::panels::PANEL;
use super::pool::Pool;
use super::rope::Rotations;
use super::shared::{SharedSlice, scratch};
use super::simd::Cpu;
use penstock_backend::graph::TwoWayAttention;
use penstock_backend::{Batch, DType, Tensor};

/// Queries that share one pass over the keys.
const BAND: usize = 24;
/// Queries in one task, so that a long text with few heads still has work for every thread.
const RUN: usize = 4 * BAND;
/// Keeps the rows of a long text's scores in different sets of the processor's cache.
const STAGGER: usize = 16;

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
    turned: Vec<f32>,
    scores: Vec<f32>,
    sums: Vec<f32>,
}

pub struct TwoWayAttender {
    cpu: Cpu,
    scratch: Vec<Scratch>,
    /// For each sequence and KV head: the keys as `[32 positions at a time][dimension][32 positions]`,
    /// then the values as `[32 dimensions at a time][position][32 dimensions]`.
    panels: Vec<[u8; 4]>,
    /// Each with the lengths of the sequences that it was last prepared for.
    rotations: Vec<(Rotations, Vec<usize>)>,
}

#[derive(Clone, Copy)]
struct Sequence {
    first_row: usize,
    length: usize,
    /// Where its panels start, and how many numbers one head's keys and values take.
    start: usize,
    keys: usize,
    values: usize,
}

impl Sequence {
    fn all(batch: &Batch, shape: &TwoWayAttention) -> Vec<Self> {
        let (mut first_row, mut start) = (0, 0);
        let place = |length: usize| {
            let keys = length.next_multiple_of(PANEL) * shape.head_size;
            let values = shape.head_size.next_multiple_of(PANEL) * length;
            let sequence = Self { first_row, length, start, keys, values };
            (first_row, start) = (first_row + length, sequence.start_of(shape.kv_heads));
            sequence
        };
        batch.chunks.iter().map(|chunk| chunk.rows.len()).filter(|&it| it > 0).map(place).collect()
    }

    fn start_of(&self, kv_head: usize) -> usize {
        self.start + kv_head * (self.keys + self.values)
    }
}

impl TwoWayAttender {
    pub fn new(cpu: Cpu, threads: usize) -> Self {
        let scratch = vec![Scratch::default(); threads];
        Self { cpu, scratch, panels: Vec::new(), rotations: Vec::new() }
    }

    pub fn run(
        &mut self,
        pool: &mut Pool,
        batch: &Batch,
        inputs: [&[f32]; 3],
        shape: &TwoWayAttention,
        out: &mut [f32],
    ) {
        let TwoWayAttention { heads, kv_heads, head_size: size, .. } = *shape;
        let (sequences, rope) = (Sequence::all(batch, shape), self.prepare_rope(batch, shape));
        let bias = shape.bias.as_ref().map(Tensor::to_f32).unwrap_or_default();
        let rotations = &self.rotations[rope].0;
        let layer = Layer { cpu: self.cpu, shape, inputs, rotations, bias };

        let numbers = sequences.last().map_or(0, |last| last.start_of(kv_heads));
        let panels = SharedSlice::new(scratch(&mut self.panels, numbers));
        pool.each_with(sequences.len() * kv_heads, &mut self.scratch, |local, task| {
            let (sequence, head) = (&sequences[task / kv_heads], task % kv_heads);
            // SAFETY: no other task has this sequence and this head.
            let own =
                unsafe { panels.part(sequence.start_of(head), sequence.keys + sequence.values) };
            layer.pack(sequence, head, own, scratch(&mut local.turned, size));
        });

        let mut tasks = Vec::new();
        for (sequence, head) in sequences.iter().flat_map(|it| (0..heads).map(move |at| (it, at))) {
            tasks.extend((0..sequence.length).step_by(RUN).map(|first| (sequence, head, first)));
        }
        let (panels, out) = (&self.panels, SharedSlice::new(out));
        pool.each_with(tasks.len(), &mut self.scratch, |local, task| {
            let (sequence, head, first) = tasks[task];
            let panels = &panels[sequence.start_of(head / (heads / kv_heads))..];
            for first in (first..sequence.length.min(first + RUN)).step_by(BAND) {
                let band = first..sequence.length.min(first + BAND);
                layer.attend((sequence, head), panels, band, local, |position, sums, scale| {
                    let start = ((sequence.first_row + position) * heads + head) * size;
                    // SAFETY: no other task has this row and this head.
                    let out = unsafe { out.part(start, size) };
                    out.iter_mut().zip(sums).for_each(|(out, sum)| *out = sum * scale);
                });
            }
        });
    }

    /// Returns its place in `rotations`. Layers that share it compute it once.
    fn prepare_rope(&mut self, batch: &Batch, shape: &TwoWayAttention) -> usize {
        let known = self.rotations.iter().position(|(known, _)| known.is_for(&shape.rope));
        let index = known.unwrap_or_else(|| {
            self.rotations.push((Rotations::new(shape.rope.clone()), Vec::new()));
            self.rotations.len() - 1
        });
        let lengths: Vec<_> = batch.chunks.iter().map(|chunk| chunk.rows.len()).collect();
        let (rotations, prepared) = &mut self.rotations[index];
        if *prepared != lengths {
            rotations.prepare(batch);
            *prepared = lengths;
        }
        index
    }
}

struct Layer<'a> {
    cpu: Cpu,
    shape: &'a TwoWayAttention,
    inputs: [&'a [f32]; 3],
    rotations: &'a Rotations,
    bias: Vec<f32>,
}

impl Layer<'_> {
    fn pack(&self, sequence: &Sequence, head: usize, panels: &mut [[u8; 4]], key: &mut [f32]) {
        let ([_, keys, values], size, length) = (self.inputs, key.len(), sequence.length);
        let (key_panels, value_panels) = panels.split_at_mut(sequence.keys);
        for (position, row) in (sequence.first_row..).take(length).enumerate() {
            let start = (row * self.shape.kv_heads + head) * size;
            self.rotations.rotate(row, &keys[start..][..size], key);
            for dimension in 0..size {
                key_panels[(position / PANEL * size + dimension) * PANEL + position % PANEL] =
                    key[dimension].to_le_bytes();
                value_panels[(dimension / PANEL * length + position) * PANEL + dimension % PANEL] =
                    values[start + dimension].to_le_bytes();
            }
        }
    }

    /// Gives `finish` each query's weighted values, and what they must be multiplied by.
    fn attend(
        &self,
        (sequence, head): (&Sequence, usize),
        panels: &[[u8; 4]],
        band: Range<usize>,
        local: &mut Scratch,
        finish: impl Fn(usize, &[f32], f32),
    ) {
        let (shape, size, rows) = (self.shape, self.shape.head_size, band.len());
        let queries = scratch(&mut local.turned, rows * size);
        for (row, out) in (sequence.first_row + band.start..).zip(queries.chunks_exact_mut(size)) {
            let query = &self.inputs[0][(row * shape.heads + head) * size..][..size];
            self.rotations.rotate(row, query, out);
        }

        let seen = |position| shape.seen(position, sequence.length);
        let first = seen(band.start).start / PANEL * PANEL;
        let keys = seen(band.end - 1).end - first;
        let stride = keys.next_multiple_of(PANEL) + STAGGER;
        let scores = scratch(&mut local.scores, rows * stride);
        for at in (0..keys).step_by(PANEL) {
            let panel = &panels[(first + at) * size..];
            self.multiply(panel, [rows, size], (queries, size), (&mut scores[at..], stride));
        }

        let mut totals = [0.0; BAND];
        for (row, scores) in scores.chunks_exact_mut(stride).enumerate() {
            let Range { start, end } = seen(band.start + row);
            scores[..start - first].fill(0.0);
            scores[end - first..].fill(0.0);
            let scores = &mut scores[start - first..end - first];
            totals[row] = self.weigh(scores, head, band.start + row - start);
        }

        let width = size.next_multiple_of(PANEL);
        let sums = scratch(&mut local.sums, rows * width);
        for at in (0..size).step_by(PANEL) {
            let panel = &panels[sequence.keys + at * sequence.length + first * PANEL..];
            self.multiply(panel, [rows, keys], (scores, stride), (&mut sums[at..], width));
        }
        for (row, sums) in sums.chunks_exact(width).enumerate() {
            finish(band.start + row, sums, 1.0 / totals[row]);
        }
    }

    /// Turns one query's products into weights, and returns their sum. Its own key is at `own`.
    fn weigh(&self, scores: &mut [f32], head: usize, own: usize) -> f32 {
        for score in &mut *scores {
            *score *= self.shape.scale;
        }
        if let Some(columns) = self.shape.bias.as_ref().map(Tensor::columns) {
            let bias = &self.bias[head * columns..][..columns];
            for (key, score) in scores.iter_mut().enumerate() {
                *score += bias[(key + columns / 2).saturating_sub(own).min(columns - 1)];
            }
        }
        self.cpu.run(Exponentiate(scores)).1
    }

    fn multiply(
        &self,
        panel: &[[u8; 4]],
        [rows, depth]: [usize; 2],
        (inputs, input_stride): (&[f32], usize),
        (out, out_stride): (&mut [f32], usize),
    ) {
        let panel = panel.as_flattened();
        self.cpu.run(FloatProduct {
            dtype: DType::F32,
            panel,
            upcoming: panel.as_ptr(),
            depth,
            rows,
            inputs,
            input_stride,
            out,
            out_stride,
            resume: false,
        });
    }
}
