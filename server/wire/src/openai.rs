//! Answers of `POST /v1/completions` and `POST /v1/chat/completions`.

use serde::{Deserialize, Serialize};

use crate::{StopType, Timings, TokenProbabilities};

/// A whole answer or one chunk of a stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Envelope<Choice> {
    pub choices: Vec<Choice>,
    pub created: u64,
    pub model: String,
    pub system_fingerprint: String,
    pub object: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    pub id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timings: Option<Timings>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt_progress: Option<crate::PromptProgress>,
    #[serde(default, rename = "__verbose", skip_serializing_if = "Option::is_none")]
    pub verbose: Option<serde_json::Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TextChoice {
    pub text: String,
    pub index: usize,
    pub logprobs: Option<Logprobs>,
    pub finish_reason: Option<FinishReason>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChatChoice {
    pub finish_reason: FinishReason,
    pub index: usize,
    pub message: Reply,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logprobs: Option<Logprobs>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    pub role: String,
    pub content: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reasoning_content: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolCall {
    #[serde(rename = "type")]
    pub kind: String,
    pub function: CalledFunction,
    pub id: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CalledFunction {
    /// A stream gives it once.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    pub arguments: String,
}

/// A part of a streamed call. Only the first has an id and a type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallDelta {
    pub index: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(default, rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    pub function: CalledFunction,
}

impl ToolCall {
    pub fn new(id: String, name: String, arguments: String) -> Self {
        Self { kind: "function".into(), function: CalledFunction { name, arguments }, id }
    }
}

impl CallDelta {
    pub fn opening(index: usize, id: String, name: String) -> Self {
        let ToolCall { kind, function, id } = ToolCall::new(id, name, String::new());
        Self { index, id: Some(id), kind: Some(kind), function }
    }

    pub fn arguments(index: usize, arguments: String) -> Self {
        let function = CalledFunction { name: String::new(), arguments };
        Self { index, id: None, kind: None, function }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeltaChoice {
    pub finish_reason: Option<FinishReason>,
    pub index: usize,
    pub delta: Delta,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logprobs: Option<Logprobs>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Delta {
    Start { role: String, content: Option<String> },
    Text { content: String },
    Reasoning { reasoning_content: String },
    Calls { tool_calls: Vec<CallDelta> },
    End {},
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Logprobs {
    pub content: Vec<TokenProbabilities>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FinishReason {
    Stop,
    Length,
    ToolCalls,
}

impl From<StopType> for FinishReason {
    fn from(stop: StopType) -> Self {
        match stop {
            StopType::Eos | StopType::Word => Self::Stop,
            StopType::Limit | StopType::None => Self::Length,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub completion_tokens: usize,
    /// Cached tokens included.
    pub prompt_tokens: usize,
    pub total_tokens: usize,
    pub prompt_tokens_details: PromptTokensDetails,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PromptTokensDetails {
    pub cached_tokens: usize,
}
