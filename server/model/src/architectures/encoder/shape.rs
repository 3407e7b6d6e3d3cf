//! An encoder's sizes, and the settings that all families refuse.

use serde_json::Map;

use crate::error::Result;
use crate::metadata::Metadata;

const CAUSAL: &str = "a causal BERT";

#[derive(Clone, Copy)]
pub(in crate::architectures) struct Shape {
    pub layers: usize,
    pub width: usize,
    pub hidden_width: usize,
    pub heads: usize,
    pub head_size: usize,
    pub epsilon: f32,
}

impl Shape {
    pub fn from_gguf(metadata: &Metadata, architecture: &str) -> Result<Self> {
        let key = |name| format!("{architecture}.{name}");
        metadata.refuse_unless(&key("attention.causal"), &false, CAUSAL)?;
        let width = metadata.count(&key("embedding_length"), None)?;
        let heads = metadata.count(&key("attention.head_count"), None)?;
        Ok(Self {
            layers: metadata.count(&key("block_count"), None)?,
            width,
            hidden_width: metadata.count(&key("feed_forward_length"), None)?,
            heads,
            head_size: metadata.count(&key("attention.key_length"), Some(width.div_ceil(heads)))?,
            epsilon: metadata.positive(&key("attention.layer_norm_epsilon"), None)?,
        })
    }

    /// `activation` is the family's `hidden_act`.
    pub fn from_config(config: &Metadata, activation: &str) -> Result<Self> {
        config.refuse_unless("is_decoder", &false, CAUSAL)?;
        config.refuse_unless("is_causal", &false, CAUSAL)?;
        config.refuse_unless("per_layer_config", &Map::new(), "a setting for one layer")?;
        let other = format!("an activation other than {activation}");
        config.refuse_unless("hidden_act", &activation.to_owned(), &other)?;
        let relative = "an embedding of relative positions";
        config.refuse_unless("position_embedding_type", &"absolute".to_owned(), relative)?;
        let width = config.count("hidden_size", None)?;
        let heads = config.count("num_attention_heads", None)?;
        Ok(Self {
            layers: config.count("num_hidden_layers", None)?,
            width,
            hidden_width: config.count("intermediate_size", None)?,
            heads,
            head_size: width.div_ceil(heads),
            epsilon: config.positive("layer_norm_eps", Some(1e-12))?,
        })
    }
}
