//! `min_tokens`, `allowed_token_ids` and `bad_words`.

use penstock_sampling::Sampler;
use serde_json::{Value, json};

use crate::{assert_refused, compile, draw, sampler, settings, start, vocabulary};

/// From the likeliest down.
const PIECES: [&str; 6] = ["<end>", "a", " a", "b", "c", " "];
const LOGITS: [f32; 6] = [6.0, 5.0, 4.0, 3.0, 2.0, 1.0];

fn greedy(fields: &Value, count: usize) -> String {
    let mut settings = settings(fields);
    settings.temperature = 0.0;
    let mut sampler = start(&settings, &vocabulary(PIECES), &[1]).unwrap();
    draw(&mut sampler, &LOGITS, count).into_iter().map(|token| PIECES[token as usize]).collect()
}

#[test]
fn min_tokens_masks_the_end_and_stop_tokens_for_exactly_that_many() {
    assert_eq!(greedy(&json!({"min_tokens": 2}), 3), "aa<end>");
    assert_eq!(greedy(&json!({"min_tokens": 1, "stop_token_ids": [1, 2]}), 2), "b<end>");
}

#[test]
fn a_grammar_that_has_nothing_more_ends_whatever_is_banned() {
    let grammar = r#"root ::= "b" "c"?"#;
    assert_eq!(greedy(&json!({"grammar": grammar, "min_tokens": 9}), 3), "bc<end>");
    assert_eq!(greedy(&json!({"grammar": grammar, "allowed_token_ids": [1, 3]}), 2), "b<end>");
    assert_eq!(greedy(&json!({"grammar": "root ::= [bc]", "bad_words": ["b"]}), 2), "c<end>");
}

#[test]
fn a_bad_word_is_banned_with_and_without_its_space_and_only_within_the_answer() {
    assert_eq!(greedy(&json!({"bad_words": ["<end>", " a"]}), 2), "bb");
    // The prompt ends with `a`.
    assert_eq!(greedy(&json!({"bad_words": [[0], "aa"]}), 3), "a a a");
    assert_eq!(greedy(&json!({"bad_words": [[0], [1, 1, 1], [2]]}), 6), "aabaab");
}

#[test]
fn a_ban_comes_before_the_chain_and_beats_any_bias() {
    let fields = json!({"allowed_token_ids": [4, 3], "top_k": 1, "logit_bias": [[1, 1e9]]});
    assert_eq!(greedy(&fields, 2), "bb");
    let fields = json!({"allowed_token_ids": [3, 4], "seed": 1});
    let mut drawn = draw(&mut sampler(&fields, &vocabulary(PIECES)).unwrap(), &LOGITS, 64);
    drawn.sort_unstable();
    drawn.dedup();
    assert_eq!(drawn, [3, 4]);
}

#[test]
fn a_device_decides_a_token_only_once_nothing_is_banned() {
    let is_exact = |sampler: &Sampler| {
        [sampler.device_draw(true).unwrap().is_exact, sampler.takes_best_logit()]
    };
    for (mut fields, later) in [
        (json!({"min_tokens": 1}), true),
        (json!({"bad_words": ["bc"]}), false),
        (json!({"allowed_token_ids": [1]}), false),
    ] {
        fields["temperature"] = 0.into();
        let mut sampler = sampler(&fields, &vocabulary(PIECES)).unwrap();
        assert_eq!(is_exact(&sampler), [false; 2], "{fields}");
        sampler.sample(&LOGITS).unwrap();
        assert_eq!(is_exact(&sampler), [later; 2], "{fields}");
    }
}

#[test]
fn a_frame_carries_on_within_a_bad_word_and_short_of_min_tokens() {
    let fields = json!({"temperature": 0, "min_tokens": 3, "bad_words": [[1, 1, 1]]});
    let mut first = sampler(&fields, &vocabulary(PIECES)).unwrap();
    assert_eq!(draw(&mut first, &LOGITS, 2), [1, 1]);
    let frame: penstock_sampling::SamplerFrame =
        serde_json::from_value(json!(first.frame())).unwrap();
    let compiled = compile(frame.settings(), &vocabulary(PIECES)).unwrap();
    assert_eq!(draw(&mut Sampler::from_frame(&frame, &compiled).unwrap(), &LOGITS, 2), [2, 0]);
}

#[test]
fn an_id_that_the_model_lacks_is_refused_by_its_field() {
    for (field, value) in [
        ("stop_token_ids", json!([6])),
        ("allowed_token_ids", json!([1, 6])),
        ("bad_words", json!([[6, 1]])),
    ] {
        assert_refused(sampler(&json!({field: value}), &vocabulary(PIECES)), field);
    }
}
