//! A graph, prepared for the CPU: weights placed for packing, and values assigned to buffers.

use super::adapters::Change;
use super::buffers::{Slot, assign};
use super::embedding::Embedding;
use super::experts::Experts;
use super::recurrence::Filter;
use super::rope::Rotations;
use super::rowwise::Rowwise;
use super::weights::WeightsBuilder;
use penstock_backend::graph::{Op, Scan, TwoWayAttention};
use penstock_backend::{Attention, Graph, Tensor, Value};

/// An [`Op`] in the CPU's terms. `state` is where its numbers start in a sequence's state.
pub enum Instruction {
    Rowwise(Rowwise),
    TakeEmbeddings {
        value: Slot,
    },
    Embed {
        embedding: Embedding,
        out: Slot,
    },
    MixOnto {
        input: Slot,
        scores: Slot,
        experts: Experts,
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
            Op::MixOnto { input, scores, mixture, residual } => Instruction::MixOnto {
                input: slot(input),
                scores: slot(scores),
                experts: Experts::place(mixture, weights),
                residual: slot(residual),
            },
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
            Op::Adapt { input, change, onto, rows } => Instruction::Adapt {
                input: slot(input),
                change: Change::place(change, *rows, weights),
                onto: slot(onto),
            },
            Op::AttendBothWays { inputs, shape, out } => Instruction::AttendBothWays {
                inputs: inputs.each_ref().map(slot),
                shape: shape.clone(),
                out: slot(out),
            },
            Op::TakeEmbeddings { value } => Instruction::TakeEmbeddings { value: slot(value) },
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
            _ => Instruction::Rowwise(Rowwise::new(op, slot, weights)),
        };
        let instructions = graph.ops().iter().map(lower).collect();
        let (logits, hidden_width) = (slot(&graph.logits()), graph.hidden_width().unwrap_or(1));
        Self { instructions, rotations, buffers, logits, hidden_width }
    }
}
