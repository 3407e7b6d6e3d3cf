//! The other ways in which files lay out the models of the recordings.

use std::fs;
use std::path::Path;

use penstock_model::{Conversion, Model, ModelOptions};
use penstock_testkit::{Encoding, Folder, GgufTensor, Recording};
use serde_json::json;

use crate::run::{Schedule, logits};

const TOKENS: [u32; 6] = [5, 70, 9, 300, 41, 7];

#[track_caller]
pub fn assert_alike(one: impl AsRef<Path>, other: impl AsRef<Path>) {
    let [one, other] = [logits(one, &TOKENS).concat(), logits(other, &TOKENS).concat()];
    assert!(one.iter().zip(other).all(|(a, b)| (a - b).abs() < 1e-4));
}

#[test]
fn deepseeks_older_gguf_files_keep_the_latents_last_matrix_whole() {
    let recording = Recording::named("kimi-k2");
    let (folder, mut older) = (recording.folder(), recording.gguf(Encoding::F32));
    older.tensors.retain(|name, _| !name.contains("attn_k_b") && !name.contains("attn_v_b"));
    for layer in 0..2 {
        let (shape, values) =
            &folder.tensors[&format!("model.layers.{layer}.self_attn.kv_b_proj.weight")];
        let tensor = GgufTensor::new(values, shape[1], Encoding::F32);
        older.tensors.insert(format!("blk.{layer}.attn_kv_b.weight"), tensor);
    }
    for size in ["key", "value"] {
        let key = format!("deepseek2.attention.{size}_length");
        let of_head = older.metadata.remove(&format!("{key}_mla")).unwrap();
        older.metadata.insert(key, of_head);
    }
    older.set("deepseek2.attention.head_count_kv", 3u32);
    older.metadata.remove("deepseek2.expert_gating_func").unwrap();
    assert_alike(older.temp(), folder.temp());
}

/// Joins each layer's experts as transformers 5 holds them.
fn fuse(folder: &mut Folder, list: &str, [gate, up, down]: [&str; 3], count: usize) {
    let first = format!("{list}.0.{down}.weight");
    let layers = folder.tensors.keys().filter_map(|name| name.strip_suffix(&first));
    let layers: Vec<String> = layers.map(Into::into).collect();
    assert!(!layers.is_empty());
    for layer in layers {
        for (fused, parts) in [("gate_up_proj", &[gate, up][..]), ("down_proj", &[down])] {
            let (mut shape, mut all) = (Vec::new(), Vec::new());
            for (expert, part) in (0..count).flat_map(|it| parts.iter().map(move |part| (it, part)))
            {
                let name = format!("{layer}{list}.{expert}.{part}.weight");
                let (own, values) = folder.tensors.remove(&name).unwrap();
                shape = vec![count, parts.len() * own[0], own[1]];
                all.extend(values);
            }
            folder.tensors.insert(format!("{layer}{list}.{fused}"), (shape, all));
        }
    }
}

#[test]
fn a_folders_experts_may_be_fused_or_apart() {
    for (name, list, matrices) in [
        ("mixtral", "block_sparse_moe.experts", ["w1", "w3", "w2"]),
        ("glm-4-moe", "mlp.experts", ["gate_proj", "up_proj", "down_proj"]),
    ] {
        let apart = Recording::named(name).folder();
        let mut fused = apart.clone();
        fuse(&mut fused, list, matrices, 8);
        assert_alike(fused.temp(), apart.temp());
    }
}

#[test]
fn a_shared_expert_of_no_width_adds_nothing() {
    let mut silent = Recording::named("glm-4-moe").folder();
    let mut empty = silent.clone();
    empty.config["n_shared_experts"] = json!(0);
    for (name, (shape, values)) in &mut silent.tensors {
        if name.contains("shared_experts") {
            values.fill(0.0);
            let shape = if name.contains("down") { [shape[0], 0] } else { [0, shape[1]] };
            empty.tensors.insert(name.clone(), (shape.into(), Vec::new()));
        }
    }
    assert_alike(empty.temp(), silent.temp());
}

#[test]
fn a_configuration_may_hold_infinity_as_python_writes_it() {
    let mut folder = Recording::named("nemotron-h").folder();
    folder.config["time_step_limit"] = json!([0.3, 1e30]);
    folder.config["note"] = json!("a \"NaN\" or Infinity\\");
    let (finite, bare) = (folder.temp(), folder.temp());
    let text = folder.config.to_string().replace(&json!(1e30).to_string(), "Infinity");
    assert!(text.contains("[0.3,Infinity]"));
    fs::write(bare.path().join("config.json"), text).unwrap();
    assert_alike(bare, finite);
}

#[test]
fn a_graph_is_built_over_weights_that_are_all_zero() {
    for name in ["qwen-3.5-moe", "gemma-4-moe", "gpt-oss", "nemotron-h-moe", "deepseek-3"] {
        let recording = Recording::named(name);
        let (mut folder, mut gguf) = (recording.folder(), recording.gguf(Encoding::F32));
        let operations = |path: &Path| Model::open(path).unwrap().graph().ops().len();
        let wanted = [operations(folder.temp().path()), operations(gguf.temp().path())];
        folder.tensors.values_mut().for_each(|(_, values)| values.fill(0.0));
        let unread = gguf.tensors.iter_mut().filter(|(name, _)| !name.starts_with("rope_"));
        unread.for_each(|(_, tensor)| tensor.bytes.fill(0));
        assert_eq!([operations(folder.temp().path()), operations(gguf.temp().path())], wanted);
    }
}

#[test]
fn conversion_leaves_routers_biases_and_transposed_matrices_as_they_are() {
    use penstock_backend::DType;
    use penstock_backend::graph::Op;

    let cache = tempfile::tempdir().unwrap();
    let conversion = Conversion::new(penstock_model::Encoding::Q8_0, cache.path().into());
    let options = ModelOptions { conversion: Some(conversion), ..ModelOptions::default() };
    for name in ["gpt-oss", "kimi-k2"] {
        let graph =
            Model::open_with(Recording::named(name).folder().temp(), &options).unwrap().graph();
        assert_eq!(graph.embedding().unwrap().dtype(), DType::Q8_0);
        let kept = graph.ops().iter().filter_map(|op| match op {
            Op::ProjectHeads { weights, .. } => Some(&weights[0]),
            Op::MixOnto { mixture, .. } if name == "gpt-oss" => Some(&mixture.experts[0].down),
            _ => None,
        });
        let plain = Model::open(Recording::named(name).folder().temp()).unwrap().graph();
        let plain = format!("{plain:?}");
        assert!(kept.map(|it| assert!(plain.contains(&format!("{it:?}")), "{it:?}")).count() > 1);
        assert!(Schedule::default().run(&graph, &TOKENS).concat().iter().all(|x| x.is_finite()));
    }
}
