//! Qwen2 and Qwen2.5: queries, keys and values have biases.

use serde_json::json;

use super::decoder::{Attention, Config, Decoder, Dense, Layer, WindowedLayers, Windows};
use super::{Network, RopeOptions};
use crate::error::Result;
use crate::source::Source;

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let config =
        Config::new(source, json!({"max_position_embeddings": 32_768, "sliding_window": 4096}))?;
    let windows = windows(&config, upper_layers(&config)?)?;
    let decoder = Decoder::read(source, &config)?.stack(&config, |layer| {
        let mut attention =
            Attention { window: windows.size_in(layer.index), ..Attention::read(layer)? };
        if !layer.is_gguf() {
            (attention.biases.inputs, attention.biases.output) = (true, false);
        }
        Ok(Layer::new(attention, Dense::read(layer)?))
    });
    decoder?.build(options)
}

/// Released Qwen models state a window, and leave it switched off.
pub(super) fn windows(config: &Config, layers: WindowedLayers) -> Result<Windows> {
    if config.flag("use_sliding_window")? {
        Windows::read(config, layers)
    } else {
        Ok(Windows::NONE)
    }
}

pub(super) fn upper_layers(config: &Config) -> Result<WindowedLayers> {
    Ok(WindowedLayers::From(config.get("max_window_layers")?.unwrap_or(28)))
}
