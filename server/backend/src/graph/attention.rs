//! Causal attention, and what it keeps in the KV cache.

use std::num::NonZeroUsize;

use super::{Graph, GraphBuilder, Op, Value};
use crate::Error;

/// Which two numbers of a head rotate together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RopePairs {
    /// `2i` and `2i + 1`, as in GGUF's Llama.
    Adjacent,
    /// `i` and `i + n`, for `n` frequencies, as in Hugging Face checkpoints.
    Halves,
}

/// A row's position along each of three axes. Outside pictures the three are equal.
pub type Place = [usize; 3];

/// Rotary position embedding: pair `i` turns by `position * frequencies[i]` radians.
#[derive(Debug, Clone, PartialEq)]
pub struct Rope {
    pub pairs: RopePairs,
    /// Numbers of a head beyond twice as many do not turn.
    pub frequencies: Vec<f64>,
    /// Multiplies the numbers that turn, in queries and keys alike.
    pub magnitude: f64,
    /// For each pair, the axis of a [`Place`] that is its position. When empty, the first for all.
    pub axes: Vec<u8>,
}

impl Rope {
    /// The unscaled frequencies for the first `dimensions` numbers of each head.
    pub fn new(pairs: RopePairs, dimensions: usize, base: f32) -> Self {
        let frequency = |i| libm::pow(base.into(), -2.0 * i as f64 / dimensions as f64);
        Self {
            pairs,
            frequencies: (0..dimensions / 2).map(frequency).collect(),
            magnitude: 1.0,
            axes: Vec::new(),
        }
    }

    /// One that turns nothing.
    pub fn none() -> Self {
        Self::new(RopePairs::Halves, 0, 1.0)
    }

    pub(super) fn has_valid_axes(&self) -> bool {
        [0, self.frequencies.len()].contains(&self.axes.len()) && self.axes.iter().all(|&it| it < 3)
    }

    /// The cosine and the sine for each pair at `position`, times the magnitude.
    pub fn turns(&self, position: usize) -> impl Iterator<Item = [f32; 2]> {
        self.turns_at([position; 3])
    }

    pub fn turns_at(&self, place: Place) -> impl Iterator<Item = [f32; 2]> {
        self.frequencies.iter().enumerate().map(move |(pair, frequency)| {
            let position = place[self.axes.get(pair).map_or(0, |&axis| axis.into())];
            let (sine, cosine) = libm::sincos(position as f64 * frequency);
            [cosine, sine].map(|part| (part * self.magnitude) as f32)
        })
    }
}

/// Causal self-attention with grouped heads.
#[derive(Debug, Clone, PartialEq)]
pub struct Attention {
    pub heads: usize,
    pub kv_heads: usize,
    /// Of a query and of a key.
    pub head_size: usize,
    /// Of a value and of the result. Only a latent's may differ from `head_size`.
    pub value_size: usize,
    pub rope: Rope,
    /// Multiplies each score.
    pub scale: f32,
    /// How many positions a token sees, its own included. When absent, all before it.
    pub window: Option<NonZeroUsize>,
    pub position_scale: Option<PositionScale>,
    /// After its scales, a score becomes `cap * tanh(score / cap)`.
    pub soft_cap: Option<f32>,
    /// For each head, one more score in the softmax, whose value is zero.
    pub sinks: Option<Vec<f32>>,
    pub picture_sight: PictureSight,
}

/// What a row of [`Embeddings`](crate::Embeddings) sees of the others of its tile.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum PictureSight {
    /// As much as a token would.
    Causal,
    /// The later ones too. A window still bounds how far it sees back.
    Ahead,
    /// All, whatever the window.
    Whole,
}

/// Multiplies the scores of later queries by more.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct PositionScale {
    pub beta: f32,
    pub period: NonZeroUsize,
}

impl PositionScale {
    pub fn at(self, position: usize) -> f32 {
        1.0 + self.beta * libm::log1pf((position / self.period) as f32)
    }
}

/// What an attention operation adds to its layer of the KV cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stored {
    KeyAndValue([Value; 2]),
    /// A key whose last `value_size` numbers are also the value. It is kept once, in the keys' type.
    Latent(Value),
    /// An earlier operation fills the layer.
    Nothing,
}

impl Stored {
    pub fn values(&self) -> &[Value] {
        match self {
            Self::KeyAndValue(both) => both,
            Self::Latent(key) => std::slice::from_ref(key),
            Self::Nothing => &[],
        }
    }
}

/// One layer of the KV cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KvLayer {
    pub heads: usize,
    pub key_size: usize,
    /// 0 for a latent.
    pub value_size: usize,
    pub window: Option<NonZeroUsize>,
}

impl Attention {
    /// With no window, and a scale of `1 / sqrt(head_size)`.
    pub fn new(heads: usize, kv_heads: usize, head_size: usize, rope: Rope) -> Self {
        let scale = 1.0 / (head_size as f32).sqrt();
        Self {
            heads,
            kv_heads,
            head_size,
            value_size: head_size,
            rope,
            scale,
            window: None,
            position_scale: None,
            soft_cap: None,
            sinks: None,
            picture_sight: PictureSight::Causal,
        }
    }

    /// Whether a row of a tile sees later ones, so that a chunk must hold the whole tile.
    pub fn sees_whole_pictures(&self) -> bool {
        self.picture_sight != PictureSight::Causal
    }

    /// The first position that a token at `position` sees.
    pub fn first_seen(&self, position: usize) -> usize {
        self.window.map_or(0, |window| (position + 1).saturating_sub(window.get()))
    }
}

/// Each layer of the cache, with the shape of the operation that fills it.
fn kv_layers(ops: &[Op]) -> impl Iterator<Item = (KvLayer, &Attention)> {
    ops.iter().filter_map(|op| {
        let Op::Attend { stored, shape, .. } = op else { return None };
        let value_size = match stored {
            Stored::KeyAndValue(_) => shape.value_size,
            Stored::Latent(_) => 0,
            Stored::Nothing => return None,
        };
        let Attention { kv_heads: heads, head_size: key_size, window, .. } = *shape;
        Some((KvLayer { heads, key_size, value_size, window }, shape))
    })
}

impl Graph {
    /// The shape of each attention operation, in order.
    pub fn attention_layers(&self) -> impl Iterator<Item = &Attention> {
        self.ops.iter().filter_map(|op| match op {
            Op::Attend { shape, .. } => Some(shape),
            _ => None,
        })
    }

    /// The layers that [`Op::Attend`] numbers.
    pub fn kv_layers(&self) -> impl Iterator<Item = KvLayer> {
        kv_layers(&self.ops).map(|(layer, _)| layer)
    }

    /// The widest window of any layer.
    pub fn window(&self) -> Option<NonZeroUsize> {
        self.kv_layers().filter_map(|layer| layer.window).max()
    }
}

impl GraphBuilder {
    /// Rotates the query and the key, stores key and value in a new layer of the KV cache, and
    /// attends to the sequence so far.
    pub fn attend(
        &mut self,
        [query, key, value]: [Value; 3],
        shape: Attention,
    ) -> Result<Value, Error> {
        let is_even = shape.value_size == shape.head_size;
        require(is_even, || "keys and values differ in size".into())?;
        self.attend_in(self.kv_layer_count(), query, Stored::KeyAndValue([key, value]), shape)
    }

    /// Likewise with a [latent](Stored::Latent), whose rotated numbers are no part of the value.
    pub fn attend_latent(
        &mut self,
        [query, key]: [Value; 2],
        shape: Attention,
    ) -> Result<Value, Error> {
        let unturned = shape.head_size.saturating_sub(2 * shape.rope.frequencies.len());
        require((1..=unturned).contains(&shape.value_size), || "the value would turn".into())?;
        self.attend_in(self.kv_layer_count(), query, Stored::Latent(key), shape)
    }

    /// Rotates the query, and attends to what an earlier operation stored in `layer`.
    pub fn attend_shared(
        &mut self,
        query: Value,
        layer: usize,
        shape: Attention,
    ) -> Result<Value, Error> {
        let sizes = |it: &Attention| (it.kv_heads, it.head_size, it.value_size, it.window);
        let fits = kv_layers(&self.ops).nth(layer).is_some_and(|it| sizes(it.1) == sizes(&shape));
        require(fits, || format!("layer {layer} of the cache has another shape"))?;
        self.attend_in(layer, query, Stored::Nothing, shape)
    }

    /// The number that the next layer of the KV cache will have.
    pub fn kv_layer_count(&self) -> usize {
        kv_layers(&self.ops).count()
    }

    fn attend_in(
        &mut self,
        layer: usize,
        query: Value,
        stored: Stored,
        shape: Attention,
    ) -> Result<Value, Error> {
        let Attention { heads, kv_heads, head_size, .. } = shape;
        self.check_all_rows("attention")?;
        require(kv_heads > 0 && heads.is_multiple_of(kv_heads), || {
            format!("{heads} heads do not divide among {kv_heads} KV heads")
        })?;
        let rotated = 2 * shape.rope.frequencies.len();
        require(rotated <= head_size, || {
            format!("rotates {rotated} numbers of a head of {head_size}")
        })?;
        require(shape.rope.has_valid_axes(), || "needs one of three axes for each pair".into())?;
        let has_sinks = shape.sinks.as_ref().is_none_or(|sinks| sinks.len() == heads);
        require(has_sinks, || format!("needs a sink for each of {heads} heads"))?;
        let inputs = [("query", heads), ("key", kv_heads), ("value", kv_heads)].into_iter();
        for ((name, count), input) in inputs.zip([&query].into_iter().chain(stored.values())) {
            require(count.checked_mul(head_size) == Some(input.width), || {
                format!("the {name} has width {}, not {count} x {head_size}", input.width)
            })?;
        }
        let out = self.value(heads * shape.value_size);
        self.ops.push(Op::Attend { query, stored, layer, shape, out });
        Ok(out)
    }
}

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::shape("attention", problem())) }
}
