//! Products in 16-bit integers, of which x86 multiplies up to twice as many as floats in a cycle.
//!
//! Inputs and weights alike have a scale for each stretch of 256 columns. It holds the Euclidean
//! length of the codes below `sqrt(2^31)`, so by Cauchy and Schwarz no sum of their products leaves
//! 32 bits. That leaves a number about as exact as an F16. Stretch after stretch, each output takes
//! `sum * (weight scale * input scale)` by one fused multiply-add.
//!
//! A panel has this for each stretch, whose columns are padded with zeros to a multiple of 8:
//!
//! ```text
//! scales [32 rows], codes [pair of columns][32 rows][2]
//! ```

use super::rowwise::{ROUNDER, larger, reduce};
use super::run_tiles;
use crate::panels::{GROUP_BYTES, PANEL};
use crate::simd::{Cpu, Kernel, Simd, Tile, prefetch};
use penstock_backend::Tensor;

/// Changing it changes the bits.
const COLUMNS: usize = 256;
/// Rounding adds at most 8, and `sqrt(2^31)` is over 46,340.
const LENGTH: f32 = 46_300.0;
/// Pairs of columns in one turn of the inner loop.
const UNROLLED: usize = 4;
const STRETCH_BYTES: usize = (1 + COLUMNS / 2) * GROUP_BYTES;

/// One stretch of one row.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FixedStretch {
    codes: [i16; COLUMNS],
    scale: f32,
}

impl Default for FixedStretch {
    fn default() -> Self {
        Self { codes: [0; COLUMNS], scale: 0.0 }
    }
}

impl FixedStretch {
    pub const COLUMNS: usize = COLUMNS;

    /// The codes `2 * index` and `2 * index + 1`, as one lane.
    #[inline(always)]
    fn pair(&self, index: usize) -> i32 {
        let codes = &self.codes.as_chunks::<2>().0[index];
        // SAFETY: the array is four bytes long.
        unsafe { codes.as_ptr().cast::<i32>().read_unaligned() }
    }
}

/// Up to one stretch. The codes beyond `values` stay as they were.
pub struct ToFixed<'a> {
    pub values: &'a [f32],
    pub out: &'a mut FixedStretch,
}

impl Kernel for ToFixed<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let squares = reduce(self.values, 0.0, |sum, x| x.mul_add(x, sum), |a, b| a + b);
        // Sizes are in the order of their bits, and integers may be compared in any order.
        let largest = self.values.iter().fold(0, |most, x| x.abs().to_bits().max(most));
        let scale = larger(squares.sqrt() / LENGTH, f32::from_bits(largest) / f32::from(i16::MAX));
        let inverse = if scale >= f32::MIN_POSITIVE { 1.0 / scale } else { 0.0 };
        for (code, value) in self.out.codes.iter_mut().zip(self.values) {
            *code = value.mul_add(inverse, ROUNDER).to_bits() as i16;
        }
        self.out.scale = scale;
    }
}

pub fn fixed_panel_bytes(columns: usize) -> usize {
    (columns.div_ceil(COLUMNS) + columns.next_multiple_of(2 * UNROLLED) / 2) * GROUP_BYTES
}

/// Fills panel `index` of a tensor of any type. It starts as zeros.
pub fn pack_fixed(cpu: Cpu, tensor: &Tensor, index: usize, panel: &mut [u8]) {
    let mut values = vec![0.0; tensor.columns()];
    for (lane, row) in (index * PANEL..tensor.rows()).take(PANEL).enumerate() {
        tensor.decode_row(row, &mut values);
        for (values, packed) in values.chunks(COLUMNS).zip(panel.chunks_mut(STRETCH_BYTES)) {
            let mut stretch = FixedStretch::default();
            cpu.run(ToFixed { values, out: &mut stretch });
            let lines = packed.as_chunks_mut::<4>().0.as_chunks_mut::<PANEL>().0;
            lines[0][lane] = stretch.scale.to_le_bytes();
            for (pair, line) in lines[1..].iter_mut().enumerate() {
                line[lane] = stretch.pair(pair).to_le_bytes();
            }
        }
    }
}

pub struct FixedProduct<'a> {
    pub panel: &'a [u8],
    /// `[stretch][row]`, from the first row of `out`.
    pub inputs: &'a [FixedStretch],
    /// The rows in each stretch of `inputs`.
    pub input_stride: usize,
    /// One item for each input row.
    pub out: &'a mut [[f32; PANEL]],
}

impl Kernel for FixedProduct<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let rows = self.out.len();
        self.out.fill([0.0; PANEL]);
        // A stretch of weights stays in the first-level cache while every row passes.
        for (index, weights) in self.panel.chunks(STRETCH_BYTES).enumerate() {
            let inputs = &self.inputs[index * self.input_stride..];
            let lines_per_row = (STRETCH_BYTES / 64).div_ceil(rows);
            run_tiles(simd, Tiles { weights, inputs, out: self.out, lines_per_row }, rows);
        }
    }
}

struct Tiles<'a> {
    weights: &'a [u8],
    inputs: &'a [FixedStretch],
    out: &'a mut [[f32; PANEL]],
    /// How much of the next stretch to fetch for each row.
    lines_per_row: usize,
}

impl Tile for Tiles<'_> {
    const QUANTIZED: bool = true;

    #[inline(always)]
    fn run<S: Simd, const V: usize, const T: usize>(&mut self, simd: S, row: usize) -> usize {
        const { assert!(PANEL.is_multiple_of(V * S::LANES)) };
        let (inputs, out) = (&self.inputs[row..][..T], &mut self.out[row..][..T]);
        let (scales, codes) = self.weights.split_at(GROUP_BYTES);
        let turns = (codes.len() / (UNROLLED * GROUP_BYTES)).min(COLUMNS / (2 * UNROLLED));
        for line in row * self.lines_per_row..(row + T) * self.lines_per_row {
            prefetch(self.weights.as_ptr_range().end.wrapping_add(64 * line));
        }

        for first in (0..PANEL).step_by(V * S::LANES) {
            // SAFETY: `first + V * LANES` is at most `PANEL`, which is the lanes in `scales`, in a row
            // of `out`, and in each of the `turns * UNROLLED` lines of `codes`.
            unsafe {
                let mut sums = [[simd.splat_integer(0); V]; T];
                for turn in 0..turns {
                    for pair in 0..UNROLLED {
                        let pair = turn * UNROLLED + pair;
                        let line = codes.as_ptr().add(pair * GROUP_BYTES + 4 * first);
                        let mut weights = [simd.splat_integer(0); V];
                        for v in 0..V {
                            weights[v] = simd.load_bytes(line.add(4 * v * S::LANES));
                        }
                        for t in 0..T {
                            for v in 0..V {
                                sums[t][v] =
                                    simd.add_dot2(sums[t][v], weights[v], inputs[t].pair(pair));
                            }
                        }
                    }
                }
                for t in 0..T {
                    for v in 0..V {
                        let lane = first + v * S::LANES;
                        let scale = simd.load_f32(scales.as_ptr().add(4 * lane));
                        let scale = simd.mul(scale, simd.splat(inputs[t].scale));
                        let (sum, total) =
                            (simd.to_floats(sums[t][v]), out[t].as_mut_ptr().add(lane));
                        simd.store(total, simd.mul_add(sum, scale, simd.load_f32(total.cast())));
                    }
                }
            }
        }
        T
    }
}
