//! Kernels over one row of f32. They are plain Rust that the compiler vectorizes; it may not
//! reorder float arithmetic, so every instruction set gives the same bits.
//!
//! A sum has 16 partial sums, with value `i` in number `i % 16`, and they meet in [`fold`].

use crate::simd::{Kernel, Simd};

const PARTIALS: usize = 16;

/// Adding this to a small number rounds it to an integer, which the low bits then hold.
pub const ROUNDER: f32 = 12_582_912.0;

/// Combines the upper half with the lower until one value is left.
#[inline(always)]
pub fn fold<const N: usize>(mut values: [f32; N], combine: impl Fn(f32, f32) -> f32) -> f32 {
    let mut half = N / 2;
    while half > 0 {
        for i in 0..half {
            values[i] = combine(values[i], values[i + half]);
        }
        half /= 2;
    }
    values[0]
}

/// One instruction, unlike `f32::max`, and a row of NaN stays NaN.
#[inline(always)]
pub fn larger(a: f32, b: f32) -> f32 {
    if b > a { b } else { a }
}

#[inline(always)]
pub fn smaller(a: f32, b: f32) -> f32 {
    if b < a { b } else { a }
}

/// Reduces `values` through the 16 partial results.
#[inline(always)]
pub fn reduce(
    values: &[f32],
    start: f32,
    step: impl Fn(f32, f32) -> f32,
    combine: impl Fn(f32, f32) -> f32,
) -> f32 {
    let mut partials = [start; PARTIALS];
    let (whole, rest) = values.as_chunks::<PARTIALS>();
    for values in whole {
        for i in 0..PARTIALS {
            partials[i] = step(partials[i], values[i]);
        }
    }
    // Without a copy, the variable index below would keep the partials out of registers.
    let mut partials = std::hint::black_box(partials);
    for i in 0..rest.len() {
        partials[i] = step(partials[i], rest[i]);
    }
    fold(partials, combine)
}

/// `e^x` within two units in the last place. Results are capped near the largest f32, and are
/// zero below `e^-64`, so that later products are not subnormal, which is slow.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // ln 2 in two parts; the first has so few bits that its product with an exponent is exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    const TAYLOR: [f32; 7] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let capped = smaller(x, 88.0);
    let shifted = capped.mul_add(std::f32::consts::LOG2_E, ROUNDER);
    let exponent = shifted - ROUNDER;
    let rest = exponent.mul_add(-LN_2[1], exponent.mul_add(-LN_2[0], capped));
    let mut series = 1.0_f32 / 5040.0;
    for coefficient in TAYLOR {
        series = series.mul_add(rest, coefficient);
    }
    let power = f32::from_bits(shifted.to_bits().wrapping_add(127) << 23);
    if x < -64.0 { 0.0 } else { series * power }
}

pub struct RmsNorm<'a> {
    pub input: &'a [f32],
    pub weight: &'a [f32],
    pub epsilon: f32,
    pub out: &'a mut [f32],
}

impl Kernel for RmsNorm<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let squares = reduce(self.input, 0.0, |sum, x| x.mul_add(x, sum), |a, b| a + b);
        let scale = 1.0 / (squares / self.input.len() as f32 + self.epsilon).sqrt();
        for ((out, x), weight) in self.out.iter_mut().zip(self.input).zip(self.weight) {
            *out = x * scale * weight;
        }
    }
}

#[inline(always)]
pub fn add(sums: &mut [f32], terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}

/// Replaces each score with `e^(score - maximum)`, and returns the maximum and the new sum.
pub struct Exponentiate<'a>(pub &'a mut [f32]);

impl Kernel for Exponentiate<'_> {
    type Output = (f32, f32);

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> (f32, f32) {
        let maximum = reduce(self.0, f32::NEG_INFINITY, larger, larger);
        for score in &mut *self.0 {
            *score = exp(*score - maximum);
        }
        (maximum, reduce(self.0, 0.0, |a, b| a + b, |a, b| a + b))
    }
}

/// `total = total * total_scale + part * part_scale`.
pub struct ScaleAdd<'a> {
    pub total: &'a mut [f32],
    pub total_scale: f32,
    pub part: &'a [f32],
    pub part_scale: f32,
}

impl Kernel for ScaleAdd<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        for (total, part) in self.total.iter_mut().zip(self.part) {
            *total = part.mul_add(self.part_scale, *total * self.total_scale);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::exp;

    #[test]
    fn exp_is_within_two_units_in_the_last_place() {
        for step in -640_000..880_000 {
            let x = step as f32 / 10_000.0;
            let exact = f64::from(x).exp() as f32;
            assert!(exp(x).to_bits().abs_diff(exact.to_bits()) <= 2, "e^{x}");
        }
    }

    #[test]
    fn exp_is_defined_at_the_edges() {
        assert_eq!(exp(0.0), 1.0);
        assert_eq!(exp(f32::NEG_INFINITY), 0.0);
        assert!(exp(f32::INFINITY).is_finite());
        assert!(exp(f32::NAN).is_nan());
    }
}
