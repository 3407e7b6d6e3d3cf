//! gpt-oss's answers, which are several messages.

use serde_json::{Value, json};

use crate::families::GPT_OSS;
use crate::grammars::Scripted;
use crate::syntaxes::{asking, labelled, parsed};
use crate::{call, calling, prompt, result, says};

const ANALYSIS: &str = "<|channel|>analysis<|message|>";
const NEXT: &str = "<|end|><|start|>assistant";
const FINAL: &str = "<|channel|>final<|message|>";

/// A for `ANALYSIS`, and so on.
fn spelled(text: &str) -> String {
    text.replace("{A}", ANALYSIS).replace("{N}", NEXT).replace("{F}", FINAL)
}

#[test]
fn a_message_goes_where_its_header_says() {
    let format = GPT_OSS.format();
    let kept = spelled("{A}Hm.<|end|>Nile");
    let unparsed = "<|channel|>commentary to=functions.get<|message|>{}";
    for (fields, output, wanted) in [
        (json!({}), "{A}Hm.{N}{F}Nile", &[("reasoning", "Hm."), ("content", "Nile")][..]),
        (json!({}), "<|channel|>final <|constrain|>json<|message|>{}", &[("content", "{}")]),
        (json!({}), "Nile to=functions.get", &[("content", "Nile to=functions.get")]),
        (json!({}), "{A}Hm.{N}<|channel|>fi", &[("reasoning", "Hm.")]),
        (json!({}), "{A}to=functions.get {}", &[("reasoning", "to=functions.get {}")]),
        (json!({}), "<|channel|>analysis to=python code<|message|>1", &[("reasoning", "1")]),
        (json!({}), "<|channel|>analysis to=functions.get json<|message|>{}", &[("get", "{}")]),
        (json!({"reasoning_format": "none"}), "{A}Hm.{N}{F}Nile", &[("content", &kept)]),
        (json!({"parse_tool_calls": false}), unparsed, &[("content", unparsed)]),
    ] {
        assert_eq!(labelled(&parsed(format, &asking(&fields), &spelled(output))), wanted);
    }
}

#[test]
fn a_message_whose_header_never_ends_loses_no_text_and_shows_no_markup() {
    let long = "é".repeat(600);
    for (output, wanted) in [
        ("<|channel|>We must{N}{F}Nile", &[("reasoning", "We must"), ("content", "Nile")][..]),
        ("<|channel|>analysis Hm.{N}{F}Nile", &[("reasoning", "Hm."), ("content", "Nile")]),
        ("{A}Hm.{N}<|channel|>finalNile", &[("reasoning", "Hm."), ("content", "Nile")]),
        ("{A}Hm.{N}<|channel|>final <|constrain|>js", &[("reasoning", "Hm.")]),
        (&format!("<|channel|>final{long}"), &[("content", &*long)]),
    ] {
        let blocks = parsed(GPT_OSS.format(), &asking(&json!({})), &spelled(output));
        assert_eq!(labelled(&blocks), wanted, "{output}");
    }
}

#[test]
fn a_call_is_held_to_its_function_wherever_the_recipient_stands_and_a_mention_is_free() {
    let (model, body) = (Scripted::new(&GPT_OSS), asking(&json!({})));
    for header in [
        " to=functions.get<|channel|>commentary json",
        "<|channel|>commentary to=functions.get <|constrain|>json",
        "{A}Hm.{N} to=functions.get<|channel|>commentary<|constrain|>json",
        "{A}Hm.{N}<|channel|>commentary to=functions.get",
        "{A}Hm.{N}<|channel|>analysis to=functions.get code",
        " to=functions.get<|channel|>analysis <|constrain|>json",
    ] {
        let header = spelled(header) + "<|message|>";
        assert_eq!(model.answer(&body, &json!({}), &format!("{header}{{7}}")), header + "{}");
    }
    let mention = spelled("{A}to=functions.x{N}{F}Write to=functions.y");
    assert_eq!(model.answer(&body, &json!({}), &mention), mention);
}

#[test]
fn a_schema_holds_only_the_final_channel() {
    let (model, schema) = (Scripted::new(&GPT_OSS), json!({"json_schema": {"const": 7}}));
    let (thought, off) = (json!({"role": "assistant", "reasoning_content": "H"}), json!("none"));
    let continuing = |last: Value| {
        json!({"messages": [says("user", "u"), last], "continue_final_message": true,
            "add_generation_prompt": false, "tools": []})
    };
    for (fields, ending, script, wanted) in [
        (json!({"tools": []}), "", "{A}Hm.{N}{F}x", "{A}Hm.{N}{F}7"),
        (json!({}), "", "{F}x", "{F}7"),
        (json!({"tools": [], "reasoning_effort": off}), "{F}", "{A}", "7"),
        (json!({"reasoning_effort": off}), "{A}{N}", "{F}x", "{F}7"),
        (continuing(thought), "{A}H", "m.{N}{F}x", "m.{N}{F}7"),
        (continuing(says("assistant", "7")), "{F}7", "x", ""),
    ] {
        let body = asking(&fields);
        let shown = prompt(model.format, &body).unwrap();
        assert_eq!(shown.split_once("(user)u<|start|>assistant").unwrap().1, spelled(ending));
        assert_eq!(model.answer(&body, &schema, &spelled(script)), spelled(wanted), "{fields}");
    }
}

#[test]
fn an_answer_that_kept_its_block_or_mentions_a_channel_can_be_sent_back() {
    let step = [calling(&spelled("{A}Hm.<|end|>"), &[call("a", "get", "{}")]), result("a", "4")];
    let earlier = [says("user", "u"), says("assistant", &spelled("{A}Old<|end|>Use {F}"))];
    let messages = [&earlier[..], &[says("user", "v")], &step].concat();
    let shown = prompt(GPT_OSS.format(), &json!({"messages": messages})).unwrap();
    let wanted = "{F}Use {F}<|end|>(user)v<|start|>assistant{A}Hm.{N} to=functions.get<";
    assert!(shown.contains(&spelled(wanted)), "{shown}");
}
