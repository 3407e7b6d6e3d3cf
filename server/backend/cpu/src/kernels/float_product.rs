//! Rows of f32 times a float panel, laid out as `[depth][32 outputs]`.
//!
//! Each output is one chain of fused multiply-adds, in the order of depth. Weights, keys and values
//! all go through here.

use super::run_tiles;
use crate::panels::PANEL;
use crate::simd::{Kernel, Simd, Tile, prefetch};
use penstock_backend::DType;

pub struct FloatProduct<'a> {
    pub dtype: DType,
    pub panel: &'a [u8],
    /// The memory to fetch while the panel is read, at the same pace.
    pub upcoming: *const u8,
    pub depth: usize,
    pub rows: usize,
    pub inputs: &'a [f32],
    pub input_stride: usize,
    pub out: &'a mut [f32],
    pub out_stride: usize,
    /// Whether the chains go on from the values in `out`, or start at zero.
    pub resume: bool,
}

impl Kernel for FloatProduct<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let rows = self.rows;
        match self.dtype {
            DType::F32 => run_tiles(simd, Typed::<4, false>(self), rows),
            DType::F16 => run_tiles(simd, Typed::<2, false>(self), rows),
            DType::BF16 => run_tiles(simd, Typed::<2, true>(self), rows),
            _ => unreachable!("{} is not a float type", self.dtype),
        }
    }
}

struct Typed<'a, const SIZE: usize, const BF16: bool>(FloatProduct<'a>);

impl<const SIZE: usize, const BF16: bool> Tile for Typed<'_, SIZE, BF16> {
    const QUANTIZED: bool = false;

    #[inline(always)]
    fn run<S: Simd, const V: usize, const T: usize>(&mut self, simd: S, row: usize) -> usize {
        const { assert!(PANEL.is_multiple_of(V * S::LANES)) };
        let FloatProduct { depth, input_stride, out_stride, upcoming, resume, .. } = self.0;
        let panel = self.0.panel[..depth * PANEL * SIZE].as_ptr();
        let inputs = self.0.inputs[row * input_stride..][..(T - 1) * input_stride + depth].as_ptr();
        let out = self.0.out[row * out_stride..][..(T - 1) * out_stride + PANEL].as_mut_ptr();

        for first in (0..PANEL).step_by(V * S::LANES) {
            // SAFETY: the slices above cover `depth` columns of the panel and of `T` input rows,
            // and `PANEL` outputs in each of `T` rows. `first + V * LANES` is at most `PANEL`.
            unsafe {
                let mut sums = [[simd.splat(0.0); V]; T];
                if resume {
                    for t in 0..T {
                        for v in 0..V {
                            let from = out.add(t * out_stride + first + v * S::LANES);
                            sums[t][v] = simd.load_f32(from.cast());
                        }
                    }
                }
                for column in 0..depth {
                    let offset = (column * PANEL + first) * SIZE;
                    for line in 0..(V * S::LANES * SIZE).div_ceil(64) {
                        prefetch(upcoming.wrapping_add(offset + 64 * line));
                    }
                    let mut weights = [simd.splat(0.0); V];
                    for v in 0..V {
                        let from = panel.add(offset + v * S::LANES * SIZE);
                        weights[v] = match (SIZE, BF16) {
                            (4, _) => simd.load_f32(from),
                            (_, false) => simd.load_f16(from),
                            (_, true) => simd.load_bf16(from),
                        };
                    }
                    for t in 0..T {
                        let input = simd.splat(*inputs.add(t * input_stride + column));
                        for v in 0..V {
                            sums[t][v] = simd.mul_add(weights[v], input, sums[t][v]);
                        }
                    }
                }
                for t in 0..T {
                    for v in 0..V {
                        simd.store(out.add(t * out_stride + first + v * S::LANES), sums[t][v]);
                    }
                }
            }
        }
        T
    }
}
