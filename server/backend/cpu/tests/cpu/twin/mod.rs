//! The scalar twin of every CPU kernel: one token at a time, from the file's own layout, with no
//! tiles, blocks or threads. It is the statement of the order in which we sum.

mod attention;
mod experts;
mod functions;
mod recurrence;
pub mod rowwise;
pub mod tower;

use penstock_backend::graph::{Op, ScanRule};
use penstock_backend::tensor::Format;
use penstock_backend::{Chunk, Graph, Input, KvType, PictureSight, Tensor, Value};

use self::attention::{Past, attend, remember};
use self::rowwise::{Values, keep};
use crate::fixtures::chunk;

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
    run_chunk(product, graph, kv_type, &chunk(0, tokens, &[]))
}

/// Likewise for a whole sequence that may hold pictures.
pub fn run_chunk(
    product: Product,
    graph: &Graph,
    kv_type: KvType,
    chunk: &Chunk,
) -> (Vec<Vec<f32>>, Vec<f32>) {
    let mut cache: Vec<_> = graph.kv_layers().map(|_| Past::new()).collect();
    let (mut rows, mut states) = (vec![Values::new(); chunk.rows.len()], Vec::new());
    for op in graph.ops() {
        if let Op::Attend { stored, layer, shape, .. } = op {
            for (row, values) in rows.iter().enumerate() {
                let stored: Vec<_> =
                    stored.values().iter().map(|it| &values[&it.id()][..]).collect();
                cache[*layer].extend(remember(kv_type, shape, chunk.place(row), &stored));
            }
        }
        let mut state = vec![0.0; op.state_size()];
        for (row, values) in rows.iter_mut().enumerate() {
            keep(op, results(product, op, (chunk, row), values, (&cache, &mut state)), values);
        }
        states.extend(state);
    }
    (rows.iter().map(|values| values[&graph.logits().id()].clone()).collect(), states)
}

/// One row for each value that `op` writes.
fn results(
    product: Product,
    op: &Op,
    (chunk, row): (&Chunk, usize),
    values: &Values,
    (cache, state): (&[Past], &mut [f32]),
) -> Vec<Vec<f32>> {
    let get = |value: &Value| &values[&value.id()][..];
    let tile = chunk.embeddings.iter().find(|tile| tile.rows.contains(&row));
    vec![match op {
        Op::Embed { table, .. } => {
            let Input::Token(token) = chunk.rows[row].input else { panic!("a row has no token") };
            decode_row(table, token as usize)
        }
        Op::TakeEmbeddings { value } => tile.map_or(get(value).to_vec(), |tile| {
            let start = (tile.first + row - tile.rows.start) * value.width();
            tile.numbers[start..][..value.width()].to_vec()
        }),
        Op::Attend { query, layer, shape, .. } => {
            let mut seen = shape.window.map_or(0, |it| (row + 1).saturating_sub(it.get()))..row + 1;
            if let Some(tile) = tile.filter(|_| shape.picture_sight != PictureSight::Causal) {
                seen.end = tile.rows.end;
                if shape.picture_sight == PictureSight::Whole {
                    seen.start = seen.start.min(tile.rows.start);
                }
            }
            let past = &cache[*layer][..seen.end];
            attend(shape, (row, chunk.place(row)), get(query), (past, seen.start))
        }
        Op::Convolve { input, filter, .. } => recurrence::convolve(filter, get(input), state),
        Op::Scan { inputs, step, shape, .. } => {
            let strengths = match &shape.rule {
                ScanRule::Delta { strength } => get(strength),
                ScanRule::Mamba { .. } => &[],
            };
            recurrence::scan(shape, inputs.each_ref().map(get), [get(step), strengths], state)
        }
        _ => return rowwise::results(product, op, values),
    }]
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
