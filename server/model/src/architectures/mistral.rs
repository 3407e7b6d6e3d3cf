//! Mistral: Llama, with a sliding window in the early releases.

use serde_json::json;

use super::decoder::{Attention, Config, Decoder, Dense, Layer, WindowedLayers, Windows};
use super::{Network, RopeOptions};
use crate::error::Result;
use crate::source::Source;

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let defaults = json!({"num_key_value_heads": 8, "max_position_embeddings": 131_072, "sliding_window": 4096});
    let config = Config::new(source, defaults)?;
    let windows = Windows::read(&config, WindowedLayers::All)?;
    let decoder = Decoder::read(source, &config)?.stack(&config, |layer| {
        let window = windows.size_in(layer.index);
        Ok(Layer::new(Attention { window, ..Attention::read(layer)? }, Dense::read(layer)?))
    });
    decoder?.build(options)
}
