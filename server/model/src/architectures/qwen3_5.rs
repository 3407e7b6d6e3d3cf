//! Qwen3.5 and its successors, and Qwen3-Next before them: three layers in four are Gated `DeltaNet`,
//! and the fourth is gated attention. For text, their M-RoPE is plain `RoPE` on a quarter of each head.

use serde_json::{Value, json};

use super::decoder::{
    Attention, Config, Decoder, DeltaNet, Dense, FeedForward, Layer, LayerConfig, Mixer,
    PictureRows, Routed,
};
use super::{Network, RopeOptions, TowerKind, qwen3_moe};
use crate::error::Result;
use crate::source::Source;

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let defaults = json!({
        "hidden_size": 4096, "intermediate_size": 12_288, "num_hidden_layers": 32,
        "num_key_value_heads": 4,
    });
    build(source, options, defaults, |layer| Ok(Dense::read(layer)?.into()))
}

pub(super) fn load_moe(source: &Source, options: &RopeOptions) -> Result<Network> {
    let defaults = json!({"num_hidden_layers": 40, "num_experts": 256, "num_experts_per_tok": 8});
    build(source, options, defaults, |layer| {
        layer.refuse_unless("norm_topk_prob", &true, "this weighing of the experts")?;
        mixture(layer)
    })
}

pub(super) fn load_next(source: &Source, options: &RopeOptions) -> Result<Network> {
    let defaults = json!({
        "intermediate_size": 5632, "num_hidden_layers": 48, "num_experts": 512,
        "num_experts_per_tok": 10,
    });
    build(source, options, defaults, mixture)
}

fn mixture(layer: &LayerConfig) -> Result<FeedForward> {
    let Some(routed) = qwen3_moe::routed(layer)? else { return Ok(Dense::read(layer)?.into()) };
    let width = layer
        .optional_size("expert_shared_feed_forward_length", "shared_expert_intermediate_size")?;
    Ok(Routed { weighs_shared: true, ..routed.sharing(width) }.into())
}

fn build(
    source: &Source,
    options: &RopeOptions,
    own_defaults: Value,
    feed_forward: fn(&LayerConfig) -> Result<FeedForward>,
) -> Result<Network> {
    let defaults = json!({
        "hidden_size": 2048, "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256,
        "max_position_embeddings": 32_768, "partial_rotary_factor": 0.25,
        "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
        "linear_num_key_heads": 16, "linear_num_value_heads": 32, "moe_intermediate_size": 512,
        "shared_expert_intermediate_size": 512, "norm_topk_prob": true,
    });
    let config = Config::new(source, Config::merged(defaults, own_defaults))?;
    config.refuse_unless("attn_output_gate", &true, "attention without its gate")?;
    let types = config.layer_types("layer_types", &["linear_attention", "full_attention"])?;
    let period = config.count("full_attention_interval", Some(4))?;

    let mut decoder = Decoder::read(source, &config)?;
    decoder.pictures.push((TowerKind::Qwen3_5, picture_rows(&config)));
    // MLX's converter adds the one, and only the axes of its filters show that it ran.
    let is_from_mlx = decoder.tensors.weights.entries().any(|(name, entry)| {
        name.ends_with("linear_attn.conv1d.weight")
            && matches!(entry.shape[..], [_, taps, 1] if taps > 1)
    });
    decoder.tensors.norms_are_less_one = !config.is_gguf() && !is_from_mlx;
    let decoder = decoder.stack(&config, |layer| {
        let listed = types.as_ref().map(|types| types[layer.index] == "linear_attention");
        let mixer = if layer.has(DeltaNet::OUTPUT, listed.unwrap_or(!layer.ends_run(period))) {
            Mixer::DeltaNet(DeltaNet::read(layer)?)
        } else {
            Attention { has_head_norms: true, is_gated: true, ..Attention::read(layer)? }.into()
        };
        Ok(Layer::new(mixer, feed_forward(layer)?))
    });
    decoder?.build(options)
}

fn picture_rows(config: &Config) -> Result<PictureRows> {
    let key = config.key("rope.dimension_sections", "mrope_section");
    let sections: Option<Vec<u16>> = if config.is_gguf() {
        config.get(&key)?
    } else {
        let within = |name| config.section(name)?.get(&key);
        within("rope_scaling")?.or(within("rope_parameters")?)
    };
    match sections.as_deref().unwrap_or(&[11, 11, 10]) {
        &([_, rows, columns] | [_, rows, columns, 0]) => {
            Ok(PictureRows::OnGrid { row_pairs: rows.into(), column_pairs: columns.into() })
        }
        _ => Err(config.error(format!("{key} must have a count for each of three axes"))),
    }
}
