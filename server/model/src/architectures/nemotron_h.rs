//! Nemotron-H and Nemotron 3: each layer is only one of Mamba-2, attention without `RoPE`, a dense
//! feed-forward layer with squared `ReLU`, and a mixture of such experts.

use penstock_backend::Activation;
use serde_json::json;

use super::decoder::{
    Attention, Config, Decoder, Dense, FeedForward, Layer, LayerConfig, Mamba, Mixer, Routed,
    Router,
};
use super::{Network, RopeOptions};
use crate::error::Result;
use crate::source::Source;

/// Each kind of layer: its letter in a pattern, and then its names in a list.
const KINDS: [(char, &[&str]); 4] = [
    ('M', &["mamba", "linear_attention"]),
    ('*', &["attention", "full_attention"]),
    ('E', &["moe"]),
    ('-', &["mlp"]),
];
const PATTERN: &str = "hybrid_override_pattern";

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let mut config = read_config(source)?;
    let kinds = if config.is_gguf() { Vec::new() } else { kinds(&config)? };
    config.set("num_hidden_layers", kinds.len());
    let decoder = Decoder::read_without_rope(source, &config)?.stack(&config, |layer| {
        let is = |tensor, kind| layer.has(tensor, kinds.get(layer.index) == Some(&kind));
        let mixer = if is(Mamba::OUTPUT, 'M') {
            Mixer::Mamba(Mamba::read(layer)?)
        } else if is(Attention::OUTPUT, '*') {
            Attention::read(layer)?.into()
        } else {
            let feed_forward = feed_forward(layer, is(Router::MATRIX, 'E'))?;
            return Ok(Layer { mixer: None, feed_forward: Some(feed_forward) });
        };
        Ok(Layer { mixer: Some(mixer), feed_forward: None })
    });
    decoder?.build(options)
}

fn read_config(source: &Source) -> Result<Config> {
    let defaults = json!({
        "hidden_size": 4096, "intermediate_size": 21_504, "num_attention_heads": 32,
        "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 4096,
        "layer_norm_epsilon": 1e-5, "ssm_state_size": 128, "mamba_num_heads": 128,
        "mamba_head_dim": 64, "n_groups": 8, "conv_kernel": 4, "use_conv_bias": true,
        "n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 7688,
        "moe_shared_expert_intermediate_size": 7688, "norm_topk_prob": true,
    });
    let mut config = Config::new(source, defaults)?;
    for (usual, other) in [
        ("rms_norm_eps", "layer_norm_epsilon"),
        ("head_dim", "attention_head_dim"),
        ("n_groups", "mamba_n_groups"),
        ("conv_kernel", "mamba_d_conv"),
        ("use_conv_bias", "mamba_conv_bias"),
        ("time_step_limit", "mamba_dt_limit"),
    ] {
        config.alias(usual, other);
    }
    // The converter goes by the name that the folder has for it.
    let epsilons = ["attention.layer_norm_rms_epsilon", "attention.layer_norm_epsilon"];
    let [usual, other] = epsilons.map(|name| config.gguf_key(name));
    if !config.states(&usual) {
        config.alias(&usual, &other);
    }
    config.refuse_other("mlp_hidden_act", &["relu2"], "another activation in Nemotron")?;
    config.refuse_unless("sliding_window", &0, "a sliding window in Nemotron")?;
    config.refuse_unless("attention_bias", &false, "a bias in Nemotron's attention")?;
    let biases = config.flag("use_bias")?;
    if config.flag("mamba_proj_bias")? && !biases {
        return Err(config.refusal("mamba_proj_bias", "a bias in Mamba without use_bias"));
    }
    Ok(config)
}

/// The letter of each layer of a folder.
fn kinds(config: &Config) -> Result<Vec<char>> {
    let list = ["layers_block_type", "layer_types"].into_iter().find(|key| config.states(key));
    let kinds: Option<Vec<char>> = if let Some(key) = list {
        let letter = |name| KINDS.iter().find(|kind| kind.1.contains(name)).map(|kind| kind.0);
        config.require::<Vec<&str>>(key)?.iter().map(letter).collect()
    } else {
        let known = |letter| KINDS.iter().any(|kind| kind.0 == letter).then_some(letter);
        config.require::<&str>(PATTERN)?.chars().map(known).collect()
    };
    kinds.ok_or_else(|| config.refusal(list.unwrap_or(PATTERN), "one of its kinds of layer"))
}

fn feed_forward(layer: &LayerConfig, is_routed: bool) -> Result<FeedForward> {
    if !is_routed {
        return Ok(Dense::read_with(layer, Activation::ReluSquared)?
            .with_stated_biases(layer)?
            .into());
    }
    layer.refuse_unless("mlp_bias", &false, "a bias in a mixture of experts")?;
    let sigmoid = Router::sigmoid(layer, true, false)?;
    let shared = layer.optional_size(
        "expert_shared_feed_forward_length",
        "moe_shared_expert_intermediate_size",
    )?;
    let routed = Routed::read_with(layer, sigmoid, Activation::ReluSquared)?.sharing(shared);
    let latent_width = layer.optional_size("moe_latent_size", "moe_latent_size")?;
    Ok(Routed { latent_width, ..routed }.into())
}
