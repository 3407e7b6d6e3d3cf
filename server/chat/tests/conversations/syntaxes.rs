//! A family's calls, from the model's output to the next prompt.

use penstock_chat::{Block, BlockKind, ChatFormat, Transcript};
use serde_json::{Value, json};

use crate::families::{CALLS, DEEPSEEK_V3, FAMILIES, Family, GEMMA, KIMI};
use crate::{call, calling, format, prompt, result, says, with_turn};

/// A question with the tools of [`CALLS`], and `fields`.
pub fn asking(fields: &Value) -> Value {
    let parameters = json!({"required": ["city", "days"], "properties": {
        "city": {"type": "string", "pattern": "^[0-9'\\\\\"]{1,3}$"},
        "days": {"type": "array", "items": {"enum": [1, 2]}, "maxItems": 2},
        "exact": {"type": ["boolean", "null"]},
        "place": {"properties": {"a: b": {"const": "x"}}, "required": ["a: b"]},
    }});
    let tools = [json!({"name": "get"}), json!({"name": "get_all", "parameters": parameters})];
    let tools = tools.map(|function| json!({"type": "function", "function": function}));
    let mut body = json!({"messages": [says("user", "u")], "tools": tools});
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body
}

/// It reads the same whole and a character at a time.
pub fn parsed(format: &ChatFormat, body: &Value, output: &str) -> Vec<Block> {
    let parser = with_turn(format, body, |turn| turn.parser().with_id_seed(Some(1))).unwrap();
    let mut streaming = parser.clone();
    let mut pieces: Vec<_> =
        output.split_inclusive(|_| true).flat_map(|it| streaming.push(it)).collect();
    pieces.extend(streaming.finish(""));
    let whole = Transcript::from_iter(parser.clone().finish(output)).blocks;
    assert_eq!(Transcript::from_iter(pieces).blocks, whole, "{output}");
    whole
}

/// Each block's kind or function, and its text.
pub fn labelled(blocks: &[Block]) -> Vec<(&str, &str)> {
    let labels = blocks.iter().map(|block| match &block.kind {
        BlockKind::Reasoning => "reasoning",
        BlockKind::Content => "content",
        BlockKind::Call { name, .. } => name,
    });
    labels.zip(blocks.iter().map(|block| &*block.text)).collect()
}

fn ids(blocks: &[Block]) -> impl Iterator<Item = &str> {
    blocks.iter().filter_map(|block| match &block.kind {
        BlockKind::Call { id, .. } => Some(&**id),
        _ => None,
    })
}

#[test]
fn a_parsed_answer_is_shown_again_as_the_model_wrote_it() {
    for family @ Family { name, output, .. } in FAMILIES {
        let (format, mut body) = (family.format(), asking(&json!({})));
        let blocks = parsed(format, &body, output);
        let made =
            if format.capabilities()["supports_parallel_tool_calls"] == true { 2 } else { 1 };
        let wanted = [&[("reasoning", "Hm."), ("content", "So")], &CALLS[..made]].concat();
        assert_eq!(labelled(&blocks), wanted, "{name}");

        let cached = prompt(format, &body).unwrap() + output;
        let calls = ids(&blocks).zip(CALLS).map(|(id, (name, json))| call(id, name, json));
        let mut answer = calling("So", &calls.collect::<Vec<_>>());
        answer["reasoning_content"] = "Hm.".into();
        let results = ids(&blocks).map(|id| result(id, "Rain"));
        body["messages"].as_array_mut().unwrap().extend([answer].into_iter().chain(results));
        let next = prompt(format, &body).unwrap();
        let rest = next.strip_prefix(&cached).unwrap_or_else(|| panic!("{next}\n{cached}"));
        assert_eq!(rest.matches("(tool)Rain").count(), made, "{name}");
    }
}

#[test]
fn a_template_that_shows_no_tools_gets_them_described_in_its_own_syntax() {
    let shown = prompt(DEEPSEEK_V3.format(), &asking(&json!({}))).unwrap();
    assert!(shown.contains(r#""name":"get_all""#), "{shown}");
    assert!(shown.contains("<｜tool▁sep｜>get\n```json\n{...}"), "{shown}");
}

#[test]
fn a_template_may_know_its_tools_as_xml_tools() {
    let source = r#"{{ xml_tools | tojson if xml_tools }}<tool_call>{"name":
        {%- for m in messages %}({{ m.role }}){{ m.content }}{% endfor %}"#;
    let shown = prompt(&format(source), &asking(&json!({}))).unwrap();
    assert!(shown.starts_with(r#"[{"type": "function""#) && shown.ends_with(":(user)u"), "{shown}");
}

#[test]
fn numbered_ids_are_distinct_and_replace_those_of_other_models() {
    let format = KIMI.format();
    let repeated = parsed(format, &asking(&json!({})), &KIMI.output.replace(":14", ":3"));
    assert_eq!(ids(&repeated).collect::<Vec<_>>(), ["functions.get_all:3", "functions.get:4"]);
    let step = |id| [calling("", &[call(id, "get", "{}")]), result(id, "Rain")];
    let messages = [&[says("user", "u")][..], &step("call_a"), &step("toolu_b")].concat();
    let shown = prompt(format, &asking(&json!({"messages": messages}))).unwrap();
    assert!(shown.contains(">functions.get:0<") && shown.contains(">functions.get:1<"), "{shown}");
}

#[test]
fn a_queue_in_a_namespace_can_grow_and_shrink() {
    let source = "{% set q = namespace(all=[]) %}{% for m in messages %}{% set text = m.content %}
        {%- set _ = q.all.append(text) %}{% endfor %}{% set first = q.all.pop(0) -%}
        {{ q.all | join }}{{ first }}";
    let messages = [says("user", "u"), says("assistant", "a"), says("user", "v")];
    assert_eq!(prompt(&format(source), &json!({"messages": messages})).unwrap(), "avu");
}

#[test]
fn the_switch_for_reasoning_is_also_named_thinking_once_it_is_set() {
    for (variables, wanted) in [(json!({}), ""), (json!({"enable_thinking": true}), "<think>")] {
        let body = json!({"messages": [says("user", "u")], "chat_template_kwargs": variables});
        assert_eq!(prompt(&format("{{ '<think>' if thinking }}"), &body).unwrap(), wanted);
    }
}

#[test]
fn results_are_nested_in_their_calls_message_for_a_template_that_marks_them_only_there() {
    let source = r#"{{ tools | tojson }}{% for m in messages %}({{ m.role }})
        {%- for c in m.tool_calls or [] %}<|tool_call>call:{{ c.function.name }}{key:<|"|>value<|"|>}
        {%- endfor %}{% for r in m.tool_responses or [] %}<|tool_response>{{ r.name ~ r.response }}
        {%- endfor %}{{ m.content }}{% endfor %}"#;
    let calls = calling("So", &[call("a", "get", "{}"), call("b", "get_all", "{}")]);
    let messages =
        [says("user", "u"), calls, result("b", "2"), result("a", "1"), says("assistant", "3")];
    let shown = prompt(&format(source), &asking(&json!({"messages": messages}))).unwrap();
    assert!(shown.contains("(user)u(assistant)So<|tool_call>call:get{"), "{shown}");
    assert!(shown.ends_with("}<|tool_response>get1<|tool_response>get_all23"), "{shown}");
}

#[test]
fn a_block_that_gemma_repeats_is_reasoning_and_a_later_mention_is_text() {
    let output = "<|channel>thought\n<channel|><|channel>thought\nHm.<channel|>A <|channel>thought";
    let blocks = parsed(GEMMA.format(), &asking(&json!({})), output);
    assert_eq!(labelled(&blocks), [("reasoning", "Hm."), ("content", "A <|channel>thought")]);
}
