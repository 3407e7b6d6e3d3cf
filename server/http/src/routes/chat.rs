//! The replies of `POST /v1/chat/completions`.

use axum::response::Response;
use penstock_budget::Tally;
use penstock_chat::{BlockKind, Parser, Piece, Transcript};
use penstock_wire::reply::{
    CallDelta, ChatChoice, Completion, CompletionFrame, Delta, DeltaChoice, Envelope, FinishReason,
    Logprobs, PromptLogprobs, Reply, StopType, ToolCall, Verbose,
};

use super::openai::{DONE, Metadata};
use crate::dialect::{Dialect, Events};
use crate::error::ApiError;
use crate::job::Job;
use crate::reply;

const ROLE: &str = "assistant";
const CHUNK: &str = "chat.completion.chunk";
const START: Delta = Delta::Start { role: ROLE, content: () };

pub struct Chat {
    metadata: Metadata,
    include_usage: bool,
    prompt_logprobs: Option<usize>,
    answers: Vec<Progress>,
}

/// How far one answer has been streamed.
struct Progress {
    parser: Parser,
    hides_prefill: bool,
    is_open: bool,
    calls: usize,
}

impl Progress {
    /// The delta that an answer begins with, unless it has begun.
    fn open(&mut self) -> Option<Delta> {
        if std::mem::take(&mut self.hides_prefill) {
            let prefill = self.parser.push("");
            self.deltas(prefill);
        }
        (!std::mem::replace(&mut self.is_open, true)).then_some(START)
    }

    fn deltas(&mut self, pieces: Vec<Piece>) -> Vec<Delta> {
        let delta = |piece| match piece {
            Piece::Reasoning(reasoning_content) => Delta::Reasoning { reasoning_content },
            Piece::Content(content) => Delta::Text { content },
            Piece::Call { id, name } => {
                self.calls += 1;
                Delta::Calls { tool_calls: [CallDelta::opening(self.calls - 1, id, name)] }
            }
            Piece::Arguments(text) => {
                Delta::Calls { tool_calls: [CallDelta::arguments(self.calls - 1, text)] }
            }
        };
        pieces.into_iter().map(delta).collect()
    }
}

impl Chat {
    pub fn new(job: &Job, parsers: Vec<Parser>, hides_prefill: bool) -> Self {
        let progress = |parser| Progress { parser, hides_prefill, is_open: false, calls: 0 };
        Self {
            metadata: Metadata::new(job),
            include_usage: job.common.options.include_usage,
            prompt_logprobs: job.common.options.scores.prompt_logprobs,
            answers: parsers.into_iter().map(progress).collect(),
        }
    }

    fn chunk(&self, index: usize, delta: Delta) -> Envelope<'_, DeltaChoice<'_>> {
        let choice = DeltaChoice { finish_reason: None, index, delta, logprobs: None };
        self.metadata.envelope(CHUNK, vec![choice])
    }
}

fn finish_reason(stop: StopType, calls: usize) -> FinishReason {
    match stop.into() {
        FinishReason::Stop if calls > 0 => FinishReason::ToolCalls,
        other => other,
    }
}

fn message(transcript: Transcript) -> Reply {
    let mut reply = Reply { role: ROLE, ..Reply::default() };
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
    fn whole(mut self, results: &[Completion], tally: &Tally) -> Result<Response, ApiError> {
        let choices = results.iter().zip(self.answers).map(|(result, mut answer)| {
            let message = message(answer.parser.finish(&result.content).into_iter().collect());
            ChatChoice {
                finish_reason: finish_reason(result.stop_type, message.tool_calls.len()),
                index: result.index,
                message,
                logprobs: Logprobs::of(&result.completion_probabilities),
            }
        });
        let scores = results.first().and_then(|first| first.prompt_scores.as_ref());
        let prompt_logprobs = scores.zip(self.prompt_logprobs).map(PromptLogprobs::new);
        let whole = self.metadata.whole("chat.completion", results, choices.collect());
        reply::json(tally, &Envelope { prompt_logprobs, ..whole })
    }

    fn progress(&mut self, frame: &CompletionFrame, events: &mut Events) {
        if let prompt_progress @ Some(_) = frame.prompt_progress {
            return events.data(&Envelope { prompt_progress, ..self.chunk(frame.index, START) });
        }
        let answer = &mut self.answers[frame.index];
        let (opening, pieces) = (answer.open(), answer.parser.push(&frame.content));
        let (mut deltas, logprobs) =
            (answer.deltas(pieces), Logprobs::of(&frame.completion_probabilities));
        let empty = || logprobs.is_some().then(|| Delta::Text { content: String::new() });
        let last = deltas.pop().or_else(empty);
        for delta in opening.into_iter().chain(deltas) {
            events.data(&self.chunk(frame.index, delta));
        }
        if let Some(delta) = last {
            let mut chunk = self.chunk(frame.index, delta);
            (chunk.choices[0].logprobs, chunk.timings) = (logprobs, frame.timings);
            events.data(&chunk);
        }
    }

    fn finish(&mut self, result: &Completion, last: bool, events: &mut Events) {
        self.metadata.count(result);
        let answer = &mut self.answers[result.index];
        let (opening, pieces) = (answer.open(), answer.parser.finish(&result.content));
        let deltas = opening.into_iter().chain(answer.deltas(pieces));
        let reason = finish_reason(result.stop_type, answer.calls);
        for delta in deltas {
            events.data(&self.chunk(result.index, delta));
        }
        let mut closing = self.chunk(result.index, Delta::End {});
        closing.choices[0].finish_reason = Some(reason);
        closing.verbose = self.metadata.verbose(Verbose::Result(result));
        if last && self.include_usage {
            events.data(&closing);
            closing = self.metadata.envelope(CHUNK, Vec::new());
            closing.usage = Some(self.metadata.usage);
        }
        events.data(&Envelope { timings: Some(result.timings), ..closing });
        if last {
            events.text(DONE);
        }
    }
}
