//! A tower, cut at each attention into stages that take any band of rows on its own.

use std::ops::Range;

use super::activations::Widths;
use crate::buffers::{Slot, assign};
use crate::rowwise::Rowwise;
use crate::weights::WeightsBuilder;
use penstock_backend::graph::{Merging, Op, TwoWayAttention};
use penstock_backend::{Tower, Value};

pub enum Instruction {
    Feed { input: usize, out: Slot },
    Merge { input: Slot, rows: usize, how: Merging, out: Slot },
    Rowwise(Box<Rowwise>),
}

/// A value that passes from one stage to the next, and where it starts in a carried row.
pub type Carried = (Slot, usize);

pub struct Stage {
    pub loads: Vec<Carried>,
    /// Those of the graph that `instructions` stand for. Any attention is the next.
    pub ops: Range<usize>,
    pub instructions: Vec<Instruction>,
    pub stores: Vec<Carried>,
    /// With its query, key and value. Only the last stage has none.
    pub attention: Option<(TwoWayAttention, [Slot; 3])>,
}

pub struct Stages {
    pub all: Vec<Stage>,
    pub widths: Widths,
    pub buffers: usize,
    pub embeddings: Slot,
}

impl Stages {
    pub fn new<'a>(tower: &'a Tower, weights: &mut WeightsBuilder<'a>) -> Self {
        let graph = tower.graph();
        let ((buffer_of, buffers), last_uses) = (assign(graph), graph.last_uses());
        let slot = |value: &Value| Slot { buffer: buffer_of[value.id()], width: value.width() };
        let (mut all, mut widths, mut live) = (Vec::new(), Widths::default(), Vec::<Value>::new());
        let mut stage = Stage::new(0, Vec::new());
        for (index, op) in graph.ops().iter().enumerate() {
            live.retain(|value| last_uses[value.id()] > index);
            if let Op::AttendBothWays { inputs, shape, out } = op {
                let mut end = out.width();
                for value in &live {
                    stage.stores.push((slot(value), end));
                    end += value.width();
                }
                widths.carried = widths.carried.max(end);
                widths.keys = widths.keys.max(inputs[1].width());
                stage.attention = Some((shape.clone(), inputs.each_ref().map(slot)));
                let loads = [&[(slot(out), 0)], &stage.stores[..]].concat();
                all.push(std::mem::replace(&mut stage, Stage::new(index + 1, loads)));
            } else {
                stage.ops.end += 1;
                stage.instructions.push(match op {
                    Op::Feed { input, out } => Instruction::Feed { input: *input, out: slot(out) },
                    Op::Merge { input, rows, how, out } => Instruction::Merge {
                        input: slot(input),
                        rows: rows.get(),
                        how: *how,
                        out: slot(out),
                    },
                    _ => Instruction::Rowwise(Box::new(Rowwise::new(op, slot, weights))),
                });
            }
            for value in op.values() {
                if !live.contains(&value) {
                    live.push(value);
                }
            }
        }
        all.push(stage);
        Self { all, widths, buffers, embeddings: slot(&graph.logits()) }
    }
}

impl Stage {
    fn new(first: usize, loads: Vec<Carried>) -> Self {
        let (instructions, stores) = Default::default();
        Self { loads, ops: first..first, instructions, stores, attention: None }
    }
}
