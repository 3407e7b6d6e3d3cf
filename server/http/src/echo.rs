//! `generation_settings`: the sampler's keys, with the server's own in llama-server's places.

use penstock_budget::Tally;
use penstock_engine::CompiledSettings;
use penstock_wire::reply::Echo;
use penstock_wire::{GenerationOptions, Object};
use serde_json::{Value, json};

use crate::error::ApiError;
use crate::resolve::Resolved;
use crate::service::Service;

/// What the keys and numbers take in memory, and as JSON.
const BASE_BYTES: usize = 24 << 10;
const BASE_JSON_BYTES: usize = 2 << 10;
const BIAS_JSON_BYTES: usize = 48;

/// The echo that a request's answers share, and about how long it is as JSON.
pub fn of_request(
    service: &Service,
    resolved: &Resolved,
    tally: &Tally,
) -> Result<(Echo, usize), ApiError> {
    let Resolved { settings, settings_bytes, max_tokens, options, .. } = resolved;
    let Service { tokenizer, config, engine, .. } = service;
    tally.charge(BASE_BYTES + settings_bytes)?;
    // It tokenizes the same texts as compiling does.
    tally.make_room(CompiledSettings::cost(settings, engine.vocabulary()))?;
    let tokenize = |text: &str, parse_special| tokenizer.encode(text, false, parse_special);
    let biases = settings.token_biases(&tokenize, tokenizer.end_tokens());
    tally.charge(2 * size_of_val(&biases[..]))?;
    let sampler = settings.generation_settings(&tokenize);
    let mut entries = generation_settings(sampler, &config.speculation, *max_tokens, Some(options));
    entries.insert("reasoning_format".into(), options.reasoning_format.into());
    let json_bytes = BASE_JSON_BYTES + settings_bytes + BIAS_JSON_BYTES * biases.len();
    Ok((Echo { entries, biases }, json_bytes))
}

/// `options` is absent for `/props`, which describes no request.
pub fn generation_settings(
    sampler: Object,
    speculation: &str,
    max_tokens: Option<usize>,
    options: Option<&GenerationOptions>,
) -> Object {
    let limit = max_tokens.map_or(json!(-1), Value::from);
    let before = |key: &str| match key {
        "ignore_eos" => {
            json!({
                "max_tokens": limit,
                "n_predict": limit,
                "n_keep": options.and_then(|options| options.keep).map_or(0, i32::from),
                "n_discard": options.map_or(0, |options| options.discard),
            })
        }
        "generation_prompt" => json!({
            "chat_format": "Content-only",
            "reasoning_format": "none",
            "reasoning_in_content": false,
        }),
        _ => Value::Null,
    };
    let after = |key: &str| match key {
        "ignore_eos" => json!({"stream": options.is_some_and(|options| options.stream)}),
        "samplers" => json!({
            "speculative.types": speculation,
            "timings_per_token": options.is_some_and(|options| options.timings_per_token),
        }),
        "post_sampling_probs" => json!({
            "backend_sampling": options.is_some_and(|options| options.backend_sampling),
        }),
        _ => Value::Null,
    };
    let entries =
        |value: Value| if let Value::Object(object) = value { object } else { Object::new() };

    let mut settings = Object::new();
    for (key, value) in sampler {
        let following = after(&key);
        settings.extend(entries(before(&key)));
        settings.insert(key, value);
        settings.extend(entries(following));
    }
    settings
}
