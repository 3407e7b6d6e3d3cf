//! The messages and tools of a request, as a template is given them.

use penstock_wire::{ChatMessage, ChatRequest, EarlierCall, Tool};
use serde_json::{Value, json};

const COPIES: usize = 4;
/// For the JSON objects around a message, or half of those around a call or a tool.
const OBJECT_BYTES: usize = 1024;

pub fn tool(tool: &Tool) -> Value {
    let Tool { name, description, parameters, .. } = tool;
    let function = json!({"name": name, "description": description, "parameters": parameters});
    json!({"type": "function", "function": function})
}

/// The most memory that putting a request in order, and into a template's form, takes.
pub fn cost(request: &ChatRequest) -> usize {
    let calls = request.messages.iter().map(|message| message.tool_calls.len()).sum::<usize>();
    let objects = request.messages.len() + 2 * (calls + request.tools.len());
    COPIES * request.bytes + objects * OBJECT_BYTES
}

/// Moves a message's reasoning, if it has any, to the start of its content.
pub fn with_thinking_part(mut message: Value) -> Value {
    if let Some(thought) = message["reasoning_content"].as_str().filter(|it| !it.is_empty()) {
        message["content"] = json!([
            {"type": "thinking", "thinking": thought},
            {"type": "text", "text": message["content"]},
        ]);
    }
    message
}

/// For a template that shows calls and their results itself.
pub fn native(messages: &[ChatMessage], takes_objects: bool) -> Vec<Value> {
    let call = |EarlierCall { id, name, arguments, .. }: &EarlierCall| {
        let arguments =
            if takes_objects { arguments.clone() } else { arguments.to_string().into() };
        json!({"type": "function", "function": {"name": name, "arguments": arguments}, "id": id})
    };
    let message = |message: &ChatMessage| {
        let mut value = json!(message);
        if !message.tool_calls.is_empty() {
            value["tool_calls"] = message.tool_calls.iter().map(call).collect();
        }
        value
    };
    messages.iter().map(message).collect()
}

/// For any other template: tools, calls and results become text in the tagged syntax.
pub fn as_text(messages: &[ChatMessage], tools: &[Tool], has_system_role: bool) -> Vec<Value> {
    let mut turns: Vec<ChatMessage> = Vec::new();
    let mut follows_result = false;
    for message in messages {
        let mut turn = message.clone();
        for EarlierCall { name, arguments, .. } in &message.tool_calls {
            let call = format!(r#"{{"name": {}, "arguments": {arguments}}}"#, json!(name));
            add_line(&mut turn.content, &format!("<tool_call>\n{call}\n</tool_call>"));
        }
        let is_result = message.role == "tool";
        if is_result {
            let result = format!("<tool_response>\n{}\n</tool_response>", message.content);
            turn = ChatMessage::new("user", result);
        }
        match turns.last_mut() {
            // Many templates insist that the roles alternate.
            Some(last) if follows_result && turn.role == "user" => {
                add_line(&mut last.content, &turn.content);
            }
            _ => turns.push(turn),
        }
        follows_result = is_result;
    }
    if !tools.is_empty() {
        let role = if has_system_role { "system" } else { "user" };
        match turns.iter_mut().find(|turn| turn.role == role) {
            Some(turn) => turn.content = format!("{}\n\n{}", instructions(tools), turn.content),
            None => turns.insert(0, ChatMessage::new(role, instructions(tools))),
        }
    }
    turns.iter().map(|turn| json!(turn)).collect()
}

fn add_line(text: &mut String, line: &str) {
    if !text.is_empty() {
        text.push('\n');
    }
    text.push_str(line);
}

fn instructions(tools: &[Tool]) -> String {
    let listed: Vec<_> = tools.iter().map(|each| tool(each)["function"].to_string()).collect();
    // Small models copy a placeholder word for word, so the example has a real name.
    let call = format!(r#"{{"name": "{}", "arguments": {{...}}}}"#, tools[0].name);
    format!(
        "You can call these functions:\n{}\n\n\
         To call a function, reply with its name and arguments in this form:\n\
         <tool_call>\n{call}\n</tool_call>\n\
         If no function is needed, reply in plain text.",
        listed.join("\n")
    )
}
