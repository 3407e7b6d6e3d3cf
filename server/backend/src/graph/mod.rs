//! A forward pass as plain data. An architecture builds one, and every back end can run it.
//!
//! Operations are coarse on purpose: a back end sees that three products share an input, or that
//! a product feeds the residual stream, and fuses them in the way that suits its device.

mod adapters;
mod attention;
mod buffers;
mod builder;
mod encoder;
mod steering;

pub use self::adapters::{AdaptedRows, AdapterScales, LowRank};
pub use self::attention::{Attention, Rope, RopePairs};
pub use self::builder::GraphBuilder;
pub use self::encoder::Function;
use crate::Tensor;

/// An activation: one row of `width` numbers for each token in a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Value {
    id: usize,
    width: usize,
}

impl Value {
    pub fn id(self) -> usize {
        self.id
    }

    pub fn width(self) -> usize {
        self.width
    }
}

/// What a gated feed-forward layer applies to its gate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activation {
    Silu,
    /// GELU, in its approximation by `tanh`.
    GeluTanh,
}

/// `down · (activation(gate · input) * (up · input))`.
#[derive(Debug, Clone)]
pub struct Expert {
    pub gate: Tensor,
    pub up: Tensor,
    pub down: Tensor,
}

/// Feed-forward layers of one shape, of which each token uses a few.
#[derive(Debug, Clone)]
pub struct Mixture {
    pub experts: Vec<Expert>,
    pub activation: Activation,
    /// How many a token uses: those with the highest scores, and the lower index among equals.
    pub used: usize,
    /// Whether the softmax that weighs them is over their own scores, or else over all scores.
    pub renormalize: bool,
}

/// One operation. [`GraphBuilder`] has a method for each, which says what it computes.
#[derive(Debug, Clone)]
pub enum Op {
    Embed { table: Tensor, out: Value },
    RmsNorm { input: Value, weight: Tensor, epsilon: f32, out: Value },
    Project { input: Value, products: Vec<(Tensor, Value)> },
    ProjectOnto { input: Value, weight: Tensor, residual: Value },
    Gated { input: Value, activation: Activation, gate: Tensor, up: Tensor, out: Value },
    MixOnto { input: Value, scores: Value, mixture: Mixture, residual: Value },
    Scale { value: Value, factor: f32 },
    AddBias { value: Value, bias: Tensor },
    AddOnto { input: Value, residual: Value },
    Attend { query: Value, key: Value, value: Value, shape: Attention, out: Value },
    KeepOutputRows { input: Value, out: Value },
    ReadHidden { input: Value, out: Value },
    AddPlaces { value: Value, positions: Tensor, types: Tensor },
    LayerNorm { value: Value, weight: Tensor, bias: Tensor, epsilon: f32 },
    Apply { value: Value, function: Function },
    AttendBothWays { inputs: [Value; 3], heads: usize, out: Value },
    // `Graph::adapted` adds these two. `Gate` replaces `gate` with `activation(gate) * up`.
    Adapt { input: Value, change: LowRank, onto: Value, rows: AdaptedRows },
    Gate { activation: Activation, up: Value, gate: Value },
}

impl Op {
    /// The values that it reads, then those that it writes.
    pub fn values(&self) -> Vec<Value> {
        match self {
            Self::Embed { out, .. }
            | Self::Scale { value: out, .. }
            | Self::AddPlaces { value: out, .. }
            | Self::LayerNorm { value: out, .. }
            | Self::Apply { value: out, .. }
            | Self::AddBias { value: out, .. } => vec![*out],
            Self::MixOnto { input, scores, residual, .. } => vec![*input, *scores, *residual],
            Self::RmsNorm { input, out, .. }
            | Self::ProjectOnto { input, residual: out, .. }
            | Self::Gated { input, out, .. }
            | Self::AddOnto { input, residual: out }
            | Self::Adapt { input, onto: out, .. }
            | Self::Gate { up: input, gate: out, .. }
            | Self::ReadHidden { input, out }
            | Self::KeepOutputRows { input, out } => vec![*input, *out],
            Self::AttendBothWays { inputs, out, .. } => [&inputs[..], &[*out]].concat(),
            Self::Project { input, products } => {
                [*input].into_iter().chain(products.iter().map(|(_, out)| *out)).collect()
            }
            Self::Attend { query, key, value, out, .. } => vec![*query, *key, *value, *out],
        }
    }
}

/// A checked list of operations that ends in logits.
#[derive(Debug, Clone)]
pub struct Graph {
    ops: Vec<Op>,
    logits: Value,
}

impl Graph {
    pub fn ops(&self) -> &[Op] {
        &self.ops
    }

    pub fn logits(&self) -> Value {
        self.logits
    }

    /// How many tokens can be inputs. Unless the graph is an encoder, each has a logit.
    pub fn vocabulary_size(&self) -> usize {
        self.embedding().map_or(self.logits.width, Tensor::rows)
    }

    /// The shape of each attention operation, in order.
    pub fn attention_layers(&self) -> impl Iterator<Item = &Attention> {
        self.ops.iter().filter_map(|op| match op {
            Op::Attend { shape, .. } => Some(shape),
            _ => None,
        })
    }
}
