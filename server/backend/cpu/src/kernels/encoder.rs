//! An encoder's kernels over one row of f32, under the rules of [`super::rowwise`].

use std::f32::consts::FRAC_1_SQRT_2;

use super::rowwise::{exp, reduce};
use crate::simd::{Kernel, Simd};
use penstock_backend::graph::Function;

pub struct LayerNorm<'a> {
    pub row: &'a mut [f32],
    pub weight: &'a [f32],
    pub bias: &'a [f32],
    pub epsilon: f32,
}

impl Kernel for LayerNorm<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let count = self.row.len() as f32;
        let mean = reduce(self.row, 0.0, |a, b| a + b, |a, b| a + b) / count;
        for x in &mut *self.row {
            *x -= mean;
        }
        let squares = reduce(self.row, 0.0, |sum, x| x.mul_add(x, sum), |a, b| a + b);
        let scale = 1.0 / (squares / count + self.epsilon).sqrt();
        for ((x, &weight), &bias) in self.row.iter_mut().zip(self.weight).zip(self.bias) {
            *x = (*x * scale).mul_add(weight, bias);
        }
    }
}

pub struct Apply<'a>(pub Function, pub &'a mut [f32]);

impl Kernel for Apply<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        match self.0 {
            Function::Gelu => {
                for x in self.1 {
                    *x = gelu(*x);
                }
            }
            Function::ReluSquared | Function::SoftCap(_) => todo!(),
            Function::Tanh => {
                for x in self.1 {
                    *x = 1.0 - 2.0 / (1.0 + exp(2.0 * *x));
                }
            }
        }
    }
}

/// The tail of the normal distribution is Abramowitz and Stegun's formula 7.1.26.
#[inline(always)]
fn gelu(x: f32) -> f32 {
    const TERMS: [f32; 4] = [-1.453_152, 1.421_413_8, -0.284_496_72, 0.254_829_6];
    let distance = x.abs() * FRAC_1_SQRT_2;
    let t = 1.0 / distance.mul_add(0.327_591_1, 1.0);
    let mut series = 1.061_405_4_f32;
    for term in TERMS {
        series = series.mul_add(t, term);
    }
    let tail = 0.5 * t * series * exp(-distance * distance);
    x * if x < 0.0 { tail } else { 1.0 - tail }
}

#[cfg(test)]
mod tests {
    #[test]
    fn gelu_follows_the_error_function() {
        for x in (-12_000..12_000).map(|step| step as f32 / 1000.0) {
            let exact = 0.5 * f64::from(x) * libm::erfc(-f64::from(x) / 2_f64.sqrt());
            assert!((f64::from(super::gelu(x)) - exact).abs() < 1e-6, "gelu({x})");
        }
    }
}
