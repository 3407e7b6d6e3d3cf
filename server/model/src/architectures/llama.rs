//! Llama 2 and 3: attention and a dense feed-forward layer. Mistral and Mixtral go by its name in GGUF.

use serde_json::json;

use super::decoder::{
    Attention, Config, Decoder, Dense, Layer, PictureRows, WindowedLayers, Windows,
};
use super::{Network, RopeOptions, TowerKind, mixtral};
use crate::error::Result;
use crate::source::Source;

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let config = Config::new(source, json!({"max_position_embeddings": 2048}))?;
    if config.is_gguf() && config.optional_size("expert_count", "")?.is_some() {
        return mixtral::load(source, options);
    }
    build(source, &config, options)
}

/// The text model of `SmolVLM` and Idefics 3, whose folders may leave out Llama's defaults.
pub(super) fn load_smolvlm(source: &Source, options: &RopeOptions) -> Result<Network> {
    let defaults = json!({
        "hidden_size": 4096, "intermediate_size": 11_008, "num_hidden_layers": 32,
        "num_attention_heads": 32, "max_position_embeddings": 2048,
    });
    let config = Config::new(source, defaults)?;
    config.refuse_other("model_type", &["llama", "idefics3", "smolvlm"], "this text model")?;
    build(source, &config, options)
}

fn build(source: &Source, config: &Config, options: &RopeOptions) -> Result<Network> {
    let windows =
        if config.is_gguf() { Windows::read(config, WindowedLayers::All)? } else { Windows::NONE };
    let mut decoder = Decoder::read(source, config)?;
    decoder.pictures.push((TowerKind::Idefics3, Ok(PictureRows::LikeText)));
    let decoder = decoder.stack(config, |layer| {
        let window = windows.size_in(layer.index);
        let dense = Dense::read(layer)?.with_stated_biases(layer)?;
        Ok(Layer::new(Attention { window, ..Attention::read(layer)? }, dense))
    });
    decoder?.build(options)
}
