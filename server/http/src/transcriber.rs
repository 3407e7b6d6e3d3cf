//! One answer of a conversation: from its frames or its result to reasoning, content and calls.

use penstock_chat::{Parser, Piece, Transcript};
use penstock_wire::reply::{Completion, CompletionFrame};

use crate::prefill::Prefill;

/// It reads a token at a time, so an answer counts the same whether or not it is streamed.
pub struct Transcriber {
    parser: Parser,
    hides_prefill: bool,
    /// Absent until the start that the prompt holds has been read.
    hidden: Option<Prefill>,
    tokens: usize,
    reasoning_tokens: usize,
}

impl Transcriber {
    pub fn new(parser: Parser, hides_prefill: bool) -> Self {
        Self { parser, hides_prefill, hidden: None, tokens: 0, reasoning_tokens: 0 }
    }

    pub fn frame(&mut self, frame: &CompletionFrame) -> Vec<Piece> {
        self.read(frame.tokens.len(), |parser| parser.push(&frame.content))
    }

    /// Ends a streamed answer, and notes in `result` what only a parser knows.
    pub fn finish(&mut self, result: &mut Completion) -> Vec<Piece> {
        self.finish_from(0, result)
    }

    /// As [`Self::finish`], for an answer that has had no frames.
    pub fn whole(mut self, result: &mut Completion) -> Transcript {
        let (mut transcript, mut start) = (Transcript::default(), 0);
        let mut keep = |pieces: Vec<Piece>| {
            for piece in pieces {
                transcript.push(piece);
            }
        };
        for &length in &result.released_bytes {
            let text = &result.content[start..][..length as usize];
            keep(self.read(1, |parser| parser.push(text)));
            start += text.len();
        }
        keep(self.finish_from(start, result));
        transcript
    }

    fn finish_from(&mut self, start: usize, result: &mut Completion) -> Vec<Piece> {
        let pieces = self.read(0, |parser| parser.finish(&result.content[start..]));
        result.reasoning_tokens = self.reasoning_tokens;
        result.ends_inside_call = self.parser.is_inside_call();
        pieces
    }

    fn read(&mut self, tokens: usize, feed: impl FnOnce(&mut Parser) -> Vec<Piece>) -> Vec<Piece> {
        let (parser, mut pieces) = (&mut self.parser, Vec::new());
        let hidden = self.hidden.get_or_insert_with(|| {
            let hidden = if self.hides_prefill { Prefill::of(parser) } else { Prefill::default() };
            pieces = parser.push("");
            hidden
        });
        let (was_reasoning, new) = (parser.is_reasoning(), feed(parser));
        self.tokens += tokens;
        // Reasoning comes first, so all that was drawn up to its end counts, tags included.
        if was_reasoning || parser.is_reasoning() {
            self.reasoning_tokens = self.tokens;
        }
        pieces.into_iter().chain(new).filter_map(|piece| hidden.strip(piece)).collect()
    }
}
