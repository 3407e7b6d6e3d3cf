//! What the decoder families share: pre-normalized layers of grouped-query attention and a gated
//! feed-forward layer. A family reads a [`Decoder`], states how it differs, and builds it.

mod config;
mod graph;
mod names;
mod tensors;

use penstock_backend::{Activation, Attention, Rope};
use serde_json::Map;

pub(super) use self::config::{Config, Window, WindowedLayers};
use self::names::Names;
use super::heads::is_of_head;
use super::rope::RopeConfig;
use super::{Network, RopeOptions};
use crate::error::Result;
use crate::source::Source;
use crate::weights::Weights;

pub(super) struct Decoder {
    pub weights: Weights,
    names: Names,
    pub layers: usize,
    pub width: usize,
    hidden_width: usize,
    pub heads: usize,
    kv_heads: usize,
    head_size: usize,
    epsilon: f32,
    training_context: usize,
    /// Whether the embedding stands in for an output matrix that is not stored.
    may_tie_output: bool,
    pub embedding_scale: Option<f32>,
    pub norms: Norms,
    pub biases: Biases,
    pub rope: RopeConfig,
    /// In place of `1 / sqrt(head_size)`.
    pub score_scale: Option<f32>,
    pub window: Option<Window>,
    /// In place of `rope`, in the layers that have a window.
    pub window_rope: Option<RopeConfig>,
    pub activation: Activation,
    /// Whether one matrix holds the gate's rows and then the up matrix's.
    pub gate_is_fused: bool,
    /// In the layers that have a router.
    pub experts: Option<Experts>,
}

#[derive(Default)]
pub(super) struct Norms {
    /// On each head of the queries and keys.
    pub heads: bool,
    /// On what attention and the feed-forward layer add to the stream.
    pub outputs: bool,
    pub stored_less_one: bool,
}

/// Attention's biases.
pub(super) struct Biases {
    pub inputs: bool,
    pub output: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Experts {
    pub count: usize,
    pub used: usize,
    pub hidden_width: usize,
    pub renormalize: bool,
}

impl Decoder {
    pub fn read(source: &Source, config: &Config) -> Result<Self> {
        let mut weights = source.weights()?;
        let count =
            |in_gguf, in_folder, default| config.count(&config.key(in_gguf, in_folder), default);
        let width = count("embedding_length", "hidden_size", None)?;
        let heads = count("attention.head_count", "num_attention_heads", None)?;
        let head_size = count("attention.key_length", "head_dim", Some(width / heads))?;
        let training_context = count("context_length", "max_position_embeddings", None)?;
        refuse_other_features(config, head_size)?;

        let (names, rope, biases);
        if config.is_gguf() {
            names = Names::gguf();
            rope = RopeConfig::from_gguf(config, head_size, training_context, &mut weights)?;
            let has = |name| weights.contains(&format!("blk.0.{name}.bias"));
            biases =
                Biases { inputs: has("attn_q") || has("attn_qkv"), output: has("attn_output") };
        } else {
            names = Names::folder(&weights);
            rope = RopeConfig::from_folder(config, head_size, training_context)?;
            let stated = config.get("attention_bias")?.unwrap_or(false);
            biases = Biases { inputs: stated, output: stated };
        }
        let epsilon = config.key("attention.layer_norm_rms_epsilon", "rms_norm_eps");
        Ok(Self {
            weights,
            names,
            layers: count("block_count", "num_hidden_layers", None)?,
            width,
            hidden_width: count("feed_forward_length", "intermediate_size", None)?,
            heads,
            kv_heads: count("attention.head_count_kv", "num_key_value_heads", Some(heads))?,
            head_size,
            epsilon: config.positive(&epsilon, (!config.is_gguf()).then_some(1e-6))?,
            training_context,
            may_tie_output: config.get("tie_word_embeddings")?.unwrap_or(config.is_gguf()),
            embedding_scale: None,
            norms: Norms::default(),
            biases,
            rope,
            score_scale: None,
            window: None,
            window_rope: None,
            activation: config.activation("hidden_act")?,
            gate_is_fused: false,
            experts: None,
        })
    }

    pub fn build(mut self, options: &RopeOptions) -> Result<Network> {
        self.rope.apply(options);
        let tensors = self.take_tensors()?;
        // Old checkpoints store the table of frequencies, which follows from the configuration.
        self.weights.discard_if(|name| is_of_head(name) || name.ends_with("rotary_emb.inv_freq"));
        let missing_output = (tensors.output.is_none() && !self.may_tie_output).then(|| {
            self.weights.error(format!(
                "tensor {}.weight is missing; without it the model can only embed, with --embedding",
                self.names.output
            ))
        });
        let graph = |rope: Rope| {
            let graph = self.graph(tensors.clone(), &rope);
            graph.map_err(|cause| self.weights.error(cause))
        };
        let short = self.rope.for_short_context();
        Ok(Network {
            graph: graph(self.rope.rope())?,
            short_graph: short
                .map(|(limit, rope)| graph(rope).map(|graph| (limit, graph)))
                .transpose()?,
            training_context: self.training_context.max(self.rope.extended_context()),
            embedding_width: self.width,
            weights: self.weights.finish()?,
            missing_output,
        })
    }

    fn attention(&self, layer: usize, rope: &Rope) -> Attention {
        let window = self.window.as_ref().and_then(|window| window.size_in(layer));
        let own = self.window_rope.as_ref().filter(|_| window.is_some());
        let rope = own.map_or_else(|| rope.clone(), RopeConfig::rope);
        let mut attention = Attention::new(self.heads, self.kv_heads, self.head_size, rope);
        attention.scale = self.score_scale.unwrap_or(attention.scale);
        attention.window = window;
        attention
    }
}

/// Settings that no family here has, and that would otherwise go silently wrong.
fn refuse_other_features(config: &Config, head_size: usize) -> Result<()> {
    let key = |name| config.gguf_key(name);
    let both_ways = "attention to later tokens";
    config.refuse_unless(&config.key("attention.causal", "is_causal"), &true, both_ways)?;
    config.refuse_unless("use_bidirectional_attention", &false, both_ways)?;
    // Models with code of their own may say so only by the name of their class.
    let classes: Vec<&str> = config.get("architectures")?.unwrap_or_default();
    if classes.iter().any(|class| class.contains("Bidirectional") || class.contains("BiModel")) {
        config.refuse_unless("architectures", &Vec::<String>::new(), both_ways)?;
    }
    config.refuse_unless("per_layer_config", &Map::new(), "a setting for one layer")?;
    config.refuse_unless(&key("attention.scale"), &0.0, "a custom attention scale")?;
    let uneven = "a value size other than the key size";
    config.refuse_unless(&key("attention.value_length"), &head_size, uneven)?;
    config.refuse_unless("mlp_bias", &false, "a feed-forward bias")?;
    for cap in ["attn_logit_softcapping", "final_logit_softcapping"] {
        config.refuse_unless(&config.key(cap, cap), &0.0, "a soft cap")?;
    }
    Ok(())
}
