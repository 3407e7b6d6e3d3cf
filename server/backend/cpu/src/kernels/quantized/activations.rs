//! Activations in 8 bits, with a scale and a zero point for each 32 values of a row.
//!
//! A block's 256 codes span its minimum to its maximum. Activations are lopsided, often by one
//! outlier, so this loses less than a range that is symmetric about zero.

use super::STRETCH;
use crate::kernels::rowwise::{ROUNDER, fold, larger, smaller};
use crate::simd::{Kernel, Simd};
use penstock_backend::tensor::QUANT_BLOCK;

/// Value `i` is `scale * (codes[i] - zero)`. The arrays are for the block's first half, its second
/// half and the whole.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[repr(C, align(64))]
pub struct ActivationBlock {
    codes: [i8; QUANT_BLOCK],
    pub scale: f32,
    /// `-zero` in the low 16 bits, and the sum of `code - zero` in the high.
    pub terms: [i32; 3],
    /// The sum of the values.
    pub sums: [f32; 3],
}

impl ActivationBlock {
    /// The codes `4 * index..4 * index + 4`, as one lane.
    #[inline(always)]
    pub fn quad(&self, index: usize) -> i32 {
        let codes = &self.codes[4 * index..][..4];
        // SAFETY: the slice is four bytes long.
        unsafe { codes.as_ptr().cast::<i32>().read_unaligned() }
    }

    /// `code - zero` in 16 bits, two to a lane: `[even codes, odd codes][quad]`.
    #[inline(always)]
    pub fn pairs(&self) -> [[i32; 8]; 2] {
        let (mut halves, minus_zero) = ([[0; 16]; 2], self.terms[2] as i16);
        for (index, codes) in self.codes.as_chunks::<2>().0.iter().enumerate() {
            let both = i16::from_le_bytes(codes.map(i8::cast_unsigned));
            halves[0][index] = (both << 8 >> 8) + minus_zero;
            halves[1][index] = (both >> 8) + minus_zero;
        }
        // SAFETY: both types are plain integers, and as large.
        unsafe { std::mem::transmute::<[[i16; 16]; 2], [[i32; 8]; 2]>(halves) }
    }
}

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
