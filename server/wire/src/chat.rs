use std::str::FromStr;

use serde::Serialize;
use serde_json::{Value, json};

use crate::{EarlierCall, FieldError, Fields, Object, Tool, ToolChoice};

/// What a chat request says besides how to sample.
#[derive(Clone, Debug, PartialEq)]
pub struct ChatRequest {
    pub messages: Vec<ChatMessage>,
    /// The start of the answer: a trailing assistant message, which `messages` leaves out.
    pub prefill: Option<ChatMessage>,
    /// Whether the prefill's reasoning is over, even if it has no content yet.
    pub continues_content: bool,
    pub add_generation_prompt: bool,
    /// Further variables for the template.
    pub template_arguments: Object,
    pub tools: Vec<Tool>,
    pub tool_choice: ToolChoice,
    pub parallel_tool_calls: Option<bool>,
    /// Whether calls are taken out of the answer's text.
    pub parse_tool_calls: bool,
    pub reasoning_format: Option<ReasoningFormat>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ChatMessage {
    pub role: String,
    pub content: String,
    /// Templates differ in how they want these.
    #[serde(skip)]
    pub tool_calls: Vec<EarlierCall>,
    /// `name`, `tool_call_id` and the like, which some templates read.
    #[serde(flatten)]
    pub rest: Object,
}

/// Where a model's reasoning goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReasoningFormat {
    /// It stays in `content`.
    None,
    /// It moves to `reasoning_content`.
    Deepseek,
}

const ASSISTANT: &str = "assistant";
const DEFAULT_TOP_LOGPROBS: i32 = 20;

impl ChatRequest {
    /// Without `prefills`, a final assistant message is continued only if the request says so.
    pub fn parse(fields: Fields, prefills: bool) -> Result<Self, FieldError> {
        fields.get("messages").ok_or_else(|| FieldError::new("messages", "is required"))?;
        let mut messages = fields.each("messages", ChatMessage::parse)?;

        let add_generation_prompt = fields.boolean("add_generation_prompt")?.unwrap_or(true);
        let continued = continued_part(fields)?;
        let is_asked = continued.is_some();
        let mut prefill = messages.pop_if(|last| {
            (prefills || is_asked) && last.role == ASSISTANT && last.tool_calls.is_empty()
        });
        if prefill.is_some() && messages.last().is_some_and(|last| last.role == ASSISTANT) {
            return Err(FieldError::new("messages", "may end with one assistant message, not two"));
        }
        if is_asked && (add_generation_prompt || prefill.is_none()) {
            let problem = "needs a final assistant message, and add_generation_prompt set to false";
            return Err(FieldError::new("continue_final_message", problem));
        }
        if let (Some(last), Some("reasoning_content")) = (&mut prefill, continued) {
            last.content.clear();
        }
        let tools = Tool::parse_all(fields)?;
        let tool_choice = ToolChoice::parse(fields, &tools)?;
        if tools.iter().any(|tool| tool_choice.allows(&tool.name)) && has_grammar(fields) {
            return Err(FieldError::new("tools", "cannot be combined with grammar"));
        }
        if tool_choice.demands_a_call() && prefill.iter().any(|last| !last.content.is_empty()) {
            let problem = "cannot demand a call of an answer that a final assistant message began";
            return Err(FieldError::new("tool_choice", problem));
        }
        let format = fields.string("reasoning_format")?.map(str::parse).transpose();
        Ok(Self {
            messages,
            add_generation_prompt: add_generation_prompt || prefill.is_some(),
            prefill,
            continues_content: continued == Some("content"),
            template_arguments: template_arguments(fields)?,
            tools,
            tool_choice,
            parallel_tool_calls: fields.boolean("parallel_tool_calls")?,
            parse_tool_calls: fields.boolean("parse_tool_calls")?.unwrap_or(true),
            reasoning_format: format.map_err(|why| FieldError::new("reasoning_format", why))?,
        })
    }

    /// Whether a stream leaves out the message that the client asked to continue.
    pub fn hides_prefill(fields: Fields) -> Result<bool, FieldError> {
        Ok(fields.boolean("echo")? != Some(true) && continued_part(fields)?.is_some())
    }

    /// Respells the chat route's own `response_format` and `logprobs` as the native fields.
    pub fn respell_as_native(body: &mut Object) -> Result<(), FieldError> {
        let fields = Fields(body);
        let schema = response_schema(fields)?;
        let wanted = fields.boolean("logprobs")?.unwrap_or(false);
        let alternatives = fields.integer(&["top_logprobs"], 0..=i32::MAX)?;
        if alternatives.is_some() && !wanted {
            return Err(FieldError::new("top_logprobs", "needs logprobs set to true"));
        }
        if schema.is_some() && has_grammar(fields) {
            return Err(FieldError::new("response_format", "cannot be combined with grammar"));
        }

        for read in ["echo", "logprobs", "tools", "tool_choice"] {
            body.remove(read);
        }
        if wanted {
            body.insert("n_probs".into(), alternatives.unwrap_or(DEFAULT_TOP_LOGPROBS).into());
        }
        if let Some(schema) = schema {
            body.remove("grammar");
            body.insert("json_schema".into(), schema);
        }
        Ok(())
    }
}

/// What `continue_final_message` names; `true` leaves it to the message, and is the empty name.
fn continued_part(fields: Fields<'_>) -> Result<Option<&str>, FieldError> {
    const NAME: &str = "continue_final_message";
    match fields.get(NAME) {
        None | Some(Value::Bool(false)) => Ok(None),
        Some(Value::Bool(true)) => Ok(Some("")),
        Some(Value::String(part)) if part == "content" || part == "reasoning_content" => {
            Ok(Some(part))
        }
        Some(_) => {
            Err(FieldError::new(NAME, r#"must be a boolean, "content" or "reasoning_content""#))
        }
    }
}

fn has_grammar(fields: Fields) -> bool {
    fields.get("grammar").is_some_and(|grammar| grammar != "")
}

fn template_arguments(fields: Fields) -> Result<Object, FieldError> {
    let mut arguments =
        fields.object("chat_template_kwargs")?.map(|given| given.0.clone()).unwrap_or_default();
    Fields(&arguments).boolean("enable_thinking").map_err(|e| e.within("chat_template_kwargs"))?;
    match fields.string("reasoning_effort")? {
        Some("none") => arguments.insert("enable_thinking".into(), false.into()),
        Some(effort) => arguments.insert("reasoning_effort".into(), effort.into()),
        None => None,
    };
    Ok(arguments)
}

fn response_schema(fields: Fields) -> Result<Option<Value>, FieldError> {
    const NAME: &str = "response_format";
    let Some(format) = fields.object(NAME)? else { return Ok(None) };
    let within = |error: FieldError| error.within(NAME);
    let any_object = || json!({"type": "object"});
    match format.string("type").map_err(within)? {
        None | Some("text") => Ok(None),
        Some("json_object") => {
            let schema = format.get("schema").filter(|schema| **schema != json!({}));
            Ok(Some(schema.cloned().unwrap_or_else(any_object)))
        }
        Some("json_schema") => {
            let wrapper = format.object("json_schema").map_err(within)?;
            let schema = wrapper.and_then(|wrapper| wrapper.get("schema")).cloned();
            let missing = || within(FieldError::new("json_schema.schema", "is required"));
            schema.map(Some).ok_or_else(missing)
        }
        Some(other) => {
            let problem = format!("must be text, json_object or json_schema, but is {other:?}");
            Err(within(FieldError::new("type", problem)))
        }
    }
}

impl ChatMessage {
    pub fn new(role: &str, content: String) -> Self {
        Self { role: role.into(), content, tool_calls: Vec::new(), rest: Object::new() }
    }

    pub fn reasoning(&self) -> &str {
        self.rest.get("reasoning_content").and_then(Value::as_str).unwrap_or_default()
    }

    fn parse(fields: Fields) -> Result<Self, FieldError> {
        let role = match fields.required_string("role")? {
            // OpenAI's newer name for it, which templates do not know.
            "developer" => "system",
            role => role,
        };
        let tool_calls = fields.each("tool_calls", EarlierCall::parse)?;
        if tool_calls.is_empty() && !fields.0.contains_key("content") {
            return Err(FieldError::new("content", "is required"));
        }
        fields.string("reasoning_content")?;
        let mut rest = fields.0.clone();
        rest.retain(|key, value| {
            !value.is_null() && !["role", "content", "tool_calls"].contains(&key.as_str())
        });
        Ok(Self {
            role: role.into(),
            content: fields.text("content", &["text"])?,
            tool_calls,
            rest,
        })
    }
}

impl ReasoningFormat {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Deepseek => "deepseek",
        }
    }
}

impl FromStr for ReasoningFormat {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "none" => Ok(Self::None),
            "auto" | "deepseek" | "deepseek-legacy" => Ok(Self::Deepseek),
            _ => Err(format!("must be none, auto, deepseek or deepseek-legacy, but is {name:?}")),
        }
    }
}
