//! GLM-4.5 and later: attention that rotates half of each head, and `DeepSeek`'s experts.

use serde_json::json;

use super::decoder::{Attention, Config, Decoder, Layer};
use super::{Network, RopeOptions, deepseek};
use crate::error::Result;
use crate::source::Source;

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let defaults = json!({
        "hidden_size": 4096, "intermediate_size": 10_944, "num_hidden_layers": 46,
        "num_attention_heads": 96, "num_key_value_heads": 8, "max_position_embeddings": 131_072,
        "rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5, "moe_intermediate_size": 1408,
        "n_routed_experts": 128, "num_experts_per_tok": 8, "n_shared_experts": 1,
        "first_k_dense_replace": 1, "norm_topk_prob": true, "num_nextn_predict_layers": 1,
    });
    let config = Config::new(source, defaults)?;
    let decoder = Decoder::read(source, &config)?.stack(&config, |layer| {
        let has_head_norms = layer.has(Attention::QUERY_NORM, layer.flag("use_qk_norm")?);
        let mut attention = Attention { has_head_norms, ..Attention::read(layer)? };
        attention.biases.output &= layer.is_gguf();
        Ok(Layer::new(attention, deepseek::feed_forward(layer)?))
    });
    decoder?.build(options)
}
