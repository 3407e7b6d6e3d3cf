//! What a model's files declare is applied, or refused by name.

use std::fs;
use std::process::Command;

use penstock_testkit::vocabulary::{IM_END, id};
use penstock_testkit::{Encoding, TempModel, TinyModel};
use serde_json::{Value, json};

use crate::encoders::{EMBEDDER, pull};
use crate::support::{
    COUNTED, COUNTING, Copier, Server, assert_mentions, failure, merged, output, penstock, text,
};

fn serve(model: &impl AsRef<std::path::Path>, flags: &[&str]) -> Command {
    penstock(&[&["serve", "-t", "1", "--port", "0", "-m", text(model)], flags].concat())
}

fn generating_with(settings: &Value) -> TempModel {
    let mut folder = TinyModel::induction().folder(Encoding::F32);
    folder.generation_config = merged(&folder.generation_config, settings);
    folder.temp()
}

fn defaults(server: &Server) -> Value {
    server.get("/props").json()["default_generation_settings"]["params"].take()
}

fn generated(model: &TempModel, flags: &[&str]) -> String {
    let common = ["generate", "-t", "1", "-p", COUNTING, "-m", text(model)];
    output(penstock(&[&common, flags].concat()), "")
}

#[test]
fn a_chat_prompt_never_gains_an_end_token() {
    let (copier, flags) =
        (Copier::new(), ["--override-kv", "tokenizer.ggml.add_eos_token=bool:true", "-n", "6"]);
    let (server, messages) = (copier.serve(&flags), json!([{"role": "user", "content": COUNTING}]));
    let chat = server.post("/v1/chat/completions", &json!({"messages": messages})).json();
    assert_eq!(chat["choices"][0]["message"]["content"], COUNTED);
    assert_eq!(chat["usage"]["prompt_tokens"], 7);
    let body = json!({"messages": messages, "input": COUNTING, "max_tokens": 6});
    for route in ["/v1/messages", "/v1/responses"] {
        assert_eq!(server.post(route, &body).json()["usage"]["output_tokens"], 6);
    }
    for route in
        ["messages/count_tokens", "responses/input_tokens", "chat/completions/input_tokens"]
    {
        assert_eq!(
            server.post(&format!("/v1/{route}"), &body).json()["input_tokens"],
            7,
            "{route}"
        );
    }
    let plain = server.post("/tokenize", &json!({"content": " one", "add_special": true})).json();
    assert_eq!(plain["tokens"], json!([id(" one"), IM_END]));
    assert_eq!(output(copier.command("chat", &flags), COUNTING), format!("{COUNTED}\n"));
}

#[test]
fn a_folders_generation_settings_are_the_servers_defaults() {
    let settings = json!({
        "do_sample": true, "temperature": 0.5, "top_k": 7, "typical_p": 0.75, "min_p": 0.25,
        "frequency_penalty": 0.4, "presence_penalty": 0.25, "repetition_penalty": 1.5,
        "penalty_last_n": 9, "dry_multiplier": 0.5, "num_beams": 1, "length_penalty": 2,
        "no_repeat_ngram_size": 0, "forced_eos_token_id": null, "bad_words_ids": [],
    });
    let found = defaults(&Server::start(serve(&generating_with(&settings), &["--min-p", "0.5"])));
    for (key, wanted) in [
        ("temperature", 0.5),
        ("top_k", 7.0),
        ("typical_p", 0.75),
        ("min_p", 0.5),
        ("frequency_penalty", 0.4),
        ("presence_penalty", 0.25),
        ("repeat_penalty", 1.5),
        ("repeat_last_n", 9.0),
        ("dry_multiplier", 0.5),
    ] {
        assert!((found[key].as_f64().unwrap() - wanted).abs() < 1e-6, "{key}: {}", found[key]);
    }
}

#[test]
fn a_model_that_does_not_sample_is_greedy_until_a_request_says_otherwise() {
    let model =
        generating_with(&json!({"do_sample": false, "temperature": 50, "max_new_tokens": 6}));
    let server = Server::start(serve(&model, &[]));
    let content = |fields: Value| {
        let body = merged(&json!({"prompt": COUNTING, "seed": 1, "samplers": "t"}), &fields);
        server.post("/completion", &body).json()["content"].take()
    };
    assert_eq!(content(json!({})), COUNTED);
    assert_eq!(content(json!({"n_predict": 12})), COUNTED.repeat(2));
    assert_ne!(content(json!({"temperature": 50})), COUNTED);
    assert_eq!(generated(&model, &[]), COUNTED);
    assert_eq!(generated(&model, &["-n", "1"]), " two");
}

#[test]
fn stops_bans_and_biases_take_effect() {
    let run = |settings: Value| generated(&generating_with(&settings), &["--temp", "0", "-n", "3"]);
    assert_eq!(run(json!({"stop_strings": [" four"]})), " two three");
    assert_eq!(run(json!({"sequence_bias": [[[id(" red")], 1000.0]]})), " red".repeat(3));
    let banned = run(json!({"bad_words_ids": [[id(" two"), id(" three")]]}));
    assert!(banned.starts_with(" two") && !banned.starts_with(" two three"), "{banned}");
    let ends = json!({"eos_token_id": id(" two")});
    assert_ne!(run(merged(&ends, &json!({"min_new_tokens": 2}))), run(ends));
}

#[test]
fn config_json_gives_the_defaults_only_where_they_have_no_file_of_their_own() {
    let mut folder = TinyModel::induction().folder(Encoding::F32);
    folder.config = merged(&folder.config, &json!({"top_k": 3, "seed": 5}));
    let model = folder.temp();
    assert_eq!(defaults(&Server::start(serve(&model, &[])))["top_k"], 40);
    fs::remove_file(model.path().join("generation_config.json")).unwrap();
    let found = defaults(&Server::start(serve(&model, &[])));
    assert_eq!((&found["top_k"], &found["seed"]), (&json!(3), &json!(u32::MAX)));
}

#[test]
fn a_setting_that_cannot_be_applied_is_refused_by_name_until_it_is_overridden() {
    for (key, value) in [
        ("num_beams", json!(4)),
        ("no_repeat_ngram_size", json!(3)),
        ("forced_bos_token_id", json!(0)),
        ("begin_suppress_tokens", json!([5])),
        ("eta_cutoff", json!(0.001)),
        ("min_length", json!(30)),
        ("sequence_bias", json!([[[5, 6], 1.0]])),
        ("temperature", json!("hot")),
        ("do_sample", json!("no")),
    ] {
        let model = generating_with(&json!({key: value}));
        let (refusal, way_out) =
            (failure(serve(&model, &[])), format!("generation_config.{key}=null"));
        assert_mentions(&refusal, &format!("generation_config.json: {key} is {value}"));
        assert_mentions(&refusal, &format!("--override-kv {way_out}"));
        assert_eq!(
            generated(&model, &["--override-kv", &way_out, "--temp", "0", "-n", "6"]),
            COUNTED
        );
    }
}

#[test]
fn a_decoder_with_no_output_matrix_embeds_and_does_not_generate() {
    let mut folder = TinyModel::random(1).folder(Encoding::F32);
    let (flags, input) = (["--embedding", "--pooling", "mean"], json!({"input": COUNTING}));
    let embed = |server: &Server| server.post("/v1/embeddings", &input).json()["data"].take();
    let wanted = embed(&Server::start(serve(&folder.temp(), &flags)));
    folder.tensors.remove("lm_head.weight");
    let model = folder.temp();
    let server = Server::start(serve(&model, &flags));
    assert_eq!(embed(&server), wanted);
    assert_eq!(server.get("/props").json()["tasks"], json!(["embedding"]));
    let refused = server.post("/completion", &json!({"prompt": COUNTING}));
    assert_mentions(&refused.error(501, "not_supported_error"), "no output matrix");
    assert_mentions(&failure(serve(&model, &[])), "lm_head.weight is missing");
}

#[test]
fn a_default_length_for_embeddings_is_refused_by_name() {
    let model = TinyModel::random(1).temp_folder(Encoding::F32);
    let config = json!({"truncate_dim": 8});
    fs::write(model.path().join("config_sentence_transformers.json"), config.to_string()).unwrap();
    let way_out = "config_sentence_transformers.truncate_dim=null";
    assert_mentions(&failure(serve(&model, &["--embedding"])), way_out);
    Server::start(serve(&model, &["--embedding", "--override-kv", way_out]));
}

#[test]
fn minilm_lowers_case_as_its_configuration_says() {
    let (real, folder) = (pull(EMBEDDER), tempfile::tempdir().unwrap());
    let tokenizer = fs::read(real.join("tokenizer.json")).unwrap();
    let mut tokenizer: Value = serde_json::from_slice(&tokenizer).unwrap();
    tokenizer["normalizer"]["lowercase"] = false.into();
    fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
    fs::copy(real.join("tokenizer_config.json"), folder.path().join("tokenizer_config.json"))
        .unwrap();
    assert_eq!(
        output(penstock(&["tokenize", "-m", text(&folder)]), "Tall Rivers"),
        "[4206,5485]\n"
    );
}
