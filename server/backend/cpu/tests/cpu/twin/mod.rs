//! The scalar twin of every CPU kernel: one token at a time, from the file's own layout, with no
//! tiles, blocks or threads. It is the statement of the order in which we sum.

mod attention;
mod experts;
mod functions;
mod recurrence;

use std::collections::HashMap;

use penstock_backend::graph::{Op, ScanRule};
use penstock_backend::tensor::Format;
use penstock_backend::{Graph, KvType, Tensor, Value};

use self::attention::{Past, attend, remember};
use self::functions::{activate, apply, sigmoid};

const ROUNDER: f32 = 12_582_912.0;

/// The logits after each of `tokens`.
pub fn logits(graph: &Graph, kv_type: KvType, tokens: &[u32]) -> Vec<Vec<f32>> {
    logits_by(product, graph, kv_type, tokens)
}

/// A matrix times one input.
pub type Product = fn(&Tensor, &[f32]) -> Vec<f32>;

/// Likewise for a device that rounds its products in another way.
pub fn logits_by(
    product: Product,
    graph: &Graph,
    kv_type: KvType,
    tokens: &[u32],
) -> Vec<Vec<f32>> {
    run(product, graph, kv_type, tokens).0
}

/// The logits, and the recurrent state after the last token.
pub fn run(
    product: Product,
    graph: &Graph,
    kv_type: KvType,
    tokens: &[u32],
) -> (Vec<Vec<f32>>, Vec<f32>) {
    let cache = graph.kv_layers().map(|_| Past::new()).collect();
    let mut twin = Twin { product, kv_type, cache, values: HashMap::new() };
    let mut states: Vec<_> = graph.ops().iter().map(|op| vec![0.0; op.state_size()]).collect();
    let forward = |(position, &token): (usize, &u32)| {
        for (op, state) in graph.ops().iter().zip(&mut states) {
            let results = twin.results(op, (position, token), state);
            for (out, result) in op.values().iter().rev().zip(results.into_iter().rev()) {
                twin.values.insert(out.id(), result);
            }
        }
        twin.values[&graph.logits().id()].clone()
    };
    let logits = tokens.iter().enumerate().map(forward).collect();
    (logits, states.concat())
}

struct Twin {
    product: Product,
    kv_type: KvType,
    cache: Vec<Past>,
    values: HashMap<usize, Vec<f32>>,
}

impl Twin {
    /// One row for each value that `op` writes.
    fn results(
        &mut self,
        op: &Op,
        (position, token): (usize, u32),
        state: &mut [f32],
    ) -> Vec<Vec<f32>> {
        let (product, get) = (self.product, |value: &Value| &self.values[&value.id()][..]);
        let times = |value, factor: f32| get(value).iter().map(|x| x * factor).collect();
        vec![match op {
            Op::Embed { table, .. } => decode_row(table, token as usize),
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
            Op::Apply { value, function } => {
                get(value).iter().map(|&x| apply(*function, x)).collect()
            }
            Op::MixOnto { input, scores, mixture, residual } => {
                experts::mix(product, mixture, get(input), get(scores), get(residual).to_vec())
            }
            Op::Scale { value, factor } => times(value, *factor),
            Op::TakeEmbeddings { .. } | Op::Feed { .. } | Op::Merge { .. } => todo!(),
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
            Op::Attend { query, stored, layer, shape, .. } => {
                let stored: Vec<_> = stored.values().iter().map(get).collect();
                self.cache[*layer].extend(remember(self.kv_type, shape, position, &stored));
                attend(shape, get(query), &self.cache[*layer])
            }
            Op::Convolve { input, filter, .. } => recurrence::convolve(filter, get(input), state),
            Op::Scan { inputs, step, shape, .. } => {
                let strengths = match &shape.rule {
                    ScanRule::Delta { strength } => get(strength),
                    ScanRule::Mamba { .. } => &[],
                };
                recurrence::scan(shape, inputs.each_ref().map(get), [get(step), strengths], state)
            }
            Op::KeepOutputRows { input, .. } | Op::ReadHidden { input, .. } => get(input).to_vec(),
            _ => panic!("{op:?} has no twin"),
        }]
    }
}

pub fn decode_row(tensor: &Tensor, row: usize) -> Vec<f32> {
    let mut values = vec![0.0; tensor.columns()];
    tensor.decode_row(row, &mut values);
    values
}

pub fn dot(pairs: impl Iterator<Item = (f32, f32)>) -> f32 {
    pairs.fold(0.0, |sum, (a, b)| a.mul_add(b, sum))
}

pub fn product(weight: &Tensor, input: &[f32]) -> Vec<f32> {
    let rows = 0..weight.rows();
    let Some(format) = weight.format().filter(Format::has_whole_levels) else {
        return rows.map(|r| dot(decode_row(weight, r).into_iter().zip(input.to_vec()))).collect();
    };
    let order = weight.check().unwrap();
    let input =
        order.map_or(input.to_vec(), |it| it.iter().map(|&at| input[at as usize]).collect());
    let input: Vec<_> = input.chunks(32).map(quantize).collect();
    let piece = if format.multipliers == 2 { 16 } else { 32 };
    let output = |row| {
        let mut total = 0.0;
        for (block, (input_scale, steps)) in weight.blocks(row).zip(&input) {
            for first in (0..32).step_by(piece) {
                let (scale, minimum) = block.factors(&format, first / 16);
                let sum: i32 =
                    (first..first + piece).map(|i| block.step(&format, i) * steps[i]).sum();
                total = (sum as f32).mul_add(scale * input_scale, total);
                if format.has_minimum {
                    let sum: i32 = steps[first..][..piece].iter().sum();
                    total = minimum.mul_add(input_scale * sum as f32, total);
                }
            }
        }
        total
    };
    rows.map(output).collect()
}

/// The block's scale, and the multiples of it that stand for its values.
fn quantize(block: &[f32]) -> (f32, Vec<i32>) {
    let low = block.iter().copied().fold(0.0, f32::min);
    let scale = (block.iter().copied().fold(0.0, f32::max) - low) / 255.0;
    let inverse = if scale.is_normal() { 1.0 / scale } else { 0.0 };
    let round = |x: f32| (f64::from(x) * f64::from(inverse)).round_ties_even() as i32;
    (scale, block.iter().map(|&x| round(x).min(round(low) + 255)).collect())
}

pub fn sum_by_sixteen(values: &[f32], step: fn(f32, f32) -> f32) -> f32 {
    let mut partials = vec![0.0; 16];
    for (i, &x) in values.iter().enumerate() {
        partials[i % 16] = step(partials[i % 16], x);
    }
    for half in [8, 4, 2, 1] {
        partials = (0..half).map(|i| partials[i] + partials[i + half]).collect();
    }
    partials[0]
}

fn rms_norm(input: &[f32], weight: &[f32], epsilon: f32) -> Vec<f32> {
    let mean = sum_by_sixteen(input, |sum, x| x.mul_add(x, sum)) / input.len() as f32;
    let scale = 1.0 / (mean + epsilon).sqrt();
    input.iter().zip(weight).map(|(x, w)| x * scale * w).collect()
}

pub fn exp(x: f32) -> f32 {
    if x < -64.0 {
        return 0.0;
    }
    let x = x.min(88.0);
    let n = x.mul_add(std::f32::consts::LOG2_E, ROUNDER) - ROUNDER;
    let rest = n.mul_add(2.121_944_4e-4, n.mul_add(-355.0 / 512.0, x));
    let factorials = [5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0];
    factorials.iter().fold(0.0, |sum: f32, f| sum.mul_add(rest, 1.0 / f)) * 2f32.powi(n as i32)
}

fn add(a: &[f32], b: &[f32]) -> Vec<f32> {
    a.iter().zip(b).map(|(a, b)| a + b).collect()
}
