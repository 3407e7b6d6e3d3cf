//! The JSON of a response, its items and its events.

use penstock_wire::reply::{Completion, Probabilities, PromptProgress, Timings, WithLogs};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// A list that is always empty.
type Empty = [(); 0];

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    InProgress,
    Completed,
    Incomplete,
}

#[derive(Serialize)]
pub struct Response<'a> {
    pub id: String,
    pub object: &'a str,
    pub created_at: u64,
    pub status: Status,
    pub model: &'a str,
    pub output: Vec<Item<'a>>,
    #[serde(flatten, serialize_with = "as_fields")]
    pub repeated: &'a [(&'static str, Box<RawValue>)],
    pub store: bool,
    pub error: (),
    #[serde(flatten)]
    pub ending: Option<Ending>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    CompletedAt(u64),
    IncompleteDetails { reason: &'static str },
}

#[derive(Serialize)]
pub struct Usage {
    input_tokens: usize,
    output_tokens: usize,
    total_tokens: usize,
    input_tokens_details: InputDetails,
    output_tokens_details: OutputDetails,
}

#[derive(Serialize)]
struct InputDetails {
    cached_tokens: usize,
    /// Those that are billed apart, which none are.
    cache_write_tokens: usize,
}

#[derive(Serialize)]
struct OutputDetails {
    reasoning_tokens: usize,
}

#[derive(Serialize)]
pub struct Item<'a> {
    #[serde(flatten)]
    pub kind: ItemKind<'a>,
    pub id: String,
    pub status: Status,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ItemKind<'a> {
    Reasoning {
        summary: Empty,
        content: Vec<Part<'a>>,
        encrypted_content: String,
    },
    Message {
        role: &'a str,
        content: Vec<Part<'a>>,
    },
    FunctionCall {
        #[serde(flatten)]
        call: Call<'a>,
        arguments: &'a str,
    },
    CustomToolCall {
        #[serde(flatten)]
        call: Call<'a>,
        input: String,
    },
}

#[derive(Serialize)]
pub struct Call<'a> {
    #[serde(rename = "call_id")]
    pub id: &'a str,
    pub name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part<'a> {
    ReasoningText { text: &'a str },
    OutputText { annotations: Empty, logprobs: Logprobs<'a>, text: &'a str },
}

#[derive(Clone, Copy)]
pub struct Logprobs<'a>(pub Option<&'a Probabilities>);

/// What an event has besides its type and its number.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Fields<'a> {
    Opening {
        response: Response<'a>,
    },
    Progress {
        response: Response<'a>,
        timings: Option<Timings>,
        prompt_progress: Option<PromptProgress>,
    },
    Closing {
        response: Response<'a>,
        timings: Timings,
    },
    Item {
        output_index: usize,
        item: Item<'a>,
    },
}

/// An event about what is inside an item.
#[derive(Serialize)]
pub struct Inner<'a> {
    pub item_id: String,
    pub output_index: usize,
    #[serde(flatten)]
    pub news: News<'a>,
    #[serde(flatten)]
    pub place: Place<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logprobs: Option<Logprobs<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timings: Option<Timings>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum News<'a> {
    Part(Part<'a>),
    Delta(&'a str),
    Text(&'a str),
    Arguments(&'a str),
    Input(&'a str),
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Place<'a> {
    Name(&'a str),
    ContentIndex(usize),
}

impl Status {
    /// Of something that has ended, with the result if that is what ended it.
    pub fn after(result: Option<&Completion>) -> Self {
        if result.is_some_and(|it| it.is_cut_short() || it.ends_inside_call) {
            Self::Incomplete
        } else {
            Self::Completed
        }
    }
}

impl From<&Completion> for Usage {
    fn from(result: &Completion) -> Self {
        Self {
            input_tokens: result.tokens_evaluated,
            output_tokens: result.tokens_predicted,
            total_tokens: result.tokens_evaluated + result.tokens_predicted,
            input_tokens_details: InputDetails {
                cached_tokens: result.timings.cache_n,
                cache_write_tokens: 0,
            },
            output_tokens_details: OutputDetails { reasoning_tokens: result.reasoning_tokens },
        }
    }
}

impl Serialize for Logprobs<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Some(tokens) => WithLogs(tokens).serialize(serializer),
            None => Empty::default().serialize(serializer),
        }
    }
}

fn as_fields<S: Serializer>(
    fields: &[(&'static str, Box<RawValue>)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(fields.iter().map(|(name, value)| (name, value)))
}
