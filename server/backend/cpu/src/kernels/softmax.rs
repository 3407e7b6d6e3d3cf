//! A running softmax for 32 queries at once. Each lane is one query, so no sum crosses lanes.

use super::rowwise::{exp, larger};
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
                scores[i] = exp(scores[i] - maxima[i]);
                added[i] += scores[i];
            }
        }
        for i in 0..PANEL {
            factors[i] = exp(self.softmax.maxima[i] - maxima[i]);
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
