//! The replies of `POST /v1/messages`: an answer in the words of Anthropic's API.

use std::sync::Arc;

use penstock_chat::{Block, BlockKind, Transcript};
use penstock_wire::reply::{Completion, CompletionFrame, PromptProgress, StopType, Timings};
use serde::Serialize;
use serde_json::value::RawValue;

use super::blocks::{BlockApi, Named};
use crate::job::Job;

pub struct Messages {
    id: String,
    model: Arc<str>,
}

#[derive(Serialize)]
struct Message<'a> {
    id: &'a str,
    r#type: &'a str,
    role: &'a str,
    content: Vec<Content<'a>>,
    model: &'a str,
    #[serde(flatten)]
    stop: Stop<'a>,
    usage: Usage,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Content<'a> {
    Thinking { thinking: &'a str, signature: &'a str },
    Text { text: &'a str },
    ToolUse { id: &'a str, name: &'a str, input: &'a RawValue },
}

#[derive(Serialize)]
#[serde(tag = "type")]
enum Delta<'a> {
    #[serde(rename = "thinking_delta")]
    Thinking { thinking: &'a str },
    #[serde(rename = "signature_delta")]
    Signature { signature: &'a str },
    #[serde(rename = "text_delta")]
    Text { text: &'a str },
    #[serde(rename = "input_json_delta")]
    Input { partial_json: &'a str },
}

#[derive(Default, Serialize)]
struct Stop<'a> {
    stop_reason: Option<&'a str>,
    stop_sequence: Option<&'a str>,
}

#[derive(Serialize)]
struct Usage {
    /// Always 0, since the cache keeps any prompt unasked.
    cache_creation_input_tokens: usize,
    cache_read_input_tokens: usize,
    input_tokens: usize,
    output_tokens: usize,
    output_tokens_details: Thinking,
}

#[derive(Serialize)]
struct Thinking {
    thinking_tokens: usize,
}

/// What an event has besides its type.
#[derive(Serialize)]
#[serde(untagged)]
enum Fields<'a> {
    Message { message: Message<'a> },
    Progress { prompt_progress: Option<PromptProgress>, timings: Option<Timings> },
    Opened { index: usize, content_block: Content<'a> },
    Grew { index: usize, delta: Delta<'a> },
    Closed { index: usize },
    Stopped { delta: Stop<'a>, usage: Usage },
    None {},
}

impl Messages {
    pub fn new(Job { context, common, .. }: &Job) -> Self {
        Self { id: format!("msg_{}", context.relay.id()), model: common.model.clone() }
    }

    fn message<'a>(
        &'a self,
        content: Vec<Content<'a>>,
        stop: Stop<'a>,
        usage: Usage,
    ) -> Message<'a> {
        let Self { id, model } = self;
        Message { id, r#type: "message", role: "assistant", content, model, stop, usage }
    }
}

impl BlockApi for Messages {
    const NUMBERS_EVENTS: bool = false;
    const HIDES_PREFILL: bool = true;

    fn whole<'a>(
        &'a self,
        transcript: &'a Transcript,
        result: &'a Completion,
    ) -> impl Serialize + 'a {
        let blocks = transcript.blocks.iter().map(|block| content(&block.kind, &block.text));
        self.message(blocks.collect(), stop(transcript, result), final_usage(result))
    }

    fn opening(&self, prompt_tokens: usize, cached_tokens: usize, out: &mut Named) {
        let usage = prompt_usage(prompt_tokens, cached_tokens);
        let message = self.message(Vec::new(), Stop::default(), usage);
        out.send("message_start", Fields::Message { message });
    }

    /// Every client of this API lets a `ping` pass.
    fn prompt_progressed(&self, frame: &CompletionFrame, out: &mut Named) {
        let &CompletionFrame { prompt_progress, timings, .. } = frame;
        out.send("ping", Fields::Progress { prompt_progress, timings });
    }

    fn block_opened(&self, index: usize, block: &Block, out: &mut Named) {
        out.send(
            "content_block_start",
            Fields::Opened { index, content_block: content(&block.kind, "") },
        );
    }

    fn block_grew(&self, index: usize, block: &Block, text: &str, out: &mut Named) {
        let delta = match block.kind {
            BlockKind::Reasoning => Delta::Thinking { thinking: text },
            BlockKind::Content => Delta::Text { text },
            BlockKind::Call { .. } => Delta::Input { partial_json: text },
        };
        out.send("content_block_delta", Fields::Grew { index, delta });
    }

    fn block_closed(&self, index: usize, block: &Block, _: Option<&Completion>, out: &mut Named) {
        if block.kind == BlockKind::Reasoning {
            let delta = Delta::Signature { signature: "" };
            out.send("content_block_delta", Fields::Grew { index, delta });
        }
        out.send("content_block_stop", Fields::Closed { index });
    }

    fn closing(&self, transcript: &Transcript, result: &Completion, out: &mut Named) {
        let (delta, usage) = (stop(transcript, result), final_usage(result));
        out.send("message_delta", Fields::Stopped { delta, usage });
        out.send("message_stop", Fields::None {});
    }
}

fn content<'a>(kind: &'a BlockKind, text: &'a str) -> Content<'a> {
    match kind {
        BlockKind::Reasoning => Content::Thinking { thinking: text, signature: "" },
        BlockKind::Content => Content::Text { text },
        BlockKind::Call { id, name } => {
            // Arguments that were cut short are no object, and this API has no other form.
            let object = |text| serde_json::from_str::<&RawValue>(text).ok();
            let input = object(text).filter(|json| json.get().starts_with('{')).or(object("{}"));
            Content::ToolUse { id, name, input: input.unwrap_or(RawValue::NULL) }
        }
    }
}

fn stop<'a>(transcript: &Transcript, result: &'a Completion) -> Stop<'a> {
    let (reason, stop_sequence) = match result.stop_type {
        StopType::Word => ("stop_sequence", Some(&*result.stopping_word)),
        _ if result.is_context_full => ("model_context_window_exceeded", None),
        _ if result.is_cut_short() => ("max_tokens", None),
        _ if transcript.calls() > 0 && !result.ends_inside_call => ("tool_use", None),
        _ => ("end_turn", None),
    };
    Stop { stop_reason: Some(reason), stop_sequence }
}

fn final_usage(result: &Completion) -> Usage {
    Usage {
        output_tokens: result.tokens_predicted,
        output_tokens_details: Thinking { thinking_tokens: result.reasoning_tokens },
        ..prompt_usage(result.tokens_evaluated, result.timings.cache_n)
    }
}

fn prompt_usage(tokens: usize, cached: usize) -> Usage {
    Usage {
        cache_creation_input_tokens: 0,
        cache_read_input_tokens: cached,
        input_tokens: tokens.saturating_sub(cached),
        output_tokens: 0,
        output_tokens_details: Thinking { thinking_tokens: 0 },
    }
}
