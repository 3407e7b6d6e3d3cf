//! Schemas, tools and grammars in a conversation.

use penstock_testkit::vocabulary::IM_END;
use serde_json::{Value, json};

use crate::support::replies::{CHAT, reply};
use crate::support::templates::{
    FUNCTION_TAGS, LLAMA, MAY_THINK, MISTRAL_ARGS, MISTRAL_LIST, PLAIN, TAGGED, THINKING,
};
use crate::support::{Scripted, Server, assert_mentions, merged};

/// A model that has each of some texts as one token.
struct Speaker {
    model: Scripted,
    server: Server,
}

impl Speaker {
    fn new(template: &str, texts: &[impl AsRef<str>]) -> Self {
        let texts: Vec<_> = texts.iter().map(AsRef::as_ref).collect();
        let model = Scripted::new(&[("", &texts)]);
        Self { server: model.serve(&["--chat-template", template]), model }
    }

    /// The answer of a model that wants to say `text` and end, if it may.
    fn says(&self, text: &str, fields: &Value) -> Option<Value> {
        let wish = json!({
            "messages": [{"role": "user", "content": "go"}], "temperature": 0, "max_tokens": 1,
            "logit_bias": [[self.model.id(text), 900]], "logprobs": true, "parallel_tool_calls": false,
        });
        let mut body = merged(&wish, fields);
        let first = &self.server.post(CHAT, &body).json()["choices"][0]["logprobs"]["content"][0];
        if first["token"] != text {
            return None;
        }
        body["max_tokens"] = json!(2);
        body["logit_bias"].as_array_mut().unwrap().push(json!([IM_END, 500]));
        Some(reply(&self.server, &body)).filter(|answer| answer["finish"] != "length")
    }

    /// The arguments of the call that `text` is, if it may be made.
    fn calls(&self, text: &str, tools: &[Value]) -> Option<Value> {
        let answer = self.says(text, &json!({"tools": tools, "tool_choice": "required"}))?;
        Some(serde_json::from_str(answer["calls"][0][1].as_str().unwrap()).unwrap())
    }
}

fn tool(name: &str, parameters: &Value, strict: bool) -> Value {
    json!({"type": "function", "function": {"name": name, "parameters": parameters, "strict": strict}})
}

/// Tools are left out of the prompt, where large ones would only take time.
fn syntaxes() -> [String; 5] {
    [TAGGED, FUNCTION_TAGS, LLAMA, MISTRAL_LIST, MISTRAL_ARGS]
        .map(|template| template.replace("tools | tojson", "tools[0].function.description"))
}

/// A call of `f` in the syntax of that index. Each pair is a key and its value.
fn call(syntax: usize, pairs: &Value) -> String {
    let pairs = || pairs.as_array().unwrap().iter().map(|pair| (&pair[0], &pair[1]));
    let bare = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
    let tags = pairs().map(|(key, it)| {
        ["<parameter=", &bare(key), ">\n", &bare(it), "\n</parameter>\n"].concat()
    });
    let members: Vec<_> = pairs().map(|(key, value)| format!("{key}: {value}")).collect();
    let object = format!("{{{}}}", members.join(", "));
    match syntax {
        0 => format!(r#"<tool_call>{{"name": "f", "arguments": {object}}}</tool_call>"#),
        1 => format!(
            "<tool_call>\n<function=f>\n{}</function>\n</tool_call>",
            tags.collect::<String>()
        ),
        2 => format!(r#"{{"name": "f", "parameters": {object}}}"#),
        3 => format!(r#"[TOOL_CALLS][{{"name": "f", "arguments": {object}}}]"#),
        _ => format!("[TOOL_CALLS]f[ARGS]{object}"),
    }
}

/// Each case is a schema, the pairs of a call, and whether that may be made.
fn assert_calls_in_every_syntax(cases: &[(Vec<Value>, Value, bool)]) {
    for (syntax, template) in syntaxes().iter().enumerate() {
        let texts: Vec<_> = cases.iter().map(|(_, pairs, _)| call(syntax, pairs)).collect();
        let speaker = Speaker::new(template, &texts);
        for ((tools, pairs, is_allowed), text) in cases.iter().zip(&texts) {
            let each = pairs.as_array().unwrap().iter();
            let object = each.map(|pair| (pair[0].as_str().unwrap(), pair[1].clone())).collect();
            let expected = Some(object).filter(|_| *is_allowed);
            assert_eq!(
                speaker.calls(text, tools),
                expected,
                "{text} of {:.300}",
                tools[0].to_string()
            );
        }
    }
}

#[test]
fn arguments_come_in_any_order_and_each_once_with_the_required_ones() {
    let properties =
        json!({"path": {"type": "string"}, "dir": {"type": "string"}, "all": {"type": "boolean"}});
    let mut cases = Vec::new();
    for (required, pairs, is_allowed) in [
        (json!([]), json!([["all", true], ["dir", "a"]]), true),
        (json!(["path"]), json!([["all", true], ["dir", "a"], ["path", "b"]]), true),
        (json!(["path", "dir"]), json!([["dir", "a"], ["path", "b"]]), true),
        (json!(["path"]), json!([["dir", "a"]]), false),
        (json!([]), json!([["all", true], ["dir", "a"], ["all", true]]), false),
        (json!([]), json!([["other", 1]]), false),
    ] {
        let schema = json!({"type": "object", "properties": properties, "required": required});
        cases.extend(
            [false, true]
                .map(|strict| (vec![tool("f", &schema, strict)], pairs.clone(), is_allowed)),
        );
    }
    assert_calls_in_every_syntax(&cases);
}

#[test]
fn a_tool_that_is_not_strict_is_held_to_what_can_be_enforced() {
    let mut cases = Vec::new();
    // A property's schema, a value that it allows, and one that it does not.
    for (part, good, bad) in [
        (json!({"type": "string", "pattern": r"^\w+\b$"}), json!("ab"), json!("a b")),
        (json!({"type": "string", "pattern": r"^(?!\.)(.)\1"}), json!("7\"7"), json!("..")),
        (json!({"type": "integer", "enum": null, "items": null}), json!(7), json!("x")),
        (json!({"type": "integer", "minimum": 3, "maximum": 1}), json!(2), json!("x")),
        (json!({"type": "integer", "$ref": "http://a.invalid/b"}), json!(2), json!("x")),
        (json!({"anyOf": [{"$ref": "#/$defs/code"}, {"type": "null"}]}), json!("7"), json!("8")),
        (
            json!({"type": "string", "anyOf": [{"maxLength": 1}, {"format": "date"}]}),
            json!("7"),
            json!("77"),
        ),
        (json!({"type": "array", "uniqueItems": true}), json!([1, 2]), json!([1, 1])),
    ] {
        let schema = json!({"properties": {"a": part}, "$defs": {"code": {"enum": ["7", "x"]}}});
        let tools = vec![tool("f", &schema, false)];
        cases.extend([
            (tools.clone(), json!([["a", good]]), true),
            (tools, json!([["a", bad]]), false),
        ]);
    }
    let odd = ["", "a>b", "\"\\\n", "$ref", "é (x)?", "%json {"];
    let names: Value = odd.into_iter().map(|name| (name, json!({"type": "integer"}))).collect();
    let free = json!([["x", 1], ["y", "z"]]);
    for (schema, pairs) in [
        (json!({"properties": names}), odd.into_iter().map(|name| json!([name, 1])).collect()),
        (json!({"type": "object"}), free.clone()),
        (json!({"$ref": "#/$defs/absent"}), free.clone()),
        (json!({"properties": null, "required": null, "anyOf": 7, "x-guidance": 1}), free),
        (json!({"additionalProperties": {"type": "string"}}), json!([["x", "1"]])),
    ] {
        cases.push((vec![tool("f", &schema, false)], pairs, true));
    }
    assert_calls_in_every_syntax(&cases);
}

#[test]
fn many_and_large_tools_are_loosened_and_a_small_one_beside_them_is_not() {
    let object = |count: usize, part: Value| {
        let properties: Value = (0..count).map(|n| (format!("p{n}"), part.clone())).collect();
        json!({"properties": properties, "$defs": {"a": {"const": 7, "title": "a".repeat(count << 6)}}})
    };
    let small = tool("f", &object(1, json!({"const": 7})), false);
    let others =
        (1..1024).map(|n| tool(&format!("g{n}"), &object(5, json!({"type": "null"})), false));
    let many: Vec<_> = [small].into_iter().chain(others).collect();
    let large = |count| vec![tool("f", &object(count, json!({"$ref": "#/$defs/a"})), false)];
    assert_calls_in_every_syntax(&[
        (many, json!([["p0", 8]]), false),
        (large(300), json!([["p299", 7], ["p0", 7]]), true),
        (large(2000), json!([["p1999", 7]]), true),
    ]);
}

#[test]
fn a_schema_or_a_grammar_counts_the_prefill_after_any_reasoning() {
    let schema = json!({"type": "array", "items": {"type": "integer"}});
    let format = json!({"response_format": {"type": "json_object", "schema": schema}});
    let grammar = json!({"grammar": r#"root ::= "[" [0-9] (", " [0-9])* "]""#});
    let begun = |fields: &Value, content: &str, thought: &str| {
        let last = json!({"role": "assistant", "content": content, "reasoning_content": thought});
        merged(fields, &json!({"messages": [{"role": "user", "content": "go"}, last]}))
    };
    for (template, thought) in [(PLAIN, ""), (THINKING, ""), (THINKING, "Hm."), (MAY_THINK, "Hm.")]
    {
        let speaker = Speaker::new(template, &[" 2]", "[2, 1]"]);
        for fields in [&format, &grammar] {
            let answer = speaker.says(" 2]", &begun(fields, "[1,", thought)).unwrap();
            assert_eq!(answer["content"], "[1, 2]", "{template}");
            assert_eq!(speaker.says("[2, 1]", &begun(fields, "[1,", thought)), None);
            let refusal = speaker.server.post(CHAT, &begun(fields, "{\"a", thought)).refusal();
            assert_mentions(&refusal, "begins with the final assistant message");
        }
    }
}

#[test]
fn a_choice_a_regex_or_lark_waits_for_the_reasoning() {
    for (template, start) in [(THINKING, ""), (MAY_THINK, "<think>")] {
        let texts = ["yes", "maybe"].map(|answer| format!("{start}Is 1 < 2?</think>\n\n{answer}"));
        let speaker = Speaker::new(template, &texts);
        for outputs in [
            json!({"choice": ["yes", "no"]}),
            json!({"regex": "y.s"}),
            json!({"grammar": "start: /y.s/"}),
        ] {
            let fields = json!({"structured_outputs": outputs});
            let answer = speaker.says(&texts[0], &fields).unwrap();
            assert_eq!([&answer["reasoning"], &answer["content"]], ["Is 1 < 2?", "yes"]);
            assert_eq!(speaker.says(&texts[1], &fields), None);
        }
    }
}

#[test]
fn a_response_format_takes_what_pydantic_makes() {
    let schema = json!({
        "type": "object", "required": ["cost", "tags", "by"],
        "$defs": {"Size": {"enum": ["s", "m"], "type": "string"}},
        "properties": {
            "cost": {"type": "string", "format": "currency"},
            "tags": {"type": "array", "items": {"type": "string"}, "uniqueItems": true},
            "by": {"type": "object", "additionalProperties": {"type": "integer"}, "propertyNames": {"$ref": "#/$defs/Size"}},
        },
    });
    let good = r#"{"cost": "7 €", "tags": ["a", "b"], "by": {"m": 1}}"#;
    let texts = [good.into(), good.replace("\"b\"", "\"a\""), good.replace("\"m\"", "\"l\"")];
    let format = json!({"type": "json_schema", "json_schema": {"name": "a", "schema": schema}});
    for template in [PLAIN, MAY_THINK] {
        let speaker = Speaker::new(template, &texts);
        let answers =
            texts.each_ref().map(|it| speaker.says(it, &json!({"response_format": format})));
        assert_eq!(
            answers.map(|it| it.map(|it| it["content"].clone())),
            [Some(json!(good)), None, None]
        );
    }
}
