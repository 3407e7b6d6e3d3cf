//! The replies of `POST /v1/responses`: an answer in the words of `OpenAI`'s Responses API.

use penstock_chat::{Block, BlockKind, Transcript};
use penstock_wire::Repeated;
use penstock_wire::reply::{Completion, Timings};
use serde::Serialize;
use serde_json::value::RawValue;

use super::blocks::{BlockApi, Named};
use crate::context::Context;
use crate::service::unix_time;

const IN_PROGRESS: &str = "in_progress";
const COMPLETED: &str = "completed";
const INCOMPLETE: &str = "incomplete";

/// A list that is always empty.
type Empty = [(); 0];

pub struct Responses {
    /// The ids of the response and of its items are made from it.
    key: String,
    created: u64,
    model: String,
    repeated: Repeated,
}

#[derive(Serialize)]
struct Response<'a> {
    id: String,
    object: &'a str,
    created_at: u64,
    status: &'a str,
    model: &'a str,
    output: Vec<Item<'a>>,
    parallel_tool_calls: &'a RawValue,
    tool_choice: &'a RawValue,
    tools: &'a RawValue,
    store: bool,
    #[serde(flatten)]
    ending: Option<Ending>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<Usage>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Ending {
    CompletedAt(u64),
    IncompleteDetails { reason: &'static str },
}

#[derive(Serialize)]
struct Usage {
    input_tokens: usize,
    output_tokens: usize,
    total_tokens: usize,
    input_tokens_details: Cached,
}

#[derive(Serialize)]
struct Cached {
    cached_tokens: usize,
}

#[derive(Serialize)]
struct Item<'a> {
    #[serde(flatten)]
    kind: ItemKind<'a>,
    id: String,
    status: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ItemKind<'a> {
    Reasoning { summary: Empty, content: Vec<Part<'a>>, encrypted_content: &'a str },
    Message { role: &'a str, content: Vec<Part<'a>> },
    FunctionCall { call_id: &'a str, name: &'a str, arguments: &'a str },
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Part<'a> {
    ReasoningText { text: &'a str },
    OutputText { annotations: Empty, logprobs: Empty, text: &'a str },
}

/// What an event has besides its type and its number.
#[derive(Serialize)]
#[serde(untagged)]
enum Fields<'a> {
    Opening { response: Response<'a> },
    Closing { response: Response<'a>, timings: Timings },
    Item { output_index: usize, item: Item<'a> },
}

/// An event about what is inside an item.
#[derive(Serialize)]
struct Inner<'a> {
    item_id: String,
    output_index: usize,
    #[serde(flatten)]
    news: News<'a>,
    #[serde(flatten)]
    place: Place<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    logprobs: Option<Empty>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum News<'a> {
    Part(Part<'a>),
    Delta(&'a str),
    Text(&'a str),
    Arguments(&'a str),
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Place<'a> {
    Name(&'a str),
    ContentIndex(usize),
}

impl Responses {
    pub fn new(context: &Context, repeated: Repeated) -> Self {
        let (key, created) = (context.relay.id(), context.relay.created());
        Self { key, created, model: context.name().into(), repeated }
    }

    /// The response before it has any output.
    fn empty(&self) -> Response<'_> {
        Response {
            id: format!("resp_{}", self.key),
            object: "response",
            created_at: self.created,
            status: IN_PROGRESS,
            model: &self.model,
            output: Vec::new(),
            parallel_tool_calls: &self.repeated.parallel_tool_calls,
            tool_choice: &self.repeated.tool_choice,
            tools: &self.repeated.tools,
            store: false,
            ending: None,
            usage: None,
        }
    }

    fn ended<'a>(&'a self, transcript: &'a Transcript, result: &Completion) -> Response<'a> {
        let blocks = &transcript.blocks;
        let item = |(index, block)| {
            self.item(index, block, status(Some(result).filter(|_| index + 1 == blocks.len())))
        };
        Response {
            output: blocks.iter().enumerate().map(item).collect(),
            status: status(Some(result)),
            ending: Some(match status(Some(result)) {
                COMPLETED => Ending::CompletedAt(unix_time()),
                _ => Ending::IncompleteDetails { reason: "max_output_tokens" },
            }),
            usage: Some(Usage {
                input_tokens: result.tokens_evaluated,
                output_tokens: result.tokens_predicted,
                total_tokens: result.tokens_evaluated + result.tokens_predicted,
                input_tokens_details: Cached { cached_tokens: result.timings.cache_n },
            }),
            ..self.empty()
        }
    }

    fn item_id(&self, index: usize, block: &Block) -> String {
        let prefix = match block.kind {
            BlockKind::Reasoning => "rs",
            BlockKind::Content => "msg",
            BlockKind::Call { .. } => "fc",
        };
        format!("{prefix}_{}{index}", self.key)
    }

    fn item<'a>(&self, index: usize, block: &'a Block, status: &'a str) -> Item<'a> {
        let text = (status != IN_PROGRESS).then_some(block.text.as_str());
        let content = Vec::from_iter(text.and_then(|text| part(block, text)));
        let kind = match &block.kind {
            BlockKind::Reasoning => {
                ItemKind::Reasoning { summary: [], content, encrypted_content: "" }
            }
            BlockKind::Content => ItemKind::Message { role: "assistant", content },
            BlockKind::Call { id, name } => {
                ItemKind::FunctionCall { call_id: id, name, arguments: text.unwrap_or_default() }
            }
        };
        Item { kind, id: self.item_id(index, block), status }
    }

    fn send_inner(&self, name: &str, index: usize, block: &Block, news: News, out: &mut Named) {
        let place = match &block.kind {
            BlockKind::Call { name, .. } => Place::Name(name),
            BlockKind::Reasoning | BlockKind::Content => Place::ContentIndex(0),
        };
        let (item_id, logprobs) =
            (self.item_id(index, block), name.starts_with("response.output_text").then_some([]));
        out.send(name, Inner { item_id, output_index: index, news, place, logprobs });
    }
}

impl BlockApi for Responses {
    const NUMBERS_EVENTS: bool = true;

    fn whole<'a>(
        &'a self,
        transcript: &'a Transcript,
        result: &'a Completion,
    ) -> impl Serialize + 'a {
        self.ended(transcript, result)
    }

    fn opening(&self, _: usize, _: usize, out: &mut Named) {
        for name in ["response.created", "response.in_progress"] {
            out.send(name, Fields::Opening { response: self.empty() });
        }
    }

    fn block_opened(&self, index: usize, block: &Block, out: &mut Named) {
        let item = self.item(index, block, IN_PROGRESS);
        out.send("response.output_item.added", Fields::Item { output_index: index, item });
        if let Some(part) = part(block, "") {
            self.send_inner("response.content_part.added", index, block, News::Part(part), out);
        }
    }

    fn block_grew(&self, index: usize, block: &Block, text: &str, out: &mut Named) {
        self.send_inner(
            &format!("{}.delta", text_events(block)),
            index,
            block,
            News::Delta(text),
            out,
        );
    }

    fn block_closed(
        &self,
        index: usize,
        block: &Block,
        result: Option<&Completion>,
        out: &mut Named,
    ) {
        let part = part(block, &block.text);
        let text = if part.is_some() { News::Text } else { News::Arguments }(&block.text);
        self.send_inner(&format!("{}.done", text_events(block)), index, block, text, out);
        if let Some(part) = part {
            self.send_inner("response.content_part.done", index, block, News::Part(part), out);
        }
        let item = self.item(index, block, status(result));
        out.send("response.output_item.done", Fields::Item { output_index: index, item });
    }

    fn closing(&self, transcript: &Transcript, result: &Completion, out: &mut Named) {
        let response = self.ended(transcript, result);
        out.send(
            &format!("response.{}", response.status),
            Fields::Closing { response, timings: result.timings },
        );
    }
}

/// Of something that has ended, with the result if that is what ended it.
fn status(result: Option<&Completion>) -> &'static str {
    if result.is_some_and(Completion::is_cut_short) { INCOMPLETE } else { COMPLETED }
}

fn part<'a>(block: &Block, text: &'a str) -> Option<Part<'a>> {
    match block.kind {
        BlockKind::Reasoning => Some(Part::ReasoningText { text }),
        BlockKind::Content => Some(Part::OutputText { annotations: [], logprobs: [], text }),
        BlockKind::Call { .. } => None,
    }
}

/// How the events that carry a block's text begin.
fn text_events(block: &Block) -> &'static str {
    match block.kind {
        BlockKind::Reasoning => "response.reasoning_text",
        BlockKind::Content => "response.output_text",
        BlockKind::Call { .. } => "response.function_call_arguments",
    }
}
