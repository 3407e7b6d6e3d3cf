//! The routes that convert between text, tokens and conversations.

use std::sync::Arc;

use axum::response::Response;
use penstock_model::Tokenizer;
use penstock_wire::reply::Decoded;
use penstock_wire::routes::Operation;
use penstock_wire::{ChatRequest, Detokenize, FromFields, Tokenize};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::body::Posted;
use crate::error::ApiError;
use crate::json::json_response;
use crate::prompts::{Special, Tokens};
use crate::reply::{self, List, comma};
use crate::resolve;

/// A token's id, with its piece if there is a tokenizer to tell it.
struct Listed(u32, Option<Arc<Tokenizer>>);

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Text<'a> {
    Content(Decoded),
    Prompt(&'a str),
}

pub async fn tokenize(posted: Posted) -> Result<Response, ApiError> {
    let context = posted.context.clone();
    let read = posted.read(|context, fields, tally| {
        let asked = Tokenize::from_fields(fields)?;
        let special =
            Special { adds: asked.add_special, parses: asked.parse_special.unwrap_or(true) };
        let tokens = Tokens::new(context, tally).prompt(
            "content",
            &asked.content.unwrap_or_default(),
            special,
        )?;
        Ok((tokens.finish(), asked.with_pieces))
    });
    let ((ids, with_pieces), tally) = read.await?;
    let (bytes, tokenizer) = (32 * ids.len(), with_pieces.then(|| context.tokenizer.clone()));
    let items =
        (0..ids.len()).map(move |index| (comma(index), Listed(ids[index], tokenizer.clone())));
    List::new(r#"{"tokens":["#.into(), items, "]}", tally).reply(context, bytes).await
}

pub async fn detokenize(posted: Posted) -> Result<Response, ApiError> {
    let written = posted.read(|context, fields, tally| {
        let asked = Detokenize::from_fields(fields)?.tokens.0;
        let tokens = Tokens::new(context, tally).prompt("tokens", &asked, Special::NONE)?.finish();
        reply::json(tally, &Text::Content(Decoded { tokens, vocabulary: context.vocabulary() }))
    });
    Ok(written.await?.0)
}

/// Shows a conversation's prompt, or counts its tokens.
pub async fn render(operation: Operation, posted: Posted) -> Result<Response, ApiError> {
    let written = posted.read(move |context, fields, tally| {
        let chat = ChatRequest::read(operation, fields, context.bounds())?;
        let turn = resolve::turn(context, &chat, tally)?;
        if operation == Operation::ApplyTemplate {
            return reply::json(tally, &Text::Prompt(turn.prompt()));
        }
        let count = Tokens::new(context, tally).text(turn.prompt(), Special::ALL)?.finish().len();
        Ok(json_response(&match operation {
            Operation::CountMessages => json!({"input_tokens": count}),
            _ => json!({"input_tokens": count, "object": "response.input_tokens"}),
        }))
    });
    Ok(written.await?.0)
}

impl Serialize for Listed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(id, Some(tokenizer)) = self else { return self.0.serialize(serializer) };
        let (mut map, bytes) = (serializer.serialize_map(None)?, tokenizer.token_bytes(*id));
        map.serialize_entry("id", id)?;
        match str::from_utf8(bytes) {
            Ok(text) => map.serialize_entry("piece", text)?,
            Err(_) => map.serialize_entry("piece", bytes)?,
        }
        map.end()
    }
}
