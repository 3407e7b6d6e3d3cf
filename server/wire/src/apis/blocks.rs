//! A message whose content may hold calls and their results, as Anthropic's does.

use std::mem::take;

use serde_json::{Value, json};

use super::content::{Content, Output, Text, part_schema, typed};
use super::parts::{ASSISTANT, Arguments, add_reasoning, required, tool_result};
use super::prose::Media;
use crate::read::{FromFields, Json, Kind, Read, Reading, any_of, list_of, object};
use crate::request::{ChatMessage, EarlierCall};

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

/// One message. Its tool results become messages of their own.
#[derive(Default)]
pub struct Turn {
    pub messages: Vec<ChatMessage>,
    /// What has come since the last of those.
    content: Content,
    calls: Vec<EarlierCall>,
}

impl Turn {
    /// It has at least one message.
    pub fn of(role: &str, content: Option<Json>, message: Json) -> Reading<Self> {
        let mut turn = Self::default();
        if let Some(content) = content {
            content.named("content", |content| match content.kind() {
                Kind::Array => content.each(|block| turn.add(role, block)),
                _ => Text::read(content).map(|text| turn.content = text.0),
            })?;
        }
        if turn.messages.is_empty() || !turn.is_drained() {
            turn.drain(role, message)?;
        }
        Ok(turn)
    }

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
        let mut content = take(&mut self.content);
        let reasoning =
            if role == ASSISTANT { take(&mut content.reasoning) } else { <_>::default() };
        let mut message = content.all().into_message(role);
        message.tool_calls = take(&mut self.calls);
        add_reasoning(json.tally, &mut message, reasoning.finish())?;
        Ok(json.push(&mut self.messages, message)?)
    }
}

impl Read for Turn {
    fn read(json: Json) -> Reading<Self> {
        let fields = json.fields()?;
        let role = String::field(&fields, &["role"])?;
        required(fields.entry("content"), "content")?;
        Self::of(&role, fields.get("content"), json)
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
