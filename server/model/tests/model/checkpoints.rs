//! Weights load if all that the task needs is there.

use std::fs;

use penstock_backend::graph::Op;
use penstock_model::{Model, ModelOptions};
use penstock_testkit::{Encoding, Folder, Shape, TinyModel};
use serde_json::json;

use crate::run::logits;
use crate::{assert_refused, smallest_model};

const TOKENS: [u32; 3] = [5, 70, 9];

fn rename(folder: &mut Folder, from: &str, to: &str) {
    let tensors = std::mem::take(&mut folder.tensors).into_iter();
    folder.tensors = tensors.map(|(name, tensor)| (name.replace(from, to), tensor)).collect();
}

fn add(folder: &mut Folder, names: &str) {
    folder.tensors.extend(names.split(' ').map(|name| (name.into(), (vec![2], vec![1.0; 2]))));
}

#[test]
fn a_tied_pair_loads_under_either_name_and_beside_unused_heads() {
    let shape = Shape { tied: true, ..smallest_model().shape() };
    let mut folder = TinyModel::random_with(shape, 1).folder(Encoding::F32);
    let wanted = logits(folder.temp(), &TOKENS);
    rename(&mut folder, "model.embed_tokens", "lm_head");
    add(&mut folder, "score.weight v_head.summary.bias classifier.bias model.rotary_emb.inv_freq");
    assert_eq!(logits(folder.temp(), &TOKENS), wanted);

    let mut untied = folder.clone();
    untied.config["tie_word_embeddings"] = false.into();
    assert_refused(untied.temp(), "tensor model.embed_tokens.weight is missing");
    add(&mut folder, "lm_head.bias");
    assert_refused(folder.temp(), "lm_head.bias would go unused");
}

/// One layer over five word pieces, in which no two tensors are alike.
fn bert() -> Folder {
    let mut folder = smallest_model().folder(Encoding::F32);
    folder.config = json!({
        "model_type": "bert", "num_hidden_layers": 1, "hidden_size": 4, "intermediate_size": 4,
        "num_attention_heads": 1,
    });
    let vocabulary = json!({"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "a": 3});
    folder.tokenizer =
        json!({"model": {"type": "WordPiece", "unk_token": "[UNK]", "vocab": vocabulary}});
    folder.tokenizer_config = json!({});
    let tables = ["word", "position", "token_type"].map(|it| format!("embeddings.{it}_embeddings"));
    let layer = "attention.self.query attention.self.key attention.self.value output.LayerNorm \
        attention.output.dense attention.output.LayerNorm intermediate.dense output.dense";
    let layer = layer.split(' ').map(|it| format!("encoder.layer.0.{it}"));
    folder.tensors.clear();
    for module in tables.into_iter().chain(layer).chain(["embeddings.LayerNorm".into()]) {
        let mut insert = |part, shape: Vec<usize>| {
            let values = vec![folder.tensors.len() as f32; shape.iter().product()];
            folder.tensors.insert(format!("bert.{module}.{part}"), (shape, values));
        };
        insert("weight", if module.ends_with("Norm") { vec![4] } else { vec![4, 4] });
        if !module.ends_with("embeddings") {
            insert("bias", vec![4]);
        }
    }
    folder
}

#[test]
fn bert_loads_under_its_old_names_and_beside_the_heads_that_trained_it() {
    let tables = |folder: &Folder| -> Vec<Vec<f32>> {
        let of_op = |op: &Op| match op {
            Op::Embed { table, .. } => Some(table.to_f32()),
            Op::LayerNorm { weight, bias, .. } => Some([weight.to_f32(), bias.to_f32()].concat()),
            _ => None,
        };
        let file = folder.temp();
        Model::open(&file).unwrap().graph().ops().iter().filter_map(of_op).collect()
    };
    let mut folder = bert();
    let wanted = tables(&folder);
    assert_eq!(wanted.len(), 4);
    rename(&mut folder, "LayerNorm.weight", "LayerNorm.gamma");
    rename(&mut folder, "LayerNorm.bias", "LayerNorm.beta");
    rename(&mut folder, "bert.embeddings.word_embeddings", "cls.predictions.decoder");
    add(&mut folder, "cls.predictions.bias cls.seq_relationship.weight qa_outputs.weight");
    assert_eq!(tables(&folder), wanted);

    let mut unscaled = ModelOptions::default();
    (unscaled.rope.scaling, unscaled.rope.factor) = ("none".parse().ok(), Some(1.0));
    Model::open_with(folder.temp(), &unscaled).unwrap();
    folder.config["is_causal"] = true.into();
    assert_refused(folder.temp(), "is_causal is true");
}

#[test]
fn sentence_transformers_arguments_reach_the_models_configuration() {
    let folder = smallest_model().temp_folder(Encoding::F32);
    let input = json!({"config_args": {"is_causal": false}});
    fs::write(folder.path().join("sentence_bert_config.json"), input.to_string()).unwrap();
    assert!(Model::open(folder).unwrap().info().is_encoder);
}
