//! Anthropic's Messages API.

use std::mem::take;

use serde_json::{Value, json};

use super::content::{Content, Media, Output, Text, each, part_schema, typed};
use super::conversation::{Draft, OwnSettings};
use super::format::FlatFormat;
use super::parts::{ASSISTANT, Arguments, add_reasoning, tool_result};
use super::tools::{Choice, Tools};
use super::unimplemented::{self as refused, ONE_ANSWER, Table};
use crate::read::{Fields, FromFields, Json, Kind, Read, Reading, any_of, list_of, object, refuse};
use crate::request::{ChatMessage, EarlierCall, Style};

const DEFAULT_MAX_TOKENS: usize = 4096;
const UNIMPLEMENTED: Table =
    &[("container", &["null"]), ("mcp_servers", &["[]"]), ("top_logprobs", &["0"])];

object! {
    struct Body {
        messages: Vec<Turn>,
        system: Option<Text>,
        stop_sequences: Option<Vec<String>>,
        tools: Tools,
        tool_choice: Option<Choice>,
        output_format: Option<FlatFormat>,
        output_config: Option<OutputConfig>,
    }
}

object! {
    struct Call {
        id: String,
        name: String,
        input: Arguments,
    }
}

object! {
    struct CallResult {
        tool_use_id: String,
        content: Output,
        is_error: bool,
    }
}

object! {
    struct Parallelism {
        disable_parallel_tool_use: Option<bool>,
    }
}

object! {
    struct OutputConfig {
        format: Option<FlatFormat>,
        effort: Option<String>,
    }
}

/// One message. Its tool results become messages of their own.
#[derive(Default)]
struct Turn {
    messages: Vec<ChatMessage>,
    /// What has come since the last of those.
    content: Content,
    calls: Vec<EarlierCall>,
}

pub fn schemas() -> [Value; 2] {
    let mut body = Body::schema();
    let choice = &mut body["properties"]["tool_choice"]["anyOf"][1]["properties"];
    choice["disable_parallel_tool_use"] = bool::schema();
    [body, refused::schema(UNIMPLEMENTED)]
}

pub fn read(fields: &Fields) -> Reading<Draft> {
    refused::check(ONE_ANSWER, fields)?;
    refused::check(UNIMPLEMENTED, fields)?;
    let body = Body::from_fields(fields)?;
    let system = Some(Text::or_empty(body.system)).filter(|text| !text.is_empty());
    let count = 1 + body.messages.iter().map(|turn| turn.messages.len()).sum::<usize>();
    fields.tally.charge(count * size_of::<ChatMessage>())?;
    let mut messages = Vec::with_capacity(count);
    messages.extend(system.map(|text| ChatMessage::new("system", text)));
    messages.extend(body.messages.into_iter().flat_map(|turn| turn.messages));

    let (format, effort) = body.output_config.map_or((None, None), |it| (it.format, it.effort));
    let format = format.map(|format| (format, "output_config.format"));
    let format = format.or(body.output_format.map(|format| (format, "output_format")));
    let schema = format.map(|(format, field)| format.into_schema().map_err(|it| it.within(field)));
    let choice = fields.get("tool_choice").filter(|choice| choice.kind() == Kind::Object);
    let choice =
        choice.map(Parallelism::read).transpose().map_err(|it| it.within("tool_choice"))?;
    Ok(Draft {
        messages,
        toolbox: body.tools.schemas_optional().named()?,
        tool_choice: body.tool_choice,
        parallel_tool_calls: choice.and_then(|it| Some(!it.disable_parallel_tool_use?)),
        reasoning_effort: effort,
        settings: OwnSettings {
            schema: schema.transpose()?.map(Ok),
            stop: body.stop_sequences,
            default_limit: Some(DEFAULT_MAX_TOKENS),
            ..OwnSettings::default()
        },
        style: Some(Style::Messages),
        ..Draft::default()
    })
}

impl Turn {
    /// A hosted tool's use and result, such as `server_tool_use`, are history like any other's.
    fn add(&mut self, role: &str, block: Json) -> Reading<()> {
        let fields = (block.kind() == Kind::Object).then(|| block.fields()).transpose()?;
        let kind = fields.as_ref().and_then(|fields| fields.get("type")?.string().ok());
        match kind.zip(fields) {
            Some((kind, fields)) if kind.ends_with("tool_use") => {
                let Call { id, name, input } = Call::from_fields(&fields)?;
                Ok(block.push(&mut self.calls, input.of_call(id, name))?)
            }
            Some((kind, fields)) if kind.ends_with("tool_result") => {
                let CallResult { tool_use_id, content, is_error } =
                    CallResult::from_fields(&fields)?;
                // A user's own words follow all results, which must follow their calls.
                if role == ASSISTANT && !self.is_drained() {
                    self.drain(role, block)?;
                }
                let result = tool_result(block, tool_use_id, content.0, is_error)?;
                Ok(block.push(&mut self.messages, result)?)
            }
            _ => self.content.add_part(block, Media::Refuse),
        }
    }

    fn is_drained(&self) -> bool {
        self.content.text.is_empty() && self.content.reasoning.is_empty() && self.calls.is_empty()
    }

    fn drain(&mut self, role: &str, json: Json) -> Reading<()> {
        json.tally.charge(role.len() + 32)?;
        let Content { text, reasoning } = take(&mut self.content);
        let mut message = ChatMessage::new(role, text.finish());
        message.tool_calls = take(&mut self.calls);
        add_reasoning(json.tally, &mut message, reasoning.finish())?;
        Ok(json.push(&mut self.messages, message)?)
    }
}

impl Read for Turn {
    fn read(json: Json) -> Reading<Self> {
        let (fields, mut turn) = (json.fields()?, Self::default());
        let role = String::field(&fields, &["role"])?;
        let Some(content) = fields.get("content") else { return refuse("content", "is required") };
        let read = match content.kind() {
            Kind::Array => each(content, |block| turn.add(&role, block)),
            _ => Text::read(content).map(|text| turn.content = text.0),
        };
        read.map_err(|error| error.within("content"))?;
        if turn.messages.is_empty() || !turn.is_drained() {
            turn.drain(&role, json)?;
        }
        Ok(turn)
    }

    fn schema() -> Value {
        let blocks = [
            part_schema(),
            typed(Call::schema(), &["tool_use"]),
            typed(CallResult::schema(), &["tool_result"]),
        ];
        let content = any_of([String::schema(), list_of(any_of(blocks))]);
        let role = json!({"type": "string", "enum": ["user", ASSISTANT, "system"]});
        let properties = json!({"role": role, "content": content});
        json!({"type": "object", "required": ["role", "content"], "properties": properties})
    }
}
