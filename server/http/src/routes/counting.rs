//! The routes that count the tokens of a conversation's prompt.

use axum::response::Response;
use penstock_wire::{FieldError, Fields, Object, messages_as_chat, responses_as_chat};
use serde_json::json;

use crate::body::Posted;
use crate::conversation;
use crate::error::ApiError;
use crate::json::json_response;

pub async fn chat(posted: Posted) -> Result<Response, ApiError> {
    count(posted, |fields| Ok(fields.0.clone())).await.map(in_openai_form)
}

pub async fn responses(posted: Posted) -> Result<Response, ApiError> {
    count(posted, responses_as_chat).await.map(in_openai_form)
}

pub async fn messages(posted: Posted) -> Result<Response, ApiError> {
    Ok(json_response(&json!({"input_tokens": count(posted, messages_as_chat).await?})))
}

async fn count(
    posted: Posted,
    as_chat: fn(Fields) -> Result<Object, FieldError>,
) -> Result<usize, ApiError> {
    posted
        .read(move |service, body| conversation::count_tokens(service, &mut as_chat(Fields(body))?))
        .await
}

fn in_openai_form(tokens: usize) -> Response {
    json_response(&json!({"input_tokens": tokens, "object": "response.input_tokens"}))
}
