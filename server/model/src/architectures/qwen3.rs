//! Qwen3: each head of the queries and keys is normalized.

use serde_json::json;

use super::decoder::{Attention, Config, Decoder, Dense, Layer};
use super::{Network, RopeOptions, qwen2};
use crate::error::Result;
use crate::source::Source;

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let defaults =
        json!({"head_dim": 128, "max_position_embeddings": 32_768, "sliding_window": 4096});
    let config = Config::new(source, defaults)?;
    let windows = qwen2::windows(&config, qwen2::upper_layers(&config)?)?;
    let decoder = Decoder::read(source, &config)?.stack(&config, |layer| {
        let window = windows.size_in(layer.index);
        let attention = Attention { has_head_norms: true, window, ..Attention::read(layer)? };
        Ok(Layer::new(attention, Dense::read(layer)?))
    });
    decoder?.build(options)
}
