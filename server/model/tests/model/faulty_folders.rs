use std::fs;

use penstock_model::{Model, Tokenizer};
use penstock_testkit::{Encoding, Folder};
use serde_json::json;

use crate::{assert_refused, smallest_model};

fn folder() -> Folder {
    smallest_model().folder(Encoding::BF16)
}

fn sharded() -> Folder {
    let mut folder = folder();
    folder.shards = 2;
    folder
}

#[test]
fn a_missing_file_is_named() {
    for (folder, name, cause) in [
        (folder(), "config.json", "config.json: is missing"),
        (folder(), "tokenizer.json", "tokenizer.json: cannot be read"),
        (folder(), "model.safetensors", "has neither model.safetensors nor"),
        (sharded(), "model-00002-of-00002.safetensors", "00002.safetensors: cannot be read"),
    ] {
        let model = folder.temp();
        fs::remove_file(model.path().join(name)).unwrap();
        assert_refused(&model, cause);
    }
}

#[test]
fn any_file_that_is_cut_or_is_a_pointer_is_named() {
    let model = sharded().temp();
    for entry in fs::read_dir(&model).unwrap().map(Result::unwrap).collect::<Vec<_>>() {
        let (name, whole) = (entry.file_name(), fs::read(entry.path()).unwrap());
        let cuts = (1..12).chain((12..whole.len()).step_by(whole.len() / 30));
        for cut in cuts.chain([whole.len() - 1]) {
            fs::write(entry.path(), &whole[..cut]).unwrap();
            assert_refused(&model, &format!("{}: is cut short", name.display()));
        }
        fs::write(entry.path(), "version https://git-lfs.github.com/spec/v1\n").unwrap();
        assert_refused(&model, &format!("{}: is a Git LFS pointer", name.display()));
        fs::write(entry.path(), whole).unwrap();
    }
    Model::open(&model).unwrap();
}

#[test]
fn a_configuration_that_we_cannot_honour_is_refused_by_name() {
    for (key, value, cause) in [
        ("model_type", json!("gpt2"), r#"config.json: unknown architecture "gpt2""#),
        ("hidden_size", json!(null), "hidden_size is missing"),
        ("hidden_size", json!(-32), "hidden_size is not valid"),
        ("hidden_act", json!("gelu"), r#"hidden_act is "gelu""#),
        ("attention_bias", json!(true), "tensor model.layers.0.self_attn.q_proj.bias is missing"),
        ("text_config", json!({"attn_logit_softcapping": 5}), "attn_logit_softcapping is 5"),
        ("use_bidirectional_attention", json!(true), "use_bidirectional_attention is true"),
        ("architectures", json!(["LlamaBidirectionalModel"]), "LlamaBidirectionalModel"),
        ("per_layer_config", json!({"0": {"sliding_window": 4}}), "per_layer_config"),
        ("mlp_bias", json!(true), "tensor model.layers.0.mlp.gate_proj.bias is missing"),
        ("final_logit_softcapping", json!(30), "a soft cap"),
        ("quantization_config", json!({"quant_method": "awq"}), "awq"),
        ("partial_rotary_factor", json!(0.1), "even head size of at most 4096, but it is 3"),
        ("rope_scaling", json!({"rope_type": "dynamic"}), r#"RoPE scaling "dynamic""#),
        ("rope_scaling", json!({"rope_type": "llama3"}), "factor is missing"),
        ("rope_scaling", json!({"type": "su", "long_factor": [1]}), "must hold 16 numbers"),
        ("rope_scaling", json!({"factor": 2}), "no rope_type"),
        ("num_key_value_heads", json!(2), "k_proj.weight has shape [32, 32]"),
    ] {
        let mut folder = folder();
        folder.config[key] = value;
        assert_refused(folder.temp(), cause);
    }
}

#[test]
fn a_tokenizer_that_we_cannot_honour_is_refused_by_name() {
    for (pointer, value, cause) in [
        ("/model/type", json!("WordLevel"), r#"tokenizer.json: type is "WordLevel""#),
        ("/model/merges/0", json!(["zz", "z"]), "merges do not fit"),
        ("/model/vocab/a", json!(4_000_000_000u32), "token id of 4000000000"),
        ("/pre_tokenizer", json!({"type": "Whitespace"}), "only on bytes"),
        ("/pre_tokenizer/pretokenizers/0", json!({"type": "Novel"}), "Novel"),
        ("/added_tokens/0/single_word", json!(true), "single_word"),
    ] {
        let mut folder = folder();
        *folder.tokenizer.pointer_mut(pointer).unwrap() = value;
        assert_refused(folder.temp(), cause);
    }
}

#[test]
fn an_untied_model_needs_its_output_matrix() {
    let mut folder = folder();
    folder.tensors.remove("lm_head.weight");
    assert_refused(folder.temp(), "tensor lm_head.weight is missing");
}

#[test]
fn a_stored_rope_table_may_go_unused_and_a_bias_may_not() {
    let mut folder = folder();
    let vector = (vec![16], vec![1.0; 16]);
    folder.tensors.insert("model.layers.0.self_attn.rotary_emb.inv_freq".into(), vector.clone());
    Model::open(folder.temp()).unwrap();
    folder.tensors.insert("model.layers.0.self_attn.q_proj.bias".into(), vector);
    assert_refused(folder.temp(), "q_proj.bias would go unused");
}

#[test]
fn an_index_cannot_point_outside_its_folder() {
    let model = sharded().temp();
    let index = json!({"weight_map": {"lm_head.weight": "../model.safetensors"}});
    fs::write(model.path().join("model.safetensors.index.json"), index.to_string()).unwrap();
    assert_refused(&model, "is not a plain file name");
}

#[test]
fn tokenizer_json_alone_is_enough_to_tokenize() {
    let alone = tempfile::tempdir().unwrap();
    fs::write(alone.path().join("tokenizer.json"), folder().tokenizer.to_string()).unwrap();
    assert_eq!(Tokenizer::open(&alone).unwrap().encode("<|im_end|>", false, true), [2]);
}
