//! `POST /v1/responses`: an answer in the words of `OpenAI`'s Responses API.

use penstock_chat::{Block, BlockKind, Transcript};
use penstock_wire::{Completion, FieldError, Fields, FinishReason, Object, responses_as_chat};
use serde_json::{Value, json};

use super::blocks::BlockApi;
use crate::context::Context;
use crate::service::unix_time;

const IN_PROGRESS: &str = "in_progress";
const COMPLETED: &str = "completed";
const INCOMPLETE: &str = "incomplete";

pub struct Responses {
    /// The ids of the response and of its items are made from it.
    key: String,
    /// The response before it has any output.
    empty: Value,
}

impl Responses {
    fn item_id(&self, index: usize, block: &Block) -> String {
        let prefix = match block.kind {
            BlockKind::Reasoning => "rs",
            BlockKind::Content => "msg",
            BlockKind::Call { .. } => "fc",
        };
        format!("{prefix}_{}{index}", self.key)
    }

    fn item(&self, index: usize, block: &Block, status: &str) -> Value {
        let text = (status != IN_PROGRESS).then_some(block.text.as_str());
        let parts = Vec::from_iter(text.and_then(|text| part(block, text)));
        let mut item = match &block.kind {
            BlockKind::Reasoning => {
                json!({"type": "reasoning", "summary": [], "content": parts, "encrypted_content": ""})
            }
            BlockKind::Content => json!({"type": "message", "role": "assistant", "content": parts}),
            BlockKind::Call { id, name } => {
                let arguments = text.unwrap_or_default();
                json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments})
            }
        };
        item["id"] = self.item_id(index, block).into();
        item["status"] = status.into();
        item
    }

    /// An event about what is inside an item.
    fn inner(&self, kind: &str, index: usize, block: &Block, key: &str, value: Value) -> Value {
        let id = self.item_id(index, block);
        let mut event = json!({"type": kind, "item_id": id, "output_index": index});
        event[key] = value;
        match &block.kind {
            BlockKind::Call { name, .. } => event["name"] = name.as_str().into(),
            BlockKind::Reasoning | BlockKind::Content => event["content_index"] = 0.into(),
        }
        if kind.starts_with("response.output_text") {
            event["logprobs"] = json!([]);
        }
        event
    }
}

impl BlockApi for Responses {
    fn as_chat(request: Fields) -> Result<Object, FieldError> {
        responses_as_chat(request)
    }

    fn new(request: Fields, service: &Context) -> Self {
        let key = service.relay.id();
        let empty = json!({
            "id": format!("resp_{key}"),
            "object": "response",
            "created_at": service.relay.created(),
            "status": IN_PROGRESS,
            "model": service.name(),
            "output": [],
            "parallel_tool_calls": request.get("parallel_tool_calls").unwrap_or(&json!(true)),
            "tool_choice": request.get("tool_choice").unwrap_or(&json!("auto")),
            "tools": request.get("tools").unwrap_or(&json!([])),
            "store": false,
        });
        Self { key, empty }
    }

    fn whole(&self, transcript: &Transcript, result: &Completion) -> Value {
        let blocks = &transcript.blocks;
        let item = |(index, block)| {
            self.item(index, block, status(Some(result).filter(|_| index + 1 == blocks.len())))
        };
        let mut response = self.empty.clone();
        response["output"] = blocks.iter().enumerate().map(item).collect();
        response["status"] = status(Some(result)).into();
        if response["status"] == COMPLETED {
            response["completed_at"] = unix_time().into();
        } else {
            response["incomplete_details"] = json!({"reason": "max_output_tokens"});
        }
        response["usage"] = json!({
            "input_tokens": result.tokens_evaluated,
            "output_tokens": result.tokens_predicted,
            "total_tokens": result.tokens_evaluated + result.tokens_predicted,
            "input_tokens_details": {"cached_tokens": result.timings.cache_n},
        });
        response
    }

    fn opening(&self, _: usize) -> Vec<Value> {
        let event = |kind| json!({"type": kind, "response": self.empty});
        ["response.created", "response.in_progress"].map(event).into()
    }

    fn block_opened(&self, index: usize, block: &Block) -> Vec<Value> {
        let item = self.item(index, block, IN_PROGRESS);
        let item =
            json!({"type": "response.output_item.added", "output_index": index, "item": item});
        let added = |part| self.inner("response.content_part.added", index, block, "part", part);
        [item].into_iter().chain(part(block, "").map(added)).collect()
    }

    fn block_grew(&self, index: usize, block: &Block, text: &str) -> Value {
        self.inner(&format!("{}.delta", text_events(block).0), index, block, "delta", text.into())
    }

    fn block_closed(&self, index: usize, block: &Block, result: Option<&Completion>) -> Vec<Value> {
        let (events, key) = text_events(block);
        let text = self.inner(&format!("{events}.done"), index, block, key, json!(block.text));
        let done = |part| self.inner("response.content_part.done", index, block, "part", part);
        let item = self.item(index, block, status(result));
        let item =
            json!({"type": "response.output_item.done", "output_index": index, "item": item});
        [text].into_iter().chain(part(block, &block.text).map(done)).chain([item]).collect()
    }

    fn closing(&self, transcript: &Transcript, result: &Completion) -> Vec<Value> {
        let (kind, response) = (status(Some(result)), self.whole(transcript, result));
        let kind = format!("response.{kind}");
        vec![json!({"type": kind, "response": response, "timings": result.timings})]
    }

    fn number(event: &mut Value, count: usize) {
        event["sequence_number"] = count.into();
    }
}

/// Of something that has ended, with the result if that is what ended it.
fn status(result: Option<&Completion>) -> &'static str {
    let was_cut = result.is_some_and(|result| FinishReason::Length == result.stop_type.into());
    if was_cut { INCOMPLETE } else { COMPLETED }
}

fn part(block: &Block, text: &str) -> Option<Value> {
    match block.kind {
        BlockKind::Reasoning => Some(json!({"type": "reasoning_text", "text": text})),
        BlockKind::Content => {
            Some(json!({"type": "output_text", "annotations": [], "logprobs": [], "text": text}))
        }
        BlockKind::Call { .. } => None,
    }
}

/// How the events that carry a block's text begin, and the key of the text in the last one.
fn text_events(block: &Block) -> (&'static str, &'static str) {
    match block.kind {
        BlockKind::Reasoning => ("response.reasoning_text", "text"),
        BlockKind::Content => ("response.output_text", "text"),
        BlockKind::Call { .. } => ("response.function_call_arguments", "arguments"),
    }
}
