//! The replies of `POST /v1/responses`: an answer in the words of `OpenAI`'s Responses API.

mod logprobs;
mod shapes;

use std::collections::HashMap;
use std::sync::Arc;

use penstock_chat::{Block, BlockKind, Transcript};
use penstock_wire::reply::{Completion, CompletionFrame, Probabilities, Timings};
use penstock_wire::stored::pack_reasoning;
use penstock_wire::{CUSTOM_INPUT, ResponseOptions, ToolOrigin};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use self::logprobs::TokenLog;
use self::shapes::{
    Call, Ending, Fields, Inner, Item, ItemKind, Logprobs, News, Part, Place, Response, Status,
};
use super::blocks::{BlockApi, Named};
use crate::context::Context;
use crate::job::Job;
use crate::service::unix_time;
use crate::stored::{self, Stored, ids};

pub struct Responses {
    context: Arc<Context>,
    /// The ids of the response and of its items are made from it.
    key: String,
    created: u64,
    completed: u64,
    model: Arc<str>,
    options: ResponseOptions,
    /// Whether it will be, and in the end whether it was.
    is_stored: bool,
    tokens: TokenLog,
    /// Of the frame that is being sent.
    timings: Option<Timings>,
}

impl Responses {
    pub fn new(Job { context, common, .. }: &Job, options: ResponseOptions) -> Self {
        Self {
            context: context.clone(),
            key: context.relay.id(),
            created: context.relay.created(),
            completed: 0,
            model: common.model.clone(),
            is_stored: options.items.is_some() && context.responses.open(),
            options,
            tokens: TokenLog::default(),
            timings: None,
        }
    }

    /// The response before it has any output.
    fn empty(&self) -> Response<'_> {
        Response {
            id: ids::of_response(&self.key),
            object: "response",
            created_at: self.created,
            status: Status::InProgress,
            model: &self.model,
            output: Vec::new(),
            repeated: &self.options.repeated,
            store: self.is_stored,
            error: (),
            ending: None,
            usage: None,
        }
    }

    fn ended<'a>(&'a self, transcript: &'a Transcript, result: &Completion) -> Response<'a> {
        let (blocks, status) = (&transcript.blocks, Status::after(Some(result)));
        let item = |(index, block)| {
            self.item(
                index,
                block,
                if index + 1 == blocks.len() { status } else { Status::Completed },
            )
        };
        Response {
            output: blocks.iter().enumerate().map(item).collect(),
            status,
            ending: Some(match status {
                Status::Completed => Ending::CompletedAt(self.completed),
                _ => Ending::IncompleteDetails { reason: "max_output_tokens" },
            }),
            usage: Some(result.into()),
            ..self.empty()
        }
    }

    fn store(&self, input: Vec<Box<str>>, response: &Response) -> serde_json::Result<bool> {
        let first_output = input.len();
        let input = input.into_iter().map(|json| RawValue::from_string(json.into()));
        let items = input.chain(response.output.iter().map(to_raw_value));
        let items = items.map(|json| json.map(stored::Item::new)).collect::<Result<_, _>>()?;
        let stored = Stored { response: to_raw_value(response)?, items, first_output };
        let Context { service, caller, .. } = &*self.context;
        Ok(service.responses.keep(caller.tenancy().id, caller.share(), &response.id, stored))
    }

    fn origin(&self, block: &Block) -> Option<&ToolOrigin> {
        let BlockKind::Call { name, .. } = &block.kind else { return None };
        self.options.tools.get(name)
    }

    fn is_custom(&self, block: &Block) -> bool {
        self.origin(block).is_some_and(|tool| tool.is_custom)
    }

    fn item_id(&self, index: usize, block: &Block) -> String {
        let prefix = match block.kind {
            BlockKind::Reasoning => "rs",
            BlockKind::Content => "msg",
            BlockKind::Call { .. } if self.is_custom(block) => "ctc",
            BlockKind::Call { .. } => "fc",
        };
        ids::of_item(prefix, &self.key, index)
    }

    fn item<'a>(&'a self, index: usize, block: &'a Block, status: Status) -> Item<'a> {
        let text = (status != Status::InProgress).then_some(block.text.as_str());
        let content =
            Vec::from_iter(text.and_then(|text| part(block, text, self.tokens.of_block(index))));
        let kind = match &block.kind {
            BlockKind::Reasoning => {
                let packed = text.filter(|_| self.options.packs_reasoning).map(pack_reasoning);
                ItemKind::Reasoning {
                    summary: [],
                    content,
                    encrypted_content: packed.unwrap_or_default(),
                }
            }
            BlockKind::Content => ItemKind::Message { role: "assistant", content },
            BlockKind::Call { id, name } => {
                let (tool, arguments) = (self.origin(block), text.unwrap_or_default());
                let (name, namespace) =
                    tool.map_or((name, None), |it| (&it.name, it.group.as_deref()));
                let call = Call { id, name, namespace };
                if self.is_custom(block) {
                    ItemKind::CustomToolCall { call, input: custom_input(arguments) }
                } else {
                    ItemKind::FunctionCall { call, arguments }
                }
            }
        };
        Item { kind, id: self.item_id(index, block), status }
    }

    /// Sends the event that ends in `.{step}`, of those that carry a block's text.
    fn send_text(&self, step: &str, index: usize, block: &Block, news: News, out: &mut Named) {
        let name = match block.kind {
            BlockKind::Reasoning => "reasoning_text",
            BlockKind::Content => "output_text",
            BlockKind::Call { .. } if self.is_custom(block) => "custom_tool_call_input",
            BlockKind::Call { .. } => "function_call_arguments",
        };
        let (tokens, timings) = match news {
            News::Delta(_) => (self.tokens.newest.as_ref(), self.timings),
            _ => (self.tokens.of_block(index), None),
        };
        let logprobs = (block.kind == BlockKind::Content).then_some(Logprobs(tokens));
        let inner = Inner { logprobs, timings, ..self.inner(index, block, news) };
        out.send(&format!("response.{name}.{step}"), inner);
    }

    fn inner<'a>(&'a self, index: usize, block: &'a Block, news: News<'a>) -> Inner<'a> {
        let place = match &block.kind {
            BlockKind::Call { name, .. } => {
                Place::Name(self.origin(block).map_or(name, |it| &it.name))
            }
            BlockKind::Reasoning | BlockKind::Content => Place::ContentIndex(0),
        };
        let item_id = self.item_id(index, block);
        Inner { item_id, output_index: index, news, place, logprobs: None, timings: None }
    }
}

impl BlockApi for Responses {
    const NUMBERS_EVENTS: bool = true;

    fn note_tokens(&mut self, tokens: &Probabilities, timings: Option<Timings>) {
        self.tokens.add_tokens(tokens);
        self.timings = timings;
    }

    fn note_text(&mut self, index: usize, block: &Block, text: &str) {
        self.tokens.add_text(index, &block.kind, text);
    }

    fn note_end(&mut self, transcript: &Transcript, result: &Completion) {
        self.completed = unix_time();
        if let Some(input) = self.options.items.take().filter(|_| self.is_stored) {
            // Log-probabilities are left out, as they can be a thousand times the text.
            let tokens = std::mem::take(&mut self.tokens);
            self.is_stored = self.store(input, &self.ended(transcript, result)).unwrap_or(false);
            self.tokens = tokens;
        }
    }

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

    fn prompt_progressed(&self, frame: &CompletionFrame, out: &mut Named) {
        let (timings, prompt_progress) = (frame.timings, frame.prompt_progress);
        out.send(
            "response.in_progress",
            Fields::Progress { response: self.empty(), timings, prompt_progress },
        );
    }

    fn block_opened(&self, index: usize, block: &Block, out: &mut Named) {
        let item = self.item(index, block, Status::InProgress);
        out.send("response.output_item.added", Fields::Item { output_index: index, item });
        if let Some(part) = part(block, "", None) {
            out.send("response.content_part.added", self.inner(index, block, News::Part(part)));
        }
    }

    fn block_grew(&self, index: usize, block: &Block, text: &str, out: &mut Named) {
        // A custom tool's input comes whole, once it can be taken out of its JSON.
        if !self.is_custom(block) {
            self.send_text("delta", index, block, News::Delta(text), out);
        }
    }

    fn block_closed(
        &self,
        index: usize,
        block: &Block,
        result: Option<&Completion>,
        out: &mut Named,
    ) {
        if let Some(part) = part(block, &block.text, self.tokens.of_block(index)) {
            self.send_text("done", index, block, News::Text(&block.text), out);
            out.send("response.content_part.done", self.inner(index, block, News::Part(part)));
        } else if self.is_custom(block) {
            let input = custom_input(&block.text);
            self.send_text("delta", index, block, News::Delta(&input), out);
            self.send_text("done", index, block, News::Input(&input), out);
        } else {
            self.send_text("done", index, block, News::Arguments(&block.text), out);
        }
        let item = self.item(index, block, Status::after(result));
        out.send("response.output_item.done", Fields::Item { output_index: index, item });
    }

    fn closing(&self, transcript: &Transcript, result: &Completion, out: &mut Named) {
        let response = self.ended(transcript, result);
        let is_complete = response.status == Status::Completed;
        let name = if is_complete { "response.completed" } else { "response.incomplete" };
        out.send(name, Fields::Closing { response, timings: result.timings });
    }
}

fn part<'a>(block: &Block, text: &'a str, tokens: Option<&'a Probabilities>) -> Option<Part<'a>> {
    match block.kind {
        BlockKind::Reasoning => Some(Part::ReasoningText { text }),
        BlockKind::Content => {
            Some(Part::OutputText { annotations: [], logprobs: Logprobs(tokens), text })
        }
        BlockKind::Call { .. } => None,
    }
}

/// Of a call that was cut short, the arguments as far as they came.
fn custom_input(arguments: &str) -> String {
    let fields = serde_json::from_str::<HashMap<String, &RawValue>>(arguments).ok();
    let input = fields.and_then(|it| serde_json::from_str(it.get(CUSTOM_INPUT)?.get()).ok());
    input.unwrap_or_else(|| arguments.into())
}
