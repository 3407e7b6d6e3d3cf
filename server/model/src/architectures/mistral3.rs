//! Mistral Small 3 and Ministral 3, less the tower that sees images. Ministral scales attention's
//! scores up with the position.

use std::num::NonZeroUsize;

use penstock_backend::graph::PositionScale;
use serde_json::json;

use super::decoder::{Attention, Config, Decoder, Dense, Layer, WindowedLayers, Windows};
use super::{Network, RopeOptions};
use crate::error::Result;
use crate::source::Source;

const BETA: &str = "llama_4_scaling_beta";

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let config = read_config(source)?;
    let mut decoder = Decoder::read(source, &config)?;
    // Here the converter keeps `mscale_all_dim` whole, and `mscale` is 1.
    if let Some(strength) = config.get(&config.gguf_key("rope.scaling.yarn_log_multiplier"))? {
        decoder.rope.set_yarn_strengths([1.0, strength]);
    }
    let position_scale = position_scale(&config, decoder.rope.original_context())?;
    let windows = Windows::read(&config, WindowedLayers::All)?;
    let decoder = decoder.stack(&config, |layer| {
        let window = windows.size_in(layer.index);
        let attention = Attention { window, position_scale, ..Attention::read(layer)? };
        Ok(Layer::new(attention, Dense::read(layer)?))
    });
    decoder?.build(options)
}

/// The defaults are those of the text model, and the whole ties its output matrix.
fn read_config(source: &Source) -> Result<Config> {
    let stated = Config::new(source, json!({}))?;
    let known = ["mistral", "mistral3", "ministral", "ministral3"];
    stated.refuse_other("model_type", &known, "this text model")?;
    let is_ministral = stated.get("model_type")? == Some("ministral3");
    let own = if is_ministral {
        json!({
            "num_hidden_layers": 34, "head_dim": 128, "max_position_embeddings": 262_144,
            "rms_norm_eps": 1e-5,
        })
    } else {
        json!({"num_hidden_layers": 32, "max_position_embeddings": 131_072, "sliding_window": 4096})
    };
    let defaults = json!({
        "hidden_size": 4096, "intermediate_size": 14_336, "num_attention_heads": 32,
        "num_key_value_heads": 8, "tie_word_embeddings": stated.states("text_config"),
    });
    let mut config = Config::new(source, Config::merged(defaults, own))?;
    if is_ministral {
        config.default_rope(json!({
            "rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1, "mscale_all_dim": 1,
            "original_max_position_embeddings": 16_384, BETA: 0.1,
        }));
    }
    Ok(config)
}

fn position_scale(config: &Config, original_context: usize) -> Result<Option<PositionScale>> {
    let (beta, period) = if config.is_gguf() {
        let period = config.get(&config.gguf_key("attention.temperature_length"))?;
        (config.get(&config.gguf_key("attention.temperature_scale"))?, period)
    } else {
        let key = if config.states("rope_scaling") { "rope_scaling" } else { "rope_parameters" };
        let section = config.section(key)?;
        (section.get(BETA)?, section.get("original_max_position_embeddings")?)
    };
    let period = period.and_then(NonZeroUsize::new).or(NonZeroUsize::new(original_context));
    let beta = beta.filter(|beta: &f32| *beta != 0.0);
    Ok(beta.zip(period).map(|(beta, period)| PositionScale { beta, period }))
}
