//! Which operations each GPU runs.

use std::ops::Range;

use penstock_backend::graph::Op;
use penstock_backend::{Graph, Value};

/// Gives each GPU whole layers, as near to its share as may be. One that gets none has an empty range.
pub fn split(graph: &Graph, shares: &[f64]) -> Vec<Range<usize>> {
    let (ops, count) = (graph.ops(), graph.layers().max(1));
    // Each is a number of layers, and of operations. What follows the last layer goes with it.
    let inner = (1..count).zip(graph.layer_ends().iter().copied());
    let inner = inner.filter(|&(_, at)| can_cut(ops, at));
    let cuts: Vec<_> = [(0, 0)].into_iter().chain(inner).chain([(count, ops.len())]).collect();
    let (total, mut so_far, mut start) = (shares.iter().sum::<f64>(), 0.0, 0);
    let range = |share: &f64| {
        so_far += share;
        let wanted = (so_far / total * count as f64).round() as usize;
        let nearest = cuts.iter().min_by_key(|(layers, _)| layers.abs_diff(wanted));
        let end = nearest.expect("there are two ends").1;
        std::mem::replace(&mut start, end)..end
    };
    shares.iter().map(range).collect()
}

/// Values cross with every row of the step, and a layer of the KV cache stays with all who read it.
fn can_cut(ops: &[Op], at: usize) -> bool {
    let layer = |op: &Op| if let Op::Attend { layer, .. } = op { Some(*layer) } else { None };
    let (before, after) = ops.split_at(at);
    let newest = before.iter().filter_map(layer).max();
    !before.iter().any(|op| matches!(op, Op::KeepOutputRows { .. }))
        && after.iter().filter_map(layer).all(|layer| Some(layer) > newest)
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
