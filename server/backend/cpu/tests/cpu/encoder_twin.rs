//! A seeded encoder, and the scalar twin of its operations.

use std::collections::HashMap;

use fastrand::Rng;
use penstock_backend::graph::{Function, Op, TwoWayAttention};
use penstock_backend::{Chunk, DType, Graph, GraphBuilder, Value, Want};

use crate::fixtures::{VOCABULARY, chunk, random, tokens};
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
                let heads = &shape.heads;
                let [keys, rows] = [key, value].map(|input| &values[&input.id()]);
                vec![(out, each(query, &|_, x| attend(x, keys, rows, *heads)))]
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

fn layer_norm(row: &[f32], weight: &[f32], bias: &[f32], epsilon: f32) -> Vec<f32> {
    let mean = sum_by_sixteen(row, |sum, x| sum + x) / row.len() as f32;
    let centred: Vec<f32> = row.iter().map(|x| x - mean).collect();
    let variance = sum_by_sixteen(&centred, |sum, x| x.mul_add(x, sum)) / row.len() as f32;
    let scale = 1.0 / (variance + epsilon).sqrt();
    (0..row.len()).map(|i| (centred[i] * scale).mul_add(weight[i], bias[i])).collect()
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

fn attend(query: &[f32], keys: &Rows, values: &Rows, heads: usize) -> Vec<f32> {
    let size = query.len() / heads;
    let head = |head: usize| {
        let span = head * size..(head + 1) * size;
        let score = |key: &Vec<f32>| {
            dot(span.clone().map(|i| (key[i], query[i]))) * (1.0 / (size as f32).sqrt())
        };
        let top = keys.iter().map(score).fold(f32::NEG_INFINITY, f32::max);
        let weights: Vec<f32> = keys.iter().map(|key| exp(score(key) - top)).collect();
        let scale = 1.0 / sum_by_sixteen(&weights, |a, b| a + b);
        span.map(move |i| dot(values.iter().zip(&weights).map(|(v, &w)| (v[i], w))) * scale)
    };
    (0..heads).flat_map(head).collect()
}

/// Texts and pairs of texts, whose rows want each kind of output, and what the twin gives for those.
pub fn cases(product: Product, graph: &Graph) -> (Vec<Chunk>, Rows) {
    let (mut chunks, mut expected) = (Vec::new(), Vec::new());
    for (length, second_text) in [(5, 2), (POSITIONS, 9), (1, 1), (33, 33)] {
        let tokens = tokens(length as u64, length);
        let results = twin(product, graph, &tokens, second_text);
        let mut chunk = chunk(0, &tokens, &[0, 1, 2]);
        chunk.second_text = Some(second_text).filter(|&first| first < length);
        for (at, row) in chunk.rows.iter_mut().enumerate() {
            row.want = [Some(Want::Hidden), Some(Want::Logits), None][at % 3];
            expected.extend(results.get(at % 3).map(|rows| rows[at].clone()));
        }
        chunks.push(chunk);
    }
    (chunks, expected)
}
