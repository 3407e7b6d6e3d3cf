//! The parts of a conversation's history that the APIs have in common.

use penstock_budget::Tally;
use serde_json::{Value, json};

use super::lines::Lines;
use crate::read::{Json, Kind, Read, ReadError, Reading, insert, refuse};
use crate::request::{ChatMessage, EarlierCall};

pub const ASSISTANT: &str = "assistant";
/// No template has a place for a result's status, so the text says it.
const FAILED: &str = "Tool error: ";

/// A call's arguments, as JSON or as a string that holds JSON. A model may have written anything.
pub struct Arguments {
    value: Value,
    text: String,
}

impl Arguments {
    pub fn of_call(self, id: String, name: String) -> EarlierCall {
        EarlierCall { id, name, arguments: self.value, text: self.text }
    }

    /// For a call whose one argument is a text.
    pub fn of_text(json: Json, name: &str, text: &str) -> Reading<Self> {
        // Six bytes for each that is escaped, in a buffer that doubles.
        json.tally.charge(1024 + 13 * text.len())?;
        let value = json!({name: text});
        Ok(Self { text: value.to_string(), value })
    }

    fn none() -> Self {
        Self { value: json!({}), text: "{}".into() }
    }
}

impl Read for Arguments {
    fn read(json: Json) -> Reading<Self> {
        let text = if json.kind() == Kind::String { json.string()? } else { json.text.into() };
        if matches!(text.trim(), "" | "null") {
            return Ok(Self::none());
        }
        json.tally.charge(text.len())?;
        let value = match json.with_text(&text).opaque() {
            Ok(object @ Value::Object(_)) => object,
            Ok(_) | Err(ReadError::Syntax(_)) => {
                // Six bytes for each that a later copy escapes.
                json.tally.charge(6 * text.len())?;
                text.as_ref().into()
            }
            Err(other) => return Err(other),
        };
        Ok(Self { value, text: text.into_owned() })
    }

    fn schema() -> Value {
        json!({"type": ["string", "object"]})
    }

    fn absent() -> Option<Self> {
        Some(Self::none())
    }
}

/// For a field that only some kinds of an object need.
pub fn required<T>(value: Option<T>, field: &str) -> Reading<T> {
    value.map_or_else(|| refuse(field, "is required"), Ok)
}

pub fn tool_result(
    json: Json,
    id: String,
    mut content: Lines,
    has_failed: bool,
) -> Reading<ChatMessage> {
    if has_failed {
        json.tally.make_room(content.bytes())?;
        content.prepend(FAILED);
    }
    let mut result = content.into_message("tool");
    insert(json.tally, &mut result.rest, "tool_call_id", id.into())?;
    Ok(result)
}

/// Adds a line to a message's reasoning.
pub fn add_reasoning(tally: &Tally, message: &mut ChatMessage, text: String) -> Reading<()> {
    match message.rest.get_mut("reasoning_content") {
        _ if text.is_empty() => {}
        Some(Value::String(earlier)) => add_line(earlier, &text),
        _ => insert(tally, &mut message.rest, "reasoning_content", text.into())?,
    }
    Ok(())
}

pub fn add_line(text: &mut String, line: &str) {
    text.extend([if text.is_empty() || line.is_empty() { "" } else { "\n" }, line]);
}
