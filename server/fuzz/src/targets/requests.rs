//! A request is refused, or else its prompt renders, its grammar compiles and its sampler draws.
//! An input that is no JSON object is taken as a grammar.

use std::time::Duration;

use penstock_chat::{ChatDefaults, Turn};
use penstock_policy::{SamplingLayer, Settings};
use penstock_sampling::Sampler;
use penstock_wire::{
    ChatRequest, Fields, GenerationOptions, Object, Prompt, messages_as_chat, responses_as_chat,
};
use serde_json::json;

use super::tool_calls::FORMATS;
use crate::Target;
use crate::fixtures::{SERVED, compile, draw, request_words, words};

pub const TARGET: Target = Target { run, seeds, words: keys };

fn run(bytes: &[u8]) -> bool {
    let body = match bytes {
        [b'{', ..] => serde_json::from_slice(bytes).ok(),
        _ => Some(Object::from_iter([("grammar".into(), String::from_utf8_lossy(bytes).into())])),
    };
    body.and_then(|body| answer(body, bytes.len())).is_some()
}

fn answer(mut body: Object, choice: usize) -> Option<()> {
    drop(Prompt::parse_batch("prompt", body.get("prompt")));
    if body.contains_key("input") {
        body = responses_as_chat(Fields(&body)).ok()?;
    } else if body.contains_key("system") {
        body = messages_as_chat(Fields(&body)).ok()?;
    }
    if body.contains_key("messages") {
        let request = ChatRequest::parse(Fields(&body), true).ok()?;
        ChatRequest::respell_as_native(&mut body).ok()?;
        let (format, defaults) = (&FORMATS[choice % FORMATS.len()], ChatDefaults::default());
        let turn = Turn::new(format, &defaults, &request, false).ok()?;
        turn.steer(&mut body, None);
        turn.parser().finish("");
        SERVED.1.encode(turn.prompt(), true, true);
    }
    GenerationOptions::parse(Fields(&body), 4, Duration::ZERO).ok()?;
    let settings = Settings::default().with(&SamplingLayer::from_request(&body).ok()?).ok()?;
    draw(&mut Sampler::new(&compile(settings, &SERVED.0)?, &[70, 71, 70], 0).ok()?, 6);
    Some(())
}

fn seeds() -> Vec<Vec<u8>> {
    let schema = json!({"type": "object", "required": ["a"], "$defs": {"n": {"type": "integer"}},
        "properties": {"a": {"type": "array", "maxItems": 3, "items": {"$ref": "#/$defs/n"}}}});
    let user = json!({"role": "user", "content": [{"type": "text", "text": "a"}]});
    let call = json!({"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}});
    let bodies = [
        json!({"seed": 1, "prompt": ["a", 7], "dry_multiplier": 1, "xtc_probability": 0.5,
            "logit_bias": [[5, 1], ["a", false]], "n_probs": 3, "dynatemp_range": 0.5}),
        json!({"seed": 1, "mirostat": 1, "json_schema": {"type": "string", "pattern": "^a+$"}}),
        json!({"seed": 1, "grammar": "root ::= \"a\"+", "grammar_lazy": true,
            "grammar_triggers": [{"type": 2, "value": "(a|b)"}]}),
        json!({"seed": 1, "tool_choice": "required", "reasoning_budget_tokens": 2,
            "messages": [user, {"role": "assistant", "tool_calls": [call]}, user],
            "tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}]}),
        json!({"seed": 1, "system": "a", "max_tokens": 9, "messages": [user],
            "tools": [{"name": "f", "input_schema": schema}]}),
        json!({"seed": 1, "input": [{"role": "user", "content": "a"}], "instructions": "b"}),
    ];
    let grammars = [
        "root ::= item (\",\" item){0,3} # a list\nitem ::= [^a-c\\x41]+ | \"\\u00e9\"? . | <[5]>",
        r#"root ::= ("a" | "b" root)* [0-9]{2,}"#,
    ];
    bodies.iter().map(|body| body.to_string().into()).chain(grammars.map(Vec::from)).collect()
}

fn keys() -> Vec<String> {
    let schema = r##""anyOf":[{}], "allOf":[{}], "enum":[1], "const":1, "$ref":"#", "minimum":1,
        "multipleOf":3, "minLength":9, "minItems":9, "format":"date", "additionalProperties":false,"##;
    let schema = schema.split_whitespace().map(String::from);
    schema
        .chain(words("::= root {2,} {999} !<[1]> <|im_end|> (( ))"))
        .chain(request_words())
        .collect()
}
