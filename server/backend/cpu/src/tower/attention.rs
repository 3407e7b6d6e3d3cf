//! Attention of each patch to all of them.
//!
//! Queries are the panels here, so that each lane is one query and no head is padded, whatever its
//! size. Keys are cut at multiples of [`SEGMENT`], and a running softmax takes the parts in order.
//!
//! For each KV head, keys are `[row][dimension]`, and values `[segment][dimension][row]`.

use std::f32::consts::LOG2_E;
use std::ops::Range;

use super::activations::{Activations, SEGMENT};
use crate::kernels::{ExtendSoftmax, FloatProduct, Lanes, Softmax};
use crate::panels::PANEL;
use crate::pool::Pool;
use crate::rope::Rotations;
use crate::shared::{SharedSlice, scratch};
use crate::simd::Cpu;
use penstock_backend::graph::TwoWayAttention;
use penstock_backend::{DType, Patches};

/// Panels of queries that share one pass over the keys.
const PANELS: usize = 2;
const TASK_QUERIES: usize = PANELS * PANEL;
/// Rows that one task stores. Their values fill a cache line.
const STORED_ROWS: usize = 16;

#[derive(Clone, Default)]
#[repr(C, align(64))]
struct Line(Lanes);

/// Attention is cut into tasks, each for some queries of one head.
pub fn tasks(shape: &TwoWayAttention, rows: usize) -> usize {
    shape.heads * rows.div_ceil(TASK_QUERIES)
}

/// How many queries, counted over all heads, come before a task.
pub fn queries_before(task: usize, rows: usize) -> usize {
    let in_head = rows.div_ceil(TASK_QUERIES);
    task / in_head * rows + task % in_head * TASK_QUERIES
}

pub struct Attender {
    cpu: Cpu,
    /// For each thread.
    scratch: Vec<Vec<Line>>,
}

impl Attender {
    pub fn new(cpu: Cpu, threads: usize) -> Self {
        Self { cpu, scratch: vec![Vec::new(); threads] }
    }

    /// Carries out `tasks`. Each result takes the place of its query.
    pub fn attend(
        &mut self,
        pool: &mut Pool,
        shape: &TwoWayAttention,
        tasks: Range<usize>,
        activations: &mut Activations,
    ) {
        let (cpu, size, rows, stride) =
            (self.cpu, shape.head_size, activations.rows, activations.widths.carried);
        let head_numbers = activations.padded_rows() * size;
        let [carried, keys, values] = activations.parts();
        let (carried, keys, values) = (SharedSlice::new(carried), &*keys, &*values);
        pool.each_with(tasks.len(), &mut self.scratch, |lines, task| {
            let before = queries_before(tasks.start + task, rows);
            let (head, first) = (before / rows, before % rows);
            let count = TASK_QUERIES.min(rows - first);
            // SAFETY: no other task has these rows and this head.
            let own = |query| unsafe { carried.part((first + query) * stride + head * size, size) };

            let numbers = count.div_ceil(PANEL) * size;
            let (scores, rest) =
                as_lanes(scratch(lines, SEGMENT + 2 * numbers)).split_at_mut(SEGMENT);
            rest.fill([0.0; PANEL]);
            let (queries, sums) = rest.split_at_mut(numbers);
            for query in 0..count {
                for (line, number) in queries[query / PANEL * size..].iter_mut().zip(own(query)) {
                    line[query % PANEL] = *number * (shape.scale * LOG2_E);
                }
            }

            let start = head / (shape.heads / shape.kv_heads) * head_numbers;
            let mut softmaxes = [Softmax::default(); PANELS];
            for first_key in (0..rows).step_by(SEGMENT) {
                let scores = &mut scores[..SEGMENT.min(rows - first_key)];
                let [keys, values] = [keys, values].map(|all| &all[start + first_key * size..]);
                let panels = queries.chunks(size).zip(sums.chunks_mut(size));
                for ((queries, sums), softmax) in panels.zip(&mut softmaxes) {
                    multiply(cpu, queries, (keys, size), scores, false);
                    cpu.run(ExtendSoftmax { softmax, scores, sums });
                    multiply(cpu, scores, (values, SEGMENT), sums, true);
                }
            }

            for query in 0..count {
                let scale = 1.0 / softmaxes[query / PANEL].totals[query % PANEL];
                for (line, number) in sums[query / PANEL * size..].iter().zip(own(query)) {
                    *number = line[query % PANEL] * scale;
                }
            }
        });
    }
}

/// Keeps the queries, keys and values of the rows in `band`, rotated.
pub fn store(
    pool: &mut Pool,
    (shape, patches): (&TwoWayAttention, &dyn Patches),
    band: Range<usize>,
    [query, key, value]: [&[f32]; 3],
    activations: &mut Activations,
) {
    let TwoWayAttention { heads, kv_heads, head_size: size, .. } = *shape;
    let (stride, head_numbers) = (activations.widths.carried, activations.padded_rows() * size);
    let [carried, keys, values] = activations.parts().map(SharedSlice::new);
    pool.each(band.len().div_ceil(STORED_ROWS), |task| {
        let first = band.start + task * STORED_ROWS;
        let rows = first..band.end.min(first + STORED_ROWS);
        let mut rotations = Rotations::new(shape.rope.clone());
        rotations.prepare_at(rows.clone().map(|row| patches.place(row)));
        let of = |heads: usize, row: usize, head: usize| {
            let start = ((row - band.start) * heads + head) * size;
            start..start + size
        };
        for (row, head) in rows.clone().flat_map(|row| (0..heads).map(move |head| (row, head))) {
            // SAFETY: no other task has this row.
            let out = unsafe { carried.part(row * stride + head * size, size) };
            rotations.rotate(row - first, &query[of(heads, row, head)], out);
        }
        for (head, row) in (0..kv_heads).flat_map(|head| rows.clone().map(move |row| (head, row))) {
            // SAFETY: as above.
            let out = unsafe { keys.part(head * head_numbers + row * size, size) };
            rotations.rotate(row - first, &key[of(kv_heads, row, head)], out);
            let start = head * head_numbers + row / SEGMENT * SEGMENT * size + row % SEGMENT;
            for (dimension, &number) in value[of(kv_heads, row, head)].iter().enumerate() {
                // SAFETY: as above.
                unsafe { values.part(start + dimension * SEGMENT, 1)[0] = number };
            }
        }
    });
}

fn as_lanes(lines: &mut [Line]) -> &mut [Lanes] {
    const { assert!(size_of::<Line>() == size_of::<Lanes>()) };
    // SAFETY: a line is its lanes, with no padding.
    unsafe { std::slice::from_raw_parts_mut(lines.as_mut_ptr().cast(), lines.len()) }
}

/// Each row of `inputs` times `panel` gives one item of `out`.
fn multiply(
    cpu: Cpu,
    panel: &[Lanes],
    (inputs, input_stride): (&[f32], usize),
    out: &mut [Lanes],
    resume: bool,
) {
    // SAFETY: a float is four bytes, and bytes need no alignment.
    let bytes = unsafe { panel.align_to() }.1;
    cpu.run(FloatProduct {
        dtype: DType::F32,
        panel: bytes,
        upcoming: bytes.as_ptr(),
        depth: panel.len(),
        rows: out.len(),
        inputs,
        input_stride,
        out: out.as_flattened_mut(),
        out_stride: PANEL,
        resume,
    });
}
