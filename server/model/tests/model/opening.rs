//! The layouts of real downloads, and the options of opening one.

use std::fs;

use penstock_model::{Model, ModelOptions};
use penstock_testkit::{Encoding, GgufTensor, Recording, vocabulary};
use serde_json::json;

use crate::run::logits;
use crate::{assert_refused, smallest_model};

#[test]
fn a_split_file_is_one_model_and_a_fault_names_its_part() {
    let gguf = smallest_model().gguf(Encoding::Q8_0);
    let first = gguf.temp_in_parts(3);
    assert_eq!(logits(&first, &[5, 70, 9]), logits(gguf.temp(), &[5, 70, 9]));

    let part = |n: u32| first.path().with_file_name(format!("tiny-0000{n}-of-00003.gguf"));
    let error = || Model::open(&first).unwrap_err().to_string();
    assert_refused(part(2), "is part 2 of 3 of a split GGUF; give the first part");
    let whole = fs::read(part(3)).unwrap();
    fs::write(part(3), &whole[..whole.len() - 1]).unwrap();
    assert!(error().contains("00003-of-00003.gguf: is cut short"), "{}", error());
    fs::copy(part(2), part(3)).unwrap();
    assert!(error().contains("00003-of-00003.gguf: does not hold part 3 of 3"), "{}", error());
    fs::remove_file(part(2)).unwrap();
    assert!(error().contains("00002-of-00003.gguf: cannot be read"), "{}", error());
}

#[test]
fn an_override_replaces_gguf_metadata_and_is_refused_for_a_folder() {
    let mut options = ModelOptions::default();
    options.metadata.insert("llama.context_length".into(), 77.into());
    options.metadata.insert("tokenizer.ggml.add_bos_token".into(), true.into());
    let model = Model::open_with(smallest_model().temp_gguf(Encoding::F32), &options).unwrap();
    assert_eq!(model.info().training_context, 77);
    assert_eq!(model.tokenizer().encode("", true, true), [vocabulary::IM_START]);
    let error = Model::open_with(smallest_model().temp_folder(Encoding::F32), &options);
    assert!(error.unwrap_err().to_string().contains("no GGUF key llama.context_length"));
}

#[test]
fn checking_tensors_finds_a_weight_that_is_not_finite() {
    let options = ModelOptions { check_tensors: true, ..ModelOptions::default() };
    let mut gguf = smallest_model().gguf(Encoding::Q8_0);
    Model::open_with(gguf.temp(), &options).unwrap();
    let mut values = [0.5; 32 * 32];
    values[1000] = f32::INFINITY;
    gguf.tensors.insert("blk.0.ffn_up.weight".into(), GgufTensor::new(&values, 32, Encoding::F16));
    Model::open(gguf.temp()).unwrap();
    let error = Model::open_with(gguf.temp(), &options).unwrap_err().to_string();
    assert!(error.ends_with("blk.0.ffn_up.weight holds a number that is not finite, in row 31"));
}

#[test]
fn yarn_extends_the_context_that_a_folder_states() {
    let mut folder = smallest_model().folder(Encoding::F32);
    folder.config["rope_scaling"] =
        json!({"type": "yarn", "factor": 4, "original_max_position_embeddings": 3000});
    assert_eq!(Model::open(folder.temp()).unwrap().info().training_context, 12_000);
}

/// Gemma 3 1B has the image token of its larger siblings, and no row for it.
#[test]
fn an_added_token_beyond_the_weights_is_plain_text() {
    let mut folder = smallest_model().folder(Encoding::F32);
    let added = json!({"id": vocabulary::tokens().len(), "content": "<image>", "special": true});
    folder.tokenizer["added_tokens"].as_array_mut().unwrap().push(added);
    let tokenizer = Model::open(folder.temp()).unwrap().tokenizer();
    assert_eq!(tokenizer.vocabulary_size(), vocabulary::tokens().len());
    assert_eq!(tokenizer.decode(&tokenizer.encode("a<image>", false, true), false), "a<image>");
}

#[test]
fn experts_that_do_not_fit_their_settings_are_refused() {
    for (key, value, cause) in [
        ("expert_used_count", 33u32, "cannot pick 33 of 32"),
        ("expert_count", u32::MAX, "ffn_gate_inp.weight has shape [32, 128]"),
        ("expert_feed_forward_length", 32, "ffn_gate_exps.weight has shape [32, 64, 128]"),
    ] {
        let mut gguf = Recording::named("qwen-3-moe").gguf(Encoding::Q8_0);
        gguf.set(&format!("qwen3moe.{key}"), value);
        assert_refused(gguf.temp(), cause);
    }
}
