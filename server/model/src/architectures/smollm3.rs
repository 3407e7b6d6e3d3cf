//! `SmolLM3`: Llama, with no `RoPE` in every fourth layer.

use penstock_backend::Rope;
use serde_json::json;

use super::decoder::{Attention, Config, Decoder, Dense, Layer, WindowedLayers, Windows};
use super::{Network, RopeOptions};
use crate::error::Result;
use crate::source::Source;

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let defaults = json!({
        "hidden_size": 2048, "intermediate_size": 11_008, "num_hidden_layers": 36,
        "num_attention_heads": 16, "num_key_value_heads": 4, "max_position_embeddings": 32_768,
        "rope_theta": 2e6, "tie_word_embeddings": true,
    });
    let config = Config::new(source, defaults)?;
    let decoder = Decoder::read(source, &config)?;
    let period = config.count("no_rope_layer_interval", Some(4))?;
    // Despite its name, the list has a 1 for each layer that rotates.
    let listed: Option<Vec<u8>> = config.get("no_rope_layers")?;
    let usual = || (1..=decoder.depth).map(|layer| u8::from(layer % period != 0)).collect();
    let rotates = listed.unwrap_or_else(usual);
    if rotates.len() < decoder.depth {
        return Err(config.error("no_rope_layers must have one item for each layer"));
    }
    let slides = config.is_gguf() || config.flag("use_sliding_window")?;
    let windowed = rotates.iter().map(|rotates| slides && *rotates == 0).collect();
    let windows = Windows::read(&config, WindowedLayers::Listed(windowed))?;
    let decoder = decoder.stack(&config, |layer| {
        let rope = (rotates[layer.index] == 0).then(Rope::none);
        let window = windows.size_in(layer.index);
        let dense = Dense::read(layer)?.with_stated_biases(layer)?;
        Ok(Layer::new(Attention { rope, window, ..Attention::read(layer)? }, dense))
    });
    decoder?.build(options)
}
