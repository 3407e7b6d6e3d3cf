//! Where a step's values lie. A buffer grows to the largest value that it has held.

use std::mem::take;
use std::ops::Range;

use super::kernels::add;
use super::memory::Floats;
use penstock_backend::graph::{Merging, Op};
use penstock_backend::{Batch, Graph, StepLimits, Want};

/// The buffer that holds a value, and the width of its rows.
#[derive(Clone, Copy)]
pub struct Slot {
    pub buffer: usize,
    pub width: usize,
}

/// The buffer for each value's id, and how many there are. A value takes over the free buffer that
/// is nearest to its width, so that layers of different kinds share their memory.
pub fn assign(graph: &Graph) -> (Vec<usize>, usize) {
    let last_uses = graph.last_uses();
    let mut buffer_of = vec![None; last_uses.len()];
    // Each buffer's width, and the last operation that uses it.
    let mut buffers: Vec<[usize; 2]> = Vec::new();
    for (index, op) in graph.ops().iter().enumerate() {
        for value in op.values() {
            buffer_of[value.id()].get_or_insert_with(|| {
                let free = (0..buffers.len()).filter(|&it| buffers[it][1] < index);
                let misfit = |width: usize| (width < value.width(), width.abs_diff(value.width()));
                let buffer = free.min_by_key(|&it| misfit(buffers[it][0])).unwrap_or(buffers.len());
                buffers.resize(buffers.len().max(buffer + 1), [0; 2]);
                buffers[buffer] = [buffers[buffer][0].max(value.width()), last_uses[value.id()]];
                buffer
            });
        }
    }
    (buffer_of.into_iter().map(Option::unwrap_or_default).collect(), buffers.len())
}

/// How many floats each buffer grows to, in steps within `limits`.
pub fn sizes(graph: &Graph, limits: StepLimits) -> Vec<usize> {
    let (buffer_of, count) = assign(graph);
    let narrows = |op: &Op| matches!(op, Op::KeepOutputRows { .. } | Op::ReadHidden { .. });
    let head = graph.ops().iter().rposition(narrows).unwrap_or(usize::MAX);
    let mut sizes = vec![0; count];
    let mut merged = None;
    for (index, op) in graph.ops().iter().enumerate() {
        let rows = if index > head { limits.logits } else { limits.rows };
        if let Op::Merge { rows: group, out, .. } = op {
            merged = Some((out.id(), rows / *group));
        }
        for value in op.values() {
            let rows = merged.filter(|&(first, _)| value.id() >= first).map_or(rows, |it| it.1);
            let size = &mut sizes[buffer_of[value.id()]];
            *size = rows.saturating_mul(value.width()).max(*size);
        }
    }
    sizes
}

/// The activations of the step in progress.
pub struct Buffers {
    all: Vec<Floats>,
    pub rows: usize,
    /// The rows that want their hidden state.
    pub hidden: Vec<f32>,
}

impl Buffers {
    pub fn new(count: usize) -> Self {
        Self { all: (0..count).map(|_| Floats::default()).collect(), rows: 0, hidden: Vec::new() }
    }

    pub fn read(&self, slot: Slot) -> &[f32] {
        &self.all[slot.buffer].all()[..self.rows * slot.width]
    }

    /// Lends out one buffer for writing, while the others stay readable.
    pub fn write(&mut self, slot: Slot, body: impl FnOnce(&Self, &mut [f32])) {
        let mut buffer = take(&mut self.all[slot.buffer]);
        body(self, buffer.first(self.rows * slot.width));
        self.all[slot.buffer] = buffer;
    }

    /// Likewise for several.
    pub fn write_all(&mut self, slots: &[Slot], body: impl FnOnce(&Self, Vec<&mut [f32]>)) {
        let mut taken: Vec<_> = slots.iter().map(|slot| take(&mut self.all[slot.buffer])).collect();
        let outs = slots.iter().zip(&mut taken);
        body(self, outs.map(|(slot, it)| it.first(self.rows * slot.width)).collect());
        for (slot, buffer) in slots.iter().zip(taken) {
            self.all[slot.buffer] = buffer;
        }
    }

    /// Keeps in `out` the rows of `input` whose item of `keeps` is true.
    pub fn keep_rows(&mut self, input: Slot, keeps: &[bool], out: Slot) {
        let kept = keeps.iter().filter(|keeps| **keeps).count();
        let mut buffer = take(&mut self.all[out.buffer]);
        let outs = buffer.first(kept * out.width).chunks_exact_mut(out.width);
        let rows = self.read(input).chunks_exact(input.width).zip(keeps).filter(|it| *it.1);
        rows.zip(outs).for_each(|((row, _), out)| out.copy_from_slice(row));
        (self.all[out.buffer], self.rows) = (buffer, kept);
    }

    /// Makes one row of `out` from each `rows` of `input` in turn.
    pub fn merge(&mut self, input: Slot, rows: usize, how: Merging, out: Slot) {
        let (mut buffer, merged) = (take(&mut self.all[out.buffer]), self.rows / rows);
        let outs = buffer.first(merged * out.width).chunks_exact_mut(out.width);
        for (group, out) in self.read(input).chunks_exact(rows * input.width).zip(outs) {
            let (first, rest) = group.split_at(out.len());
            out.copy_from_slice(first);
            if how == Merging::Mean {
                rest.chunks_exact(input.width).for_each(|row| add(out, row));
                for sum in out {
                    *sum *= 1.0 / rows as f32;
                }
            }
        }
        (self.all[out.buffer], self.rows) = (buffer, merged);
    }

    /// Fills `out` with one row of a gather.
    pub fn gather(
        &self,
        parts: &[(Slot, Range<usize>)],
        heads: usize,
        row: usize,
        mut out: &mut [f32],
    ) {
        for head in row * heads..(row + 1) * heads {
            for (slot, range) in parts {
                let part;
                (part, out) = out.split_at_mut(range.len());
                part.copy_from_slice(
                    &self.read(*slot)[head * (slot.width / heads)..][range.clone()],
                );
            }
        }
    }

    /// Sets aside the rows that want their hidden state, and keeps the others in `out`.
    pub fn read_hidden(&mut self, batch: &Batch, input: Slot, out: Slot) {
        let keeps: Vec<_> = batch.wants().map(|want| want != Want::Hidden).collect();
        let mut hidden = take(&mut self.hidden);
        hidden.clear();
        let rows = self.read(input).chunks_exact(input.width).zip(&keeps).filter(|it| !it.1);
        rows.for_each(|(row, _)| hidden.extend_from_slice(row));
        self.hidden = hidden;
        self.keep_rows(input, &keeps, out);
    }
}
