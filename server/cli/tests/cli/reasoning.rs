use serde_json::{Value, json};

use crate::support::replies::{CHAT, assert_sets_a_gate, reply, with_tools};
use crate::support::scripted::Scripted;
use crate::support::templates::{FUNCTION_TAGS, MAY_THINK, MISTRAL_ARGS, TAGGED, THINKING};
use crate::support::{COUNTING, Copier, Route, Server, assert_mentions, failure, merged};

fn serve(template: &str, flags: &[&str]) -> Server {
    Copier::new().serve(&[&["--chat-template", template], flags].concat())
}

/// The reasoning and the content of a model that says nothing but `a` unless it is forced to.
fn parts(server: &Server, fields: &Value) -> [String; 2] {
    let fields = merged(&json!({"logit_bias": {"a": 100}, "max_tokens": 12}), fields);
    let answer = reply(server, &Route(CHAT).body(COUNTING, &fields));
    ["reasoning", "content"].map(|part| answer[part].as_str().unwrap().to_owned())
}

#[test]
fn the_budget_ends_a_block_that_the_template_opened_and_a_request_overrides_the_flags() {
    let server = serve(THINKING, &["--reasoning-budget", "2", "--reasoning-budget-message", "!"]);
    assert_eq!(parts(&server, &json!({})), ["aa!", "aa"]);
    let own = json!({"reasoning_budget_tokens": 0, "reasoning_budget_message": ""});
    assert_eq!(parts(&server, &own), ["", "aaaaa"]);
    assert_eq!(parts(&server, &json!({"reasoning_budget_tokens": -1})), [&"a".repeat(12), ""]);
    assert_eq!(parts(&server, &json!({"reasoning_effort": "none"})), ["", &"a".repeat(12)]);
}

#[test]
fn the_format_none_leaves_the_block_in_the_content() {
    let server = serve(THINKING, &["--reasoning-budget", "2", "--reasoning-format", "none"]);
    assert_eq!(parts(&server, &json!({})), ["", "<think>aa</think>aaa"]);
    assert_eq!(parts(&server, &json!({"reasoning_format": "auto"})), ["aa", "aaa"]);
}

#[test]
fn a_prefill_continues_the_reasoning_or_the_content_unless_prefill_is_off() {
    let begun = |assistant: Value| {
        let assistant = merged(&json!({"role": "assistant", "content": ""}), &assistant);
        json!({"messages": [{"role": "user", "content": "go"}, assistant], "max_tokens": 1})
    };
    let server = serve(THINKING, &[]);
    assert_eq!(parts(&server, &begun(json!({"content": "b"}))), ["", "ba"]);
    assert_eq!(parts(&server, &begun(json!({"reasoning_content": "b"}))), ["ba", ""]);
    assert_eq!(parts(&server, &begun(json!({"content": "<think>b"}))), ["ba", ""]);
    let server = serve(THINKING, &["--no-prefill-assistant"]);
    assert_eq!(parts(&server, &begun(json!({"content": "b"}))), ["a", ""]);
}

#[test]
fn a_demanded_call_or_a_schema_waits_for_the_reasoning_to_end() {
    let forced = json!({"reasoning_budget_tokens": 0, "reasoning_budget_message": "<</th {"});
    let server = serve(THINKING, &[]);
    let demand = json!({"tool_choice": "required", "parallel_tool_calls": false});
    let answer = reply(&server, &with_tools(&merged(&forced, &demand)));
    assert_eq!(answer["reasoning"], "<</th {");
    assert_sets_a_gate(&answer["calls"][0][1]);

    let format = json!({"type": "json_object", "schema": {"const": null}});
    let schema = json!({"response_format": format, "max_tokens": 64, "logit_bias": {"n": 100}});
    assert_eq!(parts(&server, &merged(&forced, &schema)), ["<</th {", "null"]);

    let server = serve(MAY_THINK, &[]);
    assert_eq!(parts(&server, &schema), ["", "null"]);
    let pensive = merged(&schema, &json!({"logit_bias": {"<": 100, "n": 50}}));
    assert_eq!(parts(&server, &merged(&forced, &pensive)), ["<</th {", "null"]);
}

#[test]
fn a_call_that_begins_in_unclosed_reasoning_ends_it_and_is_held_to_its_schema() {
    let format = json!({"type": "json_object", "schema": {"const": null}});
    // Each would give its tool a value that the schema forbids.
    for (template, start, words) in [
        (
            TAGGED,
            "<think>",
            ["\n<tool_call>\n", r#"{"name": ""#, r#"set", "arguments": {"#, r#""state": "ajar"}"#],
        ),
        (
            FUNCTION_TAGS,
            "<think>",
            ["\n<tool_call>\n", "<function=", "set>\n<parameter=state>\n", "ajar"],
        ),
        (MISTRAL_ARGS, "[THINK]", ["\n ", "[TOOL_CALLS]", "set[ARGS]{", r#""state": "ajar"}"#]),
    ] {
        let words = [&["Look it up."], &words[..]].concat();
        let model = Scripted::new(&[("", &words)]);
        let server = model.serve(&["--chat-template", &format!("{template}{start}")]);
        for fields in [
            json!({}),
            json!({"tool_choice": "required"}),
            json!({"response_format": format}),
            json!({"reasoning_budget_tokens": 5}),
        ] {
            let once = merged(&fields, &json!({"parallel_tool_calls": false, "seed": 1}));
            let mut answer = reply(&server, &with_tools(&once));
            assert_sets_a_gate(&answer["calls"][0][1].take());
            let expected = json!({
                "content": "", "reasoning": "Look it up.", "calls": [["set", null]], "finish": "tool_calls",
            });
            assert_eq!(answer, expected, "{start} {words:?} {fields}");
        }
    }
}

#[test]
fn the_flags_reach_the_template_under_a_requests_own_variables() {
    let prompt = |server: &Server, fields: Value| {
        server.post("/apply-template", &Route(CHAT).body("go ", &fields)).json()["prompt"].take()
    };
    assert_eq!(prompt(&serve(MAY_THINK, &[]), json!({})), "go ");
    let flags =
        ["-rea", "off", "--reasoning-effort", "low", "--chat-template-kwargs", r#"{"tone": "!"}"#];
    let server = serve(MAY_THINK, &flags);
    assert_eq!(prompt(&server, json!({})), "go <think></think>low!");
    let own = json!({"reasoning_effort": "max", "chat_template_kwargs": {"enable_thinking": true}});
    assert_eq!(prompt(&server, own), "go max!");
}

#[test]
fn a_bad_value_is_refused_by_name() {
    let copier = Copier::new();
    for flag in [
        ["--reasoning", "maybe"],
        ["--reasoning-format", "xml"],
        ["--reasoning-budget", "-2"],
        ["--chat-template", "llama9"],
        ["--chat-template-kwargs", "[]"],
    ] {
        assert_mentions(&failure(copier.command("serve", &flag)), flag[0]);
    }
    let server = copier.serve(&[]);
    for (name, value) in
        [("reasoning_format", json!("xml")), ("reasoning_budget_tokens", json!(-2))]
    {
        let refusal = server.post(CHAT, &Route(CHAT).body("go", &json!({name: value}))).refusal();
        assert_mentions(&refusal, name);
    }
}
