//! Every architecture, against what transformers and llama.cpp made of the same weights.

use std::collections::BTreeSet;
use std::path::Path;

use penstock_cpu::Isa;
use penstock_model::Model;
use penstock_testkit::{Encoding, Folder, Recording};
use serde_json::{Value, json};

use crate::run::Schedule;

/// For a log-probability. Logits deviate by 1 or 2.
const FROM_TRANSFORMERS: f64 = 0.0005;
/// llama.cpp looks GELU up in a table of half floats.
const FROM_LLAMA_CPP: f64 = 0.005;
/// Some are shorter than a convolution, and some longer than a window.
const CHUNKS: &[usize] = &[1, 1, 37, 1, 5, 2, 70];

/// The server's tests run the others.
fn without_flags() -> impl Iterator<Item = (String, Recording)> {
    Recording::all().into_iter().filter(|(_, recording)| recording.flags.is_empty())
}

/// In uneven steps, which carry recurrent states and use the blocks of windows again.
fn distances(recording: &Recording, path: impl AsRef<Path>) -> Result<[f64; 2], String> {
    let model = Model::open(path).map_err(|error| error.to_string())?;
    let schedule = Schedule { chunks: CHUNKS, window_pool: true, ..Schedule::default() };
    let logits = schedule.run(&model.graph_for(recording.context), &recording.tokens);
    let found: Vec<_> = recording.positions.iter().map(|&at| logits[at].clone()).collect();
    Ok(recording.distances(&found))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Oracles {
    Both,
    Transformers,
    LlamaCpp,
}

/// Gathered, so that one run shows every family that fails.
#[derive(Default)]
struct Misses(Vec<String>);

impl Misses {
    fn check(&mut self, name: &str, recording: &Recording, path: impl AsRef<Path>, of: Oracles) {
        match distances(recording, path) {
            Ok([transformers, llama_cpp])
                if (transformers < FROM_TRANSFORMERS || of == Oracles::LlamaCpp)
                    && (llama_cpp < FROM_LLAMA_CPP || of == Oracles::Transformers) => {}
            other => self.0.push(format!("{name}: from transformers and llama.cpp: {other:.5?}")),
        }
    }

    #[track_caller]
    fn assert_none(self) {
        assert!(self.0.is_empty(), "\n{}", self.0.join("\n"));
    }
}

/// Sets the patch's keys, within nested objects too.
fn patch(config: &mut Value, keys: &Value) {
    match keys {
        Value::Object(keys) if config.is_object() => {
            for (key, value) in keys {
                patch(&mut config[key], value);
            }
        }
        value => *config = value.clone(),
    }
}

fn patched(recording: &Recording, keys: &Value) -> Folder {
    let mut folder = recording.folder();
    patch(&mut folder.config, keys);
    folder
}

#[test]
fn each_family_matches_both_oracles_from_a_gguf_file() {
    let (mut seen, mut misses) = (BTreeSet::new(), Misses::default());
    for (name, recording) in without_flags() {
        let oracles = match &recording.difference {
            None => Oracles::Both,
            Some(difference) if difference.is_in_file => Oracles::LlamaCpp,
            Some(_) => Oracles::Transformers,
        };
        let file = recording.gguf(Encoding::F32).temp();
        misses.check(&name, &recording, &file, oracles);
        seen.extend(Model::open(file).map(|model| model.info().architecture));
    }
    misses.assert_none();
    let all = "deepseek2 gemma2 gemma3 gemma4 glm4moe gpt-oss granite granitehybrid granitemoe \
               lfm2 lfm2moe llama mistral3 nemotron_h nemotron_h_moe phi3 qwen2 qwen3 qwen35 \
               qwen35moe qwen3moe qwen3next smollm3";
    assert_eq!(seen, all.split(' ').collect());
}

#[test]
fn each_family_matches_both_oracles_from_a_folder_in_either_style_of_configuration() {
    let mut misses = Misses::default();
    for (name, recording) in without_flags() {
        let oracles =
            recording.difference.as_ref().map_or(Oracles::Both, |_| Oracles::Transformers);
        let mut folder = recording.folder();
        folder.shards = 2;
        let path = folder.temp();
        misses.check(&name, &recording, &path, oracles);
        let resaved = recording.config_as_saved_by_transformers.to_string();
        std::fs::write(path.path().join("config.json"), resaved).unwrap();
        misses.check(&format!("{name}, resaved"), &recording, &path, oracles);
    }
    misses.assert_none();
}

#[test]
fn where_the_oracles_disagree_the_settings_that_llama_cpp_uses_give_its_results() {
    let mut misses = Misses::default();
    for (name, recording) in without_flags() {
        let Some(difference) = &recording.difference else { continue };
        let folder = patched(&recording, &difference.config).temp();
        let name = format!("{name} ({})", difference.reason);
        misses.check(&name, &recording, folder, Oracles::LlamaCpp);
    }
    misses.assert_none();
}

fn other_settings() -> Vec<(&'static str, Value)> {
    let text = |keys: Value| json!({"text_config": keys});
    let rope = |keys: Value| text(json!({"rope_parameters": keys}));
    vec![
        ("llama-3", json!({"rope_scaling": null})),
        ("mistral-windowed", json!({"sliding_window": 49})),
        ("qwen-2", json!({"use_sliding_window": true})),
        ("qwen-3-yarn", json!({"rope_scaling": {"rope_type": "linear"}})),
        ("qwen-3-moe", json!({"norm_topk_prob": false})),
        ("qwen-3.5", rope(json!({"partial_rotary_factor": 0.5}))),
        ("qwen-3.5-moe", text(json!({"num_experts_per_tok": 2}))),
        ("gemma-2", json!({"attn_logit_softcapping": null})),
        ("gemma-2", json!({"final_logit_softcapping": 4.0})),
        ("gemma-2", json!({"sliding_window": 49})),
        ("gemma-3", json!({"rope_local_base_freq": 1e6})),
        ("gemma-3", json!({"sliding_window_pattern": 7})),
        ("gemma-3", json!({"hidden_activation": "silu"})),
        ("gemma-3", json!({"query_pre_attn_scalar": 200})),
        ("gemma-4-e2b", text(json!({"sliding_window": 49}))),
        ("gemma-4-31b", text(json!({"final_logit_softcapping": null}))),
        ("gemma-4-31b", rope(json!({"full_attention": {"partial_rotary_factor": 0.5}}))),
        ("gemma-4-moe", text(json!({"top_k_experts": 3}))),
        ("gpt-oss", json!({"swiglu_limit": 8.0})),
        ("gpt-oss", json!({"sliding_window": 49})),
        ("nemotron-h", json!({"time_step_limit": [0.2, 0.5]})),
        ("nemotron-h-moe", json!({"routed_scaling_factor": 2.0})),
        ("nemotron-h-latent-moe", json!({"norm_topk_prob": false})),
        ("granite-3", json!({"attention_multiplier": 0.15})),
        ("granite-3", json!({"embedding_multiplier": 10.0})),
        ("granite-3-moe", json!({"residual_multiplier": 0.5})),
        ("granite-3-moe", json!({"logits_scaling": 5.0})),
        ("granite-4", json!({"position_embedding_type": "rope"})),
        ("granite-4-attention", json!({"position_embedding_type": "nope"})),
        ("glm-4-moe", json!({"partial_rotary_factor": 1.0})),
        ("ministral-3", rope(json!({"llama_4_scaling_beta": 0.0}))),
        ("ministral-3", rope(json!({"mscale": 0.7}))),
        ("lfm-2-moe", json!({"routed_scaling_factor": 1.5})),
        ("lfm-2-moe", json!({"use_expert_bias": false})),
        ("smollm-3", json!({"no_rope_layers": [1, 1, 1, 1, 1]})),
        ("mixtral", json!({"sliding_window": 48})),
        ("deepseek-3", json!({"topk_group": 4})),
        ("deepseek-3", json!({"rope_interleave": false})),
        ("deepseek-3", json!({"rope_scaling": {"mscale": 0.7, "mscale_all_dim": 0.7}})),
        ("phi-3-long", json!({"original_max_position_embeddings": 512})),
    ]
}

#[test]
fn each_setting_that_a_family_adds_is_far_outside_the_tolerance() {
    let mut misses = Misses::default();
    for (name, keys) in other_settings() {
        let recording = Recording::named(name);
        match distances(&recording, patched(&recording, &keys).temp()) {
            Ok([distance, _]) if distance > 5.0 * FROM_LLAMA_CPP => {}
            other => misses.0.push(format!("{name} with {keys}: {other:.5?}")),
        }
    }
    misses.assert_none();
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
        assert!(whole.iter().all(|&bits| f32::from_bits(bits).is_finite()), "{name}");
        let mixed = Schedule {
            threads: 2,
            chunks: CHUNKS,
            in_company: true,
            window_pool: true,
            ..Schedule::default()
        };
        assert!(bits(mixed, recording.tokens.len()) == whole, "{name} in {encoding:?}");
        for isa in Isa::available().filter(|&isa| isa != Isa::best()) {
            let start = bits(Schedule { isa, ..Schedule::default() }, 4);
            assert!(whole.starts_with(&start), "{name} in {encoding:?} on {isa}");
        }
    }
}
