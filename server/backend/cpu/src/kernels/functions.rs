//! Functions of one number, and the gates built on them, under the rules of [`super::rowwise`].

use std::f32::consts::FRAC_1_SQRT_2;

use super::rowwise::{exp, larger, smaller};
use crate::simd::{Kernel, Simd};
use penstock_backend::Activation;
use penstock_backend::graph::Function;

pub struct Apply<'a>(pub Function, pub &'a mut [f32]);

impl Kernel for Apply<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        macro_rules! each {
            ($x:ident => $result:expr) => {
                for number in self.1 {
                    let $x = *number;
                    *number = $result;
                }
            };
        }
        match self.0 {
            Function::Gelu => each!(x => gelu(x)),
            Function::GeluTanh => each!(x => gelu_tanh(x)),
            Function::Clamp { min, max } => each!(x => larger(smaller(x, max), min)),
            Function::Tanh => each!(x => tanh(x)),
            Function::ReluSquared => each!(x => relu_squared(x)),
            Function::SoftCap(cap) => each!(x => cap * tanh(x / cap)),
        }
    }
}

/// Replaces `gate` with `activation(gate) * up`.
pub struct Activate<'a> {
    pub activation: Activation,
    pub gate: &'a mut [f32],
    pub up: &'a [f32],
}

impl Kernel for Activate<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        macro_rules! each {
            ($x:ident, $up:ident => $result:expr) => {
                for (gate, &$up) in self.gate.iter_mut().zip(self.up) {
                    let $x = *gate;
                    *gate = $result;
                }
            };
        }
        match self.activation {
            Activation::Silu => each!(x, up => silu(x) * up),
            Activation::GeluTanh => each!(x, up => gelu_tanh(x) * up),
            Activation::Sigmoid => each!(x, up => sigmoid(x) * up),
            Activation::Identity => each!(x, up => x * up),
            Activation::ReluSquared => each!(x, up => relu_squared(x) * up),
            Activation::ClampedSwiglu { limit } => each!(x, up => {
                let (x, up) = (smaller(x, limit), larger(smaller(up, limit), -limit));
                x / (1.0 + exp(-1.702 * x)) * (up + 1.0)
            }),
        }
    }
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[inline(always)]
pub fn silu(x: f32) -> f32 {
    x / (1.0 + exp(-x))
}

#[inline(always)]
fn tanh(x: f32) -> f32 {
    1.0 - 2.0 / (1.0 + exp(2.0 * x))
}

#[inline(always)]
fn relu_squared(x: f32) -> f32 {
    let positive = larger(x, 0.0);
    positive * positive
}

#[inline(always)]
fn gelu_tanh(x: f32) -> f32 {
    // `(1 + tanh(y)) / 2` is the sigmoid of `2y`, and `2y = x * (TERMS[0] + TERMS[1] * x²)`.
    const TERMS: [f32; 2] = [1.595_769_2, 0.071_354_814];
    x / (1.0 + exp(-x * (x * x).mul_add(TERMS[1], TERMS[0])))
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
