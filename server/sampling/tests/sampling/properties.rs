use fastrand::Rng;
use serde_json::{Value, json};

use crate::reference::final_candidates;
use crate::{settings, vocabulary};

fn random_request(random: &mut Rng, size: u32) -> Value {
    let mut chain = *b"edskypmxted";
    if random.bool() {
        random.shuffle(&mut chain);
    }
    let chain: String = chain[..random.usize(..=11)].iter().map(|&c| char::from(c)).collect();
    let mut pick = |values: &[f64]| values[random.usize(..values.len())];
    let windows = [0.0, 1.0, 3.0, 20.0, f64::from(i32::MAX)];
    json!({
        "samplers": chain, "seed": 1, "n_probs": size, "post_sampling_probs": true,
        "temperature": pick(&[0.0, 0.7, 2.0]), "top_k": pick(&[0.0, 1.0, 5.0, 40.0, 150.0]),
        "top_p": pick(&[0.0, 0.5, 0.999, 1.0, 1.0]), "min_p": pick(&[0.0, 0.0, 0.05, 1.0]),
        "typical_p": pick(&[1.0, 1.0, 0.7]), "top_n_sigma": pick(&[-1.0, -1.0, 1.7]),
        "xtc_probability": pick(&[0.0, 0.0, 1.0]), "min_keep": pick(&[0.0, 0.0, 3.0, 300.0]),
        "repeat_last_n": pick(&windows), "repeat_penalty": pick(&[0.5, 1.0, 1.5]),
        "frequency_penalty": pick(&[-0.25, 0.0, 0.5]), "presence_penalty": pick(&[0.0, 0.5]),
        "dry_penalty_last_n": pick(&windows), "dry_multiplier": pick(&[-0.5, 0.0, 1.0]),
        "dry_allowed_length": pick(&[0.0, 1.0, 2.0]), "dry_base": pick(&[1.0, 1.5]),
        "logit_bias": [[1, pick(&[0.0, -9.0, 4.0])], [size - 1, pick(&[0.0, 4.0])], [2, false]],
    })
}

/// Coarse rows are full of ties, and some rows are nearly all masked or already sorted.
fn random_logits(random: &mut Rng, size: u32) -> Vec<f32> {
    let (coarse, masked_share) = (random.bool(), [0.0, 0.1, 0.97][random.usize(..3)]);
    let mut logit = || match random.f32() * 8.0 - 4.0 {
        _ if random.f32() < masked_share => f32::NEG_INFINITY,
        value if coarse => value.round(),
        value => value,
    };
    let mut logits: Vec<_> = (0..size).map(|_| logit()).collect();
    if random.u8(..8) == 0 {
        logits.sort_by(f32::total_cmp);
    }
    logits[0] = 3.0;
    logits
}

#[test]
fn the_fast_paths_give_the_same_bits_as_the_plain_chain() {
    for seed in 0..600 {
        let mut random = Rng::with_seed(seed);
        let size = [5, 64, 130, 700][random.usize(..4)];
        let words = vocabulary((0..size).map(|id| id.to_string()));
        let request = random_request(&mut random, size);
        let settings = settings(&request);
        let mut history: Vec<_> = (0..random.usize(..30)).map(|_| random.u32(..4)).collect();
        let mut sampler = crate::start(&settings, &words, &history).unwrap();
        for _ in 0..6 {
            let logits = random_logits(&mut random, size);
            let mut expected = final_candidates(&settings, &history, &logits);
            expected.retain(|entry| entry.1 > 0.0);
            expected.sort_by_key(|entry| entry.0);
            let sample = sampler.sample(&logits).unwrap();
            let mut found = sample.probabilities.unwrap().top;
            found.sort_by_key(|entry| entry.0);
            assert_eq!(found, expected, "seed {seed}: {request}");
            history.push(sample.token);
        }
    }
}

#[test]
fn recording_the_best_logit_equals_sampling_whenever_it_is_offered() {
    let words = vocabulary((0..130).map(|id| id.to_string()));
    let mut offered = 0;
    for seed in 0..1000 {
        let mut random = Rng::with_seed(seed);
        let mut request = random_request(&mut random, 130);
        (request["logit_bias"], request["n_probs"]) = (json!(null), json!(null));
        let [mut host, mut device] = [(); 2].map(|()| crate::sampler(&request, &words).unwrap());
        let logits = random_logits(&mut random, 130);
        let best = (0..130).rev().max_by(|&a, &b| logits[a].partial_cmp(&logits[b]).unwrap());
        if device.record_best(best.unwrap() as u32).is_ok() {
            host.sample(&logits).unwrap();
            assert_eq!(device.frame(), host.frame(), "seed {seed}");
            offered += 1;
        }
    }
    assert!(offered > 20, "{offered}");
}
