//! What `/v1/messages` and `/v1/responses` share: one answer made of blocks, and named events.

use axum::response::Response;
use penstock_budget::Tally;
use penstock_chat::{Block, Change, Parser, Piece, Transcript};
use penstock_wire::reply::{Completion, CompletionFrame};
use penstock_wire::{ErrorBody, ErrorDetail};
use serde::Serialize;

use crate::dialect::{Dialect, Events};
use crate::error::ApiError;
use crate::json::to_json;
use crate::reply;

/// How one API words an answer.
pub trait BlockApi: Send + 'static {
    /// Whether each event has a `sequence_number`.
    const NUMBERS_EVENTS: bool;

    fn whole<'a>(
        &'a self,
        transcript: &'a Transcript,
        result: &'a Completion,
    ) -> impl Serialize + 'a;

    fn opening(&self, prompt_tokens: usize, out: &mut Named);

    fn block_opened(&self, index: usize, block: &Block, out: &mut Named);

    fn block_grew(&self, index: usize, block: &Block, text: &str, out: &mut Named);

    /// `result` is there for the last block.
    fn block_closed(
        &self,
        index: usize,
        block: &Block,
        result: Option<&Completion>,
        out: &mut Named,
    );

    fn closing(&self, transcript: &Transcript, result: &Completion, out: &mut Named);
}

/// Events whose `type` is their name.
pub struct Named<'a, 'b> {
    events: &'a mut Events<'b>,
    sent: &'a mut usize,
    is_numbered: bool,
}

#[derive(Serialize)]
struct Event<'a, T> {
    #[serde(rename = "type")]
    name: &'a str,
    #[serde(flatten)]
    fields: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    sequence_number: Option<usize>,
}

impl Named<'_, '_> {
    pub fn send(&mut self, name: &str, fields: impl Serialize) {
        let sequence_number = self.is_numbered.then_some(*self.sent);
        self.events.named(name, &Event { name, fields, sequence_number });
        *self.sent += 1;
    }
}

pub struct Blocks<Api> {
    api: Api,
    parser: Parser,
    transcript: Transcript,
    sent: usize,
}

impl<Api: BlockApi> Blocks<Api> {
    pub fn new(api: Api, mut parsers: Vec<Parser>) -> Self {
        let parser = parsers.pop().expect("a conversation's answer has a parser");
        Self { api, parser, transcript: Transcript::default(), sent: 0 }
    }

    fn send(
        &mut self,
        pieces: Vec<Piece>,
        prompt_tokens: usize,
        result: Option<&Completion>,
        events: &mut Events,
    ) {
        let Self { api, transcript, sent, .. } = self;
        let is_first = *sent == 0;
        let out = &mut Named { events, sent, is_numbered: Api::NUMBERS_EVENTS };
        if is_first {
            api.opening(prompt_tokens, out);
        }
        for piece in pieces {
            for change in transcript.push(piece) {
                let blocks = &transcript.blocks;
                match change {
                    Change::Opened(index) => api.block_opened(index, &blocks[index], out),
                    Change::Grew(index, text) => api.block_grew(index, &blocks[index], &text, out),
                    Change::Closed(index) => api.block_closed(index, &blocks[index], None, out),
                }
            }
        }
        let Some(result) = result else { return };
        if let Some((index, last)) = transcript.blocks.iter().enumerate().next_back() {
            api.block_closed(index, last, Some(result), out);
        }
        api.closing(transcript, result, out);
    }
}

#[derive(Serialize)]
struct Failure<'a> {
    message: &'a str,
    error: &'a ErrorDetail,
}

impl<Api: BlockApi> Dialect for Blocks<Api> {
    fn whole(mut self, results: &[Completion], tally: &Tally) -> Result<Response, ApiError> {
        let transcript = self.parser.finish(&results[0].content).into_iter().collect();
        reply::json(tally, &self.api.whole(&transcript, &results[0]))
    }

    fn progress(&mut self, frame: &CompletionFrame, events: &mut Events) {
        let pieces = self.parser.push(&frame.content);
        self.send(pieces, frame.tokens_evaluated, None, events);
    }

    fn finish(&mut self, result: &Completion, _: bool, events: &mut Events) {
        let pieces = self.parser.finish(&result.content);
        self.send(pieces, result.tokens_evaluated, Some(result), events);
    }

    fn failure(&mut self, ErrorBody { error }: ErrorBody) -> String {
        let fields = Failure { message: &error.message, error: &error };
        let sequence_number = Api::NUMBERS_EVENTS.then_some(self.sent);
        format!(
            "event: error\ndata: {}\n\n",
            to_json(&Event { name: "error", fields, sequence_number })
        )
    }
}
