//! Answers of `POST /v1/completions` and `POST /v1/chat/completions`.

use std::borrow::Cow;

use serde::Serialize;

use super::native::{Completion, CompletionFrame, PromptProgress, StopType};
use super::probabilities::{Probabilities, WithLogs};
use super::scores::{PromptLogprobs, TextLogprobs};
use super::timings::Timings;

const FUNCTION: &str = "function";

/// A whole answer or one chunk of a stream.
#[derive(Serialize)]
pub struct Envelope<'a, Choice> {
    pub choices: Vec<Choice>,
    pub created: u64,
    pub model: &'a str,
    pub system_fingerprint: &'a str,
    pub object: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    pub id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timings: Option<Timings>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_progress: Option<PromptProgress>,
    /// A chat's. Those of text completions are in their choices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_logprobs: Option<PromptLogprobs<'a>>,
    /// Likewise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_token_ids: Option<&'a [u32]>,
    #[serde(rename = "__verbose", skip_serializing_if = "Option::is_none")]
    pub verbose: Option<Verbose<'a>>,
}

/// The same in the native API's words.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Verbose<'a> {
    Frame(&'a CompletionFrame),
    Result(&'a Completion),
}

#[derive(Serialize)]
pub struct TextChoice<'a> {
    pub text: Cow<'a, str>,
    pub index: usize,
    pub logprobs: Option<TextLogprobs<'a>>,
    pub finish_reason: Option<FinishReason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_logprobs: Option<PromptLogprobs<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt_token_ids: Option<&'a [u32]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_ids: Option<&'a [u32]>,
}

#[derive(Serialize)]
pub struct ChatChoice<'a> {
    pub finish_reason: FinishReason,
    pub index: usize,
    pub message: Reply,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logprobs: Option<Logprobs<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_ids: Option<&'a [u32]>,
}

#[derive(Default, Serialize)]
pub struct Reply {
    pub role: &'static str,
    pub content: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reasoning_content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    /// In place of `tool_calls`, for a request that had `functions`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function_call: Option<CalledFunction>,
}

#[derive(Serialize)]
pub struct ToolCall {
    #[serde(rename = "type")]
    kind: &'static str,
    function: CalledFunction,
    id: String,
}

#[derive(Serialize)]
pub struct CalledFunction {
    /// A stream gives it once.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    pub arguments: String,
}

/// A part of a streamed call. Only the first has an id and a type.
#[derive(Serialize)]
pub struct CallDelta {
    index: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    kind: Option<&'static str>,
    function: CalledFunction,
}

impl ToolCall {
    pub fn new(id: String, name: String, arguments: String) -> Self {
        Self { kind: FUNCTION, function: CalledFunction { name, arguments }, id }
    }
}

impl CallDelta {
    pub fn opening(index: usize, id: String, name: String) -> Self {
        let function = CalledFunction { name, arguments: String::new() };
        Self { index, id: Some(id), kind: Some(FUNCTION), function }
    }

    pub fn arguments(index: usize, arguments: String) -> Self {
        let function = CalledFunction { name: String::new(), arguments };
        Self { index, id: None, kind: None, function }
    }
}

#[derive(Serialize)]
pub struct DeltaChoice<'a> {
    pub finish_reason: Option<FinishReason>,
    pub index: usize,
    pub delta: Delta,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logprobs: Option<Logprobs<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_ids: Option<&'a [u32]>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Delta {
    Start { role: &'static str, content: () },
    Text { content: String },
    Reasoning { reasoning_content: String },
    Calls { tool_calls: [CallDelta; 1] },
    Function { function_call: CalledFunction },
    End {},
}

#[derive(Serialize)]
pub struct Logprobs<'a> {
    content: WithLogs<'a>,
}

impl<'a> Logprobs<'a> {
    pub fn of(content: &'a Probabilities) -> Option<Self> {
        (!content.is_empty()).then_some(Self { content: WithLogs(content) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    Stop,
    Length,
    ToolCalls,
    FunctionCall,
}

impl From<StopType> for FinishReason {
    fn from(stop: StopType) -> Self {
        match stop {
            StopType::Eos | StopType::Word => Self::Stop,
            StopType::Limit => Self::Length,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Usage {
    pub completion_tokens: usize,
    /// Cached tokens included.
    pub prompt_tokens: usize,
    pub total_tokens: usize,
    pub prompt_tokens_details: PromptTokensDetails,
    /// A chat's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_tokens_details: Option<CompletionTokensDetails>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CompletionTokensDetails {
    pub reasoning_tokens: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct PromptTokensDetails {
    pub cached_tokens: usize,
}
