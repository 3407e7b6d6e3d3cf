//! Every architecture, against what transformers and llama.cpp made of the same weights.

use std::collections::BTreeSet;
use std::path::Path;

use penstock_cpu::Isa;
use penstock_model::Model;
use penstock_testkit::{Encoding, Recording};
use serde_json::json;

use crate::run::Schedule;

/// For a log-probability. Logits deviate by 1 or 2.
const FROM_TRANSFORMERS: f64 = 0.0005;
/// llama.cpp looks GELU up in a table of half floats.
const FROM_LLAMA_CPP: f64 = 0.005;

/// The server's tests run the others.
fn without_flags() -> impl Iterator<Item = (String, Recording)> {
    Recording::all().into_iter().filter(|(_, recording)| recording.flags.is_empty())
}

fn distances(recording: &Recording, path: impl AsRef<Path>) -> [f64; 2] {
    let graph = Model::open(path).unwrap().graph_for(recording.context);
    let logits = Schedule::default().run(&graph, &recording.tokens);
    recording
        .distances(&recording.positions.iter().map(|&at| logits[at].clone()).collect::<Vec<_>>())
}

#[track_caller]
fn assert_matches(name: &str, recording: &Recording, path: impl AsRef<Path>) {
    let [transformers, llama_cpp] = distances(recording, path);
    println!("{name}: {transformers:.5} from transformers, {llama_cpp:.5} from llama.cpp");
    assert!(transformers < FROM_TRANSFORMERS && llama_cpp < FROM_LLAMA_CPP, "{name}");
}

#[test]
fn each_family_matches_both_oracles_from_a_gguf_file() {
    let mut seen = BTreeSet::new();
    for (name, recording) in without_flags() {
        let file = recording.gguf(Encoding::F32).temp();
        assert_matches(&name, &recording, &file);
        seen.insert(Model::open(file).unwrap().info().architecture);
    }
    assert_eq!(seen, ["gemma3", "llama", "phi3", "qwen2", "qwen3", "qwen3moe"].into());
}

#[test]
fn each_family_matches_both_oracles_from_a_folder_in_either_style_of_configuration() {
    for (name, recording) in without_flags() {
        let mut folder = recording.folder();
        folder.shards = 2;
        let path = folder.temp();
        assert_matches(&name, &recording, &path);
        let resaved = recording.config_as_saved_by_transformers.to_string();
        std::fs::write(path.path().join("config.json"), resaved).unwrap();
        assert_matches(&format!("{name}, resaved"), &recording, &path);
    }
}

#[test]
fn each_setting_that_a_family_adds_is_far_outside_the_tolerance() {
    for (name, pointer, value) in [
        ("llama-3", "/rope_scaling", json!(null)),
        ("mistral-windowed", "/sliding_window", json!(49)),
        ("qwen-2", "/use_sliding_window", json!(true)),
        ("qwen-3-yarn", "/rope_scaling/rope_type", json!("linear")),
        ("qwen-3-moe", "/norm_topk_prob", json!(false)),
        ("gemma-3", "/rope_local_base_freq", json!(1e6)),
        ("gemma-3", "/sliding_window_pattern", json!(7)),
        ("gemma-3", "/hidden_activation", json!("silu")),
        ("gemma-3", "/query_pre_attn_scalar", json!(200)),
        ("phi-3-long", "/original_max_position_embeddings", json!(512)),
    ] {
        let recording = Recording::named(name);
        let mut folder = recording.folder();
        *folder.config.pointer_mut(pointer).unwrap() = value;
        let [distance, _] = distances(&recording, folder.temp());
        assert!(distance > 5.0 * FROM_LLAMA_CPP, "{name} {pointer}: {distance}");
    }
}

#[test]
fn no_family_gives_other_bits_in_other_chunks_company_threads_or_instruction_sets() {
    let encodings = Encoding::ALL.into_iter().cycle();
    for ((name, recording), encoding) in without_flags().zip(encodings) {
        let graph = Model::open(recording.gguf(encoding).temp()).unwrap().graph();
        let bits = |schedule: Schedule, count| -> Vec<u32> {
            schedule
                .run(&graph, &recording.tokens[..count])
                .concat()
                .into_iter()
                .map(f32::to_bits)
                .collect()
        };
        let whole = bits(Schedule::default(), recording.tokens.len());
        let chunks = &[1, 1, 37, 1, 5, 70];
        let mixed = Schedule { threads: 2, chunks, in_company: true, ..Schedule::default() };
        assert!(bits(mixed, recording.tokens.len()) == whole, "{name} in {encoding:?}");
        for isa in Isa::available().filter(|&isa| isa != Isa::best()) {
            let start = bits(Schedule { isa, ..Schedule::default() }, 4);
            assert!(whole.starts_with(&start), "{name} in {encoding:?} on {isa}");
        }
    }
}
