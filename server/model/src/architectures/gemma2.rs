//! Gemma 2: norms on both sides of each half of a layer, GELU, a scaled embedding, soft caps, and a
//! sliding window in every other layer.

use penstock_backend::Activation;
use serde_json::json;

use super::decoder::{Attention, Config, Decoder, Dense, Layer, Residual, WindowedLayers, Windows};
use super::{Network, RopeOptions};
use crate::error::Result;
use crate::source::Source;

const LAYERS_OF_27B: usize = 46;

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let defaults = json!({
        "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
        "max_position_embeddings": 8192, "query_pre_attn_scalar": 256, "sliding_window": 4096,
        "attn_logit_softcapping": 50, "final_logit_softcapping": 30, "tie_word_embeddings": true,
    });
    let mut config = Config::new(source, defaults)?;
    // The first GGUF files left these out.
    let usual = [
        ("attn_logit_softcapping", 50),
        ("final_logit_softcapping", 30),
        ("attention.sliding_window", 4096),
    ];
    for (key, value) in usual.map(|(name, value)| (config.gguf_key(name), value)) {
        if config.is_gguf() && !config.values().contains_key(&key) {
            config.set(&key, value);
        }
    }
    let mut decoder = read(source, &config)?;
    decoder.tensors.norms_are_less_one = !config.is_gguf();
    let windows = Windows::read(&config, WindowedLayers::AllButEvery(2))?;
    let scale = score_scale(&config, decoder.depth == LAYERS_OF_27B)?;
    let soft_cap = config.factor("attn_logit_softcapping", "attn_logit_softcapping")?;
    let decoder = decoder.stack(&config, |layer| {
        let window = windows.size_in(layer.index);
        let attention = Attention { scale, window, soft_cap, ..Attention::read(layer)? };
        Ok(Layer::new(attention, Dense::read_with(layer, activation(layer)?)?))
    });
    decoder?.build(options)
}

/// What every Gemma has around its layers.
pub(super) fn read(source: &Source, config: &Config) -> Result<Decoder> {
    let mut decoder = Decoder::read(source, config)?;
    decoder.embedding_scale = Some((decoder.width as f32).sqrt());
    decoder.residual = Residual::Normalized;
    decoder.logit_cap = config.factor("final_logit_softcapping", "final_logit_softcapping")?;
    Ok(decoder)
}

pub(super) fn activation(config: &Config) -> Result<Activation> {
    let key = "hidden_activation";
    if config.states(key) { config.activation(key) } else { Ok(Activation::GeluTanh) }
}

/// The 27B models scale their scores by `width / heads`. A GGUF file does not say so.
pub(super) fn score_scale(config: &Config, is_27b: bool) -> Result<Option<f32>> {
    if !config.is_gguf() {
        return Ok(Some(1.0 / config.positive("query_pre_attn_scalar", None)?.sqrt()));
    }
    let size = config.width()? / config.size("attention.head_count", "")?;
    Ok(is_27b.then(|| 1.0 / (size as f32).sqrt()))
}
