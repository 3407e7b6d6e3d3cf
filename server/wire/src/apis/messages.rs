//! Anthropic's Messages API.

use serde_json::Value;

use super::conversation::{Draft, OwnSettings};
use super::format::FlatFormat;
use super::parts::{Arguments, Parameters, PlainKind, Text, ToolName, required, tool, tool_result};
use super::unimplemented::{self as refused, ONE_ANSWER, Table};
use crate::read::{
    AtLeast, Either, Fields, FromFields, Json, Read, Reading, insert, object, unimplemented, words,
};
use crate::request::{ChatMessage, Style, ToolChoice};

const DEFAULT_MAX_TOKENS: usize = 4096;
const HOSTED: Table = &[("container", &["null"]), ("mcp_servers", &["[]"])];

object! {
    struct Body {
        messages: Vec<Turn>,
        system: Option<Text<PlainKind>>,
        stop_sequences: Option<Vec<String>>,
        tools: Option<Vec<CustomTool>>,
        tool_choice: Option<Choice>,
        thinking: Option<Thinking>,
        output_format: Option<FlatFormat>,
        output_config: Option<OutputConfig>,
    }
}

object! {
    struct Message {
        role: String,
        content: Either<String, Vec<Block>>,
    }
}

object! {
    struct Block {
        kind as "type": BlockKind,
        text: Option<String>,
        thinking: Option<String>,
        id: Option<String>,
        name: Option<String>,
        input: Arguments,
        tool_use_id: Option<String>,
        content: Option<Text<PlainKind>>,
    }
}

object! {
    #[expect(dead_code, reason = "the type is only checked")]
    struct CustomTool {
        kind as "type": Option<ToolKind>,
        name: ToolName,
        description: Option<String>,
        input_schema: Option<Parameters>,
        strict: bool,
    }
}

object! {
    struct Choice {
        kind as "type": ChoiceKind,
        name: Option<String>,
        disable_parallel_tool_use: Option<bool>,
    }
}

object! {
    struct Thinking {
        kind as "type": ThinkingKind,
        budget_tokens: Option<AtLeast<0>>,
    }
}

object! {
    struct OutputConfig {
        format: Option<FlatFormat>,
        effort: Option<String>,
    }
}

words! {
    enum BlockKind { Text = "text", Thinking = "thinking", Use = "tool_use", Result = "tool_result", }
    else unimplemented
}

words! {
    enum ToolKind { Custom = "custom", }
    else unimplemented
}

words! {
    enum ChoiceKind { Auto = "auto", Any = "any", Tool = "tool", None = "none", }
    else unimplemented
}

words! {
    enum ThinkingKind { Enabled = "enabled" | "adaptive", Disabled = "disabled", }
    else unimplemented
}

/// A message's tool results become messages of their own, ahead of the rest of it.
struct Turn(Vec<ChatMessage>);

pub fn schemas() -> [Value; 2] {
    [Body::schema(), refused::schema(HOSTED)]
}

pub fn read(fields: &Fields) -> Reading<Draft> {
    refused::check(ONE_ANSWER, fields)?;
    refused::check(HOSTED, fields)?;
    let body = Body::from_fields(fields)?;
    let system = Some(Text::or_empty(body.system)).filter(|text| !text.is_empty());
    let count = 1 + body.messages.iter().map(|turn| turn.0.len()).sum::<usize>();
    fields.tally.charge(count * size_of::<ChatMessage>())?;
    let mut messages = Vec::with_capacity(count);
    messages.extend(system.map(|text| ChatMessage::new("system", text)));
    messages.extend(body.messages.into_iter().flat_map(|turn| turn.0));

    let (format, effort) = body.output_config.map_or((None, None), |it| (it.format, it.effort));
    let format = format.map(|format| (format, "output_config.format"));
    let format = format.or(body.output_format.map(|format| (format, "output_format")));
    let schema = format.map(|(format, field)| format.into_schema().map_err(|it| it.within(field)));
    let is_serial = body.tool_choice.as_ref().and_then(|choice| choice.disable_parallel_tool_use);
    let tools = body.tools.unwrap_or_default().into_iter();
    Ok(Draft {
        messages,
        tools: tools.map(|it| tool(it.name, it.description, it.input_schema, it.strict)).collect(),
        tool_choice: body.tool_choice.map(tool_choice).transpose()?,
        parallel_tool_calls: is_serial.map(|is_serial| !is_serial),
        enable_thinking: body.thinking.as_ref().map(|it| it.kind == ThinkingKind::Enabled),
        reasoning_effort: effort,
        settings: OwnSettings {
            schema: schema.transpose()?.map(Ok),
            stop: body.stop_sequences,
            reasoning_budget: body.thinking.and_then(|thinking| thinking.budget_tokens?.count()),
            default_limit: Some(DEFAULT_MAX_TOKENS),
            ..OwnSettings::default()
        },
        style: Some(Style::Messages),
        echoes_prefill: false,
    })
}

fn tool_choice(choice: Choice) -> Reading<ToolChoice> {
    Ok(match choice.kind {
        ChoiceKind::Auto => ToolChoice::Auto,
        ChoiceKind::Any => ToolChoice::Required,
        ChoiceKind::Tool => ToolChoice::Named(required(choice.name, "tool_choice.name")?),
        ChoiceKind::None => ToolChoice::None,
    })
}

impl Read for Turn {
    fn read(json: Json) -> Reading<Self> {
        let Message { role, content } = Message::read(json)?;
        let (mut message, mut turns) = (ChatMessage::new(&role, String::new()), Vec::new());
        let (mut texts, mut thoughts) = (Vec::new(), Vec::new());
        // For the joined texts, and the copy of the role.
        json.tally.charge(json.text.len())?;
        let blocks = match content {
            Either::Short(text) => {
                texts.push(text);
                Vec::new()
            }
            Either::Long(blocks) => blocks,
        };
        for (index, block) in blocks.into_iter().enumerate() {
            let need = |text, name| {
                required(text, name).map_err(|error| error.within(&format!("content[{index}]")))
            };
            match block.kind {
                BlockKind::Text => json.push(&mut texts, need(block.text, "text")?)?,
                BlockKind::Thinking => {
                    json.push(&mut thoughts, need(block.thinking, "thinking")?)?;
                }
                BlockKind::Use => {
                    let (id, name) = (need(block.id, "id")?, need(block.name, "name")?);
                    let call = block.input.of_call(id, name);
                    json.push(&mut message.tool_calls, call)?;
                }
                BlockKind::Result => {
                    let id = need(block.tool_use_id, "tool_use_id")?;
                    json.push(&mut turns, tool_result(json, id, Text::or_empty(block.content))?)?;
                }
            }
        }
        let is_empty = texts.is_empty() && thoughts.is_empty() && message.tool_calls.is_empty();
        if turns.is_empty() || !is_empty {
            message.content = texts.join("\n");
            if !thoughts.is_empty() {
                let reasoning = thoughts.join("\n").into();
                insert(json.tally, &mut message.rest, "reasoning_content", reasoning)?;
            }
            json.push(&mut turns, message)?;
        }
        Ok(Self(turns))
    }

    fn schema() -> Value {
        let mut schema = Message::schema();
        schema["properties"]["role"]["enum"] = ["user", "assistant"].into();
        schema
    }
}
