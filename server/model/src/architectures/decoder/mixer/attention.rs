//! Attention with grouped heads.

use std::num::NonZeroUsize;

use penstock_backend::graph::{self, PositionScale, TwoWayAttention};
use penstock_backend::{Activation, Rope, Value};

use crate::architectures::decoder::layer_config::LayerConfig;
use crate::architectures::decoder::names::{Name, module, whole};
use crate::architectures::decoder::pass::{Built, Direction, Pass, Sum, each};
use crate::error::Result;

pub(super) const QUERY: Name = module(&["attn_q"], &["self_attn.q_proj", "mixer.q_proj"]);
const KEY: Name = module(&["attn_k"], &["self_attn.k_proj", "mixer.k_proj"]);
const VALUE: Name = module(&["attn_v"], &["self_attn.v_proj", "mixer.v_proj"]);
const FUSED: Name = module(&["attn_qkv"], &["self_attn.qkv_proj"]);
const QUERY_NORM: Name = module(&["attn_q_norm"], &["self_attn.q_norm", "self_attn.q_layernorm"]);
const KEY_NORM: Name = module(&["attn_k_norm"], &["self_attn.k_norm", "self_attn.k_layernorm"]);
const SINKS: Name = whole(&["attn_sinks.weight"], &["self_attn.sinks"]);
pub(super) const OUTPUT: Name =
    module(&["attn_output"], &["self_attn.o_proj", "self_attn.out_proj", "mixer.o_proj"]);

pub struct Attention {
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    pub biases: Biases,
    pub source: KeysAndValues,
    /// Whether each head of the queries and keys is normalized.
    pub has_head_norms: bool,
    /// Whether each head of the queries is followed by a gate for its result.
    pub is_gated: bool,
    pub has_sinks: bool,
    /// In place of the model's.
    pub rope: Option<Rope>,
    /// In place of `1 / sqrt(head_size)`.
    pub scale: Option<f32>,
    pub window: Option<NonZeroUsize>,
    pub position_scale: Option<PositionScale>,
    pub soft_cap: Option<f32>,
}

pub struct Biases {
    pub inputs: bool,
    pub output: bool,
}

/// Where they come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeysAndValues {
    Projected,
    /// Each head of the values is also normalized.
    NormalizedValues,
    /// Likewise, but the values have the keys' matrix.
    KeysAsValues,
    /// Those that an earlier layer stored.
    OfLayer(usize),
}

impl Attention {
    /// With the next two, tensors whose presence tells a layer's kind.
    pub const OUTPUT: Name = OUTPUT;
    pub const VALUE: Name = VALUE;
    pub const QUERY_NORM: Name = QUERY_NORM;

    /// Llama's.
    pub fn read(layer: &LayerConfig) -> Result<Self> {
        let heads = layer.own_size("attention.head_count", "num_attention_heads")?;
        let (in_gguf, in_folder) = ("attention.head_count_kv", "num_key_value_heads");
        let is_grouped = layer.states(&layer.key(in_gguf, in_folder));
        let head_size = layer.head_size()?;
        let uneven = "a value size other than the key size";
        layer.refuse_unless(&layer.gguf_key("attention.value_length"), &head_size, uneven)?;
        let has_bias = |matrix| layer.has_bias(matrix, "attention_bias");
        Ok(Self {
            heads,
            kv_heads: if is_grouped { layer.own_size(in_gguf, in_folder)? } else { heads },
            head_size,
            biases: Biases {
                inputs: has_bias(QUERY)? || has_bias(FUSED)?,
                output: has_bias(OUTPUT)?,
            },
            source: KeysAndValues::Projected,
            has_head_norms: false,
            is_gated: false,
            has_sinks: false,
            rope: None,
            scale: None,
            window: None,
            position_scale: None,
            soft_cap: None,
        })
    }

    pub(super) fn build(&self, pass: &mut Pass, input: Value, sum: &mut Sum) -> Built {
        let (mut query, stored) = self.project(pass, input)?;
        let size = self.head_size;
        let mut gate = None;
        if self.is_gated {
            gate = Some(pass.graph.gather(&[(query, size..2 * size)], self.heads)?);
            query = pass.graph.gather(&[(query, 0..size)], self.heads)?;
        }
        if self.has_head_norms {
            query = pass.norm_heads(query, QUERY_NORM, size)?;
        }
        let mut attended = match stored {
            Some(stored) => self.attend(pass, query, stored)?,
            None => self.attend_shared(pass, query)?,
        };
        if let Some(gate) = gate {
            pass.graph.gate(Activation::Sigmoid, gate, attended)?;
            attended = gate;
        }
        pass.add_product(sum, attended, OUTPUT, self.biases.output)
    }

    /// The query, and the layer's own key and value.
    fn project(&self, pass: &mut Pass, input: Value) -> Built<(Value, Option<[Value; 2]>)> {
        let query_heads = if self.is_gated { 2 * self.heads } else { self.heads };
        let rows = [query_heads, self.kv_heads, self.kv_heads].map(|it| it * self.head_size);
        let (width, has_bias) = (input.width(), self.biases.inputs);
        let is_fused = pass.tensors.has(FUSED);
        let mut take = |i: usize| pass.linear([QUERY, KEY, VALUE][i], [rows[i], width], has_bias);
        let linears = match self.source {
            KeysAndValues::OfLayer(_) => {
                let query = take(0)?;
                return Ok((pass.project(input, [query])?[0], None));
            }
            KeysAndValues::KeysAsValues => {
                let linears = each(take)?;
                let [query, key] = pass.project(input, linears)?;
                return Ok((query, Some([key, key])));
            }
            _ if is_fused => {
                pass.linear(FUSED, [rows.iter().sum(), width], has_bias)?.split(rows)?
            }
            _ => each(take)?,
        };
        let [query, key, value] = pass.project(input, linears)?;
        Ok((query, Some([key, value])))
    }

    fn attend(&self, pass: &mut Pass, query: Value, [key, value]: [Value; 2]) -> Built<Value> {
        let mut inputs = [query, key, value];
        if self.has_head_norms {
            inputs[1] = pass.norm_heads(key, KEY_NORM, self.head_size)?;
        }
        if self.source != KeysAndValues::Projected {
            inputs[2] = pass.bare_norm_heads(value, self.head_size)?;
        }
        let shape = self.shape(pass)?;
        let reach = match pass.direction {
            Direction::Causal => {
                pass.kv_layers.insert(pass.layer, pass.graph.kv_layer_count());
                return Ok(pass.graph.attend(inputs, shape)?);
            }
            Direction::BothWays => self.window.map(NonZeroUsize::get),
            Direction::BothWaysCentered => self.window.map(|window| window.get() / 2),
        };
        Ok(pass.graph.attend_both_ways(inputs, TwoWayAttention::from_causal(shape, reach)?)?)
    }

    fn attend_shared(&self, pass: &mut Pass, query: Value) -> Built<Value> {
        // Released checkpoints still hold these.
        for unused in [KEY, VALUE, KEY_NORM] {
            pass.tensors.discard(unused);
        }
        let kv_layer = match self.source {
            KeysAndValues::OfLayer(layer) => pass.kv_layers.get(&layer).copied(),
            _ => None,
        };
        let shape = self.shape(pass)?;
        Ok(pass.graph.attend_shared(query, kv_layer.unwrap_or(usize::MAX), shape)?)
    }

    fn shape(&self, pass: &mut Pass) -> Built<graph::Attention> {
        let rope = self.rope.as_ref().unwrap_or(&pass.rope).clone();
        let plain = graph::Attention::new(self.heads, self.kv_heads, self.head_size, rope);
        Ok(graph::Attention {
            scale: self.scale.unwrap_or(plain.scale),
            window: self.window,
            position_scale: self.position_scale,
            soft_cap: self.soft_cap,
            sinks: self.has_sinks.then(|| pass.tensors.numbers(SINKS, self.heads)).transpose()?,
            picture_sight: pass
                .pictures
                .map_or(plain.picture_sight, |it| it.sight(self.window.is_some())),
            ..plain
        })
    }
}
