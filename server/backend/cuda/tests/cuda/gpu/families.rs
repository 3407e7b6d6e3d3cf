//! Whole families on tensor cores, with a window pool and recurrent states, against their recordings.

use penstock_backend::{Device, KvCapacity, KvType, StepLimits};
use penstock_model::Model;
use penstock_suite::conversations::a_conversation_gets_the_same_tokens_alone_and_in_company;
use penstock_suite::fixtures::{batch, capacity, next_logits};
use penstock_suite::sequences::Sequence;
use penstock_suite::vision_families::{
    a_picture_gets_the_cpus_tokens_through_the_engine, tower_distance,
};
use penstock_testkit::{Encoding, Recording, VisionRecording};

use super::{every_gpu, subject};

/// Between them they have every kind of state. `EVERY_FAMILY=1` runs all, and in F32 too.
const USUAL: [&str; 5] =
    ["deepseek-3", "gemma-4-e2b", "gpt-oss", "nemotron-h-latent-moe", "qwen-3.5"];
/// A prompt, a draft that fills the recordings' windows, and one token past them.
const CHUNKS: [usize; 3] = [46, 3, 1];
/// With each, how far off a log-probability may be. Logits deviate by 1 or 2.
const PRECISIONS: [(Encoding, KvType, f64); 2] =
    [(Encoding::F16, KvType::F16, 0.025), (Encoding::F32, KvType::F32, 0.0005)];

fn distance(recording: &Recording, encoding: Encoding, kv_type: KvType) -> f64 {
    let graph = Model::open(recording.gguf(encoding).temp()).unwrap().graph_for(recording.context);
    let kv = KvCapacity { window_blocks: 3, ..capacity(&graph, kv_type) };
    let limits = StepLimits { sequences: 1, ..StepLimits::new(CHUNKS[0], 64) };
    let mut backend = every_gpu().load(&graph, kv, limits).unwrap();
    let (mut sequence, mut logits) = (Sequence::new(backend.info(), 0, 1), Vec::new());
    for rows in CHUNKS {
        backend.submit(batch([sequence.next(&recording.tokens[logits.len()..][..rows])])).unwrap();
        logits.extend(next_logits(backend.as_mut()));
    }
    let found: Vec<_> = recording.positions.iter().map(|&at| logits[at].clone()).collect();
    let [transformers, llama_cpp] = recording.distances(&found);
    if recording.difference.as_ref().is_some_and(|it| it.is_in_file) {
        llama_cpp
    } else {
        transformers
    }
}

#[test]
#[ignore = "needs a driver"]
fn each_kind_of_layer_matches_its_recording() {
    let (recordings, precisions) = match std::env::var_os("EVERY_FAMILY") {
        Some(_) => (Recording::all(), &PRECISIONS[..]),
        None => (USUAL.map(|it| (it.to_owned(), Recording::named(it))).into(), &PRECISIONS[..1]),
    };
    let mut misses = Vec::new();
    for (name, mut recording) in recordings.into_iter().filter(|it| it.1.flags.is_empty()) {
        recording.positions.retain(|&position| position < CHUNKS.iter().sum());
        assert!(!recording.positions.is_empty(), "{name}");
        for &(encoding, kv_type, most) in precisions {
            let distance = distance(&recording, encoding, kv_type);
            let case = format!("{name} in {kv_type} is off by {distance:.5}");
            println!("{case}");
            misses.extend((distance >= most).then_some(case));
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

#[test]
#[ignore = "needs a driver"]
fn the_engine_serves_a_recurrent_and_a_windowed_family_the_same_in_any_company() {
    for (name, prompt) in [("qwen-3.5", 34), ("gemma-2", 82)] {
        a_conversation_gets_the_same_tokens_alone_and_in_company(&subject(), name, prompt);
    }
}

/// Those that take pictures, if `EVERY_FAMILY` is set.
fn all_or(usual: &'static [&'static str]) -> &'static [&'static str] {
    if std::env::var_os("EVERY_FAMILY").is_some() { &VisionRecording::NAMES } else { usual }
}

#[test]
#[ignore = "needs a driver"]
fn each_tower_in_f16_matches_its_recording() {
    for name in all_or(&["qwen-3.5", "gemma-4-e2b"]) {
        let distance = tower_distance(&subject(), name, Encoding::F16);
        println!("{name} is off by {distance:.5}");
        assert!(distance < 0.01, "{name} is off by {distance:.5}");
    }
}

/// Qwen3.5 shifts the places after a picture.
#[test]
#[ignore = "needs a driver"]
fn the_engine_answers_about_a_picture_as_on_the_cpu() {
    for name in all_or(&["qwen-3.5"]) {
        a_picture_gets_the_cpus_tokens_through_the_engine(&subject(), name);
    }
}
