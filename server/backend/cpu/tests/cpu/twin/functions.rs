//! Functions of one number, and gates.

use penstock_backend::Activation;
use penstock_backend::graph::Function;

use super::exp;

pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

pub fn silu(x: f32) -> f32 {
    x / (1.0 + exp(-x))
}

pub fn apply(function: Function, x: f32) -> f32 {
    match function {
        Function::Tanh => 1.0 - 2.0 / (1.0 + exp(2.0 * x)),
        Function::ReluSquared => x.max(0.0) * x.max(0.0),
        Function::SoftCap(cap) => cap * apply(Function::Tanh, x / cap),
        Function::GeluTanh => x / (1.0 + exp(-x * (x * x).mul_add(0.071_354_814, 1.595_769_2))),
        Function::Clamp { min, max } => x.clamp(min, max),
        Function::Gelu => {
            let distance = x.abs() * std::f32::consts::FRAC_1_SQRT_2;
            let t = 1.0 / distance.mul_add(0.327_591_1, 1.0);
            let terms = [1.061_405_4, -1.453_152, 1.421_413_8, -0.284_496_72, 0.254_829_6];
            let series = terms.iter().fold(0.0, |sum: f32, &term| sum.mul_add(t, term));
            let tail = 0.5 * t * series * exp(-distance * distance);
            x * if x < 0.0 { tail } else { 1.0 - tail }
        }
    }
}

pub fn activate(activation: Activation, gates: &[f32], ups: &[f32]) -> Vec<f32> {
    let one = |(&gate, &up): (&f32, &f32)| match activation {
        Activation::Silu => silu(gate) * up,
        Activation::GeluTanh => apply(Function::GeluTanh, gate) * up,
        Activation::Sigmoid => sigmoid(gate) * up,
        Activation::Identity => gate * up,
        Activation::ReluSquared => apply(Function::ReluSquared, gate) * up,
        Activation::ClampedSwiglu { limit } => {
            let gate = gate.min(limit);
            gate / (1.0 + exp(-1.702 * gate)) * (up.clamp(-limit, limit) + 1.0)
        }
    };
    gates.iter().zip(ups).map(one).collect()
}
