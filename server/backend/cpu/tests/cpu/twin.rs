//! The scalar twin of every CPU kernel: one token at a time, from the file's own layout, with no
//! tiles, blocks or threads. It is the statement of the order in which we sum.

use std::collections::HashMap;

use half::f16;
use penstock_backend::graph::Op;
use penstock_backend::tensor::NONLINEAR_LEVELS;
use penstock_backend::{
    Activation, Attention, Expert, Graph, KvType, Mixture, Rope, RopePairs, Tensor,
};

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
    let mut cache: HashMap<usize, Vec<[Vec<f32>; 2]>> = HashMap::new();
    let forward = |(position, &token): (usize, &u32)| {
        let mut values: HashMap<usize, Vec<f32>> = HashMap::new();
        for (index, op) in graph.ops().iter().enumerate() {
            let (out, result) = match op {
                Op::Embed { table, out } => (out, decode_row(table, token as usize)),
                Op::RmsNorm { input, weight, epsilon, out } => {
                    let heads = values[&input.id()].chunks(weight.columns());
                    (out, heads.flat_map(|x| rms_norm(x, &weight.to_f32(), *epsilon)).collect())
                }
                Op::Project { input, products } => {
                    for (weight, out) in products {
                        values.insert(out.id(), product(weight, &values[&input.id()]));
                    }
                    continue;
                }
                Op::ProjectOnto { input, weight, residual } => {
                    (residual, add(&values[&residual.id()], &product(weight, &values[&input.id()])))
                }
                Op::Gated { input, activation, gate, up, out } => {
                    (out, gated(product, *activation, [gate, up], &values[&input.id()]))
                }
                Op::MixOnto { input, scores, mixture, residual } => {
                    let [input, scores, sums] = [input, scores, residual].map(|v| &values[&v.id()]);
                    (residual, mix(product, mixture, input, scores, sums.clone()))
                }
                Op::Scale { value, factor } => {
                    (value, values[&value.id()].iter().map(|x| x * factor).collect())
                }
                Op::AddBias { value, bias } => (value, add(&values[&value.id()], &bias.to_f32())),
                Op::AddOnto { input, residual } => {
                    (residual, add(&values[&residual.id()], &values[&input.id()]))
                }
                Op::Attend {
                    query,
                    stored: penstock_backend::graph::Stored::KeyAndValue([key, value]),
                    shape,
                    out,
                    ..
                } => {
                    let [query, key] =
                        [query, key].map(|v| rotate(shape, position, &values[&v.id()]));
                    let past = cache.entry(index).or_default();
                    past.push(
                        [&key, &values[&value.id()]].map(|heads| stored(kv_type, shape, heads)),
                    );
                    (out, attend(shape, &query, past))
                }
                Op::KeepOutputRows { input, out } => (out, values[&input.id()].clone()),
                _ => panic!("{op:?} has no twin"),
            };
            values.insert(out.id(), result);
        }
        values[&graph.logits().id()].clone()
    };
    tokens.iter().enumerate().map(forward).collect()
}

/// Keys or values, as they come back from the cache.
fn stored(kv_type: KvType, shape: &Attention, heads: &[f32]) -> Vec<f32> {
    let block = |block: &[f32]| -> Vec<f32> {
        let farthest = block.iter().copied().rev().max_by(|a, b| a.abs().total_cmp(&b.abs()));
        let above = |top: f32| {
            let minimum = half(block.iter().copied().fold(f32::INFINITY, f32::min));
            let scale = half(block.iter().map(|x| x - minimum).fold(0.0, f32::max) / top);
            let level = |x: f32| step(x - minimum, scale, 0.0, top);
            block.iter().map(|&x| scale.mul_add(level(x), minimum)).collect()
        };
        let (scale, low, high) = match kv_type {
            KvType::F32 => return block.to_vec(),
            KvType::BF16 => {
                return block.iter().map(|&x| half::bf16::from_f32(x).to_f32()).collect();
            }
            KvType::Q4_1 => return above(15.0),
            KvType::Q5_1 => return above(31.0),
            KvType::Q5_0 => (farthest.unwrap() / -16.0, -16.0, 15.0),
            KvType::Iq4Nl => (farthest.unwrap() / -127.0, -127.0, 127.0),
            KvType::Q8_0 => (farthest.unwrap().abs() / 127.0, -127.0, 127.0),
            KvType::Q4_0 => (farthest.unwrap() / -8.0, -8.0, 7.0),
            KvType::F16 => return block.iter().copied().map(half).collect(),
        };
        let scale = half(scale);
        let level = |x: f32| {
            let step = step(x, scale, low, high);
            let levels = NONLINEAR_LEVELS.iter().map(|&level| f32::from(level) - 128.0);
            let nearest = levels.min_by(|a, b| (a - step).abs().total_cmp(&(b - step).abs()));
            nearest.filter(|_| kv_type == KvType::Iq4Nl).unwrap_or(step)
        };
        block.iter().map(|&x| scale * level(x)).collect()
    };
    heads.chunks(shape.head_size).flat_map(|head| head.chunks(32)).flat_map(block).collect()
}

fn step(x: f32, scale: f32, low: f32, high: f32) -> f32 {
    ((x * (1.0 / scale)).clamp(low, high) + 128.5).floor() - 128.0
}

fn half(x: f32) -> f32 {
    f16::from_f32(x.clamp(-65504.0, 65504.0)).to_f32()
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
    let Some(format) = weight.format() else {
        return rows.map(|r| dot(decode_row(weight, r).into_iter().zip(input.to_vec()))).collect();
    };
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

fn gated(
    product: Product,
    activation: Activation,
    [gate, up]: [&Tensor; 2],
    input: &[f32],
) -> Vec<f32> {
    let inner = |x: f32| match activation {
        Activation::Silu => x,
        Activation::GeluTanh => x * (x * x).mul_add(0.071_354_814, 1.595_769_2),
        _ => todo!(),
    };
    let pairs = product(gate, input).into_iter().zip(product(up, input));
    pairs.map(|(g, u)| g / (1.0 + exp(-inner(g))) * u).collect()
}

fn mix(
    product: Product,
    mixture: &Mixture,
    input: &[f32],
    scores: &[f32],
    mut sums: Vec<f32>,
) -> Vec<f32> {
    let beats = |a: usize, b: usize| scores[a] > scores[b] || scores[a] == scores[b] && a < b;
    let all = 0..scores.len();
    let is_used = |&e: &usize| all.clone().filter(|&other| beats(other, e)).count() < mixture.used;
    let top = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let weight =
        |e| if mixture.router.renormalize && !is_used(&e) { 0.0 } else { exp(scores[e] - top) };
    let weights: Vec<f32> = all.clone().map(weight).collect();
    let total = sum_by_sixteen(&weights, |a, b| a + b);
    for e in all.clone().filter(is_used) {
        let Expert { gate: Some(gate), up, down, .. } = &mixture.experts[e] else { todo!() };
        let output = product(down, &gated(product, mixture.activation, [gate, up], input));
        sums.iter_mut().zip(output).for_each(|(sum, x)| *sum = x.mul_add(weights[e] / total, *sum));
    }
    sums
}

fn rotate(shape: &Attention, position: usize, heads: &[f32]) -> Vec<f32> {
    let Rope { pairs, frequencies, magnitude } = &shape.rope;
    let mut turned = heads.to_vec();
    for head in turned.chunks_mut(shape.head_size) {
        for (i, frequency) in frequencies.iter().enumerate() {
            let (sine, cosine) = libm::sincos(position as f64 * frequency);
            let (sine, cosine) = ((sine * magnitude) as f32, (cosine * magnitude) as f32);
            let (a, b) = match pairs {
                RopePairs::Adjacent => (2 * i, 2 * i + 1),
                RopePairs::Halves => (i, i + frequencies.len()),
            };
            (head[a], head[b]) =
                (head[a] * cosine - head[b] * sine, head[a] * sine + head[b] * cosine);
        }
    }
    turned
}

fn attend(shape: &Attention, queries: &[f32], past: &[[Vec<f32>; 2]]) -> Vec<f32> {
    let (size, scale) = (shape.head_size, shape.scale);
    let first = shape.window.map_or(0, |window| past.len().saturating_sub(window.get()));
    let (partial, whole) =
        past[first..].split_at(first.next_multiple_of(256).min(past.len()) - first);
    let head = |(head, query): (usize, &[f32])| {
        let start = head / (shape.heads / shape.kv_heads) * size;
        let (mut maximum, mut total, mut out) = (f32::NEG_INFINITY, 0.0, vec![0.0; size]);
        for segment in partial.chunks(256).chain(whole.chunks(256)) {
            let score = |[key, _]: &[Vec<f32>; 2]| {
                dot((0..size).map(|i| (key[start + i], query[i] * scale)))
            };
            let scores: Vec<f32> = segment.iter().map(score).collect();
            let top = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let weights: Vec<f32> = scores.iter().map(|score| exp(score - top)).collect();

            let (old, new) = (exp(maximum - maximum.max(top)), exp(top - maximum.max(top)));
            maximum = maximum.max(top);
            total = sum_by_sixteen(&weights, |a, b| a + b).mul_add(new, total * old);
            for (i, out) in out.iter_mut().enumerate() {
                let sum = dot(segment.iter().zip(&weights).map(|([_, v], &w)| (v[start + i], w)));
                *out = sum.mul_add(new, *out * old);
            }
        }
        out.into_iter().map(move |x| x * (1.0 / total))
    };
    queries.chunks(size).enumerate().flat_map(head).collect()
}
