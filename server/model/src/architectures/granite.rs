//! Granite 3 and 4: Llama with four multipliers. Some have experts, with or without a shared one,
//! and the hybrids have Mamba-2 in most layers and no `RoPE` in the rest.

use serde_json::json;

use super::decoder::{
    Attention, Config, Decoder, Dense, FeedForward, Layer, LayerConfig, Mamba, Mixer, Residual,
    Routed, Router,
};
use super::{Network, RopeOptions};
use crate::error::Result;
use crate::source::Source;

/// A folder's, in which 0 would not stand for "none".
const MULTIPLIERS: [&str; 4] =
    ["attention_multiplier", "embedding_multiplier", "logits_scaling", "residual_multiplier"];
const MAMBA: [&str; 2] = ["mamba", "linear_attention"];
const LAYER_TYPES: [&str; 4] = [MAMBA[0], MAMBA[1], "attention", "full_attention"];

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let defaults = json!({
        "hidden_size": 4096, "intermediate_size": 11_008, "num_hidden_layers": 32,
        "num_attention_heads": 32, "max_position_embeddings": 2048, "attention_multiplier": 1,
        "num_local_experts": 8, "num_experts_per_tok": 2,
    });
    let mut config = Config::new(source, defaults)?;
    let model_type: Option<String> = config.get("model_type")?;
    let is_hybrid = model_type.as_deref() == Some("granitemoehybrid");
    if is_hybrid {
        describe_hybrid(&mut config)?;
    }
    let has_experts = model_type.as_deref() != Some("granite")
        && config.optional_size("expert_count", "num_local_experts")?.is_some();
    let types = config.layer_types(&config.folder_key("layer_types"), &LAYER_TYPES)?;
    let rotates = if is_hybrid {
        config.refuse_other(
            "position_embedding_type",
            &["rope", "nope"],
            "this kind of position",
        )?;
        config.get("position_embedding_type")? == Some("rope")
    } else {
        // The converter has no better key for it.
        config.get(&config.gguf_key("rope.scaling.finetuned"))?.unwrap_or(true)
    };

    for key in MULTIPLIERS {
        config.positive(key, Some(1.0))?;
    }

    let read = if rotates { Decoder::read } else { Decoder::read_without_rope };
    let mut decoder = read(source, &config)?;
    decoder.embedding_scale = config.factor("embedding_scale", "embedding_multiplier")?;
    let residual = config.factor("residual_scale", "residual_multiplier")?;
    decoder.residual = residual.filter(|it| *it != 1.0).map_or(Residual::Plain, Residual::Scaled);
    decoder.logit_scale = config.factor("logit_scale", "logits_scaling")?.map(f32::recip);
    let scale = config.factor("attention.scale", "attention_multiplier")?;
    let decoder = decoder.stack(&config, |layer| {
        let is_listed = types.as_ref().is_none_or(|types| MAMBA.contains(&types[layer.index]));
        let mixer = if layer.has(Mamba::OUTPUT, is_hybrid && is_listed) {
            Mixer::Mamba(Mamba::read(layer)?)
        } else {
            Attention { scale, ..Attention::read(layer)? }.into()
        };
        Ok(Layer::new(mixer, feed_forward(layer, has_experts)?))
    });
    decoder?.build(options)
}

/// Adds a hybrid folder's defaults, and its names for Mamba's settings.
fn describe_hybrid(config: &mut Config) -> Result<()> {
    for (usual, own, default) in [
        ("mamba_num_heads", "mamba_n_heads", json!(128)),
        ("n_groups", "mamba_n_groups", json!(1)),
        ("ssm_state_size", "mamba_d_state", json!(256)),
        ("conv_kernel", "mamba_d_conv", json!(4)),
        ("use_conv_bias", "mamba_conv_bias", json!(true)),
        ("use_bias", "mamba_proj_bias", json!(false)),
        ("mamba_hidden_act", "hidden_act", json!("silu")),
        ("shared_intermediate_size", "shared_intermediate_size", json!(1024)),
    ] {
        if !config.states(own) {
            config.set(own, default);
        }
        config.alias(usual, own);
    }
    config.alias("layer_types", "layers_block_type");
    config.refuse_other("normalization_function", &["rmsnorm"], "another norm")?;
    let inner = config.count("mamba_expand", Some(2))? * config.width()?;
    let head_size = inner / config.size("", "mamba_n_heads")?;
    if config.values().get("mamba_d_head").is_some_and(|it| it != "auto") {
        config.refuse_unless(
            "mamba_d_head",
            &head_size,
            "a size that mamba_expand does not give",
        )?;
    }
    config.set("mamba_head_dim", head_size);
    Ok(())
}

/// A hybrid without experts keeps its shared one.
fn feed_forward(layer: &LayerConfig, has_experts: bool) -> Result<FeedForward> {
    let width =
        layer.optional_size("expert_shared_feed_forward_length", "shared_intermediate_size")?;
    let activation = layer.activation("hidden_act")?;
    // The converters to GGUF and to MLX divide the matrix.
    let is_fused = !layer.is_gguf() && !layer.stores(Dense::GATE);
    let shared = width.map(|it| Dense { is_fused, ..Dense::new(it, activation) });
    if has_experts {
        return Ok(Routed { shared, ..Routed::read(layer, Router::softmax(layer, true)?)? }.into());
    }
    Ok(shared.map_or_else(|| Dense::read(layer)?.with_stated_biases(layer), Ok)?.into())
}
