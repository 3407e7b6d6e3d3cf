//! The operations that need nothing but one row's own numbers.

use std::collections::HashMap;

use penstock_backend::Value;
use penstock_backend::graph::Op;

use super::functions::{activate, apply, sigmoid};
use super::{Product, add, experts, sum_by_sixteen};

/// One row of each value, by its id.
pub type Values = HashMap<usize, Vec<f32>>;

pub fn keep(op: &Op, results: Vec<Vec<f32>>, values: &mut Values) {
    for (out, result) in op.values().iter().rev().zip(results.into_iter().rev()) {
        values.insert(out.id(), result);
    }
}

/// One row for each value that `op` writes.
pub fn results(product: Product, op: &Op, values: &Values) -> Vec<Vec<f32>> {
    let get = |value: &Value| &values[&value.id()][..];
    let times = |value, factor: f32| get(value).iter().map(|x| x * factor).collect();
    vec![match op {
        Op::Zeros { out } => vec![0.0; out.width()],
        Op::RmsNorm { input, weight, epsilon, .. } => {
            let heads = get(input).chunks(weight.columns());
            heads.flat_map(|x| rms_norm(x, &weight.to_f32(), *epsilon)).collect()
        }
        Op::Project { input, products } => {
            return products.iter().map(|(weight, _)| product(weight, get(input))).collect();
        }
        Op::ProjectOnto { input, weight, residual } => {
            add(get(residual), &product(weight, get(input)))
        }
        Op::ProjectHeads { input, weights, .. } => {
            let heads = weights.iter().zip(get(input).chunks(weights[0].columns()));
            heads.flat_map(|(weight, head)| product(weight, head)).collect()
        }
        Op::Gated { input, activation, gate, up, .. } => {
            activate(*activation, &product(gate, get(input)), &product(up, get(input)))
        }
        Op::Gate { activation, up, gate } => activate(*activation, get(gate), get(up)),
        Op::Apply { value, function } => get(value).iter().map(|&x| apply(*function, x)).collect(),
        Op::MixOnto { input, scores, mixture, residual } => {
            experts::mix(product, mixture, get(input), get(scores), get(residual).to_vec())
        }
        Op::Scale { value, factor } => times(value, *factor),
        Op::LayerNorm { value, weight, bias, epsilon } => {
            layer_norm(get(value), &weight.to_f32(), &bias.to_f32(), *epsilon)
        }
        Op::Weigh { score, value } => times(value, sigmoid(get(score)[0])),
        Op::Multiply { value, weight } => {
            get(value).iter().zip(weight.to_f32()).map(|(x, w)| x * w).collect()
        }
        Op::AddBias { value, bias } => add(get(value), &bias.to_f32()),
        Op::AddOnto { input, residual } => add(get(residual), get(input)),
        Op::Gather { parts, heads, .. } => {
            let of_head = |head| {
                parts.iter().map(move |(value, range)| {
                    &get(value)[head * value.width() / heads..][range.clone()]
                })
            };
            (0..*heads).flat_map(of_head).flatten().copied().collect()
        }
        Op::KeepOutputRows { input, .. } | Op::ReadHidden { input, .. } => get(input).to_vec(),
        _ => panic!("{op:?} has no twin"),
    }]
}

fn rms_norm(input: &[f32], weight: &[f32], epsilon: f32) -> Vec<f32> {
    let mean = sum_by_sixteen(input, |sum, x| x.mul_add(x, sum)) / input.len() as f32;
    let scale = 1.0 / (mean + epsilon).sqrt();
    input.iter().zip(weight).map(|(x, w)| x * scale * w).collect()
}

pub fn layer_norm(row: &[f32], weight: &[f32], bias: &[f32], epsilon: f32) -> Vec<f32> {
    let mean = sum_by_sixteen(row, |sum, x| sum + x) / row.len() as f32;
    let centred: Vec<f32> = row.iter().map(|x| x - mean).collect();
    let variance = sum_by_sixteen(&centred, |sum, x| x.mul_add(x, sum)) / row.len() as f32;
    let scale = 1.0 / (variance + epsilon).sqrt();
    (0..row.len()).map(|i| (centred[i] * scale).mul_add(weight[i], bias[i])).collect()
}
