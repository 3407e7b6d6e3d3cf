//! Mixtral: Mistral, with a mixture of experts for its feed-forward layers.

use serde_json::json;

use super::decoder::{Attention, Config, Decoder, Layer, Routed, Router, WindowedLayers, Windows};
use super::{Network, RopeOptions};
use crate::error::Result;
use crate::source::Source;

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let defaults = json!({
        "num_key_value_heads": 8, "max_position_embeddings": 131_072, "rms_norm_eps": 1e-5,
        "rope_theta": 1e6, "num_experts": 8, "num_experts_per_tok": 2,
    });
    let config = Config::new(source, defaults)?;
    let windows = Windows::read(&config, WindowedLayers::All)?;
    let decoder = Decoder::read(source, &config)?.stack(&config, |layer| {
        let attention =
            Attention { window: windows.size_in(layer.index), ..Attention::read(layer)? };
        Ok(Layer::new(attention, Routed::read(layer, Router::softmax(layer, true)?)?))
    });
    decoder?.build(options)
}
