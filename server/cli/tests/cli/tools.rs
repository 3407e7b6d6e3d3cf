use penstock_testkit::vocabulary::END_OF_TEXT;
use penstock_testkit::{Encoding, GgufValue, TinyModel};
use serde_json::{Value, json};

use crate::support::replies::{CHAT, assert_sets_a_gate, gate_schema, reply, with_tools};
use crate::support::templates::{
    FUNCTION_TAGS, HARMONY, LLAMA, MISTRAL_ARGS, MISTRAL_ID, MISTRAL_LIST, PLAIN, TAGGED,
};
use crate::support::{COUNTING, Copier, Server, assert_mentions, merged};

/// The token that [`serve_with_token`] respells.
const TOKEN: u32 = 0;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

fn serve(template: &str) -> Server {
    Copier::new().serve(&["--chat-template", template])
}

/// A bias on one token is how a model that knows no language is made to begin a call.
fn serve_with_token(template: &str, text: &str, kind: i32) -> Server {
    let mut gguf = TinyModel::induction().gguf(Encoding::F32);
    for (key, value) in
        [("tokens", GgufValue::Text(text.into())), ("token_type", GgufValue::I32(kind))]
    {
        let list = gguf.metadata.get_mut(&format!("tokenizer.ggml.{key}"));
        let Some(GgufValue::List(list)) = list else { panic!("no {key}") };
        list[TOKEN as usize] = value;
    }
    let mut copier = Copier::new();
    copier.model = gguf.temp();
    copier.serve(&["--chat-template", template])
}

#[track_caller]
fn assert_one_call(answer: &Value, names: &[&str]) {
    let [call] = &answer["calls"].as_array().unwrap()[..] else { panic!("{answer}") };
    assert!(names.iter().any(|name| call[0] == *name), "{answer}");
    assert_sets_a_gate(&call[1]);
    assert_eq!((&answer["content"], &answer["finish"]), (&json!(""), &json!("tool_calls")));
}

#[test]
fn a_call_is_enforced_when_demanded_and_held_to_its_schema_when_begun_in_every_syntax() {
    for (template, opening, kind) in [
        (PLAIN, "<tool_call>\n{", USER_DEFINED),
        (TAGGED, "<tool_call>{", USER_DEFINED),
        (FUNCTION_TAGS, "<function=", USER_DEFINED),
        (MISTRAL_ID, "[TOOL_CALLS]", CONTROL),
        (LLAMA, r#"{"name": "set""#, USER_DEFINED),
        (MISTRAL_LIST, "[TOOL_CALLS]", CONTROL),
        (MISTRAL_ARGS, "[TOOL_CALLS]", CONTROL),
    ] {
        let server = serve_with_token(template, opening, kind);
        let ask = |fields: Value| reply(&server, &with_tools(&fields));
        let required = ask(json!({"tool_choice": "required", "parallel_tool_calls": false}));
        assert_one_call(&required, &["set", "set.all"]);
        for name in ["set", "set.all"] {
            let choice = json!({"type": "function", "function": {"name": name}});
            assert_one_call(&ask(json!({"tool_choice": choice})), &[name]);
        }

        let eager = json!({"logit_bias": [[TOKEN, 100]], "parallel_tool_calls": false});
        assert_one_call(&ask(eager.clone()), &["set", "set.all"]);
        let barred = ask(merged(&eager, &json!({"tool_choice": "none", "max_tokens": 2})));
        let shown = if kind == CONTROL { String::new() } else { opening.repeat(2) };
        assert_eq!((&barred["calls"], &barred["content"]), (&json!([]), &json!(shown)));
    }
}

#[test]
fn tagged_parameters_are_held_to_their_types() {
    let server = serve_with_token(FUNCTION_TAGS, "7\n</parameter>", USER_DEFINED);
    let properties = json!({
        "text": {"type": "string"},
        "count": {"type": "integer", "minimum": 3, "maximum": 3},
        "list": {"type": "array", "items": {"$ref": "#/$defs/a"}, "minItems": 1, "maxItems": 1},
        "code": {"type": "string", "pattern": "^xy$"},
    });
    let parameters = json!({
        "properties": properties, "required": ["text", "count", "list", "code"], "$defs": {"a": {"const": true}},
    });
    let function = json!({"name": "f", "parameters": parameters, "strict": true});
    let fields = json!({
        "tools": [{"type": "function", "function": function}], "logit_bias": [[TOKEN, 100]],
        "tool_choice": "required", "parallel_tool_calls": false,
    });
    let answer = reply(&server, &with_tools(&fields));
    assert_eq!((&answer["calls"][0][0], &answer["content"]), (&json!("f"), &json!("")));
    let arguments: Value = serde_json::from_str(answer["calls"][0][1].as_str().unwrap()).unwrap();
    assert_eq!(arguments, json!({"text": "7", "count": 3, "list": [true], "code": "xy"}));
}

#[test]
fn tagged_parameters_are_found_behind_references_and_combinations() {
    let server = serve(FUNCTION_TAGS);
    let object = |properties: Value| {
        let required: Vec<_> = properties.as_object().unwrap().keys().collect();
        json!({"properties": properties, "required": required})
    };
    let (seven, word) = (object(json!({"a": {"const": 7}})), object(json!({"a": {"const": "7"}})));
    let kind = |name, value| object(json!({"k": {"const": name}, "v": {"const": value}}));
    let nested = json!({"type": "array", "items": {"$ref": "#/properties/k"}, "maxItems": 0});
    let optional = json!({"anyOf": [{"enum": ["c"]}, {"type": "null"}]});
    for (parameters, allowed) in [
        (json!({"$ref": "#/$defs/A", "$defs": {"A": seven}}), json!([{"a": 7}])),
        (json!({"allOf": [word, object(json!({"b": {"const": 1}}))]}), json!([{"a": "7", "b": 1}])),
        (
            json!({"oneOf": [word, object(json!({"b": {"const": 1}}))]}),
            json!([{"a": "7"}, {"b": 1}]),
        ),
        (
            json!({"anyOf": [kind("c", json!("7")), kind("b", json!(7))]}),
            json!([{"k": "c", "v": "7"}, {"k": "b", "v": 7}]),
        ),
        (json!({"required": ["z"], "additionalProperties": {"const": 1}}), json!([{"z": 1}])),
        (
            object(json!({"p": seven, "q": {"$ref": "#/properties/p"}})),
            json!([{"p": {"a": 7}, "q": {"a": 7}}]),
        ),
        (object(json!({"k": nested})), json!([{"k": []}])),
        (object(json!({"u": optional})), json!([{"u": "c"}, {"u": null}])),
        (object(json!({"x>y": {"const": "c"}})), json!([{"x>y": "c"}])),
    ] {
        // An open tool that is not strict would let the leaning spell a name of its own.
        let strict = parameters["additionalProperties"].is_object();
        let function = json!({"name": "f", "parameters": parameters, "strict": strict});
        let tool = json!({"type": "function", "function": function});
        // Each leaning picks another of the allowed answers, where there is a choice.
        let mut found = Vec::new();
        for leaning in [json!({"a": 50, "c": 50}), json!({"b": 50, "n": 50})] {
            let fields = json!({
                "tools": [tool], "tool_choice": "required", "parallel_tool_calls": false,
                "logit_bias": merged(&leaning, &json!({"k": 50})), "max_tokens": 200,
            });
            let answer = reply(&server, &with_tools(&fields));
            let arguments = answer["calls"][0][1].as_str().unwrap();
            found.push(serde_json::from_str::<Value>(arguments).expect(arguments));
        }
        found.dedup();
        assert_eq!(Value::from(found), allowed, "{parameters}");
    }
}

#[test]
fn calls_follow_each_other_unless_parallel_calls_are_off() {
    let server = serve_with_token(MISTRAL_ARGS, "[TOOL_CALLS]", CONTROL);
    let answer = reply(&server, &with_tools(&json!({"logit_bias": [[TOKEN, 100]]})));
    assert_sets_a_gate(&answer["calls"][1][1]);
    assert_eq!(answer["finish"], "length");
}

#[test]
fn the_fallback_makes_one_call_unless_asked_for_more() {
    let server = serve(PLAIN);
    let eager = json!({"tool_choice": "required", "logit_bias": {"<": 100}, "max_tokens": 250});
    assert_one_call(&reply(&server, &with_tools(&eager)), &["set", "set.all"]);
    let parallel = with_tools(&merged(&eager, &json!({"parallel_tool_calls": true})));
    assert_sets_a_gate(&reply(&server, &parallel)["calls"][1][1]);
}

#[test]
fn a_model_that_does_not_call_answers_freely_or_in_the_response_format() {
    let server = serve(TAGGED);
    let messages = json!([{"role": "user", "content": COUNTING}]);
    let answer = reply(&server, &with_tools(&json!({"messages": messages, "max_tokens": 2})));
    assert_eq!((&answer["content"], &answer["calls"]), (&json!(" two three"), &json!([])));

    let format = json!({"type": "json_object", "schema": {"const": null}});
    let leaning = |text: &str| {
        let fields = json!({"response_format": format, "logit_bias": {text: 50}});
        reply(&server, &with_tools(&merged(&fields, &json!({"parallel_tool_calls": false}))))
    };
    assert_eq!(leaning("n")["content"], "null");
    assert_one_call(&leaning("<"), &["set", "set.all"]);
}

#[test]
fn tools_calls_and_results_reach_the_prompt_and_the_capabilities_say_how() {
    let call = json!({"id": "1", "function": {"name": "set", "arguments": r#"{"state":"open"}"#}});
    let body = with_tools(&json!({"messages": [
        {"role": "user", "content": "go"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "done"},
    ]}));
    let as_text = "assistant: <tool_call>\n{\"name\": \"set\", \"arguments\": {\"state\":\"open\"}}\n\
        </tool_call>;user: <tool_response>\ndone\n</tool_response>;";
    for (template, ending, objects, parallel) in [
        (PLAIN, as_text, false, true),
        (TAGGED, r#""arguments": {"state": "open"}}</tool_call>done"#, true, true),
        (LLAMA, r#"go{"name": "set", "parameters": {"state": "open"}}done"#, true, false),
        (MISTRAL_ARGS, r#"go[TOOL_CALLS]set[ARGS]{"state":"open"}done"#, false, true),
    ] {
        let server = serve(template);
        let prompt = server.post("/apply-template", &body).json()["prompt"].take();
        let prompt = prompt.as_str().unwrap();
        assert!(prompt.contains("set.all") && prompt.ends_with(ending), "{prompt}");
        let caps = &server.get("/props").json()["chat_template_caps"];
        assert_eq!(caps["supports_object_arguments"], objects, "{template}");
        assert_eq!(caps["supports_parallel_tool_calls"], parallel, "{template}");
    }
}

#[test]
fn a_system_message_joins_the_first_turn_if_the_template_has_no_such_role() {
    let refusal = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}";
    let server = serve(&format!("{refusal}{PLAIN}"));
    let messages = json!([{"role": "system", "content": "s"}, {"role": "user", "content": "u"}]);
    let reply = server.post("/apply-template", &json!({"messages": messages})).json();
    assert_eq!(reply["prompt"], "user: s\nu;");
}

#[test]
fn earlier_reasoning_is_a_part_of_the_content_for_a_template_that_wants_it_so() {
    let with_parts = "{% for m in messages %}{% if m.content is string %}{{ m.content }}\
        {% else %}{% for part in m.content %}{{ part.thinking }}|{{ part.text }}{% endfor %}\
        {% endif %};{% endfor %}";
    let messages = json!([
        {"role": "user", "content": "u"},
        {"role": "assistant", "content": "a", "reasoning_content": "r"},
        {"role": "user", "content": "v"},
    ]);
    for (template, prompt) in [(with_parts, "u;r||a;v;"), (PLAIN, "user: u;assistant: a;user: v;")]
    {
        let reply = serve(template).post("/apply-template", &json!({"messages": messages})).json();
        assert_eq!(reply["prompt"], prompt);
    }
}

#[test]
fn bad_tools_are_refused_by_field() {
    let server = serve(TAGGED);
    let tools = |function: Value| json!({"tools": [{"type": "function", "function": function}]});
    let doubled = json!({"properties": {"a": {"pattern": r"(a+)\1"}}});
    for (fields, expected) in [
        (json!({"tool_choice": "some"}), "'tool_choice': must be"),
        (json!({"tool_choice": "required", "tools": []}), "no tools"),
        (json!({"tool_choice": {"function": {"name": "get"}}}), r#"names "get""#),
        (json!({"grammar": "root ::= [a]"}), "'tools': cannot be combined"),
        (tools(json!({"name": "a\"b"})), "'tools[0].function.name'"),
        (
            tools(json!({"name": "a", "parameters": {"type": "array"}, "strict": true})),
            "'tools[0].parameters'",
        ),
        (tools(json!({"name": "a", "parameters": doubled, "strict": true})), "'tools': "),
    ] {
        assert_mentions(&server.post(CHAT, &with_tools(&fields)).refusal(), expected);
    }
    for lax in [json!({"name": "a", "parameters": doubled}), json!({"name": "a"})] {
        server.post(CHAT, &with_tools(&merged(&tools(lax), &json!({"max_tokens": 1})))).json();
    }
}

#[test]
fn a_call_in_a_channel_reaches_each_api() {
    let server = serve(HARMONY);
    let fields = json!({"tool_choice": "required", "reasoning_budget_tokens": 2});
    assert_one_call(&reply(&server, &with_tools(&fields)), &["set", "set.all"]);

    let tool = json!({"type": "function", "name": "set", "parameters": gate_schema()});
    let body = merged(&fields, &json!({"input": "go", "tools": [tool]}));
    let output = server.post("/v1/responses", &body).json()["output"].take();
    assert_sets_a_gate(&output.as_array().unwrap().last().unwrap()["arguments"]);

    let tools = json!([{"name": "set", "input_schema": gate_schema()}]);
    let fields = merged(&fields, &json!({"tools": tools, "tool_choice": {"type": "any"}}));
    let content = server.post("/v1/messages", &with_tools(&fields)).json()["content"].take();
    assert_sets_a_gate(&content.as_array().unwrap().last().unwrap()["input"].to_string().into());
}

#[test]
fn an_end_token_inside_a_call_is_no_limit_and_promises_no_whole_call() {
    let server = serve(TAGGED);
    let begun = r#"<tool_call>{"name": "set", "arguments": {"sta"#;
    let messages =
        json!([{"role": "user", "content": "go"}, {"role": "assistant", "content": begun}]);
    let fields = json!({"messages": messages, "logit_bias": [[END_OF_TEXT, 100]]});
    let answer = reply(&server, &with_tools(&fields));
    assert_eq!(
        (&answer["calls"], &answer["finish"]),
        (&json!([["set", "{\"sta"]]), &json!("stop"))
    );

    let tools = json!({"tools": [{"name": "set", "input_schema": gate_schema()}]});
    let answer = server.post("/v1/messages", &with_tools(&merged(&fields, &tools))).json();
    assert_eq!(answer["stop_reason"], "end_turn");

    let tools = json!([{"type": "function", "name": "set"}]);
    let body = json!({"input": messages, "tools": tools, "logit_bias": fields["logit_bias"]});
    let answer = server.post("/v1/responses", &body).json();
    assert_eq!([&answer["status"], &answer["output"][0]["status"]], ["incomplete"; 2]);
}
