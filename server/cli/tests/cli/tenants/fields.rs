//! vLLM's fields on every route that generates, and the locks that hold against them.

use penstock_testkit::vocabulary::{IM_END, IM_START, id};
use penstock_testkit::{Encoding, TinyModel};
use serde_json::{Value, json};

use super::Files;
use super::settings::assert_all_give;
use crate::support::templates::THINKING;
use crate::support::{COUNTING, merged, text};

const POLICY: &str = r#"sampling: {temperature: 0}
tenants:
- {name: a}
- {name: b, reversePrompts: [' four'], locked: [reversePrompts, logitBias]}
- {name: c, sampling: {grammar: 'root ::= " red" " green"'}, locked: [grammar]}"#;

#[test]
fn each_acts_on_every_route_unless_a_lock_holds_it() {
    let site = Files::copier().serve_policy(POLICY, &["-n", "6"]);
    let (red, four) = (id(" red"), id(" four"));
    let shown = json!({"include_stop_str_in_output": true});
    let schema = json!({"const": 7});
    let format = json!({"type": "json_schema", "json_schema": {"name": "a", "schema": schema}});
    for (fields, expected, under_b) in [
        (json!({"stop_token_ids": [id(" three")]}), " two", " two"),
        (merged(&shown, &json!({"stop_token_ids": [four]})), " two three four", " two three"),
        (merged(&shown, &json!({"stop": [" fou"]})), " two three fou", " two three"),
        (json!({"min_tokens": 3, "stop": [" four", " five"]}), " two three four", " two three"),
        (json!({"min_tokens": 2, "logit_bias": [[IM_END, 100]]}), " two three", " two three"),
        (json!({"allowed_token_ids": [red], "max_tokens": 3}), " red red red", " two three"),
        (json!({"bad_words": ["three four"], "max_tokens": 3}), " two three three", " two three"),
        (json!({"bad_words": ["red"], "max_tokens": 4}), " two three four five", " two three"),
        (json!({"guided_choice": ["up\"\\"]}), "up\"\\", "up\"\\"),
        (json!({"guided_regex": "x{2}[7]"}), "xx7", "xx7"),
        (json!({"guided_grammar": "root ::= \"a\""}), "a", "a"),
        (json!({"guided_json": schema.to_string()}), "7", "7"),
        (json!({"structured_outputs": {"json": schema, "regex": null}}), "7", "7"),
        (json!({"response_format": format}), "7", "7"),
    ] {
        assert_all_give(&site, "a", &fields, expected);
        assert_all_give(&site, "b", &fields, under_b);
        assert_all_give(&site, "c", &merged(&fields, &leaning_to(&fields)), " red green");
    }
    for unread in [json!({"structured_outputs": 5}), json!({"guided_choice": []})] {
        assert_all_give(&site, "c", &merged(&unread, &leaning_to(&unread)), " red green");
    }
    let special = json!({"skip_special_tokens": false, "include_stop_str_in_output": true});
    assert_all_give(&site, "c", &merged(&special, &leaning_to(&special)), " red green");
}

#[test]
fn a_locked_stop_spares_reasoning_only_while_that_is_apart_from_the_content() {
    let site = Files::copier().serve_policy(POLICY, &["--chat-template", THINKING, "-n", "6"]);
    let message = |format: &str| {
        let messages = json!([{"role": "user", "content": COUNTING}]);
        let grammar = r#"root ::= "a four b""#;
        let body = json!({
            "messages": messages, "grammar": grammar, "reasoning_format": format, "max_tokens": 20,
        });
        site.call("b", "POST /v1/chat/completions", &body).json()["choices"][0]["message"].take()
    };
    assert_eq!(message("deepseek")["reasoning_content"], "a four b");
    assert_eq!(message("none")["content"], "<think>a");
}

/// The grammar would also let its words be spelled out, past the limit.
fn leaning_to(fields: &Value) -> Value {
    let ending = fields["logit_bias"].as_array().into_iter().flatten().cloned();
    let words = [" red", " green"].map(|word| json!([id(word), 50]));
    json!({"logit_bias": ending.chain(words).collect::<Value>()})
}

#[test]
fn no_ban_keeps_an_answer_from_ending_under_a_lock_or_past_a_limit() {
    let policy = "sampling: {temperature: 0}\ntenants:\n- {name: a, locked: [ignoreEos]}\n\
                  - {name: b, limits: {maxTokens: 2}}";
    let site = Files::copier().serve_policy(policy, &[]);
    for ban in [
        json!({"min_tokens": 5}),
        json!({"allowed_token_ids": [IM_START]}),
        json!({"bad_words": ["<|im_end|>"]}),
    ] {
        let fields = merged(&ban, &json!({"logit_bias": [[IM_END, 100]]}));
        let count = |who| site.complete(who, &fields).json()["tokens_predicted"].take();
        assert_eq!(["a", "b"].map(count), [1, 2], "{ban}");
    }
}

#[test]
fn a_model_name_chooses_an_adapter_within_the_tenants_list_and_locks() {
    let model = TinyModel::random(1);
    let files = Files::new(model.temp_gguf(Encoding::F32));
    for (seed, name) in [(2, "sales.gguf"), (3, "support.gguf")] {
        std::fs::copy(text(&model.adapter(seed).gguf().temp()), files.path(name)).unwrap();
    }
    let policy = "tenants:
      - {name: a, adapters: [0, 1]}
      - {name: b, sampling: {lora: [{id: 1, scale: 0.5}]}}
      - {name: c, sampling: {lora: [{id: 1, scale: 1}]}, adapters: [0, 1], locked: [lora]}";
    let flags = "--lora sales.gguf,./support.gguf --lora-init-without-apply --alias base \
                 --embedding --pooling last --temp 0 -n 6";
    let site = files.serve_policy(policy, &flags.split_whitespace().collect::<Vec<_>>());

    let messages = json!({"messages": [{"role": "user", "content": " one"}], "max_tokens": 6});
    for (path, body, place) in [
        ("/completion", json!({"prompt": " one"}), "/content"),
        ("/v1/completions", json!({"prompt": " one"}), "/choices/0/text"),
        ("/v1/chat/completions", messages.clone(), "/choices/0/message/content"),
        ("/v1/messages", messages, "/content/0/text"),
        ("/v1/responses", json!({"input": " one"}), "/output/0/content/0/text"),
        ("/v1/embeddings", json!({"input": " one"}), "/data/0/embedding"),
    ] {
        let ask = |who, fields| site.call(who, &format!("POST {path}"), &merged(&body, &fields));
        let answer = |who, fields| ask(who, fields).json().pointer(place).unwrap().clone();
        let by_id = |id, scale: f32| answer("a", json!({"lora": [{"id": id, "scale": scale}]}));
        let (plain, sales, support) = (by_id(0, 0.0), by_id(0, 1.0), by_id(1, 1.0));
        assert!(plain != sales && plain != support && sales != support, "{path}");
        for (who, name, expected, named) in [
            ("a", "sales", &sales, "sales"),
            ("a", "support", &support, "support"),
            ("a", "gpt-4o", &plain, "base"),
            ("b", "support", &by_id(1, 0.5), "support"),
            ("c", "sales", &support, "base"),
        ] {
            let reply = ask(who, json!({"model": name})).json();
            assert_eq!(reply.pointer(place), Some(expected), "{path}: {name} for {who}");
            // A reply with embeddings repeats whatever name it was sent.
            let named = if path == "/v1/embeddings" { name } else { named };
            assert_eq!(reply["model"], named, "{path}: {name} for {who}");
        }
        assert_eq!(ask("b", json!({"model": "sales"})).status, 403, "{path}");
    }
}
