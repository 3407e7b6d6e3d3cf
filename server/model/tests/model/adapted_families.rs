//! Adapters and control vectors on the families whose layers are not Llama's.

use penstock_backend::AdapterScales;
use penstock_model::{Model, ModelOptions};
use penstock_testkit::{Encoding, Gguf, GgufTensor, Recording, TempModel};
use serde_json::json;

use crate::run::{Schedule, logits};

const TOKENS: [u32; 5] = [5, 70, 9, 300, 41];
/// Parts of the names of what no adapter can change.
const FIXED: &str = "norm exps .experts. mlp.gate. mixer.gate. router ffn_gate_inp. block_sparse_moe \
    conv1d conv.conv kv_b attn_k_b attn_v_b";

fn is_adaptable(name: &str, rank: usize, draft_layer: Option<&str>) -> bool {
    let is_of_layer = name.contains("layers.") || name.starts_with("blk.");
    let is_fixed = FIXED.split_whitespace().any(|part| name.contains(part));
    rank == 2
        && name.ends_with(".weight")
        && is_of_layer
        && !is_fixed
        && draft_layer.is_none_or(|it| !name.starts_with(it))
}

/// Adds a matrix of rank 1 to `values`, and gives its down and up matrices.
fn merge(values: &mut [f32], columns: usize, random: &mut fastrand::Rng) -> [Vec<f32>; 2] {
    let [down, up] = [columns, values.len() / columns]
        .map(|size| (0..size).map(|_| random.f32() * 0.4 - 0.2).collect::<Vec<_>>());
    for (at, value) in values.iter_mut().enumerate() {
        *value += up[at / columns] * down[at % columns];
    }
    [down, up]
}

/// An adapter of every matrix that can have one, and the model with it merged.
fn peft(recording: &Recording) -> [TempModel; 2] {
    let (mut merged, mut random) = (recording.folder(), fastrand::Rng::with_seed(1));
    let mut adapter = merged.clone();
    adapter.config = json!({"peft_type": "LORA", "lora_alpha": 1});
    adapter.tensors.clear();
    for part in ['A', 'B'] {
        let name = format!(
            "base_model.model.model.vision_tower.layers.0.self_attn.q_proj.lora_{part}.weight"
        );
        adapter.tensors.insert(name, (vec![1, 1], vec![1.0]));
    }
    for (name, (shape, values)) in &mut merged.tensors {
        if is_adaptable(name, shape.len(), None) {
            let [down, up] = merge(values, shape[1], &mut random);
            let name = |part| format!("base_model.model.{}", name.replace(".weight", part));
            adapter.tensors.insert(name(".lora_A.weight"), (vec![1, down.len()], down));
            adapter.tensors.insert(name(".lora_B.weight"), (vec![up.len(), 1], up));
        }
    }
    [adapter.temp_peft(), merged.temp()]
}

fn gguf(recording: &Recording) -> [TempModel; 2] {
    let (mut merged, mut random) = (recording.gguf(Encoding::F32), fastrand::Rng::with_seed(2));
    let mut adapter = Gguf::default();
    adapter.set("general.architecture", merged.metadata["general.architecture"].clone());
    adapter.set("adapter.type", "lora");
    let draft_layer =
        merged.tensors.keys().find_map(|name| Some(name.split_once("nextn")?.0.to_owned()));
    for (name, tensor) in &mut merged.tensors {
        if is_adaptable(name, tensor.dimensions.len(), draft_layer.as_deref()) {
            let floats = tensor.bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes);
            let (mut values, columns) = (floats.collect::<Vec<_>>(), tensor.dimensions[0] as usize);
            let [down, up] = merge(&mut values, columns, &mut random);
            *tensor = GgufTensor::new(&values, columns, Encoding::F32);
            for (part, values, columns) in [("lora_a", down, columns), ("lora_b", up, 1)] {
                let mut matrix = GgufTensor::new(&values, columns, Encoding::F32);
                matrix.dimensions = vec![columns as u64, (values.len() / columns) as u64];
                adapter.tensors.insert(format!("{name}.{part}"), matrix);
            }
        }
    }
    [adapter.temp(), merged.temp()]
}

fn gap(one: &[Vec<f32>], other: &[Vec<f32>]) -> f32 {
    one.concat().iter().zip(other.concat()).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max)
}

#[test]
fn an_adapter_acts_as_if_merged_or_says_why_it_does_not_fit_the_other_format() {
    for (name, across_formats) in [
        ("qwen-3.5", None),
        ("qwen-3.5-moe", Some("in the same format")),
        ("gemma-4-e2b", None),
        ("gemma-4-moe", None),
        ("gpt-oss", None),
        ("nemotron-h", None),
        ("granite-3", None),
        ("granite-4-moe", Some("no matrix goes with")),
        ("ministral-3", None),
        ("lfm-2", None),
        ("smollm-3", None),
        ("kimi-k2", None),
    ] {
        let recording = Recording::named(name);
        let bases = [recording.folder().temp(), recording.gguf(Encoding::F32).temp()];
        let plain = logits(&bases[0], &TOKENS);
        for (format, [adapter, merged]) in [peft(&recording), gguf(&recording)].iter().enumerate() {
            let wanted = logits(merged, &TOKENS);
            assert!(gap(&wanted, &plain) > 0.05, "{name}");
            let options =
                ModelOptions { adapters: vec![adapter.path().into()], ..ModelOptions::default() };
            for (own, base) in bases.iter().enumerate() {
                let model = Model::open_with(base, &options).map_err(|error| error.to_string());
                if let Some(cause) = across_formats.filter(|_| own != format) {
                    assert!(model.is_err_and(|error| error.contains(cause)), "{name}");
                    continue;
                }
                let adapters = AdapterScales::new(&[1.0]);
                let found = Schedule { adapters, ..Schedule::default() };
                let found = found.run(&model.unwrap().graph(), &TOKENS);
                assert!(gap(&found, &wanted) < 1e-3, "{name}: format {format} on format {own}");
            }
        }
    }
}

#[test]
fn an_adapter_of_experts_a_router_or_an_unknown_tower_is_refused_by_name() {
    let recording = Recording::named("kimi-k2");
    let base = recording.folder().temp();
    for module in [
        "model.layers.1.mlp.experts.0.up_proj",
        "model.layers.1.mlp.gate",
        "model.layers.1.self_attn.kv_b_proj",
        "model.audio_encoder.layers.0.self_attn.o_proj",
    ] {
        let mut adapter = recording.folder();
        adapter.config = json!({"peft_type": "LORA"});
        let tensor = |part| (format!("{module}.lora_{part}.weight"), (vec![1, 1], vec![1.0]));
        adapter.tensors = ['A', 'B'].map(tensor).into();
        let adapter = adapter.temp_peft();
        let options =
            ModelOptions { adapters: vec![adapter.path().into()], ..ModelOptions::default() };
        let error = Model::open_with(&base, &options).unwrap_err().to_string();
        assert!(error.contains(&format!("adapts {module};")), "{error}");
    }
}

#[test]
fn a_control_vector_joins_the_stream_after_the_whole_of_its_layer() {
    for (name, last) in [("nemotron-h", 4), ("gemma-4-e2b", 5), ("granite-4", 2)] {
        // It drowns the tokens, and nothing of the model's follows but the output.
        let direction: Vec<f32> = (0..64).map(|at| (at % 7 - 3) as f32 * 1e7).collect();
        let mut vector = Gguf::default();
        vector.set("general.architecture", "controlvector");
        let tensor = GgufTensor::new(&direction, 64, Encoding::F32);
        vector.tensors.insert(format!("direction.{last}"), tensor);
        let (vector, mut options) = (vector.temp(), ModelOptions::default());
        options.steering.vectors = vec![(vector.path().into(), 1.0)];
        let folder = Recording::named(name).folder().temp();
        let graph = Model::open_with(&folder, &options).unwrap().graph();
        let (steered, plain) = (Schedule::default().run(&graph, &TOKENS), logits(&folder, &TOKENS));
        assert!(gap(&steered[..1], &steered[4..]) < 1e-3, "{name}");
        assert!(gap(&plain[..1], &plain[4..]) > 0.1, "{name}");
    }
}
