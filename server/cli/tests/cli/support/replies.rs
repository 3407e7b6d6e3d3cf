//! Chat answers, held to be the same streamed and not.

use serde_json::{Value, json};

use super::{Server, merged};

pub const CHAT: &str = "/v1/chat/completions";

/// The schema of a function's arguments, with few enough values that any model ends its call.
pub fn gate_schema() -> Value {
    json!({
        "type": "object", "required": ["state"], "properties": {"state": {"$ref": "#/$defs/state"}},
        "$defs": {"state": {"enum": ["open", "shut"]}},
    })
}

#[track_caller]
pub fn assert_sets_a_gate(arguments: &Value) {
    let parsed: Value = serde_json::from_str(arguments.as_str().unwrap()).unwrap();
    assert!([json!({"state": "open"}), json!({"state": "shut"})].contains(&parsed), "{parsed}");
}

/// A request that offers the functions `set` and `set.all`.
pub fn with_tools(fields: &Value) -> Value {
    let tool =
        |name| json!({"type": "function", "function": {"name": name, "parameters": gate_schema()}});
    let messages = json!([{"role": "user", "content": "go"}]);
    let tools = [tool("set"), tool("set.all")];
    merged(&json!({"messages": messages, "tools": tools, "max_tokens": 400}), fields)
}

/// An answer's `content`, `reasoning`, `calls` (each a name and its arguments) and `finish`.
#[track_caller]
pub fn reply(server: &Server, body: &Value) -> Value {
    let choice = &server.post(CHAT, body).json()["choices"][0];
    let whole = assemble([(&choice["message"], &choice["finish_reason"])]);
    let frames = server.stream(CHAT, body).frames();
    let choices = frames.iter().map(|frame| &frame["choices"][0]);
    assert_eq!(assemble(choices.map(|choice| (&choice["delta"], &choice["finish_reason"]))), whole);
    whole
}

fn assemble<'a>(deltas: impl IntoIterator<Item = (&'a Value, &'a Value)>) -> Value {
    let text = |value: &'a Value| value.as_str().unwrap_or_default();
    let (mut content, mut reasoning, mut finish) = (String::new(), String::new(), "");
    let mut calls: Vec<(&str, String)> = Vec::new();
    for (delta, reason) in deltas {
        content += text(&delta["content"]);
        reasoning += text(&delta["reasoning_content"]);
        finish = text(reason);
        for call in delta["tool_calls"].as_array().into_iter().flatten() {
            if call["id"].is_string() {
                assert_eq!(call["type"], "function");
                calls.push((text(&call["function"]["name"]), String::new()));
            }
            let index = call["index"].as_u64().map_or(calls.len() - 1, |index| index as usize);
            calls[index].1 += text(&call["function"]["arguments"]);
        }
    }
    json!({"content": content, "reasoning": reasoning, "calls": calls, "finish": finish})
}

pub fn each(items: &Value, pointer: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item.pointer(pointer).unwrap().clone()).collect()
}
