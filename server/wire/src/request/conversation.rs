//! A conversation, whichever API it came through.

use std::collections::BTreeSet;
use std::str::FromStr;

use serde::Serialize;
use serde_json::Value;

use crate::read::Object;

/// What a chat request says besides how to sample.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::struct_excessive_bools, reason = "they mirror independent request fields")]
pub struct ChatRequest {
    pub messages: Vec<ChatMessage>,
    /// The start of the answer: a trailing assistant message, which `messages` leaves out.
    pub prefill: Option<ChatMessage>,
    /// Whether the prefill's reasoning is over, even if it has no content yet.
    pub continues_content: bool,
    pub add_generation_prompt: bool,
    /// Further variables for the template.
    pub template_arguments: Object,
    pub tools: Vec<Tool>,
    pub tool_choice: ToolChoice,
    pub parallel_tool_calls: Option<bool>,
    /// Whether calls are taken out of the answer's text.
    pub parse_tool_calls: bool,
    pub reasoning_format: Option<ReasoningFormat>,
    /// Whether its oldest turns may be dropped, so that it fits the context.
    pub truncates: bool,
    /// The only clock that a template sees, in seconds of Unix time. A resumed request keeps it.
    pub time: u64,
    /// The memory that all this was charged. The files of its pictures are no part of it.
    pub bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ChatMessage {
    pub role: String,
    pub content: String,
    /// Where its parts meet, in order. Only a message with pictures has any.
    #[serde(skip)]
    pub boundaries: Vec<Boundary>,
    /// Templates differ in how they want these.
    #[serde(skip)]
    pub tool_calls: Vec<EarlierCall>,
    /// `name`, `tool_call_id` and the like, which some templates read.
    #[serde(flatten)]
    pub rest: Object,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Boundary {
    /// In the message's content.
    pub offset: usize,
    /// The index of the picture that stands here. With none, a line break here joins two texts.
    pub picture: Option<usize>,
}

/// A call that an assistant message made.
#[derive(Clone, Debug, PartialEq)]
pub struct EarlierCall {
    pub id: String,
    pub name: String,
    /// An object, or else a string with `text`, which is then no JSON object.
    pub arguments: Value,
    /// The arguments as they were sent, so with every digit of their numbers.
    pub text: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// The JSON schema of its arguments.
    pub parameters: Object,
    /// Whether to refuse a schema that cannot be enforced in full.
    pub strict: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToolChoice {
    Auto,
    None,
    Required,
    Named(String),
    /// All tools are shown, and only these can be called.
    Among {
        names: BTreeSet<String>,
        is_required: bool,
    },
}

/// Where a model's reasoning goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReasoningFormat {
    /// It stays in `content`.
    None,
    /// It moves to `reasoning_content`.
    Deepseek,
}

impl ChatMessage {
    pub fn new(role: &str, content: String) -> Self {
        let (boundaries, tool_calls) = (Vec::new(), Vec::new());
        Self { role: role.into(), content, boundaries, tool_calls, rest: Object::new() }
    }

    /// The indexes of its pictures.
    pub fn pictures(&self) -> impl Iterator<Item = usize> {
        self.boundaries.iter().filter_map(|boundary| boundary.picture)
    }

    /// Whether it has neither text nor pictures.
    pub(crate) fn is_blank(&self) -> bool {
        self.content.is_empty() && self.boundaries.is_empty()
    }

    pub fn reasoning(&self) -> &str {
        self.text("reasoning_content")
    }

    /// The id of the call that it is the result of.
    pub fn call_id(&self) -> &str {
        self.text("tool_call_id")
    }

    fn text(&self, key: &str) -> &str {
        self.rest.get(key).and_then(Value::as_str).unwrap_or_default()
    }
}

impl ToolChoice {
    pub fn allows(&self, function: &str) -> bool {
        match self {
            Self::Auto | Self::Required => true,
            Self::None => false,
            Self::Named(name) => name == function,
            Self::Among { names, .. } => names.contains(function),
        }
    }

    pub fn demands_a_call(&self) -> bool {
        matches!(self, Self::Required | Self::Named(_) | Self::Among { is_required: true, .. })
    }
}

impl ReasoningFormat {
    pub(crate) const NAMES: [&str; 4] = ["none", "auto", "deepseek", "deepseek-legacy"];

    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Deepseek => "deepseek",
        }
    }
}

impl FromStr for ReasoningFormat {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "none" => Ok(Self::None),
            _ if Self::NAMES.contains(&name) => Ok(Self::Deepseek),
            _ => Err(format!("must be none, auto, deepseek or deepseek-legacy, but is {name:?}")),
        }
    }
}
