//! The messages and tools of a request, as a template is given them.

use penstock_policy::{harmony, numerals};
use penstock_wire::{ChatMessage, ChatRequest, EarlierCall, Tool};
use serde_json::{Value, json};

use crate::probe::{Given, NativeCalls};
use crate::rules::{RESULTS, Rules, Shape};
use crate::spelling;
use crate::syntax::{Arguments, CallSyntax};
use crate::verbatim::Verbatim;

pub const REASONING: &str = "reasoning_content";
pub const RESULT_TAG: &str = "<tool_response>";
const COPIES: usize = 4;
/// For the JSON objects around a message, or half of those around a call or a tool.
const OBJECT_BYTES: usize = 1024;

/// Where a template reads an earlier message's reasoning.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReasoningPlace {
    Field(&'static str),
    /// At the start of the content, as Magistral's does.
    Part,
}

impl ReasoningPlace {
    pub const ALL: [Self; 4] =
        [Self::Field(REASONING), Self::Field("thinking"), Self::Field("reasoning"), Self::Part];

    /// The message, with its reasoning moved here.
    pub fn given(self, mut message: Value) -> Value {
        if self == Self::Field(REASONING) || message[REASONING].as_str().is_none_or(str::is_empty) {
            return message;
        }
        let thought = message.as_object_mut().and_then(|fields| fields.shift_remove(REASONING));
        match self {
            Self::Field(name) => message[name] = thought.into(),
            Self::Part => {
                message["content"] = json!([
                    {"type": "thinking", "thinking": thought},
                    {"type": "text", "text": message["content"]},
                ]);
            }
        }
        message
    }
}

pub fn tool(tool: &Tool) -> Value {
    let Tool { name, description, parameters, .. } = tool;
    let function = json!({"name": name, "description": description, "parameters": parameters});
    json!({"type": "function", "function": function})
}

/// The most memory that fitting a request, and putting it into a template's form, takes. A message
/// may gain another, and a call a message and a result.
pub fn cost(request: &ChatRequest) -> usize {
    let calls = || request.messages.iter().flat_map(|message| &message.tool_calls);
    let objects = 2 * (request.messages.len() + request.tools.len()) + 5 * calls().count();
    let stand_ins: usize = calls().map(|call| Verbatim::cost(&call.text)).sum();
    let boundaries: usize = request.messages.iter().map(|message| message.boundaries.len()).sum();
    // With pictures, the messages are marked first, and each part becomes an object.
    let copies = COPIES + 2 * usize::from(boundaries > 0);
    copies * request.bytes + (objects + 3 * boundaries) * OBJECT_BYTES + stand_ins
}

pub fn values(messages: Vec<ChatMessage>, rules: &Rules, verbatim: &mut Verbatim) -> Vec<Value> {
    let mut values = Vec::with_capacity(messages.len());
    let is_answer = |it: &ChatMessage| it.role == "assistant" && it.tool_calls.is_empty();
    let last_answer = messages.iter().rposition(is_answer);
    for (index, mut message) in messages.into_iter().enumerate() {
        if rules.compares_questions && message.role == "user" {
            message.rest.insert("index".into(), values.len().into());
        }
        let mut calls = std::mem::take(&mut message.tool_calls);
        let (Some(native), Some(first)) = (rules.native, calls.first_mut()) else {
            values.push(json!(message));
            continue;
        };
        let syntax = native.syntax;
        if let Given::Content(spelling) = native.given {
            let calls = calls.iter().map(|call| (&*call.name, &*call.text));
            let gap = if message.content.ends_with(syntax.gap) { "" } else { syntax.gap };
            append(&mut message.content, gap, &spelling::calls(syntax, spelling, calls));
            values.push(json!(message));
            continue;
        }
        // Where text is a message of its own, the template shows it only in place of reasoning.
        let is_shown = rules.takes(Shape::TextBesideCalls)
            || syntax.is_message && message.reasoning().is_empty() && last_answer < Some(index);
        if !message.content.is_empty() && !is_shown {
            let mut text = std::mem::take(&mut message.content);
            if syntax.is_message {
                text = [harmony::ROLE, harmony::COMMENTARY, &text, harmony::END].concat();
            }
            if let Some(markup) = syntax.markers.first() {
                first.name = verbatim.name_after(text + syntax.gap, markup, &first.name);
            } else {
                // A call that has no markup counts only at the start of a turn.
                values.push(json!({"role": message.role, "content": text}));
            }
        }
        let mut value = json!(message);
        value["tool_calls"] = calls.into_iter().map(|it| call(it, native, verbatim)).collect();
        values.push(value);
    }
    values
}

/// Moves results, and the answer that follows them, into the message that made the calls.
pub fn nested(messages: Vec<Value>) -> Vec<Value> {
    let mut turns = Vec::<Value>::with_capacity(messages.len());
    for mut message in messages {
        let is_open = |last: &&mut Value| last["tool_calls"].is_array() && last["content"] == "";
        let is_answer = message["role"] == "assistant" && message["tool_calls"].is_null();
        match turns.last_mut().filter(is_open) {
            Some(caller) if message["role"] == "tool" => {
                let result = json!({"name": message["name"], "response": message["content"]});
                match &mut caller[RESULTS] {
                    Value::Array(results) => results.push(result),
                    none => *none = json!([result]),
                }
            }
            Some(caller) if is_answer => caller["content"] = message["content"].take(),
            _ => turns.push(message),
        }
    }
    turns
}

fn call(call: EarlierCall, native: NativeCalls, verbatim: &mut Verbatim) -> Value {
    let EarlierCall { id, name, arguments, text, .. } = call;
    let mut value = json!({"type": "function", "function": {"name": name}, "id": id});
    value["function"]["arguments"] = match arguments {
        _ if native.given == Given::Text => text.into(),
        Value::Object(_) => verbatim.numbers(&text).unwrap_or(arguments),
        _ if native.syntax.arguments != Arguments::Json => json!({"arguments": text}),
        _ => verbatim.arguments(text),
    };
    value
}

/// For a template that shows no calls: they and their results become text in the tagged syntax.
pub fn as_text(messages: Vec<ChatMessage>) -> Vec<ChatMessage> {
    let mut turns: Vec<ChatMessage> = Vec::new();
    let mut follows_result = false;
    for mut turn in messages {
        for EarlierCall { name, text, .. } in std::mem::take(&mut turn.tool_calls) {
            let call = format!(r#"{{"name": {}, "arguments": {text}}}"#, json!(name));
            append(&mut turn.content, "\n", &format!("<tool_call>\n{call}\n</tool_call>"));
        }
        let is_result = turn.role == "tool";
        if is_result {
            turn = ChatMessage::new("user", result_as_text(&turn.content));
        }
        match turns.last_mut() {
            Some(last) if follows_result && turn.role == "user" => {
                append(&mut last.content, "\n", &turn.content);
            }
            _ => turns.push(turn),
        }
        follows_result = is_result;
    }
    turns
}

pub fn result_as_text(result: &str) -> String {
    format!("{RESULT_TAG}\n{result}\n</tool_response>")
}

/// The separator stands only between two texts.
pub fn append(text: &mut String, separator: &str, more: &str) {
    if !text.is_empty() && !more.is_empty() {
        text.push_str(separator);
    }
    text.push_str(more);
}

/// What tells a model of its tools, if its template does not.
pub fn instructions(tools: &[Tool], syntax: &CallSyntax) -> String {
    let listed: Vec<_> =
        tools.iter().map(|each| numerals::written(&tool(each)["function"])).collect();
    // Small models copy a placeholder word for word, so the example has a real name.
    let example = |it| spelling::calls(syntax, it, [(&*tools[0].name, "{...}")]);
    let call = syntax.spelling.as_ref().map(example).unwrap_or_default();
    format!(
        "You can call these functions:\n{}\n\n\
         To call a function, reply with its name and arguments in this form:\n\
         {call}\n\
         If no function is needed, reply in plain text.",
        listed.join("\n")
    )
}
