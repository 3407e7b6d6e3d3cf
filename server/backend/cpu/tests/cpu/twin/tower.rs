//! A tower: its attention and its merge.

use std::f32::consts::LOG2_E;

use penstock_backend::graph::{Merging, Op, TwoWayAttention};
use penstock_backend::{Patches, Tower};

use super::attention::rotate;
use super::rowwise::{self, Values, keep};
use super::{Product, ROUNDER, add, dot};

pub fn embeddings(product: Product, tower: &Tower, patches: &dyn Patches) -> Vec<Vec<f32>> {
    let mut rows = vec![Values::new(); patches.rows()];
    for op in tower.graph().ops() {
        match op {
            Op::Feed { input, out } => {
                for (row, values) in rows.iter_mut().enumerate() {
                    let mut numbers = vec![0.0; out.width()];
                    patches.write(*input, row, &mut numbers);
                    keep(op, vec![numbers], values);
                }
            }
            Op::Merge { input, rows: count, how, out } => {
                let merge = |group: &[Values]| {
                    let group = group.iter().map(|values| values[&input.id()].clone());
                    let row = if *how == Merging::Join {
                        group.flatten().collect()
                    } else {
                        let sums = group.reduce(|sums, row| add(&sums, &row)).unwrap();
                        sums.iter().map(|sum| sum * (1.0 / count.get() as f32)).collect()
                    };
                    Values::from([(out.id(), row)])
                };
                rows = rows.chunks(count.get()).map(merge).collect();
            }
            Op::AttendBothWays { inputs: [query, key, value], shape, .. } => {
                let turned = |row, heads: &[f32]| {
                    rotate(&shape.rope, shape.head_size, patches.place(row), heads)
                };
                let both = |(row, it): (usize, &Values)| {
                    [turned(row, &it[&key.id()]), it[&value.id()].clone()]
                };
                let seen: Vec<_> = rows.iter().enumerate().map(both).collect();
                for (row, values) in rows.iter_mut().enumerate() {
                    keep(
                        op,
                        vec![attend(shape, &turned(row, &values[&query.id()]), &seen)],
                        values,
                    );
                }
            }
            _ => {
                for values in &mut rows {
                    keep(op, rowwise::results(product, op, values), values);
                }
            }
        }
    }
    rows.iter().map(|values| values[&tower.graph().logits().id()].clone()).collect()
}

fn attend(shape: &TwoWayAttention, queries: &[f32], seen: &[[Vec<f32>; 2]]) -> Vec<f32> {
    let size = shape.head_size;
    let head = |(head, query): (usize, &[f32])| {
        let start = head * shape.kv_heads / shape.heads * size;
        let (mut maximum, mut total, mut out) = (f32::NEG_INFINITY, 0.0_f32, vec![0.0; size]);
        for segment in seen.chunks(96) {
            let score = |[key, _]: &[Vec<f32>; 2]| {
                dot((0..size).map(|i| (key[start + i], query[i] * (shape.scale * LOG2_E))))
            };
            let scores: Vec<f32> = segment.iter().map(score).collect();
            let top = scores.iter().copied().fold(maximum, f32::max);
            let weights: Vec<f32> = scores.iter().map(|score| exp2(score - top)).collect();
            let factor = exp2(std::mem::replace(&mut maximum, top) - top);
            total = total.mul_add(factor, weights.iter().sum());
            for (i, out) in out.iter_mut().enumerate() {
                let terms = segment.iter().zip(&weights);
                *out = terms.fold(*out * factor, |sum, (it, w)| w.mul_add(it[1][start + i], sum));
            }
        }
        out.into_iter().map(move |x| x * (1.0 / total))
    };
    queries.chunks(size).enumerate().flat_map(head).collect()
}

fn exp2(x: f32) -> f32 {
    let x = x.max(-64.0);
    let n = x + (ROUNDER + 127.0) - (ROUNDER + 127.0);
    #[expect(clippy::approx_constant, reason = "the term is fitted, and is not ln 2")]
    let terms = [0.001_326_472_7, 0.009_671_513, 0.055_507_336, 0.240_222_42, 0.693_147, 1.0];
    terms.iter().fold(0.0, |sum: f32, &term| sum.mul_add(x - n, term)) * 2f32.powi(n as i32)
}
