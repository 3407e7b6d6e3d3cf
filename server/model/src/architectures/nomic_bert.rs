//! nomic-embed v1 and v1.5: BERT with `RoPE`, `SwiGLU` and no biases.

use serde_json::{Value, json};

use super::decoder::Config;
use super::encoder::{BERT_NAMES, Encoder, GGUF_NAMES, Names, Projections, Shape};
use super::rope::RopeConfig;
use super::{Network, RopeOptions};
use crate::error::Result;
use crate::metadata::Metadata;
use crate::source::Source;

const TRAINED_POSITIONS: usize = 2048;

const IN_GGUF: Names = Names {
    positions: None,
    head: None,
    query_key_value: Projections::Fused("attn_qkv"),
    gate: Some("ffn_gate"),
    has_biases: false,
    ..GGUF_NAMES
};

const AS_RELEASED: Names = Names {
    words: BERT_NAMES.words,
    types: BERT_NAMES.types,
    embedding_norm: "emb_ln",
    layers: "encoder.layers",
    query_key_value: Projections::Fused("attn.Wqkv"),
    attention_output: "attn.out_proj",
    attention_norm: "norm1",
    gate: Some("mlp.fc12"),
    up: "mlp.fc11",
    down: "mlp.fc2",
    output_norm: "norm2",
    ..IN_GGUF
};

/// Settings, under their names in transformers and in the code that came with the release.
const RENAMED: [(&str, &str); 7] = [
    ("hidden_size", "n_embd"),
    ("intermediate_size", "n_inner"),
    ("num_hidden_layers", "n_layer"),
    ("num_attention_heads", "n_head"),
    ("layer_norm_eps", "layer_norm_epsilon"),
    ("rope_theta", "rotary_emb_base"),
    ("max_position_embeddings", "max_trained_positions"),
];

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let (mut encoder, mut rope, context);
    match source {
        Source::Gguf(gguf) => {
            let shape = Shape::from_gguf(&gguf.metadata, "nomic-bert")?;
            let (config, head_size) = (Config::new(source, json!({}))?, shape.head_size);
            context = gguf.metadata.count("nomic-bert.context_length", None)?;
            encoder = Encoder::read(source, shape, &IN_GGUF, "")?;
            rope = RopeConfig::from_gguf(&config, head_size, context, &mut encoder.weights)?;
        }
        Source::Folder(folder) => {
            let config = current_config(&folder.config)?;
            let mut shape = Shape::from_config(&config, "silu")?;
            shape.head_size = config.count("head_dim", Some(shape.head_size))?;
            context = unscaled_context(&config)?;
            rope = RopeConfig::from_folder(&config, shape.head_size, context)?;
            encoder = Encoder::read(source, shape, &AS_RELEASED, "nomic_bert.")?;
            encoder.weights.discard_if(|name| name.ends_with("inv_freq"));
        }
    }
    rope.apply(options);
    encoder.rope = Some((rope.rope(), context.max(rope.extended_context())));
    encoder.build(options)
}

/// The settings under transformers' names.
fn current_config(config: &Metadata) -> Result<Metadata> {
    let experts = "nomic-embed v2's mixture of experts";
    config.refuse_unless("moe_every_n_layers", &0, experts)?;
    let switches = "causal parallel_block prenorm rotary_emb_interleaved \
                    scale_attn_by_inverse_layer_idx use_rms_norm";
    for key in switches.split(' ') {
        config.refuse_unless(key, &false, "that")?;
    }
    config.refuse_unless("scale_attn_weights", &true, "that")?;
    config.refuse_unless("activation_function", &"swiglu".to_owned(), "any but swiglu")?;
    config.refuse_unless("rotary_emb_fraction", &1.0, "rotating part of a head")?;
    config.refuse_unless("rotary_emb_scale_base", &Value::Null, "xPos")?;

    let mut values = config.values().clone();
    for (new, old) in RENAMED {
        if let (None, Some(value)) = (config.get::<Value>(new)?, config.get(old)?) {
            values.insert(new.into(), value);
        }
    }
    values.entry("rope_theta").or_insert(1000.into());
    // Dynamic scaling changes nothing within the context that is served.
    if let Some(rope) = values.get_mut("rope_parameters").filter(|it| it["rope_type"] == "dynamic")
    {
        rope["rope_type"] = "default".into();
    }
    Ok(config.with(values))
}

/// Beyond it the rotation would depend on the length of the input.
fn unscaled_context(config: &Metadata) -> Result<usize> {
    let stated = config.count("max_position_embeddings", Some(TRAINED_POSITIONS))?;
    let trained = config.count("max_trained_positions", Some(TRAINED_POSITIONS))?;
    let is_dynamic = config.get::<f32>("rotary_scaling_factor")?.is_some();
    Ok(if is_dynamic { stated.min(trained) } else { stated })
}
