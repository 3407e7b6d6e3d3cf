//! Llama 2 and 3: attention and a dense feed-forward layer. Mistral and Mixtral go by its name in GGUF.

use serde_json::json;

use super::decoder::{Attention, Config, Decoder, Dense, Layer, WindowedLayers, Windows};
use super::{Network, RopeOptions, mixtral};
use crate::error::Result;
use crate::source::Source;

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let config = Config::new(source, json!({"max_position_embeddings": 2048}))?;
    if config.is_gguf() && config.optional_size("expert_count", "")?.is_some() {
        return mixtral::load(source, options);
    }
    let windows =
        if config.is_gguf() { Windows::read(&config, WindowedLayers::All)? } else { Windows::NONE };
    let decoder = Decoder::read(source, &config)?.stack(&config, |layer| {
        let window = windows.size_in(layer.index);
        let dense = Dense::read(layer)?.with_stated_biases(layer)?;
        Ok(Layer::new(Attention { window, ..Attention::read(layer)? }, dense))
    });
    decoder?.build(options)
}
