use penstock_policy::{BadWord, Effective, PARAMETERS, SamplingLayer, ServerLayers, Settings};
use serde_json::{Value, json};

use crate::policy;

const END_TOKEN: u32 = 2;

fn locking(name: &str) -> Effective {
    let policy = policy(&format!("reversePrompts: [a]\ntenants: [{{name: t, locked: [{name}]}}]"));
    policy.effective(policy.tenant("t"), &ServerLayers::default()).unwrap()
}

fn asking(effective: &Effective, body: &Value) -> Settings {
    let layer = SamplingLayer::from_request(body.as_object().unwrap()).unwrap();
    let tokenize = |text: &str, _| vec![if text.ends_with("<end>") { END_TOKEN } else { 7 }];
    effective
        .settings
        .with(&effective.apply_locks(layer, &tokenize, &[END_TOKEN]).unwrap())
        .unwrap()
}

#[test]
fn a_lock_overrules_its_own_setting() {
    for row in PARAMETERS.iter().filter(|row| row.name.is_some() && row.field != "stop") {
        assert!(
            locking(row.name.unwrap()).overrules(row) && !locking("").overrules(row),
            "{row:?}"
        );
    }
}

#[test]
fn a_lock_cannot_be_undone_through_another_field() {
    let lazy = json!({"grammar_lazy": true, "grammar_triggers": [{"type": 1, "value": "x"}]});
    for (name, dodge) in [
        ("temperature", json!({"samplers": ["top_k"]})),
        ("temperature", json!({"dynatemp_range": 9, "dynatemp_exponent": 0})),
        ("temperature", json!({"adaptive_target": 0.1})),
        ("topK", json!({"mirostat": 2})),
        ("chain", json!({"mirostat": 1})),
        ("topP", json!({"min_keep": 999, "samplers": "tp"})),
        ("minP", json!({"min_keep": 999})),
        ("typicalP", json!({"min_keep": 999})),
        ("xtcProbability", json!({"xtc_threshold": 1, "min_keep": 999})),
        ("repeatPenalty", json!({"repetition_context_size": 0})),
        ("presencePenalty", json!({"repeat_last_n": 0})),
        ("dryMultiplier", json!({"dry_penalty_last_n": 0, "dry_allowed_length": 999})),
        ("dryMultiplier", json!({"dry_base": 1, "dry_sequence_breakers": ["e"]})),
        ("mirostat", json!({"mirostat_tau": 99, "mirostat_eta": 9})),
        ("mirostatTau", json!({"mirostat": 1})),
        ("adaptiveTarget", json!({"adaptive_decay": 0, "samplers": "k"})),
        ("logitBias", json!({"ignore_eos": true})),
        ("ignoreEos", json!({"logit_bias": [[END_TOKEN, false], [END_TOKEN, -100]]})),
        ("jsonSchema", json!({"grammar": "root ::= [a]"})),
        ("grammar", json!({"json_schema": {}})),
        ("grammar", lazy),
        ("logitBias", json!({"bad_words": ["a"], "allowed_token_ids": [1], "min_tokens": 9})),
        ("ignoreEos", json!({"min_tokens": 9, "bad_words": ["a<end>", [5, END_TOKEN]]})),
        ("reversePrompts", json!({"min_tokens": 9, "no_stop_trim": true})),
    ] {
        let (locked, open) = (locking(name), locking(""));
        assert_eq!(asking(&locked, &dodge), locked.settings, "{name}: {dodge}");
        assert_ne!(asking(&open, &dodge), open.settings, "{dodge}");
    }
}

#[test]
fn a_lock_on_any_setting_of_a_stage_holds_the_chain() {
    let outside = "seed mirostat mirostatTau mirostatEta reversePrompts ignoreEos logitBias \
                   grammar jsonSchema lora";
    for name in PARAMETERS.iter().filter_map(|row| row.name) {
        let holds = !asking(&locking(name), &json!({"samplers": []})).samplers.is_empty();
        assert_eq!(holds, !outside.split(' ').any(|other| other == name), "{name}");
    }
}

#[test]
fn what_no_lock_holds_is_still_the_requests() {
    let settings = asking(&locking("temperature"), &json!({"top_k": 3, "stop": ["b"]}));
    assert_eq!((settings.top_k, settings.stop), (3, vec!["b".to_owned()]));
}

#[test]
fn locked_reverse_prompts_add_to_the_stops() {
    let stops = |stop| asking(&locking("reversePrompts"), &json!({"stop": stop})).stop;
    assert_eq!(stops(json!(["a", "b"])), ["b", "a"]);
    assert_eq!(stops(json!([""])), ["a"]);
    assert_eq!(stops(json!(null)), ["a"]);
}

#[test]
fn a_lock_on_ignore_eos_leaves_the_bans_that_spare_the_end_tokens() {
    let fields = json!({"allowed_token_ids": [5], "bad_words": ["a", "<end>"]});
    let settings = asking(&locking("ignoreEos"), &fields);
    assert_eq!(settings.allowed_token_ids, [5, END_TOKEN]);
    assert_eq!(settings.bad_words, [BadWord::Text("a".into())]);
}
