//! Rows of f32 times an FP8 panel, with the bits that its decoded floats would give.
//!
//! One row widens the weights in registers. More rows share one widening of each few columns.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::unpack::load_float;
use crate::kernels::PREFETCH_DISTANCE;
use crate::kernels::float_product::FloatProduct;
use crate::panels::{Layout, MOST_VECTORS, PANEL};
use crate::simd::{Cpu, Kernel, Simd, prefetch};
use penstock_backend::DType;
use penstock_backend::tensor::QUANT_BLOCK;

/// Their floats take half of a first-level cache.
const WIDENED_COLUMNS: usize = 128;

#[repr(C, align(64))]
struct Room([[f32; PANEL]; WIDENED_COLUMNS]);

pub struct Fp8Product<'a> {
    pub layout: &'a Layout,
    pub panel: &'a [u8],
    pub columns: usize,
    pub inputs: &'a [f32],
    /// One item for each input row.
    pub out: &'a mut [[f32; PANEL]],
}

impl Fp8Product<'_> {
    pub fn run(self, cpu: Cpu) {
        let Self { layout, panel, columns, inputs, out } = self;
        assert!(!layout.format.has_whole_levels() && inputs.len() >= columns);
        assert!(panel.len() >= layout.bytes(columns.div_ceil(QUANT_BLOCK)));
        if let [out] = out {
            let (columns, to) = (0..columns, out.as_mut_ptr());
            return cpu.run(Widen::<true> { layout, panel, columns, inputs, to });
        }
        let mut room = MaybeUninit::<Room>::uninit();
        for first in (0..columns).step_by(WIDENED_COLUMNS) {
            let (depth, to) = (WIDENED_COLUMNS.min(columns - first), room.as_mut_ptr().cast());
            cpu.run(Widen::<false> { layout, panel, columns: first..first + depth, inputs, to });
            // SAFETY: `Widen` has written so many columns.
            let floats = unsafe { std::slice::from_raw_parts(to.cast(), depth * PANEL * 4) };
            cpu.run(FloatProduct {
                dtype: DType::F32,
                panel: floats,
                upcoming: floats.as_ptr(),
                depth,
                rows: out.len(),
                inputs: &inputs[first..],
                input_stride: columns,
                out: out.as_flattened_mut(),
                out_stride: PANEL,
                resume: first > 0,
            });
        }
    }
}

/// Writes the floats of `columns`, which start a block, or else their products with one input row.
struct Widen<'a, const MULTIPLIES: bool> {
    layout: &'a Layout,
    panel: &'a [u8],
    columns: Range<usize>,
    inputs: &'a [f32],
    to: *mut f32,
}

impl<const MULTIPLIES: bool> Kernel for Widen<'_, MULTIPLIES> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { layout, panel, columns, inputs, to } = self;
        let (vectors, mut sums) = (PANEL / S::LANES, [simd.splat(0.0); MOST_VECTORS]);
        // SAFETY: `Fp8Product` checked the panel and the inputs, and gave room for what is written.
        unsafe {
            for first in columns.clone().step_by(QUANT_BLOCK) {
                let (header, start) = layout.locate(first / QUANT_BLOCK);
                let (header, mut scales) = (panel.as_ptr().add(header), sums);
                for v in 0..vectors {
                    let scale = load_float(simd, layout.format.scale_type, header, v * S::LANES);
                    scales[v] = simd.mul(scale, simd.splat(256.0));
                }
                for column in first..columns.end.min(first + QUANT_BLOCK) {
                    let codes = panel.as_ptr().add(start + (column - first) * PANEL);
                    prefetch(codes.wrapping_add(PREFETCH_DISTANCE));
                    for v in 0..vectors {
                        let weights = simd.mul(simd.load_e4m3(codes.add(v * S::LANES)), scales[v]);
                        if MULTIPLIES {
                            let input = simd.splat(*inputs.get_unchecked(column));
                            sums[v] = simd.mul_add(weights, input, sums[v]);
                        } else {
                            let at = (column - columns.start) * PANEL + v * S::LANES;
                            simd.store(to.add(at), weights);
                        }
                    }
                }
            }
            for v in 0..if MULTIPLIES { vectors } else { 0 } {
                simd.store(to.add(v * S::LANES), sums[v]);
            }
        }
    }
}
