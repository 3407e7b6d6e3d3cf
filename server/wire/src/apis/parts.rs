//! The parts that the conversation APIs have in common.

use serde_json::{Value, json};

use crate::read::{
    Json, Kind, Object, Read, ReadError, Reading, any_of, insert, object, refuse, unimplemented,
    words,
};
use crate::request::{ChatMessage, EarlierCall, Tool, ToolChoice};

const MAX_NAME_BYTES: usize = 256;
pub const ASSISTANT: &str = "assistant";

words! {
    pub enum FunctionKind { Function = "function", }
    else unimplemented
}

words! {
    pub enum PlainKind { Text = "text", }
    else unimplemented
}

words! {
    pub enum ChoiceWord { Auto = "auto", None = "none", Required = "required", }
    else |_, _| "must be auto, none, required or a function".into()
}

object! {
    #[expect(dead_code, reason = "the type is only checked")]
    struct Part<K> {
        kind as "type": K,
        text: String,
    }
}

/// A string, or an array of parts whose type is one of `K`, a line each.
pub struct Text<K>(pub String, std::marker::PhantomData<K>);

impl<K: Read> Read for Text<K> {
    fn read(json: Json) -> Reading<Self> {
        let text = match json.kind() {
            Kind::String => String::read(json)?,
            Kind::Array => {
                let parts = Vec::<Part<K>>::read(json)?;
                json.tally.charge(parts.iter().map(|part| part.text.len() + 17).sum())?;
                parts.iter().map(|part| &*part.text).collect::<Vec<_>>().join("\n")
            }
            _ => return json.wrong_type("a string or an array"),
        };
        Ok(Self(text, std::marker::PhantomData))
    }

    fn schema() -> Value {
        any_of([String::schema(), Vec::<Part<K>>::schema()])
    }
}

impl<K> Text<K> {
    pub fn or_empty(text: Option<Self>) -> String {
        text.map(|text| text.0).unwrap_or_default()
    }
}

pub struct ToolName(pub String);

impl Read for ToolName {
    fn read(json: Json) -> Reading<Self> {
        let name = String::read(json)?;
        let needs_escape = |letter: char| letter.is_control() || matches!(letter, '"' | '\\');
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(needs_escape) {
            let problem = format!(
                "must have 1 to {MAX_NAME_BYTES} bytes, and no quote, backslash or control character"
            );
            return refuse("", problem);
        }
        Ok(Self(name))
    }

    fn schema() -> Value {
        String::schema()
    }
}

/// The JSON schema of a tool's arguments.
pub struct Parameters(Object);

impl Read for Parameters {
    fn read(json: Json) -> Reading<Self> {
        let schema = Object::read(json)?;
        if schema.get("type").is_some_and(|kind| !kind.is_null() && kind != "object") {
            return refuse("", "must be the schema of an object");
        }
        Ok(Self(schema))
    }

    fn schema() -> Value {
        Object::schema()
    }
}

pub fn tool(
    ToolName(name): ToolName,
    description: Option<String>,
    parameters: Option<Parameters>,
    strict: bool,
) -> Tool {
    let parameters = parameters.map(|schema| schema.0).unwrap_or_default();
    Tool { name, description: description.unwrap_or_default(), parameters, strict }
}

/// A call's arguments, as JSON or as a string that holds JSON. A model may have written anything.
pub struct Arguments {
    value: Value,
    text: String,
}

impl Arguments {
    pub fn of_call(self, id: String, name: String) -> EarlierCall {
        EarlierCall { id, name, arguments: self.value, text: self.text }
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
        let value = match (Json { text: &text, ..json }).opaque() {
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

pub fn tool_result(json: Json, id: String, content: String) -> Reading<ChatMessage> {
    let mut result = ChatMessage::new("tool", content);
    insert(json.tally, &mut result.rest, "tool_call_id", id.into())?;
    Ok(result)
}

impl From<ChoiceWord> for ToolChoice {
    fn from(word: ChoiceWord) -> Self {
        match word {
            ChoiceWord::Auto => Self::Auto,
            ChoiceWord::None => Self::None,
            ChoiceWord::Required => Self::Required,
        }
    }
}
