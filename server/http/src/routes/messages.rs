//! `POST /v1/messages`: an answer in the words of Anthropic's API.

use penstock_chat::{Block, BlockKind, Transcript};
use penstock_wire::{Completion, FieldError, Fields, Object, StopType, messages_as_chat};
use serde_json::{Value, json};

use super::blocks::BlockApi;
use crate::context::Context;

pub struct Messages {
    id: String,
    model: String,
}

impl Messages {
    fn message(&self, content: &[Value], stop: &Value, usage: &Value) -> Value {
        json!({
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "content": content,
            "model": self.model,
            "stop_reason": stop["stop_reason"],
            "stop_sequence": stop["stop_sequence"],
            "usage": usage,
        })
    }
}

impl BlockApi for Messages {
    fn as_chat(request: Fields) -> Result<Object, FieldError> {
        messages_as_chat(request)
    }

    fn new(_: Fields, service: &Context) -> Self {
        Self { id: format!("msg_{}", service.relay.id()), model: service.name().into() }
    }

    fn whole(&self, transcript: &Transcript, result: &Completion) -> Value {
        let blocks = transcript.blocks.iter();
        let blocks: Vec<_> = blocks.map(|block| content(&block.kind, &block.text)).collect();
        self.message(&blocks, &stop(transcript, result), &final_usage(result))
    }

    fn opening(&self, prompt_tokens: usize) -> Vec<Value> {
        let message = self.message(&[], &Value::Null, &usage(prompt_tokens, 0, 0));
        vec![json!({"type": "message_start", "message": message})]
    }

    fn block_opened(&self, index: usize, block: &Block) -> Vec<Value> {
        let empty = content(&block.kind, "");
        vec![json!({"type": "content_block_start", "index": index, "content_block": empty})]
    }

    fn block_grew(&self, index: usize, block: &Block, text: &str) -> Value {
        match block.kind {
            BlockKind::Reasoning => delta(index, "thinking_delta", "thinking", text),
            BlockKind::Content => delta(index, "text_delta", "text", text),
            BlockKind::Call { .. } => delta(index, "input_json_delta", "partial_json", text),
        }
    }

    fn block_closed(&self, index: usize, block: &Block, _: Option<&Completion>) -> Vec<Value> {
        let is_signed = block.kind == BlockKind::Reasoning;
        let signature = is_signed.then(|| delta(index, "signature_delta", "signature", ""));
        signature
            .into_iter()
            .chain([json!({"type": "content_block_stop", "index": index})])
            .collect()
    }

    fn closing(&self, transcript: &Transcript, result: &Completion) -> Vec<Value> {
        let (stop, usage) = (stop(transcript, result), final_usage(result));
        vec![
            json!({"type": "message_delta", "delta": stop, "usage": usage}),
            json!({"type": "message_stop"}),
        ]
    }
}

fn content(kind: &BlockKind, text: &str) -> Value {
    match kind {
        BlockKind::Reasoning => json!({"type": "thinking", "thinking": text, "signature": ""}),
        BlockKind::Content => json!({"type": "text", "text": text}),
        BlockKind::Call { id, name } => {
            // Arguments that a limit cut short are no object, and this API has no other form.
            let input: Object = serde_json::from_str(text).unwrap_or_default();
            json!({"type": "tool_use", "id": id, "name": name, "input": input})
        }
    }
}

fn delta(index: usize, kind: &str, key: &str, text: &str) -> Value {
    json!({"type": "content_block_delta", "index": index, "delta": {"type": kind, key: text}})
}

fn stop(transcript: &Transcript, result: &Completion) -> Value {
    let (reason, sequence) = match result.stop_type {
        StopType::Word => ("stop_sequence", Some(&result.stopping_word)),
        StopType::Eos if transcript.calls() > 0 => ("tool_use", None),
        StopType::Eos => ("end_turn", None),
        _ => ("max_tokens", None),
    };
    json!({"stop_reason": reason, "stop_sequence": sequence})
}

fn final_usage(result: &Completion) -> Value {
    usage(result.tokens_evaluated, result.timings.cache_n, result.tokens_predicted)
}

fn usage(prompt: usize, cached: usize, output: usize) -> Value {
    let computed = prompt.saturating_sub(cached);
    json!({"cache_read_input_tokens": cached, "input_tokens": computed, "output_tokens": output})
}
