use penstock_testkit::vocabulary::id;
use serde_json::{Value, json};

use super::{Files, Site};
use crate::support::replies::with_tools;
use crate::support::{COUNTED, COUNTING, merged, templates};

/// Holds each way to generate to one text.
#[track_caller]
pub(super) fn assert_all_give(site: &Site, who: &str, fields: &Value, expected: &str) {
    let messages = json!({"messages": [{"role": "user", "content": COUNTING}]});
    // The infill prompt ends with the mark for the middle, which is " one".
    let infill = json!({"input_prefix": COUNTING.strip_suffix(" one"), "input_suffix": ""});
    let stops = json!({"stop_sequences": fields["stop"]});
    for (path, body, place) in [
        ("/completion", json!({"prompt": COUNTING}), "/content"),
        ("/infill", infill, "/content"),
        ("/v1/completions", json!({"prompt": COUNTING}), "/choices/0/text"),
        ("/v1/chat/completions", messages.clone(), "/choices/0/message/content"),
        ("/v1/messages", merged(&messages, &stops), "/content/0/text"),
        ("/v1/responses", json!({"input": COUNTING}), "/output/0/content/0/text"),
    ] {
        let body = merged(&merged(&body, &json!({"max_tokens": 6})), fields);
        let answer = site.call(who, &format!("POST {path}"), &body).json();
        assert_eq!(answer.pointer(place), Some(&json!(expected)), "{path} with {fields}: {answer}");
    }
}

#[test]
fn a_key_selects_its_tenants_defaults_on_every_route() {
    let policy = "sampling: {temperature: 0}\nreversePrompts: [' five']\ntenants:\n- name: a\n\
                  - {name: b, reversePrompts: [' four']}\n\
                  - {name: c, sampling: {chain: [top_k], topK: 1, temperature: 99}, reversePrompts: [' six']}";
    let site = Files::copier().serve_policy(policy, &["--api-key", "own-secret", "-n", "6"]);
    for (who, expected) in [
        ("a", " two three four"),
        ("b", " two three"),
        ("c", " two three four five"),
        ("own", " two three four"),
    ] {
        assert_all_give(&site, who, &json!({}), expected);
    }
    assert_all_give(&site, "b", &json!({"stop": [" six"]}), " two three four five");
}

#[test]
fn a_lock_beats_the_request_and_every_way_round_it() {
    let policy = "sampling: {temperature: 0, topK: 0, topP: 1, minP: 0, seed: 1}\n\
                  reversePrompts: [' five']\n\
                  tenants: [{name: a, locked: [temperature, repeatPenalty, reversePrompts]}, {name: b}]";
    let site = Files::copier().serve_policy(policy, &["-n", "6"]);
    // With this bias two words are about equally likely, so only a greedy draw never varies.
    let logits = site.complete("b", &json!({"n_predict": 1, "n_probs": 2})).json();
    let top = &logits["completion_probabilities"][0]["top_logprobs"];
    let gap = top[0]["logprob"].as_f64().unwrap() - top[1]["logprob"].as_f64().unwrap();
    let close = json!({"n_predict": 1, "logit_bias": [[top[1]["id"], gap - 0.05]]});
    for dodge in [
        json!({"temperature": 1}),
        json!({"samplers": ["top_k"]}),
        json!({"dynatemp_range": 5, "dynatemp_exponent": 0}),
        json!({"repetition_penalty": 9}),
    ] {
        let varies = |who| {
            let body = |seed| merged(&merged(&close, &dodge), &json!({"seed": seed}));
            (0..16).any(|seed| site.complete(who, &body(seed)).json()["content"] != " two")
        };
        assert_eq!(["a", "b"].map(varies), [false, true], "{dodge}");
    }
    let hostile = json!({"temperature": 99, "stop": [" absent"]});
    assert_all_give(&site, "a", &hostile, " two three four");
    assert_all_give(&site, "a", &json!({"stop": [" four"]}), " two three");

    let open = json!({"temperature": "hot", "logit_bias": [[id(" red"), 99]], "n_predict": 1});
    assert_eq!(site.complete("a", &open).json()["content"], " red");
}

#[test]
fn a_locked_schema_beats_grammars_formats_and_tools() {
    let policy = "tenants: [{name: a, sampling: {jsonSchema: {const: 7}}, locked: [jsonSchema]}, \
                  {name: b, locked: [grammar]}]";
    let site = Files::copier().serve_policy(policy, &["--temp", "0"]);
    let lazy = json!({"grammar_lazy": true, "grammar_triggers": [{"type": 1, "value": "never"}]});
    let format = json!({"type": "json_schema", "json_schema": {"schema": {"const": 8}}});
    let demand = with_tools(&json!({"tool_choice": "required"}));
    for dodge in [json!({"grammar": "root ::= \"no\""}), json!({"json_schema": {"const": 8}}), lazy]
    {
        assert_eq!(site.complete("a", &dodge).json()["content"], "7", "{dodge}");
    }
    let chat = |who, body: &Value| {
        site.call(who, "POST /v1/chat/completions", body).json()["choices"][0]["message"].take()
    };
    for dodge in [&demand, &with_tools(&json!({"response_format": format, "tools": []}))] {
        assert_eq!(chat("a", dodge)["content"], "7", "{dodge}");
    }
    // A lock on having no grammar keeps out the client's, and not the one that tools need.
    assert_eq!(
        site.complete("b", &json!({"grammar": "root ::= \"no\""})).json()["content"],
        COUNTED
    );
    assert!(chat("b", &demand)["tool_calls"].is_array());
}

#[test]
fn a_locked_schema_holds_the_whole_answer_whatever_the_prefill_or_reasoning() {
    let policy = "tenants: [{name: a, sampling: {jsonSchema: {const: 7}}, locked: [jsonSchema]}]";
    let question = json!({"role": "user", "content": COUNTING});
    for template in [templates::THINKING, templates::MAY_THINK] {
        let flags = ["--temp", "0", "-n", "9", "--chat-template", template];
        let site = Files::copier().serve_policy(policy, &flags);
        for mut last in [
            json!({"content": "<think>"}),
            json!({"content": "<think></think>no"}),
            json!({"content": "no"}),
            json!({"content": "", "reasoning_content": "no"}),
        ] {
            last["role"] = "assistant".into();
            for format in ["none", "deepseek"] {
                let body = json!({"messages": [question, last], "reasoning_format": format});
                let answer = site.call("a", "POST /v1/chat/completions", &body).json();
                let expected = json!({"role": "assistant", "content": "7"});
                assert_eq!(answer["choices"][0]["message"], expected, "{body}");
            }
        }
        let forced = json!({
            "generation_prompt": "<think>", "reasoning_budget_start_tag": "<think>",
            "reasoning_budget_end_tags": ["</think>"], "reasoning_budget_tokens": 0,
            "reasoning_budget_message": " red", "chat_template_kwargs": {"enable_thinking": true},
            "stop": ["7"],
        });
        assert_all_give(&site, "a", &forced, "7");
    }
}

#[test]
fn nothing_but_a_token_limit_cuts_a_locked_answer_short() {
    let policy =
        r#"tenants: [{name: a, sampling: {grammar: 'root ::= "1\n2\n3"'}, locked: [grammar]}]"#;
    let site = Files::copier().serve_policy(policy, &["--temp", "0", "-n", "6"]);
    for cut in [json!({"n_indent": 4}), json!({"t_max_predict_ms": 1}), json!({"stop": ["2"]})] {
        assert_all_give(&site, "a", &cut, "1\n2\n3");
    }
}

#[test]
fn props_shows_the_callers_own_settings_with_source_and_lock() {
    let policy = "sampling: {topK: 5}\ntenants:\n- name: b\n\
                  - {name: a, sampling: {temperature: 0.25}, locked: [temperature], limits: {maxTokens: 9}}";
    let site = Files::copier().serve_policy(policy, &["--min-p", "0.5"]);
    let props = site.get("a", "/props").json();
    let params = &props["default_generation_settings"]["params"];
    assert_eq!((&params["temperature"], &params["n_predict"]), (&json!(0.25), &json!(9)));
    assert_eq!((&props["tenant"], &props["limits"]), (&json!("a"), &json!({"maxTokens": 9})));
    let settings = &props["effective_settings"];
    assert_eq!(settings["temperature"], json!({"value": 0.25, "source": "tenant", "locked": true}));
    assert_eq!(settings["top_k"], json!({"value": 5, "source": "policy", "locked": false}));
    assert_eq!(settings["min_p"]["source"], "flags");
    assert_eq!(settings["samplers"]["locked_by"], "temperature");
    let other = &site.get("b", "/props").json()["effective_settings"]["temperature"];
    assert_eq!(*other, json!({"value": 0.8, "source": "built-in", "locked": false}));
}
