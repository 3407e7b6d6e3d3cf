//! The replies of `POST /v1/chat/completions`.

use axum::response::Response;
use penstock_budget::Tally;
use penstock_chat::{BlockKind, Parser, Piece, Transcript};
use penstock_wire::reply::{
    CallDelta, CalledFunction, ChatChoice, Completion, CompletionFrame, CompletionTokensDetails,
    Delta, DeltaChoice, Envelope, FinishReason, Logprobs, PromptLogprobs, Reply, ToolCall, Verbose,
};

use super::openai::{DONE, Metadata};
use crate::dialect::{Dialect, Events};
use crate::error::ApiError;
use crate::job::Job;
use crate::reply;
use crate::transcriber::Transcriber;

const ROLE: &str = "assistant";
const CHUNK: &str = "chat.completion.chunk";
const START: Delta = Delta::Start { role: ROLE, content: () };

pub struct Chat {
    metadata: Metadata,
    include_usage: bool,
    prompt_logprobs: Option<usize>,
    calling: Calling,
    answers: Vec<Progress>,
}

/// How a request offered its functions, and so how it is told of calls.
#[derive(Clone, Copy)]
enum Calling {
    Tools,
    /// `OpenAI`'s older way, in which an answer has one call at most.
    Functions,
}

/// How far one answer has been streamed.
struct Progress {
    transcriber: Transcriber,
    is_open: bool,
    calls: usize,
}

impl Progress {
    fn deltas(&mut self, pieces: Vec<Piece>, calling: Calling) -> Vec<Delta> {
        let function =
            |name, arguments| Delta::Function { function_call: CalledFunction { name, arguments } };
        let delta = |piece| {
            self.calls += usize::from(matches!(piece, Piece::Call { .. }));
            Some(match (piece, calling) {
                (Piece::Reasoning(reasoning_content), _) => Delta::Reasoning { reasoning_content },
                (Piece::Content(content), _) => Delta::Text { content },
                (Piece::Call { id, name }, Calling::Tools) => {
                    Delta::Calls { tool_calls: [CallDelta::opening(self.calls - 1, id, name)] }
                }
                (Piece::Arguments(text), Calling::Tools) => {
                    Delta::Calls { tool_calls: [CallDelta::arguments(self.calls - 1, text)] }
                }
                (_, Calling::Functions) if self.calls > 1 => return None,
                (Piece::Call { name, .. }, Calling::Functions) => function(name, String::new()),
                (Piece::Arguments(text), Calling::Functions) => function(String::new(), text),
            })
        };
        pieces.into_iter().filter_map(delta).collect()
    }
}

impl Chat {
    /// A reply that is not streamed always has the prefill, as llama-server's does.
    pub fn new(job: &Job, parsers: Vec<Parser>, hides_prefill: bool, uses_functions: bool) -> Self {
        let options = &job.common.options;
        let progress = |parser| Progress {
            transcriber: Transcriber::new(parser, hides_prefill && options.stream),
            is_open: false,
            calls: 0,
        };
        let mut metadata = Metadata::new(job);
        metadata.usage.completion_tokens_details = Some(CompletionTokensDetails::default());
        Self {
            metadata,
            include_usage: options.include_usage,
            prompt_logprobs: options.scores.prompt_logprobs,
            calling: if uses_functions { Calling::Functions } else { Calling::Tools },
            answers: parsers.into_iter().map(progress).collect(),
        }
    }

    fn chunk(&self, index: usize, delta: Delta) -> Envelope<'_, DeltaChoice<'_>> {
        let choice =
            DeltaChoice { finish_reason: None, index, delta, logprobs: None, token_ids: None };
        self.metadata.envelope(CHUNK, vec![choice])
    }

    /// Writes the chunk that an answer begins with, unless it has begun.
    fn open(&mut self, index: usize, prompt_token_ids: Option<&[u32]>, events: &mut Events) {
        if !std::mem::replace(&mut self.answers[index].is_open, true) {
            events.data(&Envelope { prompt_token_ids, ..self.chunk(index, START) });
        }
    }
}

/// The reasons that name calls promise that each is whole.
fn finish_reason(result: &Completion, has_calls: bool, calling: Calling) -> FinishReason {
    match calling {
        _ if result.is_cut_short() => FinishReason::Length,
        _ if result.ends_inside_call => FinishReason::Stop,
        Calling::Tools if has_calls => FinishReason::ToolCalls,
        Calling::Functions if has_calls => FinishReason::FunctionCall,
        _ => FinishReason::Stop,
    }
}

fn message(transcript: Transcript, calling: Calling) -> Reply {
    let mut reply = Reply { role: ROLE, ..Reply::default() };
    for block in transcript.blocks {
        match (block.kind, calling) {
            (BlockKind::Reasoning, _) => reply.reasoning_content += &block.text,
            (BlockKind::Content, _) => reply.content += &block.text,
            (BlockKind::Call { id, name }, Calling::Tools) => {
                reply.tool_calls.push(ToolCall::new(id, name, block.text));
            }
            (BlockKind::Call { name, .. }, Calling::Functions) => {
                reply.function_call.get_or_insert(CalledFunction { name, arguments: block.text });
            }
        }
    }
    reply
}

impl Dialect for Chat {
    fn whole(mut self, results: &mut [Completion], tally: &Tally) -> Result<Response, ApiError> {
        let parsed = results.iter_mut().zip(self.answers);
        let transcripts: Vec<_> =
            parsed.map(|(result, answer)| answer.transcriber.whole(result)).collect();
        let choices = results.iter().zip(transcripts).map(|(result, transcript)| ChatChoice {
            finish_reason: finish_reason(result, transcript.calls() > 0, self.calling),
            index: result.index,
            message: message(transcript, self.calling),
            logprobs: Logprobs::of(&result.completion_probabilities),
            token_ids: self.metadata.token_ids(&result.tokens),
        });
        let (choices, first) = (choices.collect(), results.first());
        let scores = first.and_then(|first| first.prompt_scores.as_ref());
        let prompt_logprobs = scores.zip(self.prompt_logprobs).map(PromptLogprobs::new);
        let prompt_token_ids = first.and_then(|first| first.prompt_token_ids.as_deref());
        let whole = self.metadata.whole("chat.completion", results, choices);
        reply::json(tally, &Envelope { prompt_logprobs, prompt_token_ids, ..whole })
    }

    fn progress(&mut self, frame: &CompletionFrame, events: &mut Events) {
        let &CompletionFrame { index, timings, prompt_progress, .. } = frame;
        if prompt_progress.is_some() {
            return events.data(&Envelope { timings, prompt_progress, ..self.chunk(index, START) });
        }
        self.open(index, frame.prompt_token_ids.as_deref(), events);
        let answer = &mut self.answers[index];
        let pieces = answer.transcriber.frame(frame);
        let mut deltas = answer.deltas(pieces, self.calling);
        let logprobs = Logprobs::of(&frame.completion_probabilities);
        let token_ids = self.metadata.token_ids(&frame.tokens);
        let lists_tokens = logprobs.is_some() || token_ids.is_some();
        let empty = || lists_tokens.then(|| Delta::Text { content: String::new() });
        let last = deltas.pop().or_else(empty);
        for delta in deltas {
            events.data(&self.chunk(index, delta));
        }
        if let Some(delta) = last {
            let choice = DeltaChoice { finish_reason: None, index, delta, logprobs, token_ids };
            events.data(&Envelope { timings, ..self.metadata.envelope(CHUNK, vec![choice]) });
        }
    }

    fn finish(&mut self, result: &mut Completion, last: bool, events: &mut Events) {
        self.open(result.index, result.prompt_token_ids.as_deref(), events);
        let answer = &mut self.answers[result.index];
        let pieces = answer.transcriber.finish(result);
        let deltas = answer.deltas(pieces, self.calling);
        let reason = finish_reason(result, answer.calls > 0, self.calling);
        self.metadata.count(result);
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
