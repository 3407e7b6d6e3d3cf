//! `POST /v1/chat/completions`.

use axum::response::Response;
use penstock_chat::{BlockKind, Parser, Piece, Transcript};
use penstock_wire::{
    CallDelta, ChatChoice, ChatRequest, Completion, CompletionFrame, Delta, DeltaChoice, Envelope,
    Fields, FinishReason, Reply, StopType, ToolCall,
};

use super::openai::{DONE, Stationery, logprobs};
use crate::body::Posted;
use crate::conversation;
use crate::dialect::{Dialect, respond};
use crate::error::ApiError;
use crate::json::{json_response, to_json};

const ROLE: &str = "assistant";
const CHUNK: &str = "chat.completion.chunk";

pub async fn complete(posted: Posted) -> Result<Response, ApiError> {
    let read = posted.read(|service, body| {
        let hides_prefill = ChatRequest::hides_prefill(Fields(body))?;
        Ok((conversation::submit(service, body)?, hides_prefill))
    });
    let ((job, parser), hides_prefill) = read.await?;
    let reading = |answer| {
        let parser = job.relay().parser(&parser, answer);
        let mut reading = Reading { parser, is_open: false, calls: 0 };
        if hides_prefill && job.options().stream {
            let prefill = reading.parser.push("");
            reading.deltas(prefill);
        }
        reading
    };
    let dialect = Chat {
        stationery: Stationery::new(&job),
        include_usage: job.options().include_usage,
        answers: (0..job.answers()).map(reading).collect(),
    };
    respond(job, dialect).await
}

struct Chat {
    stationery: Stationery,
    include_usage: bool,
    answers: Vec<Reading>,
}

/// How far one answer has been streamed.
struct Reading {
    parser: Parser,
    is_open: bool,
    calls: usize,
}

impl Reading {
    /// The delta that an answer begins with, unless it has begun.
    fn open(&mut self) -> Option<Delta> {
        let was_open = std::mem::replace(&mut self.is_open, true);
        (!was_open).then(|| Delta::Start { role: ROLE.into(), content: None })
    }

    fn deltas(&mut self, pieces: Vec<Piece>) -> Vec<Delta> {
        let delta = |piece| match piece {
            Piece::Reasoning(reasoning_content) => Delta::Reasoning { reasoning_content },
            Piece::Content(content) => Delta::Text { content },
            Piece::Call { id, name } => {
                self.calls += 1;
                Delta::Calls { tool_calls: vec![CallDelta::opening(self.calls - 1, id, name)] }
            }
            Piece::Arguments(text) => {
                Delta::Calls { tool_calls: vec![CallDelta::arguments(self.calls - 1, text)] }
            }
        };
        pieces.into_iter().map(delta).collect()
    }
}

impl Chat {
    fn chunks(
        &self,
        index: usize,
        deltas: impl IntoIterator<Item = Delta>,
    ) -> Vec<Envelope<DeltaChoice>> {
        deltas.into_iter().map(|delta| self.chunk(index, delta, None)).collect()
    }

    fn chunk(
        &self,
        index: usize,
        delta: Delta,
        finish_reason: Option<FinishReason>,
    ) -> Envelope<DeltaChoice> {
        let choice = DeltaChoice { finish_reason, index, delta, logprobs: None };
        self.stationery.envelope(CHUNK, vec![choice])
    }
}

fn finish_reason(stop: StopType, calls: usize) -> FinishReason {
    match stop.into() {
        FinishReason::Stop if calls > 0 => FinishReason::ToolCalls,
        other => other,
    }
}

fn reply(transcript: Transcript) -> Reply {
    let mut reply = Reply { role: ROLE.into(), ..Reply::default() };
    for block in transcript.blocks {
        match block.kind {
            BlockKind::Reasoning => reply.reasoning_content += &block.text,
            BlockKind::Content => reply.content += &block.text,
            BlockKind::Call { id, name } => {
                reply.tool_calls.push(ToolCall::new(id, name, block.text));
            }
        }
    }
    reply
}

impl Dialect for Chat {
    fn whole(self, results: Vec<Completion>) -> Response {
        json_response(&self.stationery.whole("chat.completion", results, |result| {
            let pieces = self.answers[result.index].parser.clone().finish(&result.content);
            let message = reply(pieces.into_iter().collect());
            ChatChoice {
                finish_reason: finish_reason(result.stop_type, message.tool_calls.len()),
                index: result.index,
                message,
                logprobs: logprobs(result.completion_probabilities),
            }
        }))
    }

    fn progress(&mut self, frame: CompletionFrame) -> Vec<String> {
        if let prompt_progress @ Some(_) = frame.prompt_progress {
            let start = Delta::Start { role: ROLE.into(), content: None };
            return vec![to_json(&Envelope {
                prompt_progress,
                ..self.chunk(frame.index, start, None)
            })];
        }
        let answer = &mut self.answers[frame.index];
        let pieces = answer.parser.push(&frame.content);
        let (opening, mut deltas) = (answer.open(), answer.deltas(pieces));
        let logprobs = logprobs(frame.completion_probabilities);
        if deltas.is_empty() && logprobs.is_some() {
            deltas.push(Delta::Text { content: String::new() });
        }
        let mut chunks = self.chunks(frame.index, deltas);
        if let Some(last) = chunks.last_mut() {
            last.choices[0].logprobs = logprobs;
            last.timings = frame.timings;
        }
        self.chunks(frame.index, opening).iter().chain(&chunks).map(to_json).collect()
    }

    fn finish(&mut self, result: Completion, last: bool) -> Vec<String> {
        self.stationery.count(&result);
        let answer = &mut self.answers[result.index];
        let pieces = answer.parser.finish(&result.content);
        let deltas = answer.open().into_iter().chain(answer.deltas(pieces));
        let reason = finish_reason(result.stop_type, answer.calls);
        let mut chunks = self.chunks(result.index, deltas);
        let mut closing = self.chunk(result.index, Delta::End {}, Some(reason));
        closing.verbose = self.stationery.verbose(&result);
        if last && self.include_usage {
            chunks.push(closing);
            closing = self.stationery.envelope(CHUNK, Vec::new());
            closing.usage = Some(self.stationery.usage);
        }
        chunks.push(Envelope { timings: Some(result.timings), ..closing });
        chunks.iter().map(to_json).chain(last.then(|| DONE.into())).collect()
    }
}
