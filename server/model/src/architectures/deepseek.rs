//! `DeepSeek` V3, Kimi K2 and GLM-4.7-Flash: latent attention, and after the first few layers experts
//! with a sigmoid router, beside shared ones.

use penstock_backend::RopePairs;
use serde_json::{Value, json};

use super::decoder::{
    Config, Decoder, Dense, FeedForward, Latent, Layer, LayerConfig, Mixer, Routed, Router,
};
use super::{Network, RopeOptions};
use crate::error::Result;
use crate::source::Source;

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let defaults = json!({
        "hidden_size": 7168, "intermediate_size": 18_432, "num_hidden_layers": 61,
        "num_attention_heads": 128, "max_position_embeddings": 4096, "q_lora_rank": 1536,
        "qk_nope_head_dim": 128, "v_head_dim": 128, "moe_intermediate_size": 2048,
        "n_routed_experts": 256, "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4,
        "routed_scaling_factor": 2.5, "first_k_dense_replace": 3,
    });
    build(source, options, defaults)
}

pub(super) fn load_glm(source: &Source, options: &RopeOptions) -> Result<Network> {
    let defaults = json!({
        "hidden_size": 2048, "intermediate_size": 10_240, "num_hidden_layers": 47,
        "num_attention_heads": 20, "max_position_embeddings": 202_752, "rms_norm_eps": 1e-5,
        "q_lora_rank": 768, "qk_nope_head_dim": 192, "v_head_dim": 256,
        "moe_intermediate_size": 1536, "n_routed_experts": 64, "num_experts_per_tok": 4,
        "routed_scaling_factor": 1.8, "first_k_dense_replace": 1,
    });
    build(source, options, defaults)
}

fn build(source: &Source, options: &RopeOptions, own_defaults: Value) -> Result<Network> {
    let defaults = json!({
        "kv_lora_rank": 512, "qk_rope_head_dim": 64, "n_shared_experts": 1, "norm_topk_prob": true,
        "rope_interleave": true, "num_nextn_predict_layers": 1,
    });
    let mut config = Config::new(source, Config::merged(defaults, own_defaults))?;
    config.alias("head_dim", "qk_rope_head_dim");
    config.refuse_unless("moe_layer_freq", &1, "a dense layer between mixtures")?;
    let mut decoder = Decoder::read(source, &config)?;
    if config.is_gguf() || config.flag("rope_interleave")? {
        decoder.rope.pairs = RopePairs::Adjacent;
    }
    // The converter keeps a tenth of `mscale_all_dim`, and not `mscale`, which is the same.
    let key = config.gguf_key("rope.scaling.yarn_log_multiplier");
    if let Some(tenth) = config.get::<f64>(&key)? {
        decoder.rope.set_yarn_strengths([10.0 * tenth; 2]);
    }
    let decoder = decoder.stack(&config, |layer| {
        Ok(Layer::new(Mixer::Latent(Latent::read(layer)?), feed_forward(layer)?))
    });
    decoder?.build(options)
}

pub(super) fn feed_forward(layer: &LayerConfig) -> Result<FeedForward> {
    let leading = layer.optional_size("leading_dense_block_count", "first_k_dense_replace")?;
    let is_dense = match layer.layer_types("mlp_layer_types", &["dense", "sparse"])? {
        Some(types) => types[layer.index] == "dense",
        None => layer.index < leading.unwrap_or(0),
    };
    if is_dense {
        return Ok(Dense::read(layer)?.into());
    }
    // A GGUF file need not name its scoring. DeepSeek V2 has a softmax, and no such biases.
    let router = if layer.has(Router::RANK_BIASES, true) {
        Router::sigmoid(layer, true, false)?
    } else {
        Router::softmax(layer, false)?
    };
    Ok(Routed::read(layer, router)?.sharing_counted(layer)?.into())
}
