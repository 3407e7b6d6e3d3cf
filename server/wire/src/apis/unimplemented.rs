//! Request fields that other servers know and Penstock does not implement.

use serde_json::{Value, json};

use crate::read::{Fields, Object, Reading, refuse};

/// Each field, and as JSON the values that ask for nothing and so are accepted.
pub type Table = &'static [(&'static str, &'static [&'static str])];

pub const EVERYWHERE: Table = &[
    ("best_of", &["1"]),
    ("chat_format", &["0"]),
    ("chat_parser", &[r#""""#]),
    ("image_data", &["[]"]),
    ("multi_modal_data", &["null"]),
    ("multimodal_data", &["[]"]),
    ("suffix", &[r#""""#]),
    // vLLM's.
    ("early_stopping", &["false"]),
    ("kv_transfer_params", &["{}"]),
    ("length_penalty", &["1"]),
    ("logits_processors", &["[]"]),
    ("logprob_token_ids", &["[]"]),
    ("priority", &["0"]),
    ("prompt_embeds", &["[]"]),
    ("repetition_detection", &["{}"]),
    ("return_tokens_as_token_ids", &["false"]),
    ("structural_tag", &[r#""""#]),
    ("use_beam_search", &["false"]),
    ("vllm_xargs", &["{}"]),
    ("watermarking", &["false"]),
    // SGLang's.
    ("custom_logit_processor", &[r#""""#]),
    ("custom_params", &["{}"]),
    ("input_embeds", &["[]"]),
    ("lora_path", &[r#""""#]),
    ("return_hidden_states", &["false"]),
    ("return_routed_experts", &["false"]),
    ("session_params", &["{}"]),
    ("stop_regex", &["[]", r#""""#]),
];

/// The template has the special tokens.
pub const WITH_CONVERSATION: Table = &[("add_special_tokens", &["false"])];

pub const INFILL: Table = &[("add_special_tokens", &["true"])];

pub const WITHOUT_CONVERSATION: Table = &[
    ("parse_tool_calls", &["true", "false"]),
    ("tool_choice", &[r#""none""#, r#""auto""#]),
    ("tools", &["[]"]),
];

/// For `/completion` and `/infill`.
pub const NATIVE: Table = &[("echo", &["false"]), ("prompt_logprobs", &["null"])];

/// For the APIs that have one answer, and list probabilities in their own way or not at all.
pub const ONE_ANSWER: Table = &[
    ("logprobs", &["false"]),
    ("n", &["1"]),
    ("n_cmpl", &["1"]),
    ("n_probs", &["0"]),
    ("prompt_logprobs", &["null"]),
    ("return_token_ids", &["false"]),
];

pub fn check(table: Table, fields: &Fields) -> Reading<()> {
    for (name, accepted) in table {
        let Some(sent) = fields.get(name) else { continue };
        let is_spaced = sent.text.starts_with(['[', '{']);
        let letters = || sent.text.chars().filter(|letter| !(is_spaced && letter.is_whitespace()));
        let is_number =
            |value: &str| value.parse::<f64>().is_ok_and(|it| sent.text.parse() == Ok(it));
        if !accepted.iter().any(|value| letters().eq(value.chars()) || is_number(value)) {
            return refuse(
                name,
                format!("is not implemented; leave it out or send {}", accepted[0]),
            );
        }
    }
    Ok(())
}

pub fn schema(table: Table) -> Value {
    let property = |&(name, accepted): &(&str, &[&str])| {
        let values = accepted.iter().filter_map(|text| text.parse::<Value>().ok());
        (name.into(), json!({"enum": values.collect::<Value>(), "description": "Not implemented."}))
    };
    json!({"properties": table.iter().map(property).collect::<Object>()})
}
