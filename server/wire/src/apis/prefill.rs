//! Whether a conversation's final assistant message is the start of the answer.

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::parts::{ASSISTANT, add_line, add_reasoning};
use crate::read::{Fields, Json, Kind, Read, Reading, any_of, refuse};
use crate::request::ChatMessage;

/// What `continue_final_message` names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Continued {
    Nothing,
    /// Whichever part the message ends with.
    Message,
    Content,
    Reasoning,
}

/// Whether the text can be the start of a JSON answer. Markup at its start may be reasoning.
pub fn may_begin_json(text: &str) -> bool {
    let text = text.trim();
    match serde_json::from_str::<IgnoredAny>(text) {
        Ok(_) => text.ends_with(|last: char| last.is_ascii_digit()),
        Err(error) => error.is_eof() || text.starts_with('<') || text.starts_with("[THINK]"),
    }
}

/// Several final assistant messages are one answer.
pub fn take(
    messages: &mut Vec<ChatMessage>,
    continued: Continued,
    prefills: bool,
    add_generation_prompt: bool,
    fields: &Fields,
) -> Reading<Option<ChatMessage>> {
    let is_asked = continued != Continued::Nothing;
    let is_begun = |last: &&ChatMessage| {
        (prefills || is_asked) && last.role == ASSISTANT && last.tool_calls.is_empty()
    };
    let start = messages.len() - messages.iter().rev().take_while(is_begun).count();
    let picture = messages[start..].iter().flat_map(ChatMessage::pictures).next();
    if let Some((index, pictures)) = picture.zip(fields.pictures) {
        let problem = "a final assistant message begins the answer, so it cannot have a picture";
        return refuse(&pictures.field(index), problem);
    }
    let mut parts = messages.drain(start..);
    let mut prefill = parts.next();
    for part in parts {
        let whole = prefill.as_mut().expect("the first part made it");
        fields.tally.charge(3 * (part.content.len() + part.reasoning().len()))?;
        add_line(&mut whole.content, &part.content);
        add_reasoning(fields.tally, whole, part.reasoning().into())?;
    }
    if is_asked && (add_generation_prompt || prefill.is_none()) {
        let problem = "needs a final assistant message, and add_generation_prompt set to false";
        return refuse("continue_final_message", problem);
    }
    if let (Some(last), Continued::Reasoning) = (&mut prefill, continued) {
        last.content.clear();
    }
    Ok(prefill)
}

impl Read for Continued {
    fn read(json: Json) -> Reading<Self> {
        match (json.kind(), json.text) {
            (Kind::Boolean, "true") => Ok(Self::Message),
            (Kind::Boolean, _) => Ok(Self::Nothing),
            (Kind::String, _) if json.string()? == "content" => Ok(Self::Content),
            (Kind::String, _) if json.string()? == "reasoning_content" => Ok(Self::Reasoning),
            _ => refuse("", r#"must be a boolean, "content" or "reasoning_content""#),
        }
    }

    fn schema() -> Value {
        any_of([bool::schema(), json!({"enum": ["content", "reasoning_content"]})])
    }

    fn absent() -> Option<Self> {
        Some(Self::Nothing)
    }
}
