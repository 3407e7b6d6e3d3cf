//! Where a conversation's pictures stand in its prompt.

use serde_json::{Value, json};

use crate::{call, calling, format, picture, says, shown, templates};

/// As `SmolVLM`'s: it takes only lists, and has no space before a picture.
const LISTS: &str = "{% for m in messages %}{{ m.role }}:
{{- '' if m.content[0].type == 'image' else ' ' }}{% for part in m.content %}
{%- if part.type == 'image' %}<image>{% elif part.type == 'text' %}{{ part.text }}{% endif %}
{%- endfor %};{% endfor %}";

/// As Qwen3.5's: it numbers pictures, trims whole messages, and refuses a picture in a system message.
const NUMBERING: &str = r#"{% set n = namespace(count=0) %}{% macro show(m) %}
{%- if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}
{%- if part.type != 'image' %}{{ part.text }}
{%- elif m.role == 'system' %}{{ raise_exception('no pictures') }}
{%- else %}{% set n.count = n.count + 1 %}#{{ n.count }}<|vision_start|><|image_pad|><|vision_end|>
{%- endif %}{% endfor %}{% endif %}{% endmacro %}{% if tools %}{{ tools | tojson }}{% endif %}
{%- for m in messages %}({{ m.role }}){{ show(m) | trim }}{% for c in m.tool_calls or [] -%}
<tool_call>{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
{%- endfor %}{% endfor %}"#;

/// As Gemma 4's: it trims each text, and shows a result's pictures after its text.
const TRIMMING: &str = r#"{% if tools %}{{ tools | tojson }}{% endif %}
{%- for m in messages %}({{ m.role }}){% if m.content is string %}{{ m.content | trim }}
{%- elif m.role == 'tool' %}[{% for part in m.content if part.text %}{{ part.text }}{% endfor %}]
{%- for part in m.content if part.type == 'image' %}<|image|>{% endfor %}
{%- else %}{% for part in m.content %}
{{- '<|image|>' if part.type == 'image' else part.text | trim }}{% endfor %}{% endif %}
{%- for c in m.tool_calls or [] -%}
<tool_call>{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}
{%- endfor %}{% endfor %}"#;

pub const TEMPLATES: [&str; 3] = [LISTS, NUMBERING, TRIMMING];

/// A name in braces is a picture.
fn with(role: &str, parts: &[&str]) -> Value {
    let part = |text: &&str| match text.strip_prefix('{') {
        Some(name) => picture(name.trim_end_matches('}')),
        None => json!({"type": "text", "text": text}),
    };
    json!({"role": role, "content": parts.iter().map(part).collect::<Value>()})
}

fn prompt(source: &str, messages: &[Value]) -> String {
    shown(&format(source), &json!({"messages": messages})).unwrap()
}

#[test]
fn a_template_with_pictures_joins_the_parts_in_its_own_way() {
    let messages = [with("user", &["{a}", " x ", " y ", "{b}", "{c}", " z "])];
    assert_eq!(prompt(LISTS, &messages), "user:{a} x  y {b}{c} z ;");
    assert_eq!(prompt(NUMBERING, &messages), "(user)#1{a} x  y #2{b}#3{c} z");
    assert_eq!(prompt(TRIMMING, &messages), "(user){a}xy{b}{c}z");
    assert_eq!(prompt(LISTS, &[with("user", &["x", "{a}"])]), "user: x{a};");
}

#[test]
fn messages_without_pictures_keep_a_line_for_each_part() {
    let texts = with("user", &["x", "y"]);
    assert_eq!(prompt(LISTS, &[says("system", "s"), texts.clone()]), "system: s;user: x\ny;");
    assert_eq!(prompt(TRIMMING, &[texts, with("user", &["{a}"])]), "(user)x\ny(user){a}");
}

#[test]
fn a_template_without_pictures_gets_them_in_the_text() {
    let messages = [with("system", &["{a}", "s"]), with("user", &["x", "y", "{b}", "z"])];
    assert_eq!(prompt(templates::TWO_ROLES, &messages), "(user){a}s\nx\ny{b}z");
    assert_eq!(prompt(NUMBERING, &messages), "(system){a}s(user)xy#1{b}z");
    let as_json = "{% for m in messages %}{{ m.content | tojson }}{% endfor %}";
    assert_eq!(prompt(as_json, &messages[1..]), r#""x\ny{b}z""#);
}

#[test]
fn pictures_follow_their_results_into_the_order_of_the_calls() {
    let result = |id: &str, parts| {
        let mut result = with("tool", parts);
        result["tool_call_id"] = id.into();
        result
    };
    let calls = calling("", &[call("1", "f", "{}"), call("2", "f", "{}")]);
    let messages =
        [says("user", "q"), calls, result("2", &["{b}", "two"]), result("1", &["{a}", "one"])];
    for (source, end) in [
        (NUMBERING, "(tool)#1{a}one(tool)#2{b}two"),
        (TRIMMING, "(tool)[one]{a}(tool)[two]{b}"),
        (LISTS, "\n{a}one\n</tool_response>\n<tool_response>\n{b}two\n</tool_response>;"),
    ] {
        let prompt = prompt(source, &messages);
        assert!(prompt.ends_with(end), "{prompt}");
    }
}

#[test]
fn typed_text_is_never_a_picture() {
    let messages = [says("user", "<image>"), with("user", &["{a}", "<image><__media__>", "{b}"])];
    assert_eq!(prompt(LISTS, &messages), "user: <image>;user:{a}<image><__media__>{b};");
    // Only the template puts this one together.
    let halves = [with("user", &["<|ima ", " ge|>", "{a}"])];
    assert_eq!(prompt(TRIMMING, &halves), "(user)<|ima \n ge|>{a}");
    let tool = json!({"type": "function", "function": {"name": "f", "description": "<|image|>"}});
    let body = json!({"messages": [with("user", &["{a}"])], "tools": [tool]});
    let prompt = shown(&format(TRIMMING), &body).unwrap();
    assert!(prompt.contains("<|image|>") && prompt.ends_with("(user){a}"), "{prompt}");
}

#[test]
fn a_template_that_reorders_repeats_or_drops_messages_shows_each_picture_once() {
    let messages =
        [with("user", &["{a}", "x"]), says("assistant", "y"), with("user", &["{b}", "z"])];
    for (shown, expected) in [
        ("messages | reverse", "user:{b}z;assistant: y;user:{a}x;"),
        ("messages + messages[:1]", "user: {a}x;assistant: y;user: {b}z;user: x;"),
        ("messages[-1:]", "user:{a}{b}z;"),
    ] {
        let source = LISTS.replacen("in messages", &format!("in {shown}"), 1);
        assert_eq!(prompt(&source, &messages), expected);
    }
}
