//! Causal attention, and what the cache makes of keys and values.

use half::f16;
use penstock_backend::graph::Function;
use penstock_backend::tensor::NONLINEAR_LEVELS;
use penstock_backend::{Attention, KvType, Place, Rope, RopePairs};

use super::functions::apply;
use super::{dot, exp, sum_by_sixteen};

/// The keys and the values of each position so far.
pub type Past = Vec<[Vec<f32>; 2]>;

/// What one position adds to the past, given its key and value, its latent, or nothing.
pub fn remember(
    kv_type: KvType,
    shape: &Attention,
    place: Place,
    rows: &[&[f32]],
) -> Option<[Vec<f32>; 2]> {
    let keys = stored(kv_type, shape, &rotate(&shape.rope, shape.head_size, place, rows.first()?));
    let values = if let Some(values) = rows.get(1) {
        stored(kv_type, shape, values)
    } else {
        let heads = keys.chunks(shape.head_size);
        heads.flat_map(|key| &key[shape.head_size - shape.value_size..]).copied().collect()
    };
    Some([keys, values])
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

pub fn rotate(rope: &Rope, head_size: usize, place: Place, heads: &[f32]) -> Vec<f32> {
    let Rope { pairs, frequencies, magnitude, axes } = rope;
    let mut turned = heads.to_vec();
    for head in turned.chunks_mut(head_size) {
        for (i, frequency) in frequencies.iter().enumerate() {
            let position = place[if axes.is_empty() { 0 } else { axes[i] as usize }];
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

/// The queries see `past` from `first` on.
pub fn attend(
    shape: &Attention,
    (position, place): (usize, Place),
    queries: &[f32],
    (past, first): (&[[Vec<f32>; 2]], usize),
) -> Vec<f32> {
    let (size, value_size) = (shape.head_size, shape.value_size);
    let scale = shape.scale * shape.position_scale.map_or(1.0, |it| it.at(position));
    let (partial, whole) =
        past[first..].split_at(first.next_multiple_of(256).min(past.len()) - first);
    let head = |(head, query): (usize, &[f32])| {
        let kv_head = head / (shape.heads / shape.kv_heads);
        let (mut maximum, mut total, mut out) = (f32::NEG_INFINITY, 0.0, vec![0.0; value_size]);
        if let Some(sinks) = &shape.sinks {
            (maximum, total) = (sinks[head], 1.0);
        }
        for segment in partial.chunks(256).chain(whole.chunks(256)) {
            let score = |[key, _]: &[Vec<f32>; 2]| {
                let score = dot((0..size).map(|i| (key[kv_head * size + i], query[i] * scale)));
                shape.soft_cap.map_or(score, |cap| apply(Function::SoftCap(cap), score))
            };
            let scores: Vec<f32> = segment.iter().map(score).collect();
            let top = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let weights: Vec<f32> = scores.iter().map(|score| exp(score - top)).collect();

            let (old, new) = (exp(maximum - maximum.max(top)), exp(top - maximum.max(top)));
            maximum = maximum.max(top);
            total = sum_by_sixteen(&weights, |a, b| a + b).mul_add(new, total * old);
            for (i, out) in out.iter_mut().enumerate() {
                let values = segment.iter().map(|[_, values]| values[kv_head * value_size + i]);
                let sum = dot(values.zip(weights.iter().copied()));
                *out = sum.mul_add(new, *out * old);
            }
        }
        out.into_iter().map(move |x| x * (1.0 / total))
    };
    rotate(&shape.rope, size, place, queries).chunks(size).enumerate().flat_map(head).collect()
}
