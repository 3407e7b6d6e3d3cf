//! The routes that convert between text, tokens and conversations.

use std::sync::Arc;

use axum::response::Response;
use penstock_budget::Tally;
use penstock_chat::Turn;
use penstock_model::Tokenizer;
use penstock_wire::reply::Decoded;
use penstock_wire::routes::Operation;
use penstock_wire::{
    ChatRequest, Detokenize, Fields, FromFields, TokenLimit, Tokenizable, Tokenize,
};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::body::Posted;
use crate::context::Context;
use crate::error::ApiError;
use crate::json::json_response;
use crate::pictures::{self, Asked, Pictures};
use crate::prompts::{Special, Tokens};
use crate::reply::{self, List, comma};
use crate::{resolve, truncation};

/// An item of a reply's lists.
enum Listed {
    Id(u32),
    Piece(u32, Arc<Tokenizer>),
    Text(u32, Arc<Tokenizer>),
}

#[derive(Serialize)]
struct Detokenized {
    content: Decoded,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompt: Option<Decoded>,
}

#[derive(Serialize)]
struct Rendered<'a> {
    prompt: &'a str,
}

struct Tokenizing {
    asked: Tokenize,
    chat: Option<ChatRequest>,
}

impl Asked for Tokenizing {
    fn conversation(&mut self) -> Option<&mut ChatRequest> {
        self.chat.as_mut()
    }
}

pub async fn tokenize(posted: Posted) -> Result<Response, ApiError> {
    let context = posted.context.clone();
    let parse = |context: &Context, fields: &Fields| {
        let asked = Tokenize::from_fields(fields)?;
        let has_messages = matches!(asked.input, Tokenizable::Messages);
        let read = || ChatRequest::read(Operation::CountChat, fields, context.bounds());
        let (chat, sources) = has_messages.then(read).transpose()?.unzip();
        Ok((Tokenizing { asked, chat }, sources.unwrap_or_default()))
    };
    let read = pictures::read(posted, parse, |context, tokenizing, pictures, tally| {
        let (ids, asked) = (encode(context, &tokenizing, pictures, tally)?, tokenizing.asked);
        let is_vllm = !matches!(asked.input, Tokenizable::Content(_));
        Ok((ids, is_vllm, asked.with_pieces, asked.with_strings))
    });
    let ((ids, is_vllm, with_pieces, with_strings), _, tally) = read.await?;
    let (count, size) = (ids.len(), context.engine.info().context_size);
    let counts = is_vllm.then(|| format!(r#""count":{count},"max_model_len":{size},"#));
    let start = format!(r#"{{{}"tokens":["#, counts.unwrap_or_default());
    let end = if with_strings && count == 0 { r#"],"token_strs":[]}"# } else { "]}" };
    let (items, tokenizer) = (count * (1 + usize::from(with_strings)), context.tokenizer.clone());
    let item = move |index: usize| match index.checked_sub(count) {
        None if with_pieces => (comma(index), Listed::Piece(ids[index], tokenizer.clone())),
        None => (comma(index), Listed::Id(ids[index])),
        Some(0) => (r#"],"token_strs":["#.into(), Listed::Text(ids[0], tokenizer.clone())),
        Some(index) => (comma(index), Listed::Text(ids[index], tokenizer.clone())),
    };
    List::new(start, (0..items).map(item), end, tally).reply(context, 32 * items).await
}

fn encode(
    context: &Context,
    Tokenizing { asked, chat }: &Tokenizing,
    pictures: &Pictures,
    tally: &Tally,
) -> Result<Arc<[u32]>, ApiError> {
    let special = Special { adds: asked.adds_special, parses: asked.parses_special };
    let tokens = Tokens::new(context, tally);
    let tokens = match (&asked.input, chat) {
        (Tokenizable::Content(given), _) => tokens.prompt("content", given, special)?,
        (Tokenizable::Prompt(given), _) => tokens.prompt("prompt", given, special)?,
        (Tokenizable::Messages, chat) => {
            let turn = resolve::turn(context, chat.as_ref().expect("they were read"), tally)?;
            // As in vLLM, these come on top of those that a chat's prompt has.
            let [start, end] = [context.tokenizer.added_bos(), context.tokenizer.added_eos()]
                .map(|id| id.filter(|_| special.adds));
            tokens.with(pictures).ids(start.as_slice())?.conversation(&turn)?.ids(end.as_slice())?
        }
    };
    Ok(tokens.finish())
}

pub async fn detokenize(posted: Posted) -> Result<Response, ApiError> {
    let written = posted.read(|context, fields, tally| {
        let Detokenize { tokens, model } = Detokenize::from_fields(fields)?;
        let ids = Tokens::new(context, tally).prompt("tokens", &tokens.0, Special::NONE)?.finish();
        let text = || Decoded { tokens: ids.clone(), vocabulary: context.vocabulary() };
        reply::json(tally, &Detokenized { content: text(), prompt: model.map(|_| text()) })
    });
    Ok(written.await?.0)
}

/// Shows a conversation's prompt, or counts its tokens.
pub async fn render(operation: Operation, posted: Posted) -> Result<Response, ApiError> {
    let is_shown = operation == Operation::ApplyTemplate;
    let parse = move |context: &Context, fields: &Fields| {
        let (chat, mut sources) = ChatRequest::read(operation, fields, context.bounds())?;
        // A picture's file counts only where its tokens do.
        sources.retain(|_| !is_shown || chat.truncates);
        Ok((chat, sources))
    };
    let written = pictures::read(posted, parse, move |context, mut chat, pictures, tally| {
        truncation::fit(context, &mut chat, pictures, TokenLimit::ServerDefault, tally)?;
        let turn = resolve::turn(context, &chat, tally)?;
        if is_shown {
            let prompt = &marked(&turn, &context.config.media.marker, tally)?;
            return reply::json(tally, &Rendered { prompt });
        }
        let count = Tokens::new(context, tally).with(pictures).conversation(&turn)?.finish().len();
        Ok(json_response(&match operation {
            Operation::CountMessages => json!({"input_tokens": count}),
            _ => json!({"input_tokens": count, "object": "response.input_tokens"}),
        }))
    });
    Ok(written.await?.0)
}

/// The prompt with `marker` for each picture, as `/completion` takes it beside `multimodal_data`.
fn marked(turn: &Turn, marker: &str, tally: &Tally) -> Result<String, ApiError> {
    let bytes = turn.prompt().len() + marker.len() * turn.pictures().len();
    tally.charge(bytes)?;
    let (mut text, mut from) = (String::with_capacity(bytes), 0);
    for span in turn.pictures() {
        text.extend([&turn.prompt()[from..span.text.start], marker]);
        from = span.text.end;
    }
    Ok(text + &turn.prompt()[from..])
}

impl Serialize for Listed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (id, tokenizer) = match self {
            Self::Id(id) => return id.serialize(serializer),
            Self::Text(id, tokenizer) => {
                return tokenizer.decode(&[*id], true).serialize(serializer);
            }
            Self::Piece(id, tokenizer) => (id, tokenizer),
        };
        let (mut map, bytes) = (serializer.serialize_map(None)?, tokenizer.token_bytes(*id));
        map.serialize_entry("id", id)?;
        match str::from_utf8(bytes) {
            Ok(text) => map.serialize_entry("piece", text)?,
            Err(_) => map.serialize_entry("piece", bytes)?,
        }
        map.end()
    }
}
