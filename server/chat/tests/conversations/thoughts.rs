//! Earlier reasoning, and text that only looks like it.

use serde_json::{Value, json};

use crate::{call, calling, format, prompt, result, says};

const CALL: &str = "<tool_call>\n{\"name\": \"f\", \"arguments\": {}}\n</tool_call>";
const RESULT: &str = "(user)<tool_response>\n4\n</tool_response>";

/// It shows no calls, and writes this for an answer. `now` is true after the last question.
fn answering(answer: &str) -> String {
    let start = "{% set n = namespace(last=-1) %}{% for m in messages %}
        {%- if m.role == 'user' %}{% set n.last = loop.index0 %}{% endif %}{% endfor %}
        {%- for m in messages %}{% set now = loop.index0 > n.last %}({{ m.role }})
        {%- if m.role != 'assistant' %}{{ m.content }}{% else %}";
    [start, answer, "{% endif %}{% endfor %}"].concat()
}

fn shown(template: &str, messages: &[Value]) -> String {
    prompt(&format(template), &json!({"messages": messages})).unwrap()
}

fn step(thought: &str) -> [Value; 2] {
    let mut calling = calling("", &[call("a", "f", "{}")]);
    calling["reasoning_content"] = thought.into();
    [calling, result("a", "4")]
}

#[test]
fn a_loop_of_calls_as_text_keeps_its_reasoning_in_the_templates_own_markup() {
    for (answer, past, present) in [
        (
            "<think>{{ m.reasoning_content if now }}</think>{{ m.content }}",
            "<think></think>",
            "<think>R</think>",
        ),
        (
            "{{ '<think>' + m.reasoning_content if now }}</think>{{ m.content }}",
            "</think>",
            "<think>R</think>",
        ),
        (
            "{{ '[aside]' + m.thinking + '[end]' if loop.last }}[final]{{ m.content }}",
            "[final]",
            "[aside]R[end][final]",
        ),
        (
            "<think>{{ m.reasoning_content if m.tool_calls }}</think> {{ m.content }}",
            "<think></think> ",
            "<think>R</think> ",
        ),
        (
            "{% if m.tool_calls %}<think>{{ m.reasoning_content }}</think><act>
            {%- else %}<text>{{ m.content }}{% endif %}",
            "<text>",
            "<think>R</think><text>",
        ),
        (
            "<think>{{ m.reasoning_content if loop.index0 > 1 }}</think>{{ m.content }}",
            "<think></think>",
            "<think>R</think>",
        ),
        ("{{ m.content.split('</think>')[-1] }}", "", ""),
    ] {
        let (u, v) = ([says("user", "u")], [says("assistant", "a"), says("user", "v")]);
        let messages = [&u[..], &step("old"), &v, &step("one"), &step("two")].concat();
        let turn = |head: &str| format!("(assistant){head}{CALL}{RESULT}");
        let [one, two] = ["one", "two"].map(|thought| turn(&present.replace('R', thought)));
        let expected = format!("(user)u{}(assistant){past}a(user)v{one}{two}", turn(past));
        assert_eq!(shown(&answering(answer), &messages), expected, "{answer}");
    }
}

#[test]
fn reasoning_is_replayed_once_from_either_place_and_only_if_the_template_would() {
    let messages = [&[says("user", "u")][..], &step("r")].concat();
    let mut inline = messages.clone();
    inline[1] = calling("<think>\nr\n</think>\n\n", &[call("a", "f", "{}")]);
    let expected = |thought| format!("(user)u(assistant)<think>{thought}</think>{CALL}{RESULT}");
    let template = answering(
        "<think>{{ m.reasoning_content if (now or keep) and enable_thinking }}</think>
        {{- m.content.split('</think>')[-1] }}",
    );
    for (messages, variables, thought) in [
        (&inline, json!({}), "r"),
        (&messages, json!({"keep": true}), "r"),
        (&messages, json!({"enable_thinking": false}), ""),
    ] {
        let body = json!({"messages": messages, "chat_template_kwargs": variables});
        assert_eq!(prompt(&format(&template), &body).unwrap(), expected(thought), "{body}");
    }
}

#[test]
fn an_answer_that_mentions_a_reasoning_tag_keeps_its_text() {
    let template = answering("{{ m.content.split('</think>')[-1].split('<think>')[0] }}");
    for (content, expected) in [
        ("a </think> b", "a </think> b"),
        ("1<think>2</think>3</think>", "1<think>2</think>3</think>"),
        ("Use <think> é", "Use <think> é"),
        ("<think>r</think>a", "a"),
        ("\n<think>r</think>a </think> b", "a </think> b"),
    ] {
        let messages = [says("user", "u"), says("assistant", content), says("user", "v")];
        assert_eq!(shown(&template, &messages), format!("(user)u(assistant){expected}(user)v"));
    }
    let writes = calling("So", &[call("a", "f", r#"{"code": "</think>"}"#)]);
    let shown = shown(&template, &[says("user", "u"), writes, result("a", "4")]);
    assert!(shown.contains("So\n<tool_call>") && shown.contains(r#""</think>"}"#), "{shown}");
}
