use penstock_policy::Window;
use penstock_sampling::{Sampler, SamplerFrame, SamplingError};
use serde_json::{Value, json};

use crate::{LOGITS, assert_refused, compile, draw, letters, sampler};

fn stored(sampler: &Sampler) -> Value {
    serde_json::from_str(&serde_json::to_string(&sampler.frame()).unwrap()).unwrap()
}

fn restored(frame: Value) -> Sampler {
    from_frame(&serde_json::from_value(frame).unwrap()).unwrap()
}

fn from_frame(frame: &SamplerFrame) -> Result<Sampler, SamplingError> {
    Sampler::from_frame(frame, &compile(frame.settings(), &letters())?)
}

#[test]
fn a_restored_sampler_draws_what_the_first_would_have() {
    for fields in [
        json!({}),
        json!({"seed": 1, "xtc_probability": 0.5, "frequency_penalty": 0.3, "dry_multiplier": 1}),
        json!({"seed": 1, "samplers": "xpx", "xtc_probability": 0.5, "top_p": 0.41}),
        json!({"seed": 1, "mirostat": 1, "mirostat_tau": 1, "mirostat_eta": 0.5}),
        json!({"seed": 1, "mirostat": 2, "mirostat_tau": 1, "mirostat_eta": 0.5}),
        json!({"seed": 1, "samplers": "ka", "adaptive_target": 0.3}),
        json!({"seed": 1, "grammar": "root ::= ([abd] [cfh] \"g\")+"}),
        json!({
            "seed": 1, "grammar": "root ::= \"bd\" [fh]+", "grammar_lazy": true,
            "grammar_triggers": [{"type": 1, "value": "bd"}],
        }),
    ] {
        let mut steady = sampler(&fields, &letters()).unwrap();
        let mut moving = restored(stored(&steady));
        for steps in [1, 2, 9, 20, 30] {
            assert_eq!(
                draw(&mut moving, &LOGITS, steps),
                draw(&mut steady, &LOGITS, steps),
                "{fields}"
            );
            moving = restored(stored(&moving));
        }
        assert_eq!(moving.frame(), steady.frame(), "{fields}");
    }
}

#[test]
fn a_random_seed_differs_between_samplers() {
    let seeds =
        [(); 3].map(|()| stored(&sampler(&json!({}), &letters()).unwrap())["seed"].as_u64());
    assert_ne!(seeds, [seeds[0]; 3]);
}

#[test]
fn a_frame_with_no_window_reads_as_the_whole_history() {
    let prompt: Vec<_> = [1].into_iter().chain([7; 100]).collect();
    let settings = json!({"temperature": 0, "presence_penalty": 9});
    let mut sampler =
        restored(json!({"version": 1, "seed": 0, "settings": settings, "prompt": prompt}));
    assert_eq!(sampler.frame().settings().dry_penalty_last_n, Window::All);
    assert_eq!(draw(&mut sampler, &LOGITS, 1), [3]);
}

#[test]
fn a_frame_that_is_newer_or_damaged_is_refused() {
    let with = |key: &str, value: Value| {
        let mut frame = stored(&sampler(&json!({}), &letters()).unwrap());
        frame[key] = value;
        serde_json::from_value::<SamplerFrame>(frame)
    };
    assert!(with("version", json!(2)).unwrap_err().to_string().contains("has version 2"));
    let restore = |key, value| from_frame(&with(key, value).unwrap());
    assert_refused(restore("generated", json!([8])), "token id 8");
    assert_refused(restore("generator_outputs", json!(u64::MAX)), "random numbers");
    assert_refused(restore("mirostat_mu_bits", json!(0)), "does not fit");
}
