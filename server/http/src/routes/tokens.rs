//! The routes that convert between text, tokens and conversations.

use axum::response::Response;
use penstock_model::Tokenizer;
use penstock_wire::{FieldError, Fields, Prompt, PromptPart};
use serde_json::{Value, json};

use crate::body::Posted;
use crate::error::ApiError;
use crate::json::json_response;
use crate::{conversation, prompts};

pub async fn tokenize(posted: Posted) -> Result<Response, ApiError> {
    posted
        .read(|service, body| {
            let (fields, tokenizer) = (Fields(body), &service.tokenizer);
            let add_special = fields.boolean("add_special")?.unwrap_or(false);
            let parse_special = fields.boolean("parse_special")?.unwrap_or(true);
            let content = optional_prompt(fields, "content")?;
            let ids = prompts::encode(tokenizer, "content", &content, add_special, parse_special)?;
            let tokens: Value = match fields.boolean("with_pieces")? {
                Some(true) => ids.into_iter().map(|id| with_piece(tokenizer, id)).collect(),
                _ => ids.into(),
            };
            Ok(json_response(&Value::from_iter([("tokens", tokens)])))
        })
        .await
}

pub async fn detokenize(posted: Posted) -> Result<Response, ApiError> {
    posted
        .read(|service, body| {
            let tokens = optional_prompt(Fields(body), "tokens")?;
            if tokens.0.iter().any(|part| matches!(part, PromptPart::Text(_))) {
                return Err(FieldError::new("tokens", "must be an array of token ids").into());
            }
            let ids = prompts::encode(&service.tokenizer, "tokens", &tokens, false, false)?;
            Ok(json_response(&json!({"content": service.tokenizer.decode(&ids, true)})))
        })
        .await
}

pub async fn apply_template(posted: Posted) -> Result<Response, ApiError> {
    posted
        .read(|service, body| {
            let prompt = conversation::prompt(service, body)?;
            Ok(json_response(&json!({"prompt": prompt})))
        })
        .await
}

fn optional_prompt(fields: Fields, name: &str) -> Result<Prompt, FieldError> {
    fields.get(name).map_or(Ok(Prompt::default()), |value| Prompt::parse(name, value))
}

fn with_piece(tokenizer: &Tokenizer, id: u32) -> Value {
    let bytes = tokenizer.token_bytes(id);
    let piece = str::from_utf8(bytes).map_or_else(|_| json!(bytes), |text| json!(text));
    json!({"id": id, "piece": piece})
}
