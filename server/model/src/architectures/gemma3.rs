//! Gemma 3's text model: Gemma 2 with a norm on each head in place of attention's cap. Five layers in
//! six have a sliding window and a rotation of their own.

use serde_json::json;

use super::decoder::{
    Attention, Config, Decoder, Dense, Direction, Layer, WindowedLayers, Windows,
};
use super::{Network, RopeOptions, gemma2};
use crate::error::Result;
use crate::source::Source;

const LOCAL_BASE: f32 = 10_000.0;
const LAYERS_OF_27B: usize = 62;

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    read(source)?.build(options)
}

pub(super) fn read(source: &Source) -> Result<Decoder> {
    let defaults = json!({
        "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
        "max_position_embeddings": 131_072, "rope_theta": 1e6, "query_pre_attn_scalar": 256,
        "sliding_window": 4096, "tie_word_embeddings": true,
    });
    let config = Config::new(source, defaults)?;
    let mut decoder = gemma2::read(source, &config)?;
    decoder.tensors.norms_are_less_one = !config.is_gguf();
    if config.flag("use_bidirectional_attention")? {
        decoder.direction = Direction::BothWaysCentered;
    }
    let period = config.count("sliding_window_pattern", Some(6))?;
    let windows = Windows::read(&config, WindowedLayers::AllButEvery(period))?;
    let base = config.key("rope.freq_base_swa", "rope_local_base_freq");
    let local = decoder.rope.unscaled(config.positive(&base, Some(LOCAL_BASE))?);
    let section = config.section("rope_parameters")?.section("sliding_attention")?;
    let local = local.with_section(&config, &section)?.rope();
    let scale = gemma2::score_scale(&config, decoder.depth == LAYERS_OF_27B)?;
    decoder.stack(&config, |layer| {
        let window = windows.size_in(layer.index);
        let rope = window.map(|_| local.clone());
        let attention =
            Attention { has_head_norms: true, rope, scale, window, ..Attention::read(layer)? };
        Ok(Layer::new(attention, Dense::read_with(layer, gemma2::activation(layer)?)?))
    })
}
