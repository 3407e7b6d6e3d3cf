//! The functions that a chat request offers, and the calls that its messages hold.

use serde_json::{Value, json};

use crate::{FieldError, Fields, Object};

const MAX_TOOLS: usize = 1024;
const MAX_NAME_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// The JSON schema of its arguments.
    pub parameters: Object,
    /// Whether to refuse a schema that cannot be enforced in full.
    pub strict: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ToolChoice {
    Auto,
    None,
    Required,
    Named(String),
}

/// A call that an assistant message made.
#[derive(Clone, Debug, PartialEq)]
pub struct EarlierCall {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

impl Tool {
    pub(crate) fn parse_all(fields: Fields) -> Result<Vec<Self>, FieldError> {
        let tools = fields.each("tools", |tool| function(tool, Self::parse))?;
        if tools.len() > MAX_TOOLS {
            return Err(FieldError::new("tools", format!("may have {MAX_TOOLS} entries at most")));
        }
        for (index, Self { name, .. }) in tools.iter().enumerate() {
            if tools[..index].iter().any(|earlier| earlier.name == *name) {
                return Err(FieldError::new("tools", format!("has two functions named {name:?}")));
            }
        }
        Ok(tools)
    }

    fn parse(function: Fields) -> Result<Self, FieldError> {
        let name = function.required_string("name")?;
        let needs_escape = |letter: char| letter.is_control() || matches!(letter, '"' | '\\');
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || name.contains(needs_escape) {
            let problem = format!(
                "must have 1 to {MAX_NAME_BYTES} bytes, and no quote, backslash or control character"
            );
            return Err(FieldError::new("name", problem));
        }
        let parameters = function.object("parameters")?;
        if parameters.and_then(|schema| schema.get("type")).is_some_and(|kind| kind != "object") {
            return Err(FieldError::new("parameters", "must be the schema of an object"));
        }
        Ok(Self {
            name: name.into(),
            description: function.string("description")?.unwrap_or_default().into(),
            parameters: parameters.map(|schema| schema.0.clone()).unwrap_or_default(),
            strict: function.boolean("strict")?.unwrap_or(false),
        })
    }
}

impl ToolChoice {
    pub(crate) fn parse(fields: Fields, tools: &[Tool]) -> Result<Self, FieldError> {
        const NAME: &str = "tool_choice";
        let choice = match fields.get(NAME) {
            None => Self::Auto,
            Some(word) if word == "auto" => Self::Auto,
            Some(word) if word == "none" => Self::None,
            Some(word) if word == "required" => Self::Required,
            Some(Value::Object(choice)) => function(Fields(choice), |f| f.required_string("name"))
                .map(|name| Self::Named(name.into()))
                .map_err(|error| error.within(NAME))?,
            Some(_) => {
                return Err(FieldError::new(NAME, "must be auto, none, required or a function"));
            }
        };
        match &choice {
            Self::Required if tools.is_empty() => {
                Err(FieldError::new(NAME, "asks for a call, but there are no tools"))
            }
            Self::Named(name) if tools.iter().all(|tool| tool.name != *name) => {
                Err(FieldError::new(NAME, format!("names {name:?}, which is not among the tools")))
            }
            _ => Ok(choice),
        }
    }

    pub fn allows(&self, function: &str) -> bool {
        match self {
            Self::Auto | Self::Required => true,
            Self::None => false,
            Self::Named(name) => name == function,
        }
    }

    pub fn demands_a_call(&self) -> bool {
        matches!(self, Self::Required | Self::Named(_))
    }
}

impl EarlierCall {
    pub(crate) fn parse(call: Fields) -> Result<Self, FieldError> {
        let id = call.string("id")?.unwrap_or_default();
        function(call, |function| {
            let arguments = match function.get("arguments") {
                Some(Value::String(text)) if !text.trim().is_empty() => serde_json::from_str(text)
                    .map_err(|cause| {
                        FieldError::new("arguments", format!("is not JSON: {cause}"))
                    })?,
                None | Some(Value::String(_)) => json!({}),
                Some(parsed) => parsed.clone(),
            };
            Ok(Self { id: id.into(), name: function.required_string("name")?.into(), arguments })
        })
    }
}

/// Reads the inner object of `{"type": "function", "function": {...}}`.
fn function<'a, T>(
    outer: Fields<'a>,
    read: impl FnOnce(Fields<'a>) -> Result<T, FieldError>,
) -> Result<T, FieldError> {
    if let Some(kind) = outer.string("type")?.filter(|kind| *kind != "function") {
        return Err(FieldError::unimplemented_type(kind, "function"));
    }
    outer.nested("function", read)?.ok_or_else(|| FieldError::new("function", "is required"))
}
