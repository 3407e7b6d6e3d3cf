//! The sampler defaults that a model brings. Each of a folder's is applied, or refused by name.

use anyhow::{Result, anyhow};
use penstock_model::{GenerationConfig, Model, excerpt};
use penstock_policy::{Parameter, SamplingLayer};
use serde_json::{Value, json};

const UNSUPPORTED: &str = "it is not supported";

/// transformers' settings that no sampler here has, each with the number that asks for nothing.
const LACKING: [(&str, f64); 18] = [
    ("num_beams", 1.0),
    ("num_return_sequences", 1.0),
    ("penalty_alpha", 0.0),
    ("guidance_scale", 1.0),
    ("no_repeat_ngram_size", 0.0),
    ("encoder_no_repeat_ngram_size", 0.0),
    ("encoder_repetition_penalty", 1.0),
    ("max_time", f64::NAN),
    ("dola_layers", f64::NAN),
    ("token_healing", f64::NAN),
    ("watermarking_config", f64::NAN),
    ("exponential_decay_length_penalty", f64::NAN),
    ("begin_suppress_tokens", f64::NAN),
    ("forced_bos_token_id", f64::NAN),
    ("forced_eos_token_id", f64::NAN),
    ("forced_decoder_ids", f64::NAN),
    ("force_words_ids", f64::NAN),
    ("constraints", f64::NAN),
];

pub fn layer(model: &Model) -> Result<SamplingLayer> {
    let GenerationConfig { path, values } = &model.info().generation;
    let mut layer = SamplingLayer::from_metadata(&model.info().sampling);
    if !model.info().generates {
        return Ok(layer);
    }
    let is_greedy = values.get("do_sample") == Some(&Value::Bool(false));
    let ends = model.tokenizer().end_tokens().to_vec();
    for (key, value) in values.iter().filter(|(_, value)| !is_empty(value)) {
        apply(key, value, is_greedy, &ends, &mut layer).map_err(|reason| {
            anyhow!(
                "{}: {key} is {}, but {reason}. To start without it, give --override-kv \
                 generation_config.{key}=null",
                path.display(),
                excerpt(value),
            )
        })?;
    }
    if is_greedy {
        layer.temperature = Some(0.0);
    }
    let length = values.get("max_length").and_then(Value::as_u64);
    if length.is_some_and(|it| it < model.info().training_context as u64)
        && max_tokens(model).is_none()
    {
        tracing::warn!("the model's max_length has no effect; -c and -n bound an answer");
    }
    Ok(layer)
}

/// The most tokens in an answer whose request names no limit.
pub fn max_tokens(model: &Model) -> Option<usize> {
    let limit = model.info().generation.values.get("max_new_tokens")?.as_u64();
    limit.map(|limit| limit.min(i32::MAX as u64) as usize)
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        _ => value.is_null() || *value == false,
    }
}

/// The error is the reason to refuse the setting.
fn apply(
    key: &str,
    value: &Value,
    is_greedy: bool,
    end_tokens: &[u32],
    layer: &mut SamplingLayer,
) -> Result<(), String> {
    let only_if =
        |is_harmless: bool| if is_harmless { Ok(()) } else { Err(UNSUPPORTED.to_owned()) };
    let invalid = |reason: &str| format!("it is not valid: {reason}");
    let mut set = |field: &str, value: &Value| {
        let row = Parameter::by_field(field).ok_or(UNSUPPORTED)?;
        layer.read_field(row, value).map_err(|reason| invalid(&reason))
    };
    let number = value.as_f64();
    if let Some(&(_, neutral)) = LACKING.iter().find(|(name, _)| *name == key) {
        return only_if(number == Some(neutral));
    }
    match key {
        "do_sample" => value.as_bool().map(drop).ok_or_else(|| invalid("expected true or false")),
        "max_new_tokens" => value.as_u64().map(drop).ok_or_else(|| invalid("expected a count")),
        // It counts the prompt, which has a token.
        "min_length" => only_if(number.is_some_and(|it| it <= 1.0)),
        "epsilon_cutoff" | "eta_cutoff" => only_if(is_greedy || number == Some(0.0)),
        "top_h" => only_if(is_greedy),
        "min_new_tokens" => set("min_tokens", value),
        "stop_strings" => set("stop", value),
        "bad_words_ids" => {
            // transformers never bans an end token.
            let is_end = |word: &Value| end_tokens.iter().any(|id| *word == json!([id]));
            let words = value.as_array().ok_or_else(|| invalid("expected lists of ids"))?;
            set("bad_words", &words.iter().filter(|word| !is_end(word)).cloned().collect())
        }
        "sequence_bias" => {
            let biases: Vec<([u32; 1], f32)> = serde_json::from_value(value.clone())
                .map_err(|_| "only single tokens can have a bias")?;
            set("logit_bias", &biases.iter().map(|([id], bias)| json!([id, bias])).collect())
        }
        // Conversion to GGUF knows these by the names that they have there.
        "penalty_last_n" | "penalty_repeat" | "sequence" => {
            let one = SamplingLayer::from_metadata([(key, value)]);
            layer.merge(&one);
            if one.is_empty() { Err("it is not valid".into()) } else { Ok(()) }
        }
        // Any other key is a parameter that a policy could declare, or has no part in sampling.
        _ => match Parameter::by_field(key).filter(|row| row.name.is_some() && key != "lora") {
            Some(row) => set(row.field, value),
            None => Ok(()),
        },
    }
}
