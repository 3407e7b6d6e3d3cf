//! A seeded encoder, and the scalar twin of its operations.

use std::collections::HashMap;

use fastrand::Rng;
use penstock_backend::graph::{Function, Op, TwoWayAttention};
use penstock_backend::{Chunk, DType, Graph, GraphBuilder, Rope, RopePairs, Value, Want};

use crate::fixtures::{VOCABULARY, chunk, random, tokens};
use crate::twin::rowwise::layer_norm;
use crate::twin::{Product, decode_row, dot, exp, sum_by_sixteen};

pub const POSITIONS: usize = 70;

/// Two layers, each with so many heads in a width of 96, and a classifier.
pub fn encoder(dtype: DType, heads: [usize; 2]) -> Graph {
    const WIDTH: usize = 96;
    let mut rng = Rng::with_seed(3);
    let mut weight = |rows| random(&mut rng, dtype, [rows, WIDTH]);
    let mut graph = GraphBuilder::default();
    let stream = graph.embed(weight(VOCABULARY));
    graph.add_places(stream, weight(POSITIONS), weight(2)).unwrap();
    for heads in heads {
        graph.layer_norm(stream, [weight(1), weight(1)], 1e-12).unwrap();
        let inputs = graph.project(stream, [WIDTH; 3].map(&mut weight)).unwrap();
        let attended =
            graph.attend_both_ways(inputs, TwoWayAttention::new(heads, WIDTH / heads)).unwrap();
        graph.apply(attended, Function::Gelu).unwrap();
        graph.project_onto(stream, attended, weight(WIDTH)).unwrap();
    }
    let kept = graph.keep_output_rows(stream).unwrap();
    let rest = graph.read_hidden(kept).unwrap();
    graph.apply(rest, Function::Tanh).unwrap();
    let [scores] = graph.project(rest, [weight(3)]).unwrap();
    graph.finish(scores).unwrap()
}

/// Longer than one task of the CPU's, and than two tiles of CUDA's keys.
const LONG: usize = 140;

/// A layer for each thing that attention may add to BERT's, and one with all of them.
pub fn varied_encoder() -> Graph {
    const WIDTH: usize = 32;
    let mut rng = Rng::with_seed(4);
    let mut weight = |shape| random(&mut rng, DType::F32, shape);
    let plain = TwoWayAttention::new(2, 6);
    let shapes = [
        TwoWayAttention { kv_heads: 2, scale: 0.7, ..TwoWayAttention::new(4, 6) },
        TwoWayAttention { rope: Rope::new(RopePairs::Adjacent, 4, 50.0), ..plain.clone() },
        TwoWayAttention { reach: Some(3), ..plain.clone() },
        TwoWayAttention { bias: Some(weight([2, 19])), ..plain },
        TwoWayAttention {
            kv_heads: 1,
            rope: Rope::new(RopePairs::Halves, 72, 1000.0),
            reach: Some(41),
            bias: Some(weight([2, 7])),
            ..TwoWayAttention::new(2, 72)
        },
    ];
    let mut graph = GraphBuilder::default();
    let stream = graph.embed(weight([VOCABULARY, WIDTH]));
    for shape in shapes {
        let rows = [shape.heads, shape.kv_heads, shape.kv_heads].map(|it| it * shape.head_size);
        graph.layer_norm(stream, [1, 1].map(|rows| weight([rows, WIDTH])), 1e-5).unwrap();
        let inputs = graph.project(stream, rows.map(|rows| weight([rows, WIDTH]))).unwrap();
        let attended = graph.attend_both_ways(inputs, shape).unwrap();
        graph.project_onto(stream, attended, weight([WIDTH, rows[0]])).unwrap();
    }
    let kept = graph.keep_output_rows(stream).unwrap();
    let rest = graph.read_hidden(kept).unwrap();
    let [scores] = graph.project(rest, [weight([8, WIDTH])]).unwrap();
    graph.finish(scores).unwrap()
}

type Rows = Vec<Vec<f32>>;

/// The hidden states, then the logits, of each of `tokens`.
fn twin(product: Product, graph: &Graph, tokens: &[u32], second_text: usize) -> [Rows; 2] {
    let (mut values, mut hidden) = (HashMap::<usize, Rows>::new(), Vec::new());
    let add = |a: &[f32], b: Vec<f32>| a.iter().zip(b).map(|(a, b)| a + b).collect::<Vec<_>>();
    for op in graph.ops() {
        let each = |value: &Value, change: &dyn Fn(usize, &[f32]) -> Vec<f32>| -> Rows {
            values[&value.id()].iter().enumerate().map(|(at, row)| change(at, row)).collect()
        };
        let results: Vec<(&Value, Rows)> = match op {
            Op::Embed { table, out } => {
                vec![(out, tokens.iter().map(|&id| decode_row(table, id as usize)).collect())]
            }
            Op::AddPlaces { value, positions, types } => {
                let text = |at| decode_row(types, usize::from(at >= second_text));
                vec![(
                    value,
                    each(value, &|at, x| add(&add(x, text(at)), decode_row(positions, at))),
                )]
            }
            Op::LayerNorm { value, weight, bias, epsilon } => {
                let (weight, bias) = (weight.to_f32(), bias.to_f32());
                vec![(value, each(value, &|_, x| layer_norm(x, &weight, &bias, *epsilon)))]
            }
            Op::Apply { value, function } => {
                vec![(value, each(value, &|_, x| x.iter().map(|&x| apply(*function, x)).collect()))]
            }
            Op::Project { input, products } => {
                products.iter().map(|(w, out)| (out, each(input, &|_, x| product(w, x)))).collect()
            }
            Op::ProjectOnto { input, weight, residual } => {
                let added = |at: usize| product(weight, &values[&input.id()][at]);
                vec![(residual, each(residual, &|at, x| add(x, added(at))))]
            }
            Op::AttendBothWays { inputs: [query, key, value], shape, out } => {
                let keys = each(key, &|at, x| turn(shape, at, x));
                let rows = &values[&value.id()];
                vec![(
                    out,
                    each(query, &|at, x| attend(shape, at, &turn(shape, at, x), &keys, rows)),
                )]
            }
            Op::KeepOutputRows { input, out } => vec![(out, values[&input.id()].clone())],
            Op::ReadHidden { input, out } => {
                hidden.clone_from(&values[&input.id()]);
                vec![(out, hidden.clone())]
            }
            _ => panic!("{op:?} has no twin"),
        };
        values.extend(results.into_iter().map(|(out, rows)| (out.id(), rows)));
    }
    [hidden, values[&graph.logits().id()].clone()]
}

fn apply(function: Function, x: f32) -> f32 {
    if function == Function::Tanh {
        return 1.0 - 2.0 / (1.0 + exp(2.0 * x));
    }
    let z = x.abs() * std::f32::consts::FRAC_1_SQRT_2;
    let t = 1.0 / z.mul_add(0.327_591_1, 1.0);
    let terms = [1.061_405_4, -1.453_152, 1.421_413_8, -0.284_496_72, 0.254_829_6];
    let tail = 0.5 * t * terms.iter().fold(0.0, |sum: f32, &a| sum.mul_add(t, a)) * exp(-z * z);
    x * if x < 0.0 { tail } else { 1.0 - tail }
}

fn turn(shape: &TwoWayAttention, position: usize, heads: &[f32]) -> Vec<f32> {
    let mut turned = heads.to_vec();
    for (i, [cosine, sine]) in shape.rope.turns(position).enumerate() {
        let (a, b) = match shape.rope.pairs {
            RopePairs::Adjacent => (2 * i, 2 * i + 1),
            RopePairs::Halves => (i, i + shape.rope.frequencies.len()),
        };
        for x in turned.chunks_mut(shape.head_size) {
            (x[a], x[b]) = (x[a] * cosine - x[b] * sine, x[a] * sine + x[b] * cosine);
        }
    }
    turned
}

fn attend(
    shape: &TwoWayAttention,
    at: usize,
    query: &[f32],
    keys: &Rows,
    values: &Rows,
) -> Vec<f32> {
    let is_seen = |key: &usize| shape.reach.is_none_or(|reach| key.abs_diff(at) <= reach);
    let (seen, size) = (&(0..keys.len()).filter(is_seen).collect::<Vec<_>>(), shape.head_size);
    let head = |head: usize| {
        let start = head * shape.kv_heads / shape.heads * size;
        let bias = shape.bias.as_ref().map_or(vec![0.0], |bias| decode_row(bias, head));
        let score = |&key: &usize| {
            let product = dot((0..size).map(|i| (keys[key][start + i], query[head * size + i])));
            let (middle, distance) = (bias.len() / 2, key.abs_diff(at).min(bias.len() / 2));
            product * shape.scale
                + bias[if key < at { middle - distance } else { middle + distance }]
        };
        let scores: Vec<f32> = seen.iter().map(score).collect();
        let top = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let weights: Vec<f32> = scores.iter().map(|score| exp(score - top)).collect();
        let scale = 1.0 / sum_by_sixteen(&weights, |a, b| a + b);
        (start..start + size).map(move |i| {
            dot(seen.iter().zip(&weights).map(|(&key, &w)| (values[key][i], w))) * scale
        })
    };
    (0..shape.heads).flat_map(head).collect()
}

/// Texts and pairs of texts, whose rows want each kind of output, and what the twin gives for those.
pub fn cases(product: Product, graph: &Graph) -> (Vec<Chunk>, Rows) {
    let (mut chunks, mut expected) = (Vec::new(), Vec::new());
    for (length, second_text) in [(5, 2), (graph.positions().unwrap_or(LONG), 9), (1, 1), (33, 33)]
    {
        let tokens = tokens(length as u64, length);
        let results = twin(product, graph, &tokens, second_text);
        let mut chunk = chunk(0, &tokens, &[0, 1, 2, 3, 4]);
        chunk.second_text = Some(second_text).filter(|&first| first < length);
        for (at, row) in chunk.rows.iter_mut().enumerate() {
            row.want = [Some(Want::Hidden), Some(Want::Logits), None][at % 3];
            expected.extend(results.get(at % 3).map(|rows| rows[at].clone()));
        }
        chunks.push(chunk);
    }
    (chunks, expected)
}
