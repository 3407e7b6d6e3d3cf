//! Gemma 3's text model: norms on both sides of each half of a layer, GELU, a scaled embedding,
//! and five layers in six with a sliding window and a rotation of their own.

use penstock_backend::Activation;
use serde_json::json;

use super::decoder::{Config, Decoder, Norms, WindowedLayers};
use super::rope::RopeConfig;
use super::{Network, RopeOptions};
use crate::error::Result;
use crate::source::Source;

const LOCAL_BASE: f32 = 10_000.0;
/// The one size that scales its scores by `width / heads`. A GGUF file does not say so.
const LAYERS_OF_27B: usize = 62;
const VISION: [&str; 4] = [
    "vision_tower.",
    "multi_modal_projector.",
    "model.vision_tower.",
    "model.multi_modal_projector.",
];

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let defaults = json!({
        "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
        "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 131_072,
        "rope_theta": 1e6, "query_pre_attn_scalar": 256, "sliding_window": 4096,
        "tie_word_embeddings": true,
    });
    let config = Config::new(source, defaults)?;
    let mut decoder = Decoder::read(source, &config)?;
    decoder.weights.discard_if(|name| VISION.iter().any(|prefix| name.starts_with(prefix)));
    decoder.embedding_scale = Some((decoder.width as f32).sqrt());
    decoder.norms = Norms { heads: true, outputs: true, stored_less_one: !config.is_gguf() };

    let period = config.key("attention.sliding_window_pattern", "sliding_window_pattern");
    decoder.window = config.window(WindowedLayers::AllButEvery(config.count(&period, Some(6))?))?;
    let base = config.key("rope.freq_base_swa", "rope_local_base_freq");
    let local = decoder.rope.unscaled(config.positive(&base, Some(LOCAL_BASE))?);
    let section = config.section("rope_parameters")?.section("sliding_attention")?;
    decoder.window_rope = Some(RopeConfig::with_section(local, &config, &section)?);

    if config.is_gguf() {
        decoder.activation = Activation::GeluTanh;
        if decoder.layers == LAYERS_OF_27B {
            decoder.score_scale = Some(1.0 / ((decoder.width / decoder.heads) as f32).sqrt());
        }
    } else {
        decoder.activation = config.activation("hidden_activation")?;
        decoder.score_scale = Some(1.0 / config.positive("query_pre_attn_scalar", None)?.sqrt());
    }
    decoder.build(options)
}
