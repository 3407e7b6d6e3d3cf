//! Numbers of a schema that a double cannot hold. Bodies are text, since a `Value` would round them.

use serde_json::{Value, json};

use crate::support::replies::CHAT;
use crate::support::templates::{FUNCTION_TAGS, LLAMA, MISTRAL_ARGS, MISTRAL_LIST, PLAIN, TAGGED};
use crate::support::{Scripted, Server, assert_mentions, merged};

const LONG: &str = "123456789012345678901234567891";

/// The reply to `body`, in which `"LONG"` stands for the number.
fn post(server: &Server, path: &str, body: &Value) -> String {
    let common = json!({"temperature": 0, "max_tokens": 400, "max_output_tokens": 300});
    let body = merged(&common, body).to_string().replace(r#""LONG""#, LONG);
    let reply = server.send(&format!("POST {path}"), &[], &body);
    assert_eq!(reply.status, 200, "{body}: {}", reply.text);
    assert!(!reply.text.contains("penstock::"), "{}", reply.text);
    reply.text
}

#[test]
fn a_constant_keeps_its_digits_in_every_field_that_takes_a_schema() {
    let declared = format!(r#"{{"const": -{LONG}}}"#);
    let server = Scripted::new(&[("", &["yes"])]).serve(&[
        "--json-schema",
        &declared,
        "--chat-template",
        PLAIN,
    ]);
    let (schema, asked) = (json!({"const": "LONG"}), json!([{"role": "user", "content": "go"}]));
    let flat = json!({"type": "json_schema", "name": "a", "schema": schema});
    let wrapped = |inner| json!({"response_format": {"type": "json_schema", "json_schema": inner}});
    for (path, fields) in [
        (CHAT, wrapped(&flat)),
        (CHAT, wrapped(&schema)),
        (CHAT, json!({"guided_json": format!(r#"{{"enum": [{LONG}]}}"#)})),
        (CHAT, json!({"grammar": format!(r#"root ::= %json {{"const": {LONG}}}"#)})),
        ("/v1/messages", json!({"output_config": {"format": flat}})),
    ] {
        let body = merged(&json!({"messages": asked}), &fields);
        assert_mentions(&post(&server, path, &body), &format!(r#":"{LONG}""#));
    }
    for (path, body, sign) in [
        ("/v1/responses", json!({"input": "go", "text": {"format": flat}}), ""),
        ("/completion", json!({"prompt": "go", "json_schema": schema}), ""),
        ("/completion", json!({"prompt": "go"}), "-"),
    ] {
        assert_mentions(&post(&server, path, &body), &format!(r#":"{sign}{LONG}""#));
    }
}

#[test]
fn a_tool_is_shown_and_called_with_its_digits_in_every_syntax() {
    let schema = json!({"properties": {"n": {"enum": ["LONG"]}}, "required": ["n"]});
    let asked = json!([{"role": "user", "content": "go"}]);
    let tools = json!([{"type": "function", "name": "f", "parameters": schema}]);
    let chat = json!({
        "messages": asked, "tools": tools, "tool_choice": "required", "parallel_tool_calls": false,
    });
    let messages = json!({
        "messages": asked, "tools": [{"name": "f", "input_schema": schema, "strict": true}],
        "tool_choice": {"type": "any", "disable_parallel_tool_use": true},
    });
    let model = Scripted::new(&[("", &["yes"])]);
    for template in [TAGGED, FUNCTION_TAGS, LLAMA, MISTRAL_LIST, MISTRAL_ARGS, PLAIN] {
        let server = model.serve(&["--chat-template", template]);
        for (path, body) in [("/apply-template", &chat), (CHAT, &chat), ("/v1/messages", &messages)]
        {
            let reply = post(&server, path, body).replace("\\n", "").replace("\\t", "");
            let reply = reply.replace([' ', '\n', '\t', '\\'], "");
            let is_prompt = path == "/apply-template";
            let expected =
                if is_prompt { format!(r#""enum":[{LONG}]"#) } else { format!(r#""n":{LONG}}}"#) };
            assert_mentions(&reply, &expected);
        }
    }
}
