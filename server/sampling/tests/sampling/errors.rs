use penstock_policy::{Gbnf, Settings};
use serde_json::json;

use crate::grammars::WORDS;
use crate::{LOGITS, assert_refused, letters, sampler, vocabulary};

#[test]
fn a_logit_that_is_nan_or_infinite_is_named_on_every_path() {
    let words = vocabulary((0..500).map(|id| id.to_string()));
    for fields in [json!({}), json!({"top_k": 0}), json!({"logit_bias": [[400, false]]})] {
        for bad in [f32::NAN, f32::INFINITY] {
            let mut logits = vec![0.0; 500];
            logits[400] = bad;
            let result = sampler(&fields, &words).unwrap().sample(&logits);
            assert_refused(result, &format!("token 400 the logit {bad}"));
        }
    }
}

#[test]
fn a_grammar_that_has_nothing_more_ends_though_end_tokens_are_ignored() {
    let fields = json!({"grammar": "root ::= \"a\" \"b\"?", "ignore_eos": true, "n_probs": 1});
    let mut sampler = sampler(&fields, &crate::vocabulary(["a", "b", "<end>"])).unwrap();
    let logits = [0.0, 0.0, 99.0];
    let tokens = [(); 3].map(|()| sampler.sample(&logits).unwrap().token);
    assert_eq!(tokens, [0, 1, 2]);
}

#[test]
fn masking_every_token_is_an_error() {
    for chain in ["", "k", "s", "y", "p", "m", "t", "a"] {
        let fields = json!({"samplers": chain, "top_k": 2, "logit_bias": [["abcdefgh", false]]});
        assert_refused(
            sampler(&fields, &letters()).unwrap().sample(&LOGITS),
            "every token is masked",
        );
    }
    let cornered = json!({"grammar": "root ::= \"a\"", "logit_bias": [["a", false]]});
    assert_refused(
        sampler(&cornered, &letters()).unwrap().sample(&LOGITS),
        "every token is masked",
    );
}

#[test]
fn a_grammar_that_no_text_fits_says_so() {
    for fields in [json!({"grammar": "root ::= root"}), json!({"json_schema": {"$ref": "#"}})] {
        let result = sampler(&fields, &letters()).and_then(|mut sampler| sampler.sample(&LOGITS));
        assert_refused(result, "no text can complete it");
    }
}

#[test]
fn a_small_grammar_that_takes_much_work_is_refused() {
    let idle = format!("(?:{}(?=b)){{0}}", "a".repeat(20_000));
    let nested = (0..5).fold(idle, |inner, _| format!("(?:{inner}){{8}}"));
    let run = "a".repeat(4000);
    let items = json!({"type": "string", "pattern": "^a{4000}[bc]$"});
    let unique = format!("root ::= %json {}", json!({"uniqueItems": true, "items": items}));
    for grammar in
        [Gbnf::regex(&nested), Gbnf::continuing(&format!(r#"["{run}b","{run}"#), &unique)]
    {
        assert_refused(sampler(&json!({"grammar": grammar.0}), &WORDS), "too much work");
    }
    let listed = json!({"json_schema": {"$ref": "#/a", "a": ["large"]}});
    assert_refused(sampler(&listed, &WORDS), "a boolean, not [...]");
}

#[test]
fn an_id_outside_the_vocabulary_is_refused() {
    let prompt = crate::start(&Settings::default(), &letters(), &[8]);
    assert_refused(prompt, "the prompt has the token id 8, but the model's ids are below 8");
    assert_refused(sampler(&json!({"logit_bias": [[8, 1]]}), &letters()), "logit_bias has");
    assert_refused(sampler(&json!({"top_k": 1}), &letters()).unwrap().record_best(8), "id 8");
    assert_refused(sampler(&json!({}), &letters()).unwrap().sample(&[0.0; 7]), "7 logits");
}

#[test]
fn settings_changed_in_code_are_checked_again() {
    let settings = Settings { temperature: f32::NAN, ..Settings::default() };
    assert_refused(crate::start(&settings, &letters(), &[]), "'temperature': Value must be finite");
}

#[test]
fn extreme_settings_give_a_token_or_a_clear_error() {
    let fields = [
        "temperature",
        "dynatemp_range",
        "dynatemp_exponent",
        "top_n_sigma",
        "typical_p",
        "presence_penalty",
        "frequency_penalty",
        "dry_multiplier",
        "dry_base",
        "mirostat_tau",
        "mirostat_eta",
        "adaptive_target",
        "xtc_probability",
        "xtc_threshold",
        "min_p",
        "top_p",
    ];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..2000 {
        let chain: String = (0..6)
            .map(|_| random.choice("edskypmxta".as_bytes()).map(|&c| char::from(c)).unwrap())
            .collect();
        let mut request = json!({
            "samplers": chain, "mirostat": random.i32(-4..3), "seed": 1, "n_probs": 3,
            "post_sampling_probs": true, "repeat_penalty": random.choice([1e-44, 1.0, 3e38]),
        });
        for field in fields {
            request[field] =
                json!(random.choice([None, None, Some(-3e38), Some(0.0), Some(1e-44), Some(3e38)]));
        }
        let mut sampler = sampler(&request, &letters()).unwrap();
        for _ in 0..12 {
            match sampler.sample(&LOGITS) {
                Ok(sample) => {
                    let chance = sample.probabilities.unwrap().chosen;
                    assert!(chance > 0.0 && chance <= 1.0, "{chance} from {request}");
                }
                failed => assert_refused(failed, "every token is masked"),
            }
        }
    }
}
