//! What each kind of awkward conversation becomes.

use serde_json::{Value, json};

use crate::templates::{
    ALTERNATING, CALLS_ONLY, GATHERING, LENIENT, NEVER_EMPTY, ONE_CALL, ONE_SYSTEM, TWO_ROLES,
};
use crate::{call, calling, format, prompt, result, says};

#[track_caller]
fn assert_shown(template: &str, messages: &[Value], expected: &str) {
    assert_eq!(prompt(&format(template), &json!({"messages": messages})).unwrap(), expected);
}

fn user(text: &str) -> Value {
    says("user", text)
}

/// A call of `f` with the first id, and one of `g` with the second.
fn two_calls([first, second]: [&str; 2]) -> Value {
    calling("", &[call(first, "f", "{}"), call(second, "g", "{}")])
}

#[test]
fn results_stand_in_the_order_of_their_calls() {
    let named = |name, content| json!({"role": "tool", "name": name, "content": content});
    for (ids, results, expected) in [
        (["a", "b"], vec![result("b", "300"), result("a", "4")], "(tool)4(tool)300"),
        (["a", "b"], vec![result("b", "300")], "(tool)(no result)(tool)300"),
        (["a", "b"], vec![result("a", "4")], "(tool)4"),
        (["a", "b"], vec![result("a", "4"), result("x", "5")], "(tool)4(tool)(no result)(tool)5"),
        (
            ["a", "b"],
            vec![result("a", "4"), result("b", "3"), result("a", "5")],
            "(tool)4\n\n5(tool)3",
        ),
        (["a", "b"], vec![result("b", "3"), user("u"), result("a", "4")], "(tool)4(tool)3(user)u"),
        (["a", "b"], vec![result("", "3"), result("a", "4")], "(tool)4(tool)3"),
        (["a", "a"], vec![result("a", "4"), result("a", "3")], "(tool)4(tool)3"),
        (["", ""], vec![result("x", "4"), result("y", "3")], "(tool)4(tool)3"),
        (["", ""], vec![named("g", "3"), named("f", "4")], "(tool)4(tool)3"),
    ] {
        let body = json!({"messages": ([vec![user("u"), two_calls(ids)], results].concat())});
        let shown = prompt(&format(LENIENT), &body).unwrap();
        assert_eq!(shown.rsplit_once('}').unwrap().1, expected, "{body}");
    }
    let early = [result("a", "4"), calling("", &[call("a", "f", "{}")])];
    assert_shown(LENIENT, &early, r#"(assistant)<tool_call>{"name": "f", "arguments": {}}(tool)4"#);
}

#[test]
fn system_messages_stay_in_place_whether_or_not_the_template_has_a_role_for_them() {
    let messages = [
        says("system", "Use French."),
        says("developer", "No lists."),
        user("u"),
        says("assistant", "a"),
        says("developer", "d"),
        user("v"),
    ];
    let end = "u(assistant)a(user)<system>\nd\n</system>\n\nv";
    for (template, expected) in [
        (LENIENT, "(system)Use French.(system)No lists.(user)u(assistant)a(system)d(user)v".into()),
        (ONE_SYSTEM, format!("(system)Use French.\n\nNo lists.(user){end}")),
        (GATHERING, format!("Use French.\n\nNo lists.(user){end}")),
        (TWO_ROLES, format!("(user)Use French.\n\nNo lists.\n{end}")),
    ] {
        assert_shown(template, &messages, &expected);
    }
}

#[test]
fn a_system_message_in_a_tool_loop_costs_no_earlier_reasoning() {
    let mut calling = calling("", &[call("a", "f", "{}")]);
    calling["reasoning_content"] = "Hm.".into();
    assert_shown(
        ONE_SYSTEM,
        &[user("u"), calling, result("a", "4"), says("system", "s")],
        "(user)u(assistant)Hm.<tool_call><function=f></function>(tool)4\n\n<system>\ns\n</system>",
    );
}

#[test]
fn a_role_that_the_template_would_drop_joins_the_users_turn() {
    let messages = [user("u"), says("critic", "c")];
    assert_shown(CALLS_ONLY, &messages, "(user)u\n\n<critic>\nc\n</critic>");
    assert_shown(LENIENT, &messages, "(user)u(critic)c");
}

#[test]
fn a_word_that_a_template_quotes_is_a_role_only_if_it_shows_that_role() {
    let template = "{% for m in messages if m['role'] in ['user', 'assistant', \"notes\"] -%}
        ({{ m['role'] }}){{ m['content'] }}{% endfor %}";
    assert_shown(template, &[user("u"), says("notes", "n")], "(user)u(notes)n");
    assert_shown(
        template,
        &[user("u"), says("content", "c")],
        "(user)u\n\n<content>\nc\n</content>",
    );
}

#[test]
fn turns_are_joined_or_added_only_for_a_template_that_needs_it() {
    let answer = |text| says("assistant", text);
    let repeated = [answer("a"), answer("b"), user("u"), user("v")];
    assert_shown(LENIENT, &repeated, "(assistant)a(assistant)b(user)u(user)v");
    for template in [ALTERNATING, TWO_ROLES] {
        assert_shown(template, &repeated, "(user)(assistant)a\n\nb(user)u\n\nv");
    }
    assert_shown(LENIENT, &[says("system", "s")], "(system)s");
    assert_shown(ONE_SYSTEM, &[says("system", "s")], "(system)s(user)");
    assert_shown(NEVER_EMPTY, &[user("u"), answer(""), user("v")], "(user)u(assistant) (user)v");
}

#[test]
fn an_interrupted_loop_with_foreign_ids_fits_a_template_that_alternates() {
    let calls = calling("So", &[call("call_1", "f", "{}"), call("abcdefghi", "g", "{}")]);
    let messages = [says("system", "s"), user("u"), calls, result("call_1", "4"), user("Stop")];
    let calls = r#"So[TOOL_CALLS][{"name": "f", "arguments": {}}call00001{"name": "g", "arguments": {}}abcdefghi]"#;
    assert_shown(ALTERNATING, &messages[..2], "(user)s\n\nu");
    assert_shown(ALTERNATING, &messages[..4], &format!("(user)s\n\nu{calls}(call00001)4"));
    let end = "(call00001)4(abcdefghi)(no result)(assistant)(user)s\n\nStop";
    assert_shown(ALTERNATING, &messages, &format!("(user)u{calls}{end}"));
    let uncalled = [user("u"), result("x", "4")];
    assert_shown(ALTERNATING, &uncalled, "(user)u\n\n<tool_response>\n4\n</tool_response>");
}

#[test]
fn text_beside_calls_is_kept_and_calls_are_parted_for_a_template_that_takes_one() {
    let mut calls = two_calls(["a", "b"]);
    calls["content"] = "So".into();
    let messages = [user("u"), calls, result("b", "3"), result("a", "4")];
    let tagged = |name| format!(r#"<tool_call>{{"name": "{name}", "arguments": {{}}}}"#);
    let expected = format!("(user)u(assistant)So\n{}{}(tool)4(tool)3", tagged("f"), tagged("g"));
    assert_shown(CALLS_ONLY, &messages, &expected);
    let alone = |name| format!(r#"(assistant){{"name": "{name}", "parameters": {{}}}}"#);
    let expected = format!("(user)u(assistant)So{}(tool)4{}(tool)3", alone("f"), alone("g"));
    assert_shown(ONE_CALL, &messages, &expected);
    let expected = "(user)u(assistant)So[TOOL_CALLS]f[ARGS]{}[TOOL_CALLS]g[ARGS]{}(f)4(g)3";
    assert_shown(NEVER_EMPTY, &messages, expected);
}

#[test]
fn earlier_arguments_keep_their_digits_and_their_text() {
    let numbers = r#"[99999999999999999999, 1.10, 1e3, -0, 0.1234567890123456789012, 7, "\"1.10"]"#;
    let (object, broken) = (&*format!(r#"{{"n": {numbers}}}"#), r#"{"n":"#);
    let called = |arguments| [user("u"), calling("", &[call("a", "f", arguments)])];
    for (template, before, after) in [
        (LENIENT, r#"<tool_call>{"name": "f", "arguments": "#, "}"),
        (ALTERNATING, r#"[TOOL_CALLS][{"name": "f", "arguments": "#, "}call00001]"),
        (ONE_CALL, r#"{"name": "f", "parameters": "#, "}"),
        (NEVER_EMPTY, "[TOOL_CALLS]f[ARGS]", ""),
        (TWO_ROLES, "<tool_call>\n{\"name\": \"f\", \"arguments\": ", "}\n</tool_call>"),
    ] {
        for arguments in [object, broken, "[1]", r#"{"n": 1e999}"#] {
            let shown = prompt(&format(template), &json!({"messages": called(arguments)})).unwrap();
            assert!(shown.ends_with(&[before, arguments, after].concat()), "{shown}");
        }
    }
    for (arguments, key, value) in [(object, "n", numbers), (broken, "arguments", broken)] {
        let call = format!("<function=f><parameter={key}>{value}</parameter></function>");
        assert_shown(
            ONE_SYSTEM,
            &called(arguments),
            &format!("(user)u(assistant)<tool_call>{call}"),
        );
    }
}

#[test]
fn a_repeated_question_does_not_repeat_the_tools() {
    let before_last =
        "{% for m in messages %}{{ tools | tojson if tools and m == messages[-1] }}{% endfor %}";
    let format =
        format(&LENIENT.replacen("{% if tools %}{{ tools | tojson }}{% endif %}", before_last, 1));
    let tools = [json!({"type": "function", "function": {"name": "weather"}})];
    let messages = [user("Go on"), says("assistant", "a"), user("Go on")];
    let shown = prompt(&format, &json!({"messages": messages, "tools": tools})).unwrap();
    assert!(shown.starts_with('[') && shown.matches("weather").count() == 1, "{shown}");
}

#[test]
fn a_template_that_fails_on_what_no_probe_foresaw_gets_plainer_turns_and_then_text() {
    let refusing = |test| format!("{{{{ raise_exception('no') if {test} }}}}{LENIENT}");
    let three = refusing(
        "messages | length == 3 and messages | map(attribute='role') | unique | list == ['user']",
    );
    assert_shown(&three, &[user("u"), user("v"), user("w")], "(user)u\n\nv\n\nw");

    let choosy = format(&refusing("tools and tools[0].function.name == 'odd'"));
    let as_text = |name| {
        let tools = [json!({"type": "function", "function": {"name": name}})];
        let shown = prompt(&choosy, &json!({"messages": [user("u")], "tools": tools})).unwrap();
        shown.starts_with("(system)You can call these functions:")
    };
    assert_eq!([as_text("odd"), as_text("usual")], [true, false]);
}
