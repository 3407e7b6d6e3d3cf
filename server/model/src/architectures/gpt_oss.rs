//! gpt-oss: attention with sinks, a sliding window in every other layer, and experts with biases and
//! a clamped gate.

use penstock_backend::Activation;
use serde_json::json;

use super::decoder::{Attention, Config, Decoder, Layer, Routed, Router, WindowedLayers, Windows};
use super::{Network, RopeOptions};
use crate::error::Result;
use crate::source::Source;

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let defaults = json!({
        "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36,
        "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64, "sliding_window": 128,
        "max_position_embeddings": 131_072, "rms_norm_eps": 1e-5, "rope_theta": 150_000,
        "attention_bias": true, "num_experts": 128, "num_experts_per_tok": 4,
    });
    let mut config = Config::new(source, defaults)?;
    config.default_rope(json!({
        "rope_type": "yarn", "factor": 32, "truncate": false,
        "original_max_position_embeddings": 4096,
    }));
    config.refuse_unless("swiglu_alpha", &1.702_f32, "another slope in the experts' gates")?;
    config.refuse_other("hidden_act", &["silu", "swish"], "another activation in gpt-oss")?;
    let limit = config.positive("swiglu_limit", Some(7.0))?;
    let windows = Windows::read(&config, WindowedLayers::AllButEvery(2))?;
    let mut decoder = Decoder::read(source, &config)?;
    // Every release has `truncate: false`, for which GGUF has no key.
    if config.is_gguf() {
        decoder.rope.blend_between_pairs();
    }
    let decoder = decoder.stack(&config, |layer| {
        let window = windows.size_in(layer.index);
        let attention = Attention { has_sinks: true, window, ..Attention::read(layer)? };
        let activation = Activation::ClampedSwiglu { limit };
        let mut routed = Routed::read_with(layer, Router::softmax(layer, true)?, activation)?;
        routed.experts.has_biases = true;
        Ok(Layer::new(attention, routed))
    });
    decoder?.build(options)
}
