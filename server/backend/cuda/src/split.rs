//! Which operations each GPU runs.

use std::ops::Range;

use penstock_backend::graph::Op;
use penstock_backend::{Graph, Value};

/// A layer has one such operation.
pub fn is_layer(op: &Op) -> bool {
    matches!(op, Op::Attend { .. } | Op::AttendBothWays { .. })
}

/// Gives each GPU whole layers, in proportion to its share. One that gets none has an empty range.
pub fn split(graph: &Graph, shares: &[f64]) -> Vec<Range<usize>> {
    let ops = graph.ops();
    let layers: Vec<usize> = (0..ops.len()).filter(|&at| is_layer(&ops[at])).collect();
    let count = layers.len().max(1);
    // A layer starts where the fewest values must cross, which is the residual stream alone.
    let start_of = |layer: usize| match layer {
        0 => 0,
        _ if layer >= count => ops.len(),
        _ => {
            let between = (layers[layer - 1] + 1..=layers[layer]).rev();
            between.min_by_key(|&at| crossing(graph, at).len()).expect("the range is not empty")
        }
    };
    let (total, mut so_far, mut start) = (shares.iter().sum::<f64>(), 0.0, 0);
    let range = |share: &f64| {
        so_far += share;
        let end = start_of((so_far / total * count as f64).round() as usize);
        std::mem::replace(&mut start, end)..end
    };
    shares.iter().map(range).collect()
}

/// The values that are made before operation `at`, and used from there on.
pub fn crossing(graph: &Graph, at: usize) -> Vec<Value> {
    let last_use = graph.last_uses();
    let made = graph.ops()[..at].iter().flat_map(Op::values);
    let mut values: Vec<Value> = made.filter(|value| last_use[value.id()] >= at).collect();
    values.sort_by_key(|value| value.id());
    values.dedup();
    values
}
