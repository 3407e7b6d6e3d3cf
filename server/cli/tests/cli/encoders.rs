//! Two real encoders, from their folders and as GGUF, against sentence-transformers.

use std::path::{Path, PathBuf};

use penstock_testkit::{Encoding, Gguf};
use serde_json::{Value, json};

use crate::embeddings::numbers;
use crate::gpu::with_gpus;
use crate::support::{Server, assert_mentions, failure, keys, merged, output, penstock, text};

pub const EMBEDDER: &str = "hf://sentence-transformers/all-MiniLM-L6-v2";
const RERANKER: &str = "hf://cross-encoder/ms-marco-MiniLM-L6-v2";

/// Written by `compat/oracles/record_encoders.py`.
pub fn recorded() -> Value {
    serde_json::from_str(include_str!("../data/encoders.json")).unwrap()
}

pub fn pull(uri: &str) -> PathBuf {
    let mut pull = penstock(&["pull", uri]);
    pull.envs(std::env::vars_os());
    output(pull, "").trim_end().into()
}

pub fn serve(model: &impl AsRef<Path>, flags: &[&str]) -> Server {
    Server::start(penstock(&[&["serve", "-t", "1", "-m", text(model)], flags].concat()))
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(found.len(), expected.len());
    let gap = found.iter().zip(expected).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
    assert!(gap <= tolerance, "they differ by {gap}");
}

#[test]
fn minilm_tokenizes_and_embeds_as_the_reference_does() {
    let (folder, recorded) = (pull(EMBEDDER), recorded());
    let gguf = |encoding| {
        let mut gguf = Gguf::from_bert_folder(&folder, encoding);
        gguf.set("bert.pooling_type", 1_u32);
        gguf.temp()
    };
    let (exact, quantized) = (gguf(Encoding::F32), gguf(Encoding::Q8_0));
    for (model, tolerance) in [(&*folder, 1e-5), (exact.path(), 1e-5), (quantized.path(), 1e-2)] {
        let server = serve(&model, &["--embedding", "-ub", "8"]);
        for (index, content) in recorded["corpus"].as_array().unwrap().iter().enumerate() {
            let reply = server.post("/tokenize", &json!({"content": content, "add_special": true}));
            assert_eq!(reply.json()["tokens"], recorded["tokens"][index], "{content}");
        }
        let together = server.post("/v1/embeddings", &json!({"input": recorded["texts"]})).json();
        for (index, expected) in recorded["embeddings"].as_array().unwrap().iter().enumerate() {
            let found = numbers(&together["data"][index]["embedding"]);
            assert_close(&found, &numbers(expected), tolerance);
        }
        let alone = server.post("/v1/embeddings", &json!({"input": recorded["texts"][1]})).json();
        assert_eq!(alone["data"][0]["embedding"], together["data"][1]["embedding"]);
    }
}

#[test]
fn an_encoder_takes_all_its_positions_and_says_what_it_cannot_do() {
    let folder = pull(EMBEDDER);
    let server = serve(&folder, &["--embedding"]);
    assert_eq!(server.get("/props").json()["tasks"], json!(["embedding"]));
    let embed = |tokens: usize| server.post("/embedding", &json!({"input": vec![2000; tokens]}));
    assert_eq!(numbers(&embed(512).json()[0]["embedding"][0]).len(), 384);
    embed(513).error(400, "exceed_context_size_error");
    let completion = server.post("/completion", &json!({"prompt": "a", "stream": true}));
    assert_mentions(&completion.error(501, "not_supported_error"), "encoder");
    assert_mentions(&failure(penstock(&["generate", "-m", text(&folder), "-p", "a"])), "encoder");
    let rerank = penstock(&["serve", "--port", "0", "-m", text(&folder), "--rerank"]);
    assert_mentions(&failure(rerank), "classifier");
}

#[test]
fn the_cross_encoder_scores_as_the_reference_does_in_both_dialects() {
    let (folder, recorded) = (pull(RERANKER), recorded());
    let gguf = Gguf::from_bert_folder(&folder, Encoding::F32).temp();
    let body = json!({"query": recorded["query"], "documents": recorded["documents"]});
    let [_, server] = [&*folder, gguf.path()].map(|model| {
        let server = serve(&model, &["--rerank"]);
        let reply = server.post("/v1/rerank", &body).json();
        assert_eq!(keys(&reply), "model object usage results");
        let results = reply["results"].as_array().unwrap();
        let scores: Value =
            results.iter().map(|result| result["relevance_score"].clone()).collect();
        let index = |result: &Value| result["index"].as_u64().unwrap() as usize;
        let expected: Value =
            results.iter().map(|r| recorded["scores"][index(r)].clone()).collect();
        assert_close(&numbers(&scores), &numbers(&expected), 2e-4);
        assert!(results.len() == 4 && numbers(&scores).is_sorted_by(|a, b| a > b), "{reply}");
        server
    });

    let body =
        json!({"query": recorded["query"], "texts": ["Paris.", "A water pipe."], "top_n": 1});
    for path in ["/rerank", "/reranking", "/v1/rerank", "/v1/reranking"] {
        let reply = server.post(path, &merged(&body, &json!({"return_text": true}))).json();
        assert_eq!((reply[0]["text"].as_str(), reply.get(1)), (Some("A water pipe."), None));
        assert_eq!(keys(&server.post(path, &body).json()[0]), "index score");
    }
    for (field, value) in [
        ("query", json!(null)),
        ("query", json!(["a"])),
        ("texts", json!([])),
        ("texts", json!([1])),
        ("top_n", json!(-1)),
    ] {
        let refusal = server.post("/rerank", &merged(&body, &json!({field: value}))).refusal();
        assert_mentions(&refusal, field);
    }
    server.post("/embedding", &json!({"input": "a"})).error(501, "not_supported_error");
}

/// On the stand-in driver, which is slow, so each model reads one short text.
#[test]
fn a_gpu_embeds_and_scores_as_the_reference_does() {
    let recorded = recorded();
    let serve = |uri, gpus, task| {
        let folder = pull(uri);
        let command = penstock(&["serve", "-m", text(&folder), "--device", "cuda", task]);
        Server::start(with_gpus(gpus, command))
    };
    let server = serve(EMBEDDER, "512", "--embedding");
    let reply = server.post("/v1/embeddings", &json!({"input": recorded["texts"][0]})).json();
    assert_close(
        &numbers(&reply["data"][0]["embedding"]),
        &numbers(&recorded["embeddings"][0]),
        1e-5,
    );

    let server = serve(RERANKER, "512,512", "--rerank");
    assert_mentions(&server.log(), "CUDA1 (Stand-in GPU, layers: 3)");
    let body = json!({"query": recorded["query"], "documents": [recorded["documents"][0]]});
    let score = server.post("/v1/rerank", &body).json()["results"][0]["relevance_score"].clone();
    assert_close(&numbers(&json!([score])), &numbers(&recorded["scores"])[..1], 2e-4);
}

#[test]
fn a_last_step_that_would_be_left_out_is_refused_by_name() {
    let source = pull(EMBEDDER);
    for (name, content, expected) in [
        ("modules.json", json!([{"type": "sentence_transformers.models.Dense"}]), "Dense"),
        ("1_Pooling/config.json", json!({"pooling_mode_max_tokens": true}), "max_tokens"),
        ("1_Pooling/config.json", json!({"pooling_mode": "weightedmean"}), "weightedmean"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("1_Pooling")).unwrap();
        std::fs::write(folder.path().join(name), content.to_string()).unwrap();
        let files = ["config.json", "model.safetensors", "tokenizer.json", "modules.json"];
        for file in files.into_iter().filter(|file| *file != name) {
            std::os::unix::fs::symlink(source.join(file), folder.path().join(file)).unwrap();
        }
        assert_mentions(
            &failure(penstock(&["serve", "--port", "0", "-m", text(&folder)])),
            expected,
        );
    }
}
