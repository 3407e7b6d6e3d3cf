//! The operations that carry a state from row to row.
//!
//! A task takes some numbers of one chunk's state through all of its rows. It copies them in at
//! the start and out at each save, so a save may replace the state that the chunk began with.

mod convolution;
mod scan;
mod states;

pub use self::convolution::Filter;
use self::convolution::{CHANNELS, Convolve};
use self::scan::{Factors, Line, ScanStrip};
use self::states::OperationStates;
pub use self::states::States;
use crate::panels::PANEL;
use crate::pool::Pool;
use crate::shared::{SharedSlice, scratch};
use crate::simd::Cpu;
use penstock_backend::graph::Scan;
use penstock_backend::{Batch, Chunk};

#[derive(Clone, Default)]
struct Scratch {
    history: Vec<f32>,
    strip: Vec<Line>,
}

pub struct Recurrence {
    cpu: Cpu,
    scratch: Vec<Scratch>,
    /// `[row][head]`.
    factors: Vec<Factors>,
}

/// The rows of a scan's inputs.
pub struct ScanInputs<'a> {
    pub query_key_value: [&'a [f32]; 3],
    pub steps: &'a [f32],
    /// Empty unless the rule has them.
    pub strengths: &'a [f32],
}

impl Recurrence {
    pub fn new(cpu: Cpu, threads: usize) -> Self {
        Self { cpu, scratch: vec![Scratch::default(); threads], factors: Vec::new() }
    }

    pub fn convolve(
        &mut self,
        pool: &mut Pool,
        (batch, states): (&Batch, &OperationStates),
        filter: &Filter,
        input: &[f32],
        out: &mut [f32],
    ) {
        let (cpu, chunks, out) = (self.cpu, chunks_with_rows(batch), &SharedSlice::new(out));
        let runs = filter.channels().div_ceil(CHANNELS);
        pool.each_with(chunks.len() * runs, &mut self.scratch, |Scratch { history, .. }, task| {
            let ((first_row, chunk), first) = (chunks[task / runs], task % runs * CHANNELS);
            cpu.run(Convolve { filter, first, chunk, first_row, states, history, input, out });
        });
    }

    pub fn scan(
        &mut self,
        pool: &mut Pool,
        (batch, states): (&Batch, &OperationStates),
        shape: &Scan,
        &ScanInputs { query_key_value: inputs, steps, strengths }: &ScanInputs,
        out: &mut [f32],
    ) {
        let (cpu, chunks, out) = (self.cpu, chunks_with_rows(batch), &SharedSlice::new(out));
        let factors = scratch(&mut self.factors, steps.len());
        pool.each_part(factors, shape.heads, |row, factors| {
            for (head, factors) in factors.iter_mut().enumerate() {
                let at = row * shape.heads + head;
                *factors = Factors::new(shape, head, steps[at], strengths.get(at).copied());
            }
        });
        let (factors, strips) = (&*factors, shape.value_size.div_ceil(PANEL));
        let tasks = chunks.len() * shape.heads * strips;
        pool.each_with(tasks, &mut self.scratch, |local, task| {
            let (first_row, chunk) = chunks[task / strips / shape.heads];
            cpu.run(ScanStrip {
                shape,
                head: task / strips % shape.heads,
                first: task % strips * PANEL,
                chunk,
                first_row,
                states,
                strip: scratch(&mut local.strip, shape.key_size),
                inputs,
                factors,
                out,
            });
        });
    }
}

/// Each with the place of its first row in the step.
fn chunks_with_rows(batch: &Batch) -> Vec<(usize, &Chunk)> {
    let chunks = batch.chunks.iter().filter(|chunk| !chunk.rows.is_empty());
    let placed = chunks.scan(0, |next, chunk| {
        *next += chunk.rows.len();
        Some((*next - chunk.rows.len(), chunk))
    });
    placed.collect()
}
