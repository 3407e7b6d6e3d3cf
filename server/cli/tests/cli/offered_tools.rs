//! The tools that agents offer, and the calls that they demand.

use serde_json::{Value, json};

use crate::histories::{TELLING, prompt, server, user};
use crate::support::replies::{CHAT, gate_schema};
use crate::support::{Copier, Server, assert_mentions, merged};

const MESSAGES: &str = "/v1/messages";
const RESPONSES: &str = "/v1/responses";

fn function(name: &str) -> Value {
    json!({"type": "function", "name": name, "parameters": gate_schema()})
}

/// The names of the tools that the template is given.
fn offered(server: &Server, path: &str, tools: &Value) -> Vec<String> {
    let body = json!({"messages": [user("go")], "input": "go", "tools": tools});
    let prompt = prompt(server, path, &body);
    let tools: Vec<Value> =
        serde_json::from_str(prompt.split("user:go").next().unwrap()).unwrap_or_default();
    tools.iter().map(|tool| tool["function"]["name"].as_str().unwrap().into()).collect()
}

#[test]
fn tools_that_cannot_run_here_are_skipped_and_a_repeated_one_counts_once() {
    let server = server();
    let hosted = [
        json!({"type": "web_search"}),
        json!({"type": "web_search_20250305", "name": "web_search"}),
        json!({"type": "mcp", "server_label": "a"}),
    ];
    let odd =
        [json!([]), json!({"type": "array"}), json!({"type": ["object", "null"]}), json!(true)];
    let odd = odd
        .iter()
        .enumerate()
        .map(|(index, schema)| json!({"name": format!("f{index}"), "parameters": schema}));
    let wrapped = json!({"type": "function", "function": function("set")});
    let tools: Value =
        hosted.iter().cloned().chain([function("set"), wrapped]).chain(odd).collect();
    for path in [CHAT, MESSAGES, RESPONSES] {
        assert_eq!(offered(&server, path, &tools), ["set", "f0", "f1", "f2", "f3"]);
        assert!(offered(&server, path, &json!(hosted)).is_empty());
        let body =
            json!({"messages": [user("go")], "input": "go", "max_tokens": 1, "tools": tools});
        server.post(path, &merged(&body, &json!({"tool_choice": "required"}))).json();
        for choice in [json!({"type": "web_search"}), json!({"type": "tool", "name": "web_search"})]
        {
            let refusal =
                server.post(path, &merged(&body, &json!({"tool_choice": choice}))).refusal();
            assert_mentions(&refusal, r#"'tool_choice': names "web_search", which is not among"#);
        }
    }
}

#[test]
fn a_function_in_a_group_is_called_and_comes_back_with_its_group() {
    let server = server();
    let group = |name, tools| json!({"type": "namespace", "name": name, "description": "d", "tools": tools});
    let tools = json!([group("mill", [function("set"), function("open")]), function("set")]);
    assert_eq!(offered(&server, RESPONSES, &tools), ["mill.set", "open", "set"]);

    let one = |name, group: Value| json!({"type": "function", "name": name, "namespace": group});
    let only = |tool| json!({"type": "allowed_tools", "mode": "required", "tools": [tool]});
    for (choice, name, group) in [
        (one("set", "mill".into()), "set", json!("mill")),
        (one("set", Value::Null), "set", Value::Null),
        (one("open", Value::Null), "open", json!("mill")),
        (only(one("set", "mill".into())), "set", json!("mill")),
        (only(one("set", Value::Null)), "set", Value::Null),
    ] {
        let body = json!({"input": "go", "tools": tools, "tool_choice": choice, "parallel_tool_calls": false});
        let made = server.post(RESPONSES, &body).json()["output"][0].take();
        assert_eq!(
            (&made["type"], &made["name"], &made["namespace"]),
            (&json!("function_call"), &json!(name), &group)
        );
        let shown = if name == "set" && !group.is_null() { "mill.set" } else { name };
        let replayed =
            prompt(&server, RESPONSES, &json!({"input": [user("go"), made], "tools": tools}));
        assert_mentions(&replayed, &format!(r#"<tool_call>{{"name": "{shown}""#));
    }
}

#[test]
fn a_custom_tool_is_called_with_free_text() {
    let server = server();
    let tools = json!([{"type": "custom", "name": "patch", "format": {"type": "text"}}]);
    // The model writes one letter, since a second is penalized, and then closes the string.
    let body = json!({
        "input": "go", "tools": tools, "tool_choice": {"type": "custom", "name": "patch"},
        "logit_bias": [["Z", 90], ["\"", 60], ["}", 30]], "presence_penalty": 45, "max_output_tokens": 200,
    });
    let made = server.post(RESPONSES, &body).json()["output"][0].take();
    assert_eq!((&made["type"], &made["name"]), (&json!("custom_tool_call"), &json!("patch")));
    assert!(made["input"].as_str().unwrap().starts_with('Z'), "{made}");
    let stream = server.stream(RESPONSES, &body).text;
    assert_mentions(&stream, &format!(r#""delta":{}"#, made["input"]));
    assert!(
        stream.contains("response.custom_tool_call_input.done")
            && !stream.contains("function_call")
    );
}

#[test]
fn an_answer_that_is_over_is_not_continued_into_a_call_or_a_schema() {
    let server = Copier::new().serve(&["--chat-template", TELLING, "-c", "2048"]);
    let schema = json!({"type": "json_schema", "json_schema": {"schema": {"const": [1, 2]}}});
    let (shaped, calling) = (
        json!({"response_format": schema}),
        json!({"tools": [function("set")], "tool_choice": "required", "parallel_tool_calls": false}),
    );
    let ask = |said, fields: &Value| {
        let body = json!({"messages": [user("go"), {"role": "assistant", "content": said}]});
        let body = merged(&body, fields);
        (
            prompt(&server, CHAT, &body),
            server.post(CHAT, &body).json()["choices"][0]["message"].take(),
        )
    };
    for (said, is_over) in [("Sure.", true), ("[7]", true), ("[1,", false)] {
        let (prompt, answer) = ask(said, &shaped);
        assert_eq!(prompt.ends_with(&format!("assistant:{said};")), is_over, "{prompt}");
        assert_eq!(answer["content"].as_str().unwrap().parse::<Value>().unwrap(), json!([1, 2]));
    }
    let (prompt, answer) = ask("Sure.", &calling);
    assert!(
        prompt.ends_with("assistant:Sure.;")
            && answer["tool_calls"][0]["function"]["name"] == "set"
    );
}
