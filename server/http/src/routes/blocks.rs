//! What `/v1/messages` and `/v1/responses` share: one answer made of blocks, and named events.

use axum::response::Response;
use penstock_chat::{Block, Change, Parser, Piece, Transcript};
use penstock_wire::{Completion, CompletionFrame, ErrorBody, FieldError, Fields, Object};
use serde_json::{Value, json};

use crate::body::Posted;
use crate::context::Context;
use crate::conversation;
use crate::dialect::{Dialect, respond};
use crate::error::ApiError;
use crate::json::json_response;

/// How one API words an answer. An event is an object whose first key is `type`.
pub trait BlockApi: Send + 'static {
    fn as_chat(request: Fields) -> Result<Object, FieldError>;

    fn new(request: Fields, service: &Context) -> Self;

    fn whole(&self, transcript: &Transcript, result: &Completion) -> Value;

    fn opening(&self, prompt_tokens: usize) -> Vec<Value>;

    fn block_opened(&self, index: usize, block: &Block) -> Vec<Value>;

    fn block_grew(&self, index: usize, block: &Block, text: &str) -> Value;

    /// `result` is there for the last block.
    fn block_closed(&self, index: usize, block: &Block, result: Option<&Completion>) -> Vec<Value>;

    fn closing(&self, transcript: &Transcript, result: &Completion) -> Vec<Value>;

    /// The last touch to event number `count` of a stream.
    fn number(_event: &mut Value, _count: usize) {}
}

pub async fn create<Api: BlockApi>(posted: Posted) -> Result<Response, ApiError> {
    let submitted = posted.read(|service, body| {
        let (job, parser) = conversation::submit(service, &mut Api::as_chat(Fields(body))?)?;
        Ok((job, service.relay.parser(&parser, 0), Api::new(Fields(body), service)))
    });
    let (job, parser, api) = submitted.await?;
    respond(job, Blocks { api, parser, transcript: Transcript::default(), sent: 0 }).await
}

struct Blocks<Api> {
    api: Api,
    parser: Parser,
    transcript: Transcript,
    sent: usize,
}

impl<Api: BlockApi> Blocks<Api> {
    fn events(&mut self, pieces: Vec<Piece>, prompt_tokens: usize) -> Vec<Value> {
        let Self { api, transcript, sent, .. } = self;
        let mut events = if *sent == 0 { api.opening(prompt_tokens) } else { Vec::new() };
        for piece in pieces {
            for change in transcript.push(piece) {
                let blocks = &transcript.blocks;
                events.extend(match change {
                    Change::Opened(index) => api.block_opened(index, &blocks[index]),
                    Change::Grew(index, text) => vec![api.block_grew(index, &blocks[index], &text)],
                    Change::Closed(index) => api.block_closed(index, &blocks[index], None),
                });
            }
        }
        events
    }

    fn send(&mut self, mut event: Value) -> String {
        Api::number(&mut event, self.sent);
        self.sent += 1;
        event.to_string()
    }
}

impl<Api: BlockApi> Dialect for Blocks<Api> {
    fn whole(mut self, results: Vec<Completion>) -> Response {
        let transcript = self.parser.finish(&results[0].content).into_iter().collect();
        json_response(&self.api.whole(&transcript, &results[0]))
    }

    fn progress(&mut self, frame: CompletionFrame) -> Vec<String> {
        let pieces = self.parser.push(&frame.content);
        let events = self.events(pieces, frame.tokens_evaluated);
        events.into_iter().map(|event| self.send(event)).collect()
    }

    fn finish(&mut self, result: Completion, _: bool) -> Vec<String> {
        let pieces = self.parser.finish(&result.content);
        let mut events = self.events(pieces, result.tokens_evaluated);
        if let Some((index, last)) = self.transcript.blocks.iter().enumerate().next_back() {
            events.extend(self.api.block_closed(index, last, Some(&result)));
        }
        events.extend(self.api.closing(&self.transcript, &result));
        events.into_iter().map(|event| self.send(event)).collect()
    }

    fn failure(&mut self, ErrorBody { error }: ErrorBody) -> String {
        self.send(json!({"type": "error", "message": error.message, "error": error}))
    }

    fn event_name(data: &str) -> Option<&str> {
        Some(data.strip_prefix(r#"{"type":""#)?.split_once('"')?.0)
    }
}
