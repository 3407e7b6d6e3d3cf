//! A forward pass as plain data. An architecture builds one, and every back end can run it.
//!
//! Operations are coarse on purpose: a back end sees that three products share an input, or that
//! a product feeds the residual stream, and fuses them in the way that suits its device.

mod adapters;
mod attention;
mod buffers;
mod builder;
mod encoder;
mod experts;
mod recurrence;
mod rowwise;
mod steering;
mod tower;
mod work;

use std::num::NonZeroUsize;
use std::ops::Range;

pub use self::adapters::{AdaptedRows, AdapterScales, LowRank};
pub use self::attention::{
    Attention, KvLayer, PictureSight, Place, PositionScale, Rope, RopePairs, Stored,
};
pub use self::builder::GraphBuilder;
pub use self::encoder::TwoWayAttention;
pub use self::experts::{Expert, ExpertGroups, Mixture, Router, Scoring};
pub use self::recurrence::{Convolution, Scan, ScanRule};
pub use self::tower::{Merging, Tower};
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

/// What a feed-forward layer or a gate applies.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Activation {
    Silu,
    /// GELU, in its approximation by `tanh`.
    GeluTanh,
    Sigmoid,
    Identity,
    /// `max(x, 0)²`.
    ReluSquared,
    /// gpt-oss's, which changes the other factor too. With `g = min(gate, limit)`, the product is
    /// `g * sigmoid(1.702 * g) * (clamp(up, -limit, limit) + 1)`.
    ClampedSwiglu {
        limit: f32,
    },
}

/// A function of one number.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Function {
    /// By the error function, not the approximation by `tanh`.
    Gelu,
    /// As [`Activation::GeluTanh`].
    GeluTanh,
    Tanh,
    /// `max(x, 0)²`.
    ReluSquared,
    /// `cap * tanh(x / cap)`.
    SoftCap(f32),
    /// Either bound may be infinite. NaN stays NaN.
    Clamp {
        min: f32,
        max: f32,
    },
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
    Attend { query: Value, stored: Stored, layer: usize, shape: Attention, out: Value },
    KeepOutputRows { input: Value, out: Value },
    ReadHidden { input: Value, out: Value },
    AddPlaces { value: Value, positions: Tensor, types: Tensor },
    LayerNorm { value: Value, weight: Tensor, bias: Tensor, epsilon: f32 },
    Apply { value: Value, function: Function },
    AttendBothWays { inputs: [Value; 3], shape: TwoWayAttention, out: Value },
    Zeros { out: Value },
    Multiply { value: Value, weight: Tensor },
    Gate { activation: Activation, up: Value, gate: Value },
    Weigh { score: Value, value: Value },
    Gather { parts: Vec<(Value, Range<usize>)>, heads: usize, out: Value },
    ProjectHeads { input: Value, weights: Vec<Tensor>, out: Value },
    Convolve { input: Value, filter: Convolution, out: Value },
    Scan { inputs: [Value; 3], step: Value, shape: Scan, out: Value },
    TakeEmbeddings { value: Value },
    Feed { input: usize, out: Value },
    Merge { input: Value, rows: NonZeroUsize, how: Merging, out: Value },
    // `Graph::adapted` adds this one.
    Adapt { input: Value, change: LowRank, onto: Value, rows: AdaptedRows },
}

impl Op {
    /// The values that it reads, then those that it writes.
    pub fn values(&self) -> Vec<Value> {
        match self {
            Self::Embed { out, .. }
            | Self::Zeros { out }
            | Self::Feed { out, .. }
            | Self::TakeEmbeddings { value: out }
            | Self::Multiply { value: out, .. }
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
            | Self::Weigh { score: input, value: out }
            | Self::ProjectHeads { input, out, .. }
            | Self::Convolve { input, out, .. }
            | Self::Merge { input, out, .. }
            | Self::ReadHidden { input, out }
            | Self::KeepOutputRows { input, out } => vec![*input, *out],
            Self::AttendBothWays { inputs, out, .. } => [&inputs[..], &[*out]].concat(),
            Self::Project { input, products } => {
                [*input].into_iter().chain(products.iter().map(|(_, out)| *out)).collect()
            }
            Self::Attend { query, stored, out, .. } => {
                [&[*query], stored.values(), &[*out]].concat()
            }
            Self::Gather { parts, out, .. } => parts.iter().map(|it| it.0).chain([*out]).collect(),
            Self::Scan { inputs, step, shape, out } => match shape.rule {
                ScanRule::Delta { strength } => [&inputs[..], &[*step, strength, *out]].concat(),
                ScanRule::Mamba { .. } => [&inputs[..], &[*step, *out]].concat(),
            },
        }
    }
}

/// A checked list of operations that ends in logits.
#[derive(Debug, Clone)]
pub struct Graph {
    ops: Vec<Op>,
    layer_ends: Vec<usize>,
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

    /// For each layer, how many operations have run when it ends.
    pub fn layer_ends(&self) -> &[usize] {
        &self.layer_ends
    }

    pub fn layers(&self) -> usize {
        self.layer_ends.len()
    }

    /// Puts `added` before operation `at`. At a layer's end, they are part of that layer.
    fn insert(&mut self, at: usize, added: Vec<Op>) {
        self.layer_ends.iter_mut().filter(|end| **end >= at).for_each(|end| *end += added.len());
        self.ops.splice(at..at, added);
    }
}
