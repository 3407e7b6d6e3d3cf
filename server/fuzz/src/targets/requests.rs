//! A request is refused, or else its prompt renders, its grammar compiles and its sampler draws.
//! An input that is no JSON object is taken as a grammar.

use penstock_budget::Tally;
use penstock_chat::{ChatDefaults, Turn};
use penstock_policy::Settings;
use penstock_sampling::Sampler;
use penstock_wire::routes::Operation;
use penstock_wire::{ChatMessage, Input, Json, Request, Work};
use serde_json::json;

use super::tool_calls::{BOUNDS, FORMATS};
use crate::Target;
use crate::fixtures::{SERVED, compile, draw, request_words, share, words};

pub const TARGET: Target = Target { run, seeds, words: keys };

fn run(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let body = if text.starts_with('{') {
        text
    } else {
        json!({"prompt": "a", "grammar": text}).to_string().into()
    };
    let apis = [
        (r#""input""#, Operation::Responses),
        (r#""system""#, Operation::Messages),
        (r#""messages""#, Operation::Chat),
    ];
    let api = apis.into_iter().find(|(key, _)| body.contains(key));
    answer(api.map_or(Operation::Completion, |(_, operation)| operation), &body).is_some()
}

fn answer(operation: Operation, body: &str) -> Option<()> {
    let tally = Tally::new(&share());
    let fields = Json::of_body(body, usize::MAX, &tally).and_then(Json::body_fields).ok()?;
    let Request { mut sampling, work, .. } = Request::read(operation, &fields, BOUNDS).ok()?;
    sampling.faults.is_empty().then_some(())?;
    if let Work::Generate(generation) = work
        && let Input::Conversation(chat) = generation.input
    {
        let (format, defaults) = (&FORMATS[body.len() % FORMATS.len()], ChatDefaults::default());
        let turn = Turn::new(format, &defaults, &chat, false, &tally).ok()?;
        turn.steer(&mut sampling.layer, &Settings::default());
        let pictures = chat.messages.iter().flat_map(ChatMessage::pictures);
        assert_eq!(turn.pictures().len(), pictures.count());
        turn.parser().finish("");
        SERVED.1.encode(turn.prompt(), true, true);
    }
    let compiled = compile(Settings::default().with(&sampling.layer).ok()?, &SERVED.0)?;
    draw(&mut Sampler::new(&compiled, &[70, 71, 70], 0).ok()?, 6);
    Some(())
}

fn seeds() -> Vec<Vec<u8>> {
    let schema = json!({"type": "object", "required": ["a"], "$defs": {"n": {"type": "integer"}},
        "properties": {"a": {"type": "array", "maxItems": 3, "items": {"$ref": "#/$defs/n"}}}});
    let user = json!({"role": "user", "content": [{"type": "text", "text": "a"}]});
    let call = json!({"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}});
    let picture = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
    let block = json!({"type": "image", "source": {"type": "base64", "data": "AAAA"}});
    let result = json!({"type": "tool_result", "tool_use_id": "1", "content": [block]});
    let bodies = [
        json!({"seed": 1, "messages": [{"role": "user", "content": [picture, "<image>", picture]}]}),
        json!({"seed": 1, "system": "a", "max_tokens": 9,
            "messages": [{"role": "user", "content": [result, block]}]}),
        json!({"seed": 1, "prompt": ["a", 7], "dry_multiplier": 1, "xtc_probability": 0.5,
            "logit_bias": [[5, 1], ["a", false]], "n_probs": 3, "dynatemp_range": 0.5}),
        json!({"seed": 1, "prompt": "a", "mirostat": 1, "json_schema": {"type": "string", "pattern": "^a+$"}}),
        json!({"seed": 1, "prompt": "a", "grammar": "root ::= \"a\"+", "grammar_lazy": true,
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
