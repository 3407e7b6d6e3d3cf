//! Gemma 4's text model: Gemma 3 with larger heads in the layers that see everything, and a norm on
//! the values. The small ones give each layer an embedding, and their last layers reuse earlier keys
//! and values. The large ones take keys for values, and one has experts beside its dense layers.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::decoder::{
    Attention, Config, Dense, FeedForward, KeysAndValues, Layer, LayerConfig, LayerEnds, Parallel,
    PictureRows, Routed, Router, WindowedLayers, Windows,
};
use super::{Network, RopeOptions, TowerKind, gemma2};
use crate::error::Result;
use crate::source::Source;

/// Lists by layer are made before any tensor has confirmed the count.
const MAX_DEPTH: usize = 4096;

/// What a folder's layer has in place of the model's settings.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Heads {
    head_dim: Option<u16>,
    num_key_value_heads: Option<u16>,
}

pub(super) fn load(source: &Source, options: &RopeOptions) -> Result<Network> {
    let defaults = json!({
        "max_position_embeddings": 131_072, "sliding_window": 512,
        "hidden_size_per_layer_input": 256,
    });
    build(source, options, defaults)
}

/// The one that takes pictures and sound without a tower.
pub(super) fn load_unified(source: &Source, options: &RopeOptions) -> Result<Network> {
    let defaults = json!({
        "max_position_embeddings": 262_144, "sliding_window": 1024,
        "use_bidirectional_attention": "vision",
    });
    build(source, options, defaults)
}

fn build(source: &Source, options: &RopeOptions, own_defaults: Value) -> Result<Network> {
    let mut config = read_config(source, own_defaults)?;
    let windows = Windows::read(&config, WindowedLayers::AllButEvery(6))?;
    let local_size = config.size("attention.key_length_swa", "head_dim")?;
    let uneven = "a value size other than the key size";
    config.refuse_unless(&config.gguf_key("attention.value_length_swa"), &local_size, uneven)?;
    let own_heads = own_heads(&config, &windows)?;
    // The model's rotation is that of the layers with no window, of which the last is one.
    let last = config.count(&config.key("block_count", "num_hidden_layers"), None)? - 1;
    if let Some(size) = own_heads.get(&last).and_then(|it| it.head_dim) {
        config.set("head_dim", size);
    }

    let mut decoder = gemma2::read(source, &config)?;
    let base = config.positive(&config.gguf_key("rope.freq_base_swa"), Some(10_000.0))?;
    let rotated = config.count(&config.gguf_key("rope.dimension_count_swa"), Some(local_size))?;
    let section = config.section("rope_parameters")?.section("sliding_attention")?;
    let local = decoder.rope.unscaled(base).resized(&config, rotated)?;
    let local = local.with_section(&config, &section)?.rope();
    let embedding_width =
        config.optional_size("embedding_length_per_layer_input", "hidden_size_per_layer_input")?;
    let activation = gemma2::activation(&config)?;
    decoder.layer_ends = Some(LayerEnds { embedding_width, activation });
    // A GGUF file does not say. Of the released models, it is those with no embeddings by layer.
    let is_whole = if config.is_gguf() {
        embedding_width.is_none()
    } else {
        config.states("use_bidirectional_attention")
    };
    let rows = |whole| Ok(if is_whole { whole } else { PictureRows::LikeText });
    decoder.pictures = vec![
        (TowerKind::Gemma4, rows(PictureRows::AheadInWindows)),
        (TowerKind::Gemma4Unified, rows(PictureRows::Whole)),
    ];
    let sharing = config.optional_size("attention.shared_kv_layers", "num_kv_shared_layers")?;
    let storing = decoder.depth.saturating_sub(sharing.unwrap_or(0));

    let decoder = decoder.stack(&config, |layer| {
        let window = windows.size_in(layer.index);
        let mut attention = Attention {
            source: keys_and_values(layer, &windows, storing)?,
            has_head_norms: true,
            scale: Some(1.0),
            window,
            ..Attention::read(layer)?
        };
        if window.is_some() {
            (attention.head_size, attention.rope) = (local_size, Some(local.clone()));
        }
        let own = own_heads.get(&layer.index).copied().unwrap_or_default();
        if own.head_dim.is_some_and(|size| usize::from(size) != attention.head_size) {
            return Err(layer.refusal("per_layer_config", "a third size of head"));
        }
        if let Some(count) = own.num_key_value_heads {
            attention.kv_heads = layer.bounded("a layer's num_key_value_heads", count.into())?;
        }
        Ok(Layer::new(attention, feed_forward(layer, layer.index >= storing)?))
    });
    decoder?.build(options)
}

fn read_config(source: &Source, own_defaults: Value) -> Result<Config> {
    let defaults = json!({
        "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
        "global_head_dim": 512, "tie_word_embeddings": true,
    });
    let mut config = Config::new(source, Config::merged(defaults, own_defaults))?;
    // Only the tokens of a picture see each other.
    config.refuse_other("use_bidirectional_attention", &["vision"], "attention to later tokens")?;
    config.alias("num_experts_per_tok", "top_k_experts");
    config.alias("moe_intermediate_size", "expert_intermediate_size");
    config.default_rope(json!({
        "full_attention":
            {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
    }));
    if !config.is_gguf() {
        // transformers takes the last layer's window away.
        let depth = config.size("", "num_hidden_layers")?;
        if depth > MAX_DEPTH {
            return Err(config.refusal("num_hidden_layers", "such a depth"));
        }
        let usual =
            |layer: usize| if layer % 6 == 5 { "full_attention" } else { "sliding_attention" };
        let listed = config.layer_types("layer_types", &["sliding_attention", "full_attention"])?;
        let mut types = listed.unwrap_or_else(|| (0..depth).map(usual).collect());
        types[depth - 1] = "full_attention";
        let types = json!(types);
        config.set("layer_types", types);
    }
    Ok(config)
}

/// transformers 5 saves these by layer. Released folders give them for all that have no window.
fn own_heads(config: &Config, windows: &Windows) -> Result<BTreeMap<usize, Heads>> {
    if config.is_gguf() {
        return Ok(BTreeMap::new());
    }
    let key = config.folder_key("per_layer_config");
    if let Some(listed) = config.get::<BTreeMap<String, Heads>>(&key)? {
        let numbered = listed.into_iter().map(|(layer, heads)| Some((layer.parse().ok()?, heads)));
        let numbered = numbered.collect::<Option<_>>();
        return numbered.ok_or_else(|| config.error(format!("{key} must go by layers' numbers")));
    }
    let kv_heads = config.get("num_global_key_value_heads")?;
    let heads = Heads {
        head_dim: config.get("global_head_dim")?,
        num_key_value_heads: if config.flag("attention_k_eq_v")? { kv_heads } else { None },
    };
    let layers = 0..config.size("", "num_hidden_layers")?;
    Ok(layers.filter(|it| windows.size_in(*it).is_none()).map(|it| (it, heads)).collect())
}

/// A layer from `storing` on takes those of the last layer of its kind before that.
fn keys_and_values(
    layer: &LayerConfig,
    windows: &Windows,
    storing: usize,
) -> Result<KeysAndValues> {
    let window = windows.size_in(layer.index);
    if layer.index >= storing {
        let earlier = (0..storing).rfind(|earlier| windows.size_in(*earlier) == window);
        return earlier.map(KeysAndValues::OfLayer).ok_or_else(|| {
            let key = layer.key("attention.shared_kv_layers", "num_kv_shared_layers");
            layer.error(format!("{key} leaves layer {} none to share with", layer.index))
        });
    }
    let takes_keys = window.is_none() && layer.flag("attention_k_eq_v")?;
    let has_values = layer.has(Attention::VALUE, !takes_keys);
    Ok(if has_values { KeysAndValues::NormalizedValues } else { KeysAndValues::KeysAsValues })
}

fn feed_forward(layer: &LayerConfig, shares_keys: bool) -> Result<FeedForward> {
    let mut dense = Dense::read_with(layer, gemma2::activation(layer)?)?;
    if shares_keys && layer.flag("use_double_wide_mlp")? {
        dense.hidden_width *= 2;
    }
    if !layer.has(Router::MATRIX, layer.flag("enable_moe_block")?) {
        return Ok(dense.into());
    }
    let routed = Routed::read_with(layer, Router::softmax(layer, true)?, dense.activation)?;
    Ok(FeedForward::Parallel(Parallel { dense, routed }))
}
