//! Qwen3 with a mixture of experts for its feed-forward layers.

use serde_json::json;

use super::decoder::{
    Attention, Config, Decoder, Dense, Layer, LayerConfig, Routed, Router, WindowedLayers,
};
use super::{Network, RopeOptions, qwen2};
use crate::error::Result;
use crate::source::Source;

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let defaults = json!({
        "num_key_value_heads": 4, "max_position_embeddings": 32_768, "sliding_window": 4096,
        "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
    });
    let config = Config::new(source, defaults)?;
    let windows = qwen2::windows(&config, WindowedLayers::All)?;
    let decoder = Decoder::read(source, &config)?.stack(&config, |layer| {
        let window = windows.size_in(layer.index);
        let attention = Attention { has_head_norms: true, window, ..Attention::read(layer)? };
        Ok(match routed(layer)? {
            Some(routed) => Layer::new(attention, routed),
            None => Layer::new(attention, Dense::read(layer)?),
        })
    });
    decoder?.build(options)
}

/// The layer's experts, unless it is one of those that stay dense.
pub(super) fn routed(layer: &LayerConfig) -> Result<Option<Routed>> {
    let dense: Vec<usize> = layer.get("mlp_only_layers")?.unwrap_or_default();
    let is_due = layer.ends_run(layer.count("decoder_sparse_step", Some(1))?);
    if !layer.has(Router::MATRIX, is_due && !dense.contains(&layer.index)) {
        return Ok(None);
    }
    let renormalize = layer.is_gguf() || layer.flag("norm_topk_prob")?;
    Routed::read(layer, Router::softmax(layer, renormalize)?).map(Some)
}
