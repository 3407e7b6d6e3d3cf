//! A running softmax for 32 queries at once. Each lane is one query, so no sum crosses lanes.
//!
//! Scores are in base 2, whose powers cost less than those of `e`.

use super::rowwise::{ROUNDER, larger};
use crate::panels::PANEL;
use crate::simd::{Kernel, Simd};

/// One number for each query.
pub type Lanes = [f32; PANEL];

#[derive(Clone, Copy)]
pub struct Softmax {
    maxima: Lanes,
    /// The sums of the weights.
    pub totals: Lanes,
}

impl Default for Softmax {
    fn default() -> Self {
        Self { maxima: [f32::NEG_INFINITY; PANEL], totals: [0.0; PANEL] }
    }
}

/// Turns the scores of some more keys into weights, and rescales the earlier ones to suit them.
pub struct ExtendSoftmax<'a> {
    pub softmax: &'a mut Softmax,
    /// `[key]`.
    pub scores: &'a mut [Lanes],
    /// The weighted values so far, as `[dimension]`.
    pub sums: &'a mut [Lanes],
}

impl Kernel for ExtendSoftmax<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let Softmax { mut maxima, mut totals } = *self.softmax;
        for scores in &*self.scores {
            for i in 0..PANEL {
                maxima[i] = larger(maxima[i], scores[i]);
            }
        }
        let (mut factors, mut added) = ([0.0; PANEL], [0.0; PANEL]);
        for scores in self.scores {
            for i in 0..PANEL {
                scores[i] = exp2(scores[i] - maxima[i]);
                added[i] += scores[i];
            }
        }
        for i in 0..PANEL {
            factors[i] = exp2(self.softmax.maxima[i] - maxima[i]);
            totals[i] = totals[i].mul_add(factors[i], added[i]);
        }
        for sums in self.sums {
            for i in 0..PANEL {
                sums[i] *= factors[i];
            }
        }
        *self.softmax = Softmax { maxima, totals };
    }
}

/// `2^x` for an `x` of at most 0, but no less than `2^-64`, so that products are not subnormal.
#[inline(always)]
fn exp2(x: f32) -> f32 {
    // With a last term of 1, these have the least relative error from -0.5 to 0.5.
    #[expect(clippy::approx_constant, reason = "the term is fitted, and is not ln 2")]
    const TERMS: [f32; 5] = [0.009_671_513, 0.055_507_336, 0.240_222_42, 0.693_147, 1.0];
    const BIASED: f32 = ROUNDER + 127.0;
    let x = larger(x, -64.0);
    let shifted = x + BIASED;
    let rest = x - (shifted - BIASED);
    let mut series = 0.001_326_472_7_f32;
    for term in TERMS {
        series = series.mul_add(rest, term);
    }
    series * f32::from_bits(shifted.to_bits() << 23)
}

#[cfg(test)]
mod tests {
    use super::exp2;

    #[test]
    fn exp2_is_within_three_units_in_the_last_place_and_keeps_nan() {
        for x in (-64_000..=0).map(|step| step as f32 / 1000.0) {
            let exact = f64::from(x).exp2() as f32;
            assert!(exp2(x).to_bits().abs_diff(exact.to_bits()) <= 3, "2^{x}");
        }
        assert!(exp2(f32::NAN).is_nan());
    }
}
