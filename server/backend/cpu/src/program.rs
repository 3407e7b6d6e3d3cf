//! A graph, prepared for the CPU: weights placed for packing, and values assigned to buffers.

use std::ops::Range;

use super::adapters::Change;
use super::buffers::{Slot, assign};
use super::embedding::Embedding;
use super::experts::Experts;
use super::recurrence::Filter;
use super::rope::Rotations;
use super::weights::{Matrix, WeightsBuilder};
use penstock_backend::graph::{Function, Op, Scan, TwoWayAttention};
use penstock_backend::{Activation, Attention, Graph, Tensor, Value};

/// An [`Op`] in the CPU's terms. `state` is where its numbers start in a sequence's state.
pub enum Instruction {
    Embed {
        embedding: Embedding,
        out: Slot,
    },
    RmsNorm {
        input: Slot,
        weight: Vec<f32>,
        epsilon: f32,
        out: Slot,
    },
    Project {
        input: Slot,
        weights: Vec<Matrix>,
        outs: Vec<Slot>,
    },
    ProjectOnto {
        input: Slot,
        weight: Matrix,
        residual: Slot,
    },
    Gated {
        input: Slot,
        activation: Activation,
        gate: Matrix,
        up: Matrix,
        out: Slot,
    },
    MixOnto {
        input: Slot,
        scores: Slot,
        experts: Experts,
        residual: Slot,
    },
    Scale {
        value: Slot,
        factor: f32,
    },
    AddBias {
        value: Slot,
        bias: Vec<f32>,
    },
    AddOnto {
        input: Slot,
        residual: Slot,
    },
    Attend {
        query: Slot,
        stored: Vec<Slot>,
        layer: usize,
        shape: Attention,
        rotations: usize,
        out: Slot,
    },
    KeepOutputRows {
        input: Slot,
        out: Slot,
    },
    ReadHidden {
        input: Slot,
        out: Slot,
    },
    AddPlaces {
        value: Slot,
        positions: Tensor,
        types: Tensor,
    },
    LayerNorm {
        value: Slot,
        weight: Vec<f32>,
        bias: Vec<f32>,
        epsilon: f32,
    },
    Apply {
        value: Slot,
        function: Function,
    },
    AttendBothWays {
        inputs: [Slot; 3],
        shape: TwoWayAttention,
        out: Slot,
    },
    Adapt {
        input: Slot,
        change: Change,
        onto: Slot,
    },
    Gate {
        activation: Activation,
        up: Slot,
        gate: Slot,
    },
    Zeros {
        out: Slot,
    },
    Multiply {
        value: Slot,
        weight: Vec<f32>,
    },
    Weigh {
        score: Slot,
        value: Slot,
    },
    Gather {
        parts: Vec<(Slot, Range<usize>)>,
        heads: usize,
        out: Slot,
    },
    ProjectHeads {
        input: Slot,
        weights: Vec<Matrix>,
        out: Slot,
    },
    Convolve {
        input: Slot,
        filter: Filter,
        state: usize,
        out: Slot,
    },
    Scan {
        inputs: Vec<Slot>,
        shape: Scan,
        state: usize,
        out: Slot,
    },
}

pub struct Program {
    pub instructions: Vec<Instruction>,
    pub rotations: Vec<Rotations>,
    pub buffers: usize,
    pub logits: Slot,
    pub hidden_width: usize,
}

impl Program {
    #[allow(clippy::too_many_lines, reason = "one short arm for each operation")]
    pub fn new<'a>(graph: &'a Graph, weights: &mut WeightsBuilder<'a>) -> Self {
        let (buffer_of, buffers) = assign(graph);
        let slot = |value: &Value| Slot { buffer: buffer_of[value.id()], width: value.width() };
        let mut rotations: Vec<Rotations> = Vec::new();
        let mut state_size = 0;
        let mut place_state = |op: &Op| {
            state_size += op.state_size();
            state_size - op.state_size()
        };
        let lower = |op: &'a Op| match op {
            Op::Embed { table, out } => {
                Instruction::Embed { embedding: Embedding::new(table), out: slot(out) }
            }
            Op::RmsNorm { input, weight, epsilon, out } => Instruction::RmsNorm {
                input: slot(input),
                weight: weight.to_f32(),
                epsilon: *epsilon,
                out: slot(out),
            },
            Op::Project { input, products } => Instruction::Project {
                input: slot(input),
                weights: products.iter().map(|(weight, _)| weights.place(weight)).collect(),
                outs: products.iter().map(|(_, out)| slot(out)).collect(),
            },
            Op::ProjectOnto { input, weight, residual } => Instruction::ProjectOnto {
                input: slot(input),
                weight: weights.place(weight),
                residual: slot(residual),
            },
            Op::Gated { input, activation, gate, up, out } => Instruction::Gated {
                input: slot(input),
                activation: *activation,
                gate: weights.place(gate),
                up: weights.place(up),
                out: slot(out),
            },
            Op::MixOnto { input, scores, mixture, residual } => Instruction::MixOnto {
                input: slot(input),
                scores: slot(scores),
                experts: Experts::place(mixture, weights),
                residual: slot(residual),
            },
            Op::Scale { value, factor } => {
                Instruction::Scale { value: slot(value), factor: *factor }
            }
            Op::AddBias { value, bias } => {
                Instruction::AddBias { value: slot(value), bias: bias.to_f32() }
            }
            Op::AddOnto { input, residual } => {
                Instruction::AddOnto { input: slot(input), residual: slot(residual) }
            }
            Op::Attend { query, stored, layer, shape, out } => {
                let known = rotations.iter().position(|known| known.is_for(&shape.rope));
                Instruction::Attend {
                    query: slot(query),
                    stored: stored.values().iter().map(slot).collect(),
                    layer: *layer,
                    shape: shape.clone(),
                    rotations: known.unwrap_or_else(|| {
                        rotations.push(Rotations::new(shape.rope.clone()));
                        rotations.len() - 1
                    }),
                    out: slot(out),
                }
            }
            Op::KeepOutputRows { input, out } => {
                Instruction::KeepOutputRows { input: slot(input), out: slot(out) }
            }
            Op::ReadHidden { input, out } => {
                Instruction::ReadHidden { input: slot(input), out: slot(out) }
            }
            Op::AddPlaces { value, positions, types } => Instruction::AddPlaces {
                value: slot(value),
                positions: positions.copied(),
                types: types.copied(),
            },
            Op::LayerNorm { value, weight, bias, epsilon } => Instruction::LayerNorm {
                value: slot(value),
                weight: weight.to_f32(),
                bias: bias.to_f32(),
                epsilon: *epsilon,
            },
            Op::Apply { value, function } => {
                Instruction::Apply { value: slot(value), function: *function }
            }
            Op::Adapt { input, change, onto, rows } => Instruction::Adapt {
                input: slot(input),
                change: Change::place(change, *rows, weights),
                onto: slot(onto),
            },
            Op::Gate { activation, up, gate } => {
                Instruction::Gate { activation: *activation, up: slot(up), gate: slot(gate) }
            }
            Op::AttendBothWays { inputs, shape, out } => Instruction::AttendBothWays {
                inputs: inputs.each_ref().map(slot),
                shape: shape.clone(),
                out: slot(out),
            },
            Op::TakeEmbeddings { .. } | Op::Feed { .. } | Op::Merge { .. } => todo!(),
            Op::Zeros { out } => Instruction::Zeros { out: slot(out) },
            Op::Multiply { value, weight } => {
                Instruction::Multiply { value: slot(value), weight: weight.to_f32() }
            }
            Op::Weigh { score, value } => {
                Instruction::Weigh { score: slot(score), value: slot(value) }
            }
            Op::Gather { parts, heads, out } => Instruction::Gather {
                parts: parts.iter().map(|(value, range)| (slot(value), range.clone())).collect(),
                heads: *heads,
                out: slot(out),
            },
            Op::ProjectHeads { input, weights: tensors, out } => Instruction::ProjectHeads {
                input: slot(input),
                weights: tensors.iter().map(|it| weights.place(it)).collect(),
                out: slot(out),
            },
            Op::Convolve { input, filter, out } => Instruction::Convolve {
                input: slot(input),
                filter: Filter::new(filter),
                state: place_state(op),
                out: slot(out),
            },
            Op::Scan { shape, out, .. } => Instruction::Scan {
                inputs: op.values().iter().filter(|it| *it != out).map(slot).collect(),
                shape: shape.clone(),
                state: place_state(op),
                out: slot(out),
            },
        };
        let instructions = graph.ops().iter().map(lower).collect();
        let (logits, hidden_width) = (slot(&graph.logits()), graph.hidden_width().unwrap_or(1));
        Self { instructions, rotations, buffers, logits, hidden_width }
    }
}
