//! The operations that carry a state, which is laid out as the graph says.

use penstock_backend::Tensor;
use penstock_backend::graph::{Convolution, Scan, ScanRule};

use super::functions::{sigmoid, silu};
use super::{dot, exp};

pub fn convolve(filter: &Convolution, input: &[f32], state: &mut [f32]) -> Vec<f32> {
    let (channels, seen) = (input.len(), [state, input].concat());
    state.copy_from_slice(&seen[channels..]);
    let biases = filter.bias.as_ref().map_or(vec![0.0; channels], Tensor::to_f32);
    let output = |(channel, taps): (usize, &[f32])| {
        let pairs = taps.iter().zip(seen[channel..].iter().step_by(channels));
        let sum = pairs.fold(biases[channel], |sum, (tap, x)| tap.mul_add(*x, sum));
        if filter.silu { silu(sum) } else { sum }
    };
    filter.weight.to_f32().chunks(filter.weight.columns()).enumerate().map(output).collect()
}

pub fn scan(
    shape: &Scan,
    [queries, keys, values]: [&[f32]; 3],
    [steps, strengths]: [&[f32]; 2],
    state: &mut [f32],
) -> Vec<f32> {
    let (Scan { key_size, value_size, .. }, mut out) = (shape, Vec::new());
    for (head, matrix) in state.chunks_mut(key_size * value_size).enumerate() {
        let [query, key] =
            [queries, keys].map(|all| &all[shape.key_head(head) * key_size..][..*key_size]);
        let mut time =
            if steps[head] > 20.0 { steps[head] } else { libm::log1pf(exp(steps[head])) };
        if let ScanRule::Mamba { step_limits: [least, most], .. } = shape.rule {
            time = time.clamp(least, most);
        }
        let decay = exp(time * shape.rates[head]);
        for (column, &value) in values[head * value_size..][..*value_size].iter().enumerate() {
            let read = |matrix: &[f32], by: &[f32]| {
                dot(matrix[column..].iter().step_by(*value_size).copied().zip(by.iter().copied()))
            };
            // The key reads the matrix before its decay, which then multiplies the sum.
            let update = match shape.rule {
                ScanRule::Delta { .. } => {
                    sigmoid(strengths[head]) * read(matrix, key).mul_add(-decay, value)
                }
                ScanRule::Mamba { .. } => time * value,
            };
            for (number, key) in matrix[column..].iter_mut().step_by(*value_size).zip(key) {
                *number = update.mul_add(*key, *number * decay);
            }
            out.push(match &shape.rule {
                ScanRule::Delta { .. } => read(matrix, query),
                ScanRule::Mamba { skips, .. } => value.mul_add(skips[head], read(matrix, query)),
            });
        }
    }
    out
}
