//! Settings that change the pass and bring no tensor, so that nothing else would notice them.

use serde_json::Value;

use super::config::Config;
use crate::architectures::rope::DEFAULT_BASE;
use crate::error::Result;

/// A key, the number besides 0 with which it asks for nothing, and what it asks for otherwise.
type Feature = (&'static str, f64, &'static str);

const IN_GGUF: [Feature; 23] = [
    ("attention.clamp_kqv", 0.0, "a limit on queries, keys and values"),
    ("attention.max_alibi_bias", 0.0, "ALiBi"),
    ("attention.output_scale", 1.0, "a factor on attention's output"),
    ("attention.rope_pattern", 1.0, "a list of the layers that rotate"),
    ("attention.scale", 0.0, "a custom attention scale"),
    ("attention.shared_kv_layers", 0.0, "sharing keys and values among layers"),
    ("attention.sliding_window", 0.0, "a sliding window"),
    ("attention.temperature_scale", 0.0, "a scale by position"),
    ("attention.value_scale", 1.0, "a factor on values"),
    ("attn_logit_softcapping", 0.0, "a soft cap"),
    ("embedding_scale", 1.0, "a factor on the embedding"),
    ("final_logit_softcapping", 0.0, "a soft cap"),
    ("hidden_activation", 0.0, "a choice of activation"),
    ("logit_scale", 1.0, "a factor on the logits"),
    ("num_loops", 1.0, "repeating the layers"),
    ("residual_scale", 1.0, "a factor on each layer's output"),
    ("rope.freq_base_swa", 0.0, "another rotation in windowed layers"),
    ("rope.scaling.alpha", 1.0, "NTK scaling"),
    ("rope.scaling.yarn_log_multiplier", 0.0, "this variant of YaRN"),
    ("router_logit_softcapping", 0.0, "a soft cap"),
    ("swiglu_clamp_exp", 0.0, "a limit on the experts' gates"),
    ("swiglu_clamp_shexp", 0.0, "a limit on the experts' gates"),
    ("use_parallel_residual", 0.0, "attention beside the feed-forward layer"),
];

const IN_FOLDER: [Feature; 5] = [
    ("attn_logit_softcapping", 0.0, "a soft cap"),
    ("final_logit_softcapping", 0.0, "a soft cap"),
    ("mlp_bias", 0.0, "a feed-forward bias"),
    ("per_layer_config", 0.0, "a setting for one layer"),
    ("use_bidirectional_attention", 0.0, "attention to later tokens"),
];

/// Refuses those that the family has not asked for, and so has not applied.
pub fn refuse_unapplied(config: &Config) -> Result<()> {
    let (prefix, features) = match config.architecture() {
        Some(architecture) => (format!("{architecture}."), &IN_GGUF[..]),
        None => (String::new(), &IN_FOLDER[..]),
    };
    for (name, neutral, feature) in features {
        let key = format!("{prefix}{name}");
        let is_set = config.values().get(&key).is_some_and(|value| !is_neutral(value, *neutral));
        if is_set && !config.was_asked(&key) && !is_moot(config, &prefix, name) {
            return Err(config.refusal(&key, &format!("{feature} in this architecture")));
        }
    }
    Ok(())
}

/// Whether a setting of a GGUF file changes nothing, given the others.
fn is_moot(config: &Config, prefix: &str, name: &str) -> bool {
    let number = |name: &str| config.values().get(&format!("{prefix}{name}"))?.as_f64();
    match name {
        // Some converters copy the window that Qwen states and leaves off, which spans its context.
        "attention.sliding_window" => number(name) >= number("context_length"),
        "rope.freq_base_swa" => {
            number(name) == number("rope.freq_base").or(Some(DEFAULT_BASE.into()))
        }
        _ => false,
    }
}

fn is_neutral(value: &Value, neutral: f64) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Number(number) => number.as_f64().is_some_and(|it| it == 0.0 || it == neutral),
        Value::Array(items) => items.iter().all(|item| item.as_f64() == Some(neutral)),
        Value::Object(entries) => entries.is_empty(),
        Value::Bool(true) | Value::String(_) => false,
    }
}

/// Models with code of their own may attend both ways, and say so only by the name of their class.
pub fn refuse_two_way_classes(config: &Config) -> Result<()> {
    let classes: Vec<&str> = config.get("architectures")?.unwrap_or_default();
    if classes.iter().any(|class| class.contains("Bidirectional") || class.contains("BiModel")) {
        let feature = "attention to later tokens without is_causal: false";
        return Err(config.refusal("architectures", feature));
    }
    Ok(())
}
