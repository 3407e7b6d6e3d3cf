//! `/v1/messages`, `/v1/responses` and the routes that count tokens.

use serde_json::{Value, json};

use crate::support::replies::{CHAT, assert_sets_a_gate, gate_schema, with_tools};
use crate::support::templates::{PLAIN, THINKING};
use crate::support::{Copier, Server, assert_mentions, keys, merged};

const MESSAGES: &str = "/v1/messages";
const RESPONSES: &str = "/v1/responses";

fn thinker() -> Server {
    let budget = ["--reasoning-budget", "0", "--reasoning-budget-message", "hm"];
    Copier::new().serve(&[&["--chat-template", THINKING][..], &budget].concat())
}

/// A stream's events, each of which must be named after its type.
fn events(server: &Server, path: &str, body: &Value) -> Vec<Value> {
    let event = |frame: &str| {
        let (name, data) = frame.split_once("\ndata: ").unwrap_or_else(|| panic!("{frame}"));
        let data: Value = serde_json::from_str(data).unwrap();
        assert_eq!(name.strip_prefix("event: "), data["type"].as_str());
        data
    };
    server.stream(path, body).text.split_terminator("\n\n").map(event).collect()
}

fn types(events: &[Value]) -> String {
    let mut types: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
    types.dedup();
    types.join(" ").replace("response.", "").replace("content_block_", "")
}

fn joined(events: &[Value], pointer: &str) -> String {
    events.iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect()
}

#[test]
fn a_message_has_a_block_for_the_reasoning_and_one_for_the_call() {
    let (server, tools) = (thinker(), json!([{"name": "set", "input_schema": gate_schema()}]));
    let body = json!({
        "messages": [{"role": "user", "content": "go"}], "tools": tools,
        "tool_choice": {"type": "tool", "name": "set"},
    });
    let answer = server.post(MESSAGES, &body).json();
    assert_eq!(keys(&answer), "id type role content model stop_reason stop_sequence usage");
    assert_eq!(
        answer["content"][0],
        json!({"type": "thinking", "thinking": "hm", "signature": ""})
    );
    assert_eq!(keys(&answer["content"][1]), "type id name input");
    assert_eq!(answer["stop_reason"], "tool_use");

    let events = events(&server, MESSAGES, &body);
    let order = "message_start start delta stop start delta stop message_delta message_stop";
    assert_eq!(types(&events), order);
    assert_eq!(joined(&events, "/delta/thinking"), "hm");
    let input: Value = serde_json::from_str(&joined(&events, "/delta/partial_json")).unwrap();
    assert_eq!(input, answer["content"][1]["input"]);
}

#[test]
fn a_response_has_an_item_for_the_reasoning_and_one_for_the_call() {
    let tools = json!([{"type": "function", "name": "set", "parameters": gate_schema()}]);
    let choice = json!({"type": "function", "name": "set"});
    let (server, body) = (thinker(), json!({"input": "go", "tools": tools, "tool_choice": choice}));
    let output = server.post("/responses", &body).json()["output"].take();
    assert_eq!(output[0]["content"], json!([{"type": "reasoning_text", "text": "hm"}]));
    assert_sets_a_gate(&output[1]["arguments"]);

    let events = events(&server, RESPONSES, &body);
    let order = "created in_progress output_item.added content_part.added reasoning_text.delta \
        reasoning_text.done content_part.done output_item.done output_item.added \
        function_call_arguments.delta function_call_arguments.done output_item.done completed";
    assert_eq!(types(&events), order);
    assert_eq!(
        joined(&events, "/delta"),
        format!("hm{}", output[1]["arguments"].as_str().unwrap())
    );
    assert!(events.iter().enumerate().all(|(count, event)| event["sequence_number"] == count));
}

#[test]
fn one_conversation_counts_the_same_in_every_api() {
    let (schema, arguments) = (gate_schema(), json!({"state": "open"}));
    let call = json!({"id": "1", "function": {"name": "set", "arguments": arguments}});
    let mut chat = with_tools(&json!({"max_tokens": 1, "messages": [
        {"role": "system", "content": "be"},
        {"role": "user", "content": "go"},
        {"role": "assistant", "content": "so", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "done"},
    ]}));
    chat["tools"].as_array_mut().unwrap().pop();
    let messages = json!({
        "system": [{"type": "text", "text": "be"}],
        "tools": [{"name": "set", "input_schema": schema}],
        "messages": [
            {"role": "user", "content": "go"},
            {"role": "assistant", "content": [
                {"type": "text", "text": "so"},
                {"type": "tool_use", "id": "1", "name": "set", "input": arguments},
            ]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "done"}]},
        ],
    });
    let responses = json!({
        "instructions": "be",
        "tools": [{"type": "function", "name": "set", "parameters": schema}],
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "go"}]},
            {"type": "message", "role": "assistant", "content": "so"},
            {"type": "function_call", "call_id": "1", "name": "set", "arguments": arguments.to_string()},
            {"type": "function_call_output", "call_id": "1", "output": "done"},
        ],
    });
    let server = Copier::new().serve(&["--chat-template", PLAIN]);
    let count = json!({"input_tokens": server.post(CHAT, &chat).json()["usage"]["prompt_tokens"]});
    assert_eq!(server.post("/v1/messages/count_tokens", &messages).json(), count);
    let count = merged(&count, &json!({"object": "response.input_tokens"}));
    for prefix in ["", "/v1"] {
        for (route, body) in [("chat/completions", &chat), ("responses", &responses)] {
            assert_eq!(server.post(&format!("{prefix}/{route}/input_tokens"), body).json(), count);
        }
    }
}

#[test]
fn what_these_apis_cannot_do_here_is_refused_by_field() {
    let server = Copier::new().serve(&[]);
    let said = |content| json!({"messages": [{"role": "user", "content": content}]});
    let asked = |fields| merged(&json!({"input": "go"}), &fields);
    for (path, body, expected) in [
        (MESSAGES, json!({}), "'messages': is required"),
        (MESSAGES, said(json!([{"type": "image"}])), "'messages[0].content[0].type'"),
        (MESSAGES, merged(&said(json!("go")), &json!({"n": 2})), "'n'"),
        (RESPONSES, json!({}), "'input': is required"),
        (RESPONSES, json!({"input": [{"type": "input_image"}]}), "'input[0].type'"),
        (RESPONSES, asked(json!({"background": true})), "'background'"),
        (RESPONSES, asked(json!({"previous_response_id": "a"})), "'previous_response_id'"),
    ] {
        assert_mentions(&server.post(path, &body).refusal(), expected);
    }
}
