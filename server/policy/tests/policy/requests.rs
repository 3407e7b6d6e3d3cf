use penstock_policy::{BiasTarget, LogitBias, Mirostat, Seed, Settings, Stage, Window};
use serde_json::json;

use crate::{assert_refused, request, requested};

#[test]
fn null_is_absent_and_the_first_alias_that_is_not_null_wins() {
    assert!(request(&json!({"top_k": null, "prompt": "x", "grammar": ""})).unwrap().is_empty());
    let settings = requested(&json!({
        "repetition_penalty": 1.3, "repeat_penalty": null,
        "repetition_context_size": 9, "repeat_last_n": 3, "logprobs": true,
    }));
    assert_eq!(settings.repeat_penalty, 1.3);
    assert_eq!(settings.repeat_last_n, Window::Last(3));
    assert_eq!(settings.n_probs, 1);
}

#[test]
fn numbers_are_cast_and_then_clamped() {
    let settings = requested(&json!({
        "top_k": 4_294_967_297_u64, "min_keep": 2.9, "seed": -2, "temperature": -1, "top_p": true,
        "xtc_probability": 7, "xtc_threshold": -1, "mirostat": 9, "adaptive_target": 3,
        "adaptive_decay": 0.99, "repeat_last_n": 0,
    }));
    assert_eq!((settings.top_k, settings.min_keep), (2_147_483_647, 2));
    assert_eq!(settings.seed, Seed::Fixed(4_294_967_294));
    assert_eq!((settings.temperature, settings.top_p), (0.0, 1.0));
    assert_eq!((settings.xtc_probability, settings.xtc_threshold), (1.0, 0.0));
    assert_eq!((settings.adaptive_target, settings.adaptive_decay), (1.0, 0.99));
    assert_eq!((settings.mirostat, settings.repeat_last_n), (Mirostat::V2, Window::Off));
    assert_eq!(requested(&json!({"seed": 4_294_967_295_u32})).seed, Seed::Random);
}

#[test]
fn a_dry_base_below_one_keeps_the_servers_value() {
    let server = requested(&json!({"dry_base": 2.5}));
    assert_eq!(server.with(&request(&json!({"dry_base": 0.5})).unwrap()).unwrap().dry_base, 2.5);
}

#[test]
fn a_refusal_names_the_field_as_it_was_sent() {
    for (body, message) in [
        (json!({"top_k": "a"}), "Field 'top_k': type must be number, but is string"),
        (json!({"ignore_eos": 1}), "Field 'ignore_eos': type must be boolean, but is number"),
        (json!({"stop": [1]}), "Field 'stop': type must be string, but is number"),
        (
            json!({"repetition_context_size": -1}),
            "Field 'repetition_context_size': Value must be between 0 <= value <= 2147483647, but got -1",
        ),
        (
            json!({"adaptive_decay": 1}),
            "Field 'adaptive_decay': Value must be between 0.000000 <= value <= 0.990000, but got 1.000000",
        ),
        (json!({"repeat_penalty": 0}), "Field 'repeat_penalty': Value must be greater than 0"),
        (json!({"temperature": 1e39}), "Field 'temperature': Value must be finite"),
        (json!({"logit_bias": [[1, 1e39]]}), "Field 'logit_bias': the bias of 1 must be finite"),
        (json!({"logit_bias": {"-1": 1}}), "Field 'logit_bias': -1 is not a token id"),
        (json!({"dry_sequence_breakers": []}), "must be a non-empty array of strings"),
        (json!({"samplers": "k".repeat(65)}), "has 65 entries, and at most 64"),
        (json!({"grammar": "root ::= \"a\"", "json_schema": {}}), "not both"),
        (json!({"grammar_triggers": [{"value": "a"}]}), "Field 'grammar_triggers'"),
    ] {
        assert_refused(request(&body), &[message]);
    }
}

#[test]
fn a_lazy_grammar_that_could_never_wake_is_refused() {
    let layer = request(&json!({"grammar": "root ::= \"a\"", "grammar_lazy": true})).unwrap();
    assert_refused(Settings::default().with(&layer), &["grammar_triggers"]);
}

#[test]
fn a_chain_is_names_or_letters_and_skips_what_it_does_not_know() {
    let chain = [Stage::TopK, Stage::TopP, Stage::Temperature, Stage::TopK];
    let names = json!({"samplers": ["Top-K", "typical_p", "nucleus", "temp", "topk"]});
    assert_eq!(requested(&names).samplers, chain);
    assert_eq!(requested(&json!({"samplers": "kpztk"})).samplers, chain);
    assert_eq!(requested(&json!({"samplers": []})).samplers, []);
}

#[test]
fn biases_come_as_pairs_or_as_an_object() {
    let expected = [
        LogitBias { target: BiasTarget::Token(7), bias: -100.0 },
        LogitBias { target: BiasTarget::Text("7th".into()), bias: f32::NEG_INFINITY },
    ];
    let pairs = json!({"logit_bias": [[7, -100], [8, true], [9], "x", ["7th", false]]});
    assert_eq!(requested(&pairs).logit_bias, expected);
    assert_eq!(requested(&json!({"logit_bias": {"7": -100, "7th": false}})).logit_bias, expected);
}

#[test]
fn only_a_non_empty_stop_replaces_the_reverse_prompts() {
    let server = requested(&json!({"stop": "User:"}));
    let stops = |stop| server.with(&request(&json!({"stop": stop})).unwrap()).unwrap().stop;
    for absent in [json!(null), json!([]), json!("")] {
        assert_eq!(stops(absent), ["User:"]);
    }
    assert_eq!(stops(json!(["a", "", "b"])), ["a", "b"]);
    assert!(stops(json!([""])).is_empty());
}
