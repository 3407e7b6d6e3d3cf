//! What a template is told besides the messages, and how its model's answer is read.

use penstock_chat::Piece;
use serde_json::json;

use crate::templates::LENIENT;
use crate::{format, prompt, says, with_turn};

#[test]
fn a_template_sees_the_time_of_the_request() {
    let format = format("{{ strftime_now('%Y-%m') }} {{ date_string[3:] }}");
    let body = json!({"messages": [says("user", "u")]});
    assert_eq!(prompt(&format, &body).unwrap(), "2024-06 Jun 2024");
}

#[test]
fn a_model_reasons_unless_it_is_told_not_to_whatever_its_tags() {
    for (start, end) in [
        ("<|START_THINKING|>", "<|END_THINKING|>"),
        ("<|channel>thought", "<channel|>"),
        ("<seed:think>", "</seed:think>"),
    ] {
        let format = format(&format!("{{% if not enable_thinking %}}{start}{end}{{% endif %}}"));
        let body = |enabled: Option<bool>| json!({"messages": [says("user", "u")], "chat_template_kwargs": {"enable_thinking": enabled}});
        assert_eq!(prompt(&format, &body(None)).unwrap(), "");
        assert_eq!(prompt(&format, &body(Some(false))).unwrap(), format!("{start}{end}"));
        let output = format!("{start}\nHm.\n{end}Nile");
        let pieces = with_turn(&format, &body(None), |turn| turn.parser().finish(&output));
        assert_eq!(
            pieces.unwrap(),
            [Piece::Reasoning("Hm.".into()), Piece::Content("Nile".into())]
        );
    }
}

#[test]
fn a_prefill_follows_the_empty_block_of_a_template_that_has_one() {
    let format = format("Answer:{{ '<think>\n</think>\n' if not enable_thinking }}");
    for enabled in [true, false] {
        let body = json!({
            "messages": [says("user", "u"), says("assistant", "Ni")], "continue_final_message": true,
            "add_generation_prompt": false, "chat_template_kwargs": {"enable_thinking": enabled},
        });
        let seen =
            with_turn(&format, &body, |it| (it.prompt().to_owned(), it.parser().finish("le")));
        let expected = ("Answer:<think>\n</think>\nNi".into(), vec![Piece::Content("Nile".into())]);
        assert_eq!(seen.unwrap(), expected);
    }
}

#[test]
fn a_prefill_follows_the_header_of_a_finished_turn() {
    let format = format(
        "{% for m in messages %}({{ m.role }}){{ '<channel>final:' if m.role == 'assistant' }}
        {{- m.content }}{% endfor %}(assistant)",
    );
    for (prefill, header) in [("Ni", "<channel>final:"), ("<channel>notes:Ni", "")] {
        let body = json!({
            "messages": [says("user", "u"), says("assistant", prefill)],
            "continue_final_message": true, "add_generation_prompt": false,
        });
        let seen =
            with_turn(&format, &body, |it| (it.prompt().to_owned(), it.parser().finish("le")));
        let answer = vec![Piece::Content(format!("{prefill}le"))];
        assert_eq!(seen.unwrap(), (format!("(user)u(assistant){header}{prefill}"), answer));
    }
}

#[test]
fn earlier_reasoning_is_given_under_the_name_that_the_template_reads() {
    let answer = json!({"role": "assistant", "content": "a", "reasoning_content": "r"});
    for name in ["reasoning_content", "thinking", "reasoning"] {
        let format = format(&format!(
            "{{% for m in messages %}}{{{{ m.{name} + m.content }}}}{{% endfor %}}"
        ));
        let body = json!({"messages": [says("user", "u"), answer, says("user", "v")]});
        assert_eq!(prompt(&format, &body).unwrap(), "urav");
    }
}

#[test]
fn a_call_that_is_left_in_the_content_still_ends_the_reasoning() {
    const CALL: &str = r#"<tool_call>{"name": "f", "arguments": {}}</tool_call>"#;
    let tools = [json!({"type": "function", "function": {"name": "f"}})];
    let body = json!({"messages": [says("user", "u")], "tools": tools, "parse_tool_calls": false});
    let pieces = with_turn(&format(&format!("{LENIENT}<think>")), &body, |turn| {
        turn.parser().finish(&format!("Look it up.\n{CALL}"))
    });
    assert_eq!(
        pieces.unwrap(),
        [Piece::Reasoning("Look it up.".into()), Piece::Content(CALL.into())]
    );
}

#[test]
fn a_call_is_unfinished_until_its_arguments_are() {
    let tools = [json!({"type": "function", "function": {"name": "f"}})];
    let body = json!({"messages": [says("user", "u")], "tools": tools});
    let format = format(LENIENT);
    for (arguments, is_cut) in [(r#"{"a": "b}"#, true), (r#"{"a": {}"#, true), ("{}", false)] {
        let seen = with_turn(&format, &body, |turn| {
            let mut parser = turn.parser();
            parser.finish(&format!(r#"<tool_call>{{"name": "f", "arguments": {arguments}"#));
            parser.is_inside_call()
        });
        assert_eq!(seen.unwrap(), is_cut, "{arguments}");
    }
}
