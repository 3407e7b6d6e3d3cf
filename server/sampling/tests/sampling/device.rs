//! Which draws are offered to a device. The suite of `server/backend/suite` runs them.

use serde_json::json;

use crate::{LOGITS, assert_refused, letters, sampler, settings, vocabulary};

#[test]
fn a_draw_is_exact_only_if_the_device_runs_all_that_decides_it() {
    let words = vocabulary((0..300).map(|id| id.to_string()));
    let (exact, guess) = (Some(true), Some(false));
    for (fields, expected) in [
        (json!({}), exact),
        (json!({"temperature": 0, "top_k": 0, "repeat_penalty": 1.1}), exact),
        (json!({"top_k": 256, "samplers": "mktp"}), exact),
        (json!({"samplers": "etkp"}), guess),
        (json!({"n_probs": 1}), guess),
        (json!({"grammar": "root ::= [0-9]+"}), guess),
        (json!({"top_k": 0}), None),
        (json!({"top_k": 257}), None),
        (json!({"samplers": "pkt"}), None),
        (json!({"samplers": "ktk"}), None),
        (json!({"samplers": "mekt", "repeat_penalty": 1.1}), None),
        (json!({"samplers": "kttttttt"}), None),
        (json!({"samplers": "kta"}), None),
        (json!({"dry_multiplier": 1}), None),
        (json!({"mirostat": 2, "temperature": 0}), None),
        (json!({"xtc_probability": 0.5}), None),
    ] {
        let mut sampler = sampler(&fields, &words).unwrap();
        assert_eq!(sampler.device_draw(false).map(|it| it.is_exact), expected, "{fields}");
        if expected != exact {
            assert_refused(sampler.sample_candidates([(0, 1.0)].into_iter()), "logits");
        }
    }
}

#[test]
fn a_draw_ahead_has_the_next_random_number_and_a_window_with_room_for_the_newest_token() {
    let fields = json!({"repeat_penalty": 2, "repeat_last_n": 3, "logit_bias": [[2, 0.5]]});
    let mut sampler = crate::start(&settings(&fields), &letters(), &[7, 2, 5, 2]).unwrap();
    let [now, ahead] = [false, true].map(|is_ahead| sampler.device_draw(is_ahead).unwrap().draw);
    for (draw, count) in [(&now, 2), (&ahead, 1)] {
        let edits = draw.edits.iter().map(|edit| (edit.token, edit.bias, edit.count));
        assert_eq!(edits.collect::<Vec<_>>(), [(2, 0.5, count), (5, 0.0, 1)]);
    }
    sampler.sample(&LOGITS).unwrap();
    assert_ne!(ahead.uniform, now.uniform);
    assert_eq!(ahead.uniform, sampler.device_draw(false).unwrap().draw.uniform);
}

#[test]
fn a_window_of_too_many_different_tokens_stays_on_the_host() {
    let words = vocabulary((0..3000).map(|id| id.to_string()));
    let settings = settings(&json!({"presence_penalty": 1, "repeat_last_n": 3000}));
    let is_offered = |tokens: u32| {
        let prompt: Vec<u32> = (0..tokens).collect();
        crate::start(&settings, &words, &prompt).unwrap().device_draw(false).is_some()
    };
    assert_eq!([2048, 2049].map(is_offered), [true, false]);
}
