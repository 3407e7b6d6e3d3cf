//! Where a folder keeps its chat template, and the tokens that it names for one.

use std::fs;

use penstock_model::{Model, Tokenizer};
use penstock_testkit::Encoding;
use serde_json::{Value, json};

use crate::smallest_model;

const CONFIG: &str = "tokenizer_config.json";
const PROCESSOR: &str = "processor_config.json";
const LEGACY: &str = "chat_template.json";
const FILE: &str = "chat_template.jinja";
const NAMED_DEFAULT: &str = "additional_chat_templates/default.jinja";
const NAMED_TOOL_USE: &str = "additional_chat_templates/tool_use.jinja";

/// Each of the `files` holds a template whose text is the file's name.
fn with_templates(files: &[&str], config: &Value) -> Model {
    let mut folder = smallest_model().folder(Encoding::F32);
    folder.tokenizer_config["chat_template"] = Value::Null;
    folder.config.as_object_mut().unwrap().extend(config.as_object().unwrap().clone());
    let folder = folder.temp();
    fs::create_dir(folder.path().join("additional_chat_templates")).unwrap();
    for &name in files {
        let is_json = [CONFIG, PROCESSOR, LEGACY].contains(&name);
        let text = if is_json { json!({"chat_template": name}).to_string() } else { name.into() };
        fs::write(folder.path().join(name), text).unwrap();
    }
    Model::open(folder).unwrap()
}

#[test]
fn a_template_is_found_wherever_a_tokenizer_or_a_processor_keeps_it() {
    let mut files = vec![NAMED_DEFAULT, FILE, CONFIG, PROCESSOR, LEGACY];
    while !files.is_empty() {
        let template = with_templates(&files, &json!({})).chat_template().unwrap();
        assert_eq!(template.source(), files.remove(0));
    }
    let sees = with_templates(&[CONFIG, LEGACY, NAMED_TOOL_USE], &json!({"vision_config": {}}));
    assert_eq!(sees.chat_template().unwrap().source(), LEGACY);
    let both = with_templates(&[NAMED_TOOL_USE, LEGACY], &json!({})).chat_template().unwrap();
    assert_eq!((both.source(), both.tool_use_source()), (LEGACY, Some(NAMED_TOOL_USE)));
}

#[test]
fn templates_of_which_none_is_the_default_are_refused_by_name() {
    let model = with_templates(&["additional_chat_templates/rag.jinja"], &json!({}));
    assert!(model.chat_template().unwrap_err().to_string().contains("\"rag.jinja\", but none"));
    let mut folder = smallest_model().folder(Encoding::F32);
    folder.tokenizer_config["chat_template"] = json!([{"name": "rag", "template": "a"}]);
    let error = Model::open(folder.temp()).unwrap().chat_template().unwrap_err();
    assert!(error.to_string().contains("\"rag\", but none"), "{error}");
}

#[test]
fn special_tokens_go_by_the_names_that_transformers_gives_them() {
    let mut wanted = json!({"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"});
    let mut gguf = smallest_model().gguf(Encoding::F32);
    gguf.set("tokenizer.ggml.padding_token_id", 0_u32);
    gguf.set("tokenizer.ggml.mask_token_id", 99_999_u32);
    assert_eq!(json!(Tokenizer::open(gguf.temp()).unwrap().named_tokens()), wanted);

    let mut folder = smallest_model().folder(Encoding::F32);
    folder.tokenizer_config["add_bos_token"] = true.into();
    folder.tokenizer_config["image_token"] = "<image>".into();
    folder.tokenizer_config["extra_special_tokens"] = json!({"audio_token": "<audio>"});
    let folder = folder.temp();
    let map = json!({"pad_token": {"content": "<|endoftext|>"}});
    fs::write(folder.path().join("special_tokens_map.json"), map.to_string()).unwrap();
    (wanted["image_token"], wanted["audio_token"]) = ("<image>".into(), "<audio>".into());
    assert_eq!(json!(Model::open(folder).unwrap().tokenizer().named_tokens()), wanted);
}
