//! Decoder architectures, against what transformers made of the same weights.

use penstock_backend::{KvCapacity, KvType};
use penstock_model::Model;
use penstock_testkit::{Encoding, Recording};

use crate::Subject;
use crate::fixtures::{batch, capacity};
use crate::sequences::Sequence;

/// For a log-probability. Logits deviate by 1 or 2.
const FROM_TRANSFORMERS: f64 = 0.0005;
/// Just past the recordings' sliding windows.
const TOKENS: usize = 50;

/// The last token is a step of its own, which carries any state.
fn check(subject: &Subject, name: &str, window_blocks: usize) {
    let mut recording = Recording::named(name);
    recording.positions.retain(|&position| position < TOKENS);
    let model = Model::open(recording.gguf(Encoding::F32).temp()).unwrap();
    let graph = model.graph_for(recording.context);
    let mut model =
        subject.load_with(&graph, KvCapacity { window_blocks, ..capacity(&graph, KvType::F32) });
    let mut sequence = Sequence::new(model.backend.info(), 0, 1);
    let chunks = recording.tokens[..TOKENS].chunks(TOKENS - 1);
    let logits: Vec<_> =
        chunks.flat_map(|tokens| model.run(batch([sequence.next(tokens)]))).collect();
    let found: Vec<_> = recording.positions.iter().map(|&at| logits[at].clone()).collect();
    let [distance, _] = recording.distances(&found);
    assert!(distance < FROM_TRANSFORMERS, "{name}: {distance}");
}

pub fn each_family_matches_transformers(subject: &Subject) {
    for name in ["gemma-3", "llama-3", "phi-3", "qwen-2", "qwen-3", "qwen-3-moe"] {
        check(subject, name, 0);
    }
}

pub fn recurrent_families_match_transformers(subject: &Subject) {
    for name in ["qwen-3.5-moe", "nemotron-h-moe", "lfm-2"] {
        check(subject, name, 0);
    }
}

pub fn latent_and_windowed_families_match_transformers(subject: &Subject) {
    for (name, window_blocks) in [("deepseek-3", 0), ("gemma-4-e2b", 3), ("gpt-oss", 3)] {
        check(subject, name, window_blocks);
    }
}
