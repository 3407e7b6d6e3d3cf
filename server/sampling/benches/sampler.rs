//! Microseconds a token at a 150,000-token vocabulary: `make bench-sampler`.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use penstock_budget::Budget;
use penstock_policy::{SamplingLayer, Settings};
use penstock_sampling::{CompiledSettings, Sampler, Vocabulary, VocabularyData};
use serde_json::{Value, json};

const SIZE: u32 = 150_000;
const STEPS: usize = 101;

fn main() {
    let mut random = fastrand::Rng::with_seed(1);
    let pieces: Vec<_> = (0..SIZE).map(|id| format!("w{id}").into_bytes()).collect();
    let data = VocabularyData { pieces, ..Default::default() };
    let vocabulary = Arc::new(Vocabulary::new(data, |_, _| Vec::new()).unwrap());
    let rows: Vec<_> = (0..8).map(|_| logits(&mut random)).collect();
    let report = |name: &str, fields: Value, prompt: &[u32]| {
        let layer = SamplingLayer::from_request(fields.as_object().unwrap()).unwrap();
        let settings = Settings::default().with(&layer).unwrap();
        let time = median_microseconds(&settings, &vocabulary, prompt, &rows);
        println!("{name:<44}{time:>9.1} µs");
    };

    // Some words are far commoner than others, so short repeats abound, and none is a breaker.
    let text: Vec<_> = (0..1 << 18).map(|_| (random.f64().powi(6) * 20_000.0) as u32).collect();
    let whole = i32::MAX;
    for (name, fields) in [
        ("default chain", json!({})),
        ("greedy", json!({"temperature": 0})),
        ("repeat penalty, window 3", json!({"repeat_penalty": 1.3, "repeat_last_n": 3})),
        ("repeat penalty, window 64", json!({"repeat_penalty": 1.3})),
        ("repeat penalty, all 4096 tokens", json!({"repeat_penalty": 1.3, "repeat_last_n": whole})),
        ("5 log-probabilities", json!({"n_probs": 5})),
        ("top-p with no top-k", json!({"top_k": 0})),
        ("mirostat 2", json!({"mirostat": 2})),
    ] {
        report(name, fields, &text[..4096]);
    }
    let one_token = vec![0; text.len()];
    for (kind, history) in [("text", &text), ("one token repeated", &one_token)] {
        for window in [1 << 12, 1 << 14, 1 << 16, 1 << 18] {
            // The penalty is slight, so that the repeat goes on.
            let fields = json!({
                "dry_multiplier": 1e-6, "dry_base": 1, "dry_penalty_last_n": window,
                "logit_bias": [[0, 100]],
            });
            report(&format!("DRY, window {window}, {kind}"), fields, history);
        }
    }
}

/// A bell of unlikely tokens, and a few dozen likely ones.
fn logits(random: &mut fastrand::Rng) -> Vec<f32> {
    let mut bell = || (0..4).map(|_| random.f32() * 4.0 - 2.0).sum();
    let mut row: Vec<f32> = (0..SIZE).map(|_| bell()).collect();
    for _ in 0..48 {
        row[random.usize(..SIZE as usize)] = 10.0 + random.f32() * 10.0;
    }
    row
}

fn median_microseconds(
    settings: &Settings,
    vocabulary: &Arc<Vocabulary>,
    prompt: &[u32],
    rows: &[Vec<f32>],
) -> f64 {
    let memory = Budget::unlimited().share().reservation();
    let compiled = CompiledSettings::new(settings.clone().into(), vocabulary, memory).unwrap();
    let mut sampler = Sampler::new(&compiled, prompt, 0).unwrap();
    let step = |row: &Vec<f32>| {
        let start = Instant::now();
        black_box(sampler.sample(black_box(row)).unwrap());
        start.elapsed()
    };
    let mut times: Vec<_> = rows.iter().cycle().take(STEPS).map(step).collect();
    times.sort();
    times[STEPS / 2].as_secs_f64() * 1e6
}
