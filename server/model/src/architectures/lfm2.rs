//! LFM2: most layers mix with a short convolution, and the rest with attention. The larger models
//! have experts after their first few layers.

use penstock_backend::Activation;
use serde_json::json;

use super::decoder::{
    Attention, Config, Decoder, Dense, FeedForward, Layer, LayerConfig, Mixer, Routed, Router,
    ShortConvolution,
};
use super::{Network, RopeOptions};
use crate::error::Result;
use crate::source::Source;

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let is_moe = Config::new(source, json!({}))?.get("model_type")? == Some("lfm2_moe");
    let defaults = json!({
        "hidden_size": if is_moe { 2048 } else { 2560 },
        "intermediate_size": if is_moe { 7168 } else { 12_288 },
        "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8,
        "max_position_embeddings": 128_000, "norm_eps": 1e-5, "rope_theta": 1e6, "conv_L_cache": 3,
        "tie_word_embeddings": true, "block_multiple_of": 256, "block_ffn_dim_multiplier": 1,
        "block_auto_adjust_ff_dim": true, "moe_intermediate_size": 1792, "num_dense_layers": 2,
        "num_experts": 32, "num_experts_per_tok": 4, "use_expert_bias": true,
    });
    let mut config = Config::new(source, defaults)?;
    config.refuse_other("model_type", &["lfm2", "lfm2_moe", "lfm2_vl"], "this text model")?;
    config.refuse_unless("block_use_swiglu", &true, "a feed-forward layer without a gate")?;
    config.refuse_unless("use_pos_enc", &true, "LFM2 without RoPE")?;
    config.alias("rms_norm_eps", "norm_eps");
    config.alias("tie_word_embeddings", "tie_embedding");
    if !config.is_gguf() && !is_moe {
        config.alias("intermediate_size", "block_ff_dim");
        let width = adjusted_width(&config)?;
        config.set(&config.folder_key("intermediate_size"), width);
    }
    let types = config.layer_types("layer_types", &["conv", "full_attention"])?;
    let attending: Option<Vec<usize>> = config.get("full_attn_idxs")?;
    let decoder = Decoder::read(source, &config)?.stack(&config, |layer| {
        let convolves = match &types {
            Some(types) => types[layer.index] == "conv",
            None => attending.as_ref().is_some_and(|it| !it.contains(&layer.index)),
        };
        let mixer = if layer.has(ShortConvolution::OUTPUT, convolves) {
            Mixer::ShortConvolution(ShortConvolution::read(layer)?)
        } else {
            Attention { has_head_norms: true, ..Attention::read(layer)? }.into()
        };
        Ok(Layer::new(mixer, feed_forward(layer, is_moe)?))
    });
    decoder?.build(options)
}

/// A dense model's folder may state the width that a layer without a gate would have.
fn adjusted_width(config: &Config) -> Result<usize> {
    let stated = config.size("", "intermediate_size")?;
    if !config.flag("block_auto_adjust_ff_dim")? {
        return Ok(stated);
    }
    let width = 2 * stated / 3;
    let Some(factor) = config.get::<f64>("block_ffn_dim_multiplier")? else { return Ok(width) };
    let scaled = (factor * width as f64) as u32;
    Ok((scaled as usize).next_multiple_of(config.size("", "block_multiple_of")?))
}

fn feed_forward(layer: &LayerConfig, is_moe: bool) -> Result<FeedForward> {
    let leading = layer.optional_size("leading_dense_block_count", "num_dense_layers")?;
    if !layer.has(Router::MATRIX, is_moe && layer.index >= leading.unwrap_or(0)) {
        return Ok(Dense::read_with(layer, Activation::Silu)?.into());
    }
    let router = Router::sigmoid(layer, layer.flag("use_expert_bias")?, true)?;
    Ok(Routed::read_with(layer, router, Activation::Silu)?.into())
}
