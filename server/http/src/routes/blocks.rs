//! What `/v1/messages` and `/v1/responses` share: one answer made of blocks, and named events.

use axum::response::Response;
use penstock_budget::Tally;
use penstock_chat::{Block, Change, Parser, Piece, Transcript};
use penstock_wire::reply::{Completion, CompletionFrame, Probabilities, Timings};
use serde::Serialize;

use crate::dialect::{Dialect, Events};
use crate::error::ApiError;
use crate::reply;
use crate::transcriber::Transcriber;

/// How one API words an answer.
pub trait BlockApi: Send + 'static {
    /// Whether each event has a `sequence_number`.
    const NUMBERS_EVENTS: bool;
    /// Whether an answer leaves out the message that it continues.
    const HIDES_PREFILL: bool = false;

    /// For an API that keeps something of the answer. Each comes before the events about it.
    fn note_tokens(&mut self, _tokens: &Probabilities, _timings: Option<Timings>) {}

    fn note_text(&mut self, _index: usize, _block: &Block, _text: &str) {}

    fn note_end(&mut self, _transcript: &Transcript, _result: &Completion) {}

    fn whole<'a>(
        &'a self,
        transcript: &'a Transcript,
        result: &'a Completion,
    ) -> impl Serialize + 'a;

    fn opening(&self, prompt_tokens: usize, cached_tokens: usize, out: &mut Named);

    /// For each frame that has `prompt_progress`.
    fn prompt_progressed(&self, _frame: &CompletionFrame, _out: &mut Named) {}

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

impl<'a, 'b> Named<'a, 'b> {
    fn new<Api: BlockApi>(events: &'a mut Events<'b>, sent: &'a mut usize) -> Self {
        Self { events, sent, is_numbered: Api::NUMBERS_EVENTS }
    }

    pub fn send(&mut self, name: &str, fields: impl Serialize) {
        let sequence_number = self.is_numbered.then_some(*self.sent);
        self.events.named(name, &Event { name, fields, sequence_number });
        *self.sent += 1;
    }
}

pub struct Blocks<Api> {
    api: Api,
    transcriber: Transcriber,
    transcript: Transcript,
    sent: usize,
}

impl<Api: BlockApi> Blocks<Api> {
    pub fn new(api: Api, mut parsers: Vec<Parser>) -> Self {
        let parser = parsers.pop().expect("a conversation's answer has a parser");
        let hides_prefill = Api::HIDES_PREFILL && parser.is_prefilled();
        let transcriber = Transcriber::new(parser, hides_prefill);
        Self { api, transcriber, transcript: Transcript::default(), sent: 0 }
    }

    /// Writes the events that a stream begins with, unless it has begun.
    fn open(&mut self, prompt_tokens: usize, cached_tokens: usize, events: &mut Events) {
        if self.sent == 0 {
            let out = &mut Named::new::<Api>(events, &mut self.sent);
            self.api.opening(prompt_tokens, cached_tokens, out);
        }
    }

    fn send(&mut self, pieces: Vec<Piece>, result: Option<&Completion>, events: &mut Events) {
        let Self { api, transcript, sent, .. } = self;
        let out = &mut Named::new::<Api>(events, sent);
        for piece in pieces {
            for change in transcript.push(piece) {
                let blocks = &transcript.blocks;
                match change {
                    Change::Opened(index) => api.block_opened(index, &blocks[index], out),
                    Change::Grew(index, text) => {
                        api.note_text(index, &blocks[index], &text);
                        api.block_grew(index, &blocks[index], &text, out);
                    }
                    Change::Closed(index) => api.block_closed(index, &blocks[index], None, out),
                }
            }
        }
        let Some(result) = result else { return };
        api.note_end(transcript, result);
        if let Some((index, last)) = transcript.blocks.iter().enumerate().next_back() {
            api.block_closed(index, last, Some(result), out);
        }
        api.closing(transcript, result, out);
    }
}

impl<Api: BlockApi> Dialect for Blocks<Api> {
    fn whole(mut self, results: &mut [Completion], tally: &Tally) -> Result<Response, ApiError> {
        let transcript = self.transcriber.whole(&mut results[0]);
        self.api.note_tokens(&results[0].completion_probabilities, None);
        for (index, block) in transcript.blocks.iter().enumerate() {
            self.api.note_text(index, block, &block.text);
        }
        self.api.note_end(&transcript, &results[0]);
        reply::json(tally, &self.api.whole(&transcript, &results[0]))
    }

    fn progress(&mut self, frame: &CompletionFrame, events: &mut Events) {
        self.open(frame.tokens_evaluated, frame.cached_tokens, events);
        if frame.prompt_progress.is_some() {
            self.api.prompt_progressed(frame, &mut Named::new::<Api>(events, &mut self.sent));
        } else {
            self.api.note_tokens(&frame.completion_probabilities, frame.timings);
            let pieces = self.transcriber.frame(frame);
            self.send(pieces, None, events);
        }
    }

    fn finish(&mut self, result: &mut Completion, _: bool, events: &mut Events) {
        self.open(result.tokens_evaluated, result.timings.cache_n, events);
        let pieces = self.transcriber.finish(result);
        self.send(pieces, Some(result), events);
    }

    fn sequence_number(&self) -> usize {
        self.sent
    }
}
