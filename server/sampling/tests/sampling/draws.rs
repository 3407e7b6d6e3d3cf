use std::sync::Arc;

use penstock_sampling::{ProbabilityScale, Vocabulary};
use serde_json::{Value, json};

use crate::{LOGITS, draw, letters, sampler, settings, vocabulary};

#[test]
fn seed_42_gives_llama_servers_tokens() {
    for (mut fields, expected) in [
        (json!({}), "4143111113136123"),
        (json!({"top_k": 0, "top_p": 1}), "4133111113136063"),
        (json!({"repeat_penalty": 1.3, "repeat_last_n": 3}), "4141134111330121"),
        (json!({"xtc_probability": 0.5}), "0146111146462426"),
        (json!({"typical_p": 0.8}), "4143111113136163"),
        (json!({"dynatemp_range": 0.5}), "6143313114140123"),
        (json!({"mirostat": 1}), "4143111113140173"),
        (json!({"mirostat": 2, "mirostat_tau": 2}), "4143111113136163"),
        (json!({"samplers": "edskypmxta", "adaptive_target": 0.3}), "3333313333134123"),
    ] {
        fields["seed"] = json!(42);
        let tokens = draw(&mut sampler(&fields, &letters()).unwrap(), &LOGITS, 16);
        assert_eq!(tokens.iter().map(u32::to_string).collect::<String>(), expected, "{fields}");
    }
}

#[test]
fn xtc_listed_twice_draws_the_same_numbers_twice() {
    let tokens = |chain| {
        let fields =
            json!({"samplers": chain, "xtc_probability": 0.5, "temperature": 0, "seed": 42});
        let tokens = draw(&mut sampler(&fields, &letters()).unwrap(), &LOGITS, 8);
        tokens.iter().map(u32::to_string).collect::<String>()
    };
    // One removal leaves 4 on top, and a second leaves 0.
    assert_eq!(tokens("xt"), "41141111");
    assert_eq!(tokens("xxt"), "01101111");
}

/// What DRY takes from each token after `history`, against the last token, which it leaves alone.
fn dry_losses(mut fields: Value, vocabulary: &Arc<Vocabulary>, history: &str) -> Vec<f32> {
    let shown = json!({"samplers": "d", "n_probs": 99, "post_sampling_probs": true});
    fields.as_object_mut().unwrap().extend(shown.as_object().unwrap().clone());
    let prompt = vocabulary.tokenize(history, false);
    let mut sampler = crate::start(&settings(&fields), vocabulary, &prompt).unwrap();
    let mut top = sampler.sample(&[0.0; 8]).unwrap().probabilities.unwrap().top;
    top.sort_by_key(|&(id, _)| id);
    let unpenalized = top.last().unwrap().1;
    top.iter().map(|(_, chance)| ((unpenalized / chance).ln() * 100.0).round() / 100.0).collect()
}

#[test]
fn dry_charges_the_multiplier_at_the_first_tier_and_grows_from_there() {
    let dry = || json!({"dry_multiplier": 0.8});
    assert_eq!(dry_losses(dry(), &letters(), "abcab")[..4], [0.0, 0.0, 0.8, 0.0]);
    assert_eq!(dry_losses(dry(), &letters(), "abcdabc")[..4], [0.0, 0.0, 0.0, 1.4]);
    let narrow = json!({"dry_multiplier": 0.8, "dry_penalty_last_n": 6});
    assert_eq!(dry_losses(narrow, &letters(), "abcdabc")[3], 0.8);
}

#[test]
fn dry_caps_its_exponent() {
    let fields = json!({"dry_multiplier": 1e-38, "dry_penalty_last_n": 999});
    let expected = (1e-36 * 1.75_f64.powi(158)).round() as f32 / 100.0;
    assert_eq!(dry_losses(fields, &letters(), &"a".repeat(400))[0], expected);
}

#[test]
fn a_repeat_does_not_span_a_breaker_of_one_token_or_of_several() {
    let loss_of_e = |breaker: &str| {
        let fields =
            json!({"dry_multiplier": 1, "dry_base": 2, "dry_sequence_breakers": [breaker]});
        dry_losses(fields, &letters(), "abcdfeabcdf")[4]
    };
    assert_eq!(loss_of_e("g"), 8.0);
    assert_eq!(loss_of_e("ac"), 8.0);
    assert_eq!(loss_of_e("a"), 4.0);
    assert_eq!(loss_of_e("ab"), 2.0);
    assert_eq!(loss_of_e("d"), 0.0);
    assert_eq!(loss_of_e("e"), 0.0);
}

#[test]
fn each_token_is_in_the_window_before_the_next_draw() {
    let greedy = |window: i32| {
        let fields = json!({"temperature": 0, "presence_penalty": 9, "repeat_last_n": window});
        draw(&mut crate::start(&settings(&fields), &letters(), &[1]).unwrap(), &LOGITS, 6)
    };
    assert_eq!(greedy(0), [1; 6]);
    assert_eq!(greedy(1), [3, 1, 3, 1, 3, 1]);
    assert_eq!(greedy(2), [3, 4, 1, 3, 4, 1]);
    assert_eq!(greedy(i32::MAX), [3, 4, 6, 0, 2, 7]);
}

#[test]
fn biases_add_up_and_masks_hold() {
    let words = vocabulary(["a", "b", "c", "<end>", "<never>"]);
    let best = |mut fields: Value| {
        fields["temperature"] = json!(0);
        draw(&mut sampler(&fields, &words).unwrap(), &[0.0, 1.0, 2.0, 3.0, 4.0], 1)[0]
    };
    assert_eq!(best(json!({"logit_bias": [[4, 99]]})), 3);
    assert_eq!(best(json!({"ignore_eos": true, "logit_bias": [[3, 99]]})), 2);
    assert_eq!(best(json!({"ignore_eos": true, "logit_bias": [["bc", false]]})), 0);
    assert_eq!(best(json!({"logit_bias": [[0, 2], ["a", 2]]})), 0);
}

#[test]
fn raw_log_probabilities_ignore_the_chain() {
    let fields = json!({"n_probs": 2, "temperature": 0, "logit_bias": [[5, 99]]});
    let sample = sampler(&fields, &letters()).unwrap().sample(&LOGITS).unwrap();
    let total: f64 = LOGITS.iter().map(|&logit| f64::from(logit).exp()).sum();
    let close = |found: f32, logit: f64| (f64::from(found) - (logit - total.ln())).abs() < 1e-6;
    let found = sample.probabilities.unwrap();
    assert_eq!((sample.token, found.scale), (5, ProbabilityScale::RawLog));
    assert!(close(found.chosen, -1.0));
    assert!(
        matches!(found.top[..], [(1, first), (3, second)] if close(first, 3.0) && close(second, 2.5))
    );

    let mut logits = [f32::NEG_INFINITY; 8];
    logits[4] = 7.0;
    let sample = sampler(&fields, &letters()).unwrap().sample(&logits).unwrap();
    assert_eq!(sample.probabilities.unwrap().top, [(4, 0.0), (0, f32::MIN)]);
}

#[test]
fn only_a_plain_greedy_sampler_lets_the_device_choose() {
    let takes_best = |mut fields: Value| {
        fields.as_object_mut().unwrap().entry("temperature").or_insert(json!(0));
        sampler(&fields, &letters()).unwrap().takes_best_logit()
    };
    assert!(takes_best(json!({})));
    assert!(takes_best(json!({"temperature": 1, "top_k": 1})));
    assert!(takes_best(json!({"repeat_penalty": 1.3, "repeat_last_n": 0})));
    assert!(takes_best(json!({"dry_multiplier": 1, "dry_penalty_last_n": 0})));
    for fields in [
        json!({"temperature": 0.1}),
        json!({"samplers": "k"}),
        json!({"repeat_penalty": 1.3}),
        json!({"dry_multiplier": 1}),
        json!({"typical_p": 0.5}),
        json!({"xtc_probability": 0.5}),
        json!({"dynatemp_range": 0.5}),
        json!({"mirostat": 2}),
        json!({"logit_bias": [[1, 1]]}),
        json!({"n_probs": 1}),
        json!({"grammar": "root ::= [a]"}),
    ] {
        assert!(!takes_best(fields.clone()), "{fields}");
    }
}

#[test]
fn a_control_token_renders_only_on_request() {
    let words = vocabulary(["a", "<call>", "<end>"]);
    let compiled =
        crate::compile(&settings(&json!({"preserved_tokens": ["<call>"]})), &words).unwrap();
    assert_eq!([0, 1, 2].map(|token| compiled.piece(token, false)), [&b"a"[..], b"<call>", b""]);
    assert_eq!(compiled.piece(2, true), b"<end>");
}

#[test]
fn infill_pools_prefixes_and_ends_when_unsure() {
    let vocabulary = vocabulary(["a", "ab", "abc", "d", "e", "f", "g", "<end>"]);
    let left = |chances: [f32; 8], ignore_eos: bool| {
        let fields = json!({
            "samplers": "i", "n_probs": 9, "post_sampling_probs": true, "ignore_eos": ignore_eos,
        });
        let sample = sampler(&fields, &vocabulary).unwrap().sample(&chances.map(f32::ln)).unwrap();
        sample.probabilities.unwrap().top.iter().map(|&(id, _)| id).collect::<Vec<_>>()
    };
    // No token has 0.2 alone, and the first three have it together.
    assert_eq!(left([0.12, 0.15, 0.1, 0.16, 0.16, 0.15, 0.15, 0.01], false), [1, 7]);
    let unsure = [0.07, 0.06, 0.06, 0.198, 0.198, 0.198, 0.198, 0.018];
    assert_eq!(left(unsure, false), [7]);
    assert!(!left([0.001, 0.001, 0.001, 0.0, 0.0, 0.0, 0.0, 0.9], true).contains(&7));
    assert_eq!(left([0.9, 0.0, 0.0, 0.05, 0.0, 0.0, 0.0, 0.05], false), [7]);
    assert_eq!(left([0.0, 0.0, 0.0, 0.7, 0.29, 0.0, 0.0, 0.01], false), [3, 7]);
}
