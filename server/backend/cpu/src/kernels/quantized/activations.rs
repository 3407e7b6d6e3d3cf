//! Activations in 8 bits, with a scale and a zero point for each 32 values of a row.
//!
//! A block's 256 codes span its minimum to its maximum. Activations are lopsided, often by one
//! outlier, so this loses less than a range that is symmetric about zero.

use super::STRETCH;
use crate::kernels::rowwise::{ROUNDER, fold, larger, smaller};
use crate::simd::{ActivationBlock, Kernel, Simd};
use penstock_backend::tensor::QUANT_BLOCK;

/// Up to one stretch of one row.
pub struct Quantize<'a> {
    pub values: &'a [f32],
    pub out: &'a mut [ActivationBlock; STRETCH],
}

impl Kernel for Quantize<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        for (values, block) in self.values.as_chunks::<QUANT_BLOCK>().0.iter().zip(self.out) {
            let low = smaller(fold(*values, smaller), 0.0);
            let high = larger(fold(*values, larger), 0.0);
            let scale = (high - low) / 255.0;
            let inverse = if scale >= f32::MIN_POSITIVE { 1.0 / scale } else { 0.0 };
            let zero = -128 - round_product(low, inverse).clamp(-255, 0);

            let mut sums = [0; 3];
            for half in 0..2 {
                for i in 16 * half..16 * half + 16 {
                    let value = round_product(values[i], inverse).max(-128 - zero).min(127 - zero);
                    block.codes[i] = (value + zero) as i8;
                    sums[half] += value;
                }
            }
            sums[2] = sums[0] + sums[1];
            block.scale = scale;
            for (part, sum) in sums.into_iter().enumerate() {
                block.terms[part] = sum << 16 | -zero & 0xffff;
                block.sums[part] = scale * sum as f32;
            }
        }
    }
}

/// The integer nearest to `a * b`, ties to even.
#[inline(always)]
fn round_product(a: f32, b: f32) -> i32 {
    a.mul_add(b, ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32
}
