//! A scan over a strip of one head's matrix: `[key dimension][32 value dimensions]`, which stays in
//! the first-level cache. Each lane is one value dimension, and no lane meets another.
//!
//! A row makes one pass over the strip. It updates each line, and adds it by fused multiply-adds to
//! its own output and to what the next row's key recalls.

use super::states::OperationStates;
use crate::kernels::{exp, sigmoid};
use crate::panels::PANEL;
use crate::shared::SharedSlice;
use crate::simd::{Kernel, Simd, prefetch};
use penstock_backend::graph::{Scan, ScanRule};
use penstock_backend::{Chunk, StateId};

/// The width of a strip in the narrowest vectors.
const MOST_VECTORS: usize = PANEL / 4;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Line([f32; PANEL]);

/// What one row does to one head.
#[derive(Clone, Copy, Default)]
pub struct Factors {
    decay: f32,
    /// Multiplies the update.
    gain: f32,
}

impl Factors {
    pub fn new(shape: &Scan, head: usize, step: f32, strength: Option<f32>) -> Self {
        // Beyond 20, softplus rounds to its argument.
        let mut time = if step > 20.0 { step } else { libm::log1pf(exp(step)) };
        if let ScanRule::Mamba { step_limits: [least, most], .. } = shape.rule {
            time = time.clamp(least, most);
        }
        Self { decay: exp(time * shape.rates[head]), gain: strength.map_or(time, sigmoid) }
    }
}

/// The value dimensions from `first` of one head, for all rows of one chunk.
pub struct ScanStrip<'a> {
    pub shape: &'a Scan,
    pub head: usize,
    pub first: usize,
    pub chunk: &'a Chunk,
    pub first_row: usize,
    pub states: &'a OperationStates<'a>,
    pub strip: &'a mut [Line],
    pub inputs: [&'a [f32]; 3],
    pub factors: &'a [Factors],
    pub out: &'a SharedSlice<'a, f32>,
}

impl Kernel for ScanStrip<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let Self { shape, head, chunk, first_row, inputs: [queries, keys, values], .. } = self;
        let Scan { heads, key_heads, key_size, value_size, .. } = *shape;
        let (key_head, lanes) = (shape.key_head(head), self.lanes());
        let key_start = |row: usize| (row * key_heads + key_head) * key_size;
        let end = first_row + chunk.rows.len();
        let mut upcoming = self.load();
        let mut saves = chunk.saves.iter().peekable();
        let mut recalled = Line::default();
        if matches!(shape.rule, ScanRule::Delta { .. }) {
            recalled = recall(simd, self.strip, &keys[key_start(first_row)..][..key_size]);
        }

        for row in first_row..end {
            let start = (row * heads + head) * value_size + self.first;
            for ahead in (0..key_size).step_by(16) {
                prefetch(queries.as_ptr().wrapping_add(key_start(row + 1) + ahead).cast());
                prefetch(keys.as_ptr().wrapping_add(key_start(row + 2) + ahead).cast());
            }
            for ahead in [0, 16, PANEL - 1] {
                prefetch(values.as_ptr().wrapping_add(start + heads * value_size + ahead).cast());
            }
            let Factors { decay, gain } = self.factors[row * heads + head];
            let (value, mut update) = (padded(&values[start..][..lanes]), Line::default());
            let pass = Pass {
                decay,
                query: &queries[key_start(row)..][..key_size],
                key: &keys[key_start(row)..][..key_size],
                next_key: &keys[key_start((row + 1).min(end - 1))..][..key_size],
                upcoming,
            };
            let mut result;
            if let ScanRule::Mamba { skips, .. } = &shape.rule {
                for i in 0..PANEL {
                    update.0[i] = gain * value.0[i];
                }
                [result, _] = pass.run::<S, false>(simd, self.strip, &update);
                for i in 0..PANEL {
                    result.0[i] = value.0[i].mul_add(skips[head], result.0[i]);
                }
            } else {
                for i in 0..PANEL {
                    update.0[i] = gain * recalled.0[i].mul_add(-decay, value.0[i]);
                }
                [result, recalled] = pass.run::<S, true>(simd, self.strip, &update);
            }
            // SAFETY: no other task has this row and these dimensions of this head.
            let out = unsafe { self.out.part(start, lanes) };
            match out.first_chunk_mut() {
                Some(whole) => *whole = result.0,
                None => out.copy_from_slice(&result.0[..lanes]),
            }
            while let Some(save) = saves.next_if(|save| first_row + save.rows == row + 1) {
                self.save(save.to);
            }
            upcoming = self.strip.as_ptr().cast();
        }
    }
}

impl ScanStrip<'_> {
    #[inline(always)]
    fn lanes(&self) -> usize {
        PANEL.min(self.shape.value_size - self.first)
    }

    /// Where a line lies in the operation's state.
    #[inline(always)]
    fn place(&self, line: usize) -> usize {
        (self.head * self.shape.key_size + line) * self.shape.value_size + self.first
    }

    /// Returns the memory to fetch meanwhile. A head's strips share out the next head, so that the
    /// state is read from memory in one stream.
    #[inline(always)]
    fn load(&mut self) -> *const u8 {
        let Some(state) = self.chunk.state else {
            self.strip.fill(Line::default());
            return self.strip.as_ptr().cast();
        };
        let (states, lanes, depth) = (self.states, self.lanes(), self.strip.len());
        // SAFETY: only this chunk may save to its state, and only this task has this strip.
        unsafe {
            for line in 0..depth {
                self.strip[line] = padded(states.read(state, self.place(line), lanes));
            }
            let next_head = states.read(state, self.place(depth) - self.first, 0).as_ptr();
            next_head.wrapping_add(self.first * depth).cast()
        }
    }

    #[inline(always)]
    fn save(&self, to: StateId) {
        let lanes = self.lanes();
        for (line, Line(numbers)) in self.strip.iter().enumerate() {
            // SAFETY: no other chunk names this place, and only this task has this strip.
            unsafe {
                // A copy of a known size needs no call.
                if lanes == PANEL {
                    self.states.write(to, self.place(line), numbers);
                } else {
                    self.states.write(to, self.place(line), &numbers[..lanes]);
                }
            }
        }
    }
}

#[inline(always)]
fn padded(numbers: &[f32]) -> Line {
    if let Some(whole) = numbers.first_chunk() {
        return Line(*whole);
    }
    let mut line = Line::default();
    line.0[..numbers.len()].copy_from_slice(numbers);
    line
}

impl Line {
    #[inline(always)]
    fn get<S: Simd>(&self, simd: S, vector: usize) -> S::Floats {
        // SAFETY: the slice is one vector long.
        unsafe { simd.load_f32(self.0[vector * S::LANES..][..S::LANES].as_ptr().cast()) }
    }

    #[inline(always)]
    fn set<S: Simd>(&mut self, simd: S, vector: usize, floats: S::Floats) {
        // SAFETY: the slice is one vector long.
        unsafe { simd.store(self.0[vector * S::LANES..][..S::LANES].as_mut_ptr(), floats) }
    }

    #[inline(always)]
    fn of<S: Simd>(simd: S, vectors: [S::Floats; MOST_VECTORS]) -> Self {
        let mut line = Self::default();
        for v in 0..PANEL / S::LANES {
            line.set(simd, v, vectors[v]);
        }
        line
    }
}

/// `key · S`, for a chunk's first row.
#[inline(always)]
fn recall<S: Simd>(simd: S, strip: &[Line], key: &[f32]) -> Line {
    let mut sums = [simd.splat(0.0); MOST_VECTORS];
    for (line, &key) in strip.iter().zip(key) {
        for v in 0..PANEL / S::LANES {
            sums[v] = simd.mul_add(line.get(simd, v), simd.splat(key), sums[v]);
        }
    }
    Line::of(simd, sums)
}

struct Pass<'a> {
    decay: f32,
    query: &'a [f32],
    key: &'a [f32],
    next_key: &'a [f32],
    /// As many lines as the strip has are fetched from here.
    upcoming: *const u8,
}

impl Pass<'_> {
    /// Returns `query · S` and, if it `RECALLS`, `next_key · S`.
    #[inline(always)]
    fn run<S: Simd, const RECALLS: bool>(
        &self,
        simd: S,
        strip: &mut [Line],
        update: &Line,
    ) -> [Line; 2] {
        let decay = simd.splat(self.decay);
        let [mut out, mut recalled] = [[simd.splat(0.0); MOST_VECTORS]; 2];
        let strip = &mut strip[..self.key.len()];
        let (queries, next_keys) = (&self.query[..strip.len()], &self.next_key[..strip.len()]);
        for i in 0..strip.len() {
            let upcoming = self.upcoming.wrapping_add(i * size_of::<Line>());
            prefetch(upcoming);
            prefetch(upcoming.wrapping_add(64));
            // Read before the stores, which the compiler would otherwise make it read again after.
            let (key, query, next_key) =
                (simd.splat(self.key[i]), simd.splat(queries[i]), simd.splat(next_keys[i]));
            for v in 0..PANEL / S::LANES {
                let decayed = simd.mul(strip[i].get(simd, v), decay);
                let numbers = simd.mul_add(update.get(simd, v), key, decayed);
                strip[i].set(simd, v, numbers);
                out[v] = simd.mul_add(numbers, query, out[v]);
                if RECALLS {
                    recalled[v] = simd.mul_add(numbers, next_key, recalled[v]);
                }
            }
        }
        [Line::of(simd, out), Line::of(simd, recalled)]
    }
}
