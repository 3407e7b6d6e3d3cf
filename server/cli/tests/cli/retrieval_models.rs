//! A small model of each retrieval family, against its reference and against llama-server.

use penstock_testkit::RetrievalModel;
use serde_json::{Value, json};

use crate::embeddings::numbers;
use crate::encoders::{assert_close, serve};
use crate::gpu::with_gpus;
use crate::support::{Server, assert_mentions, failure, merged, penstock, text};

/// llama.cpp looks GELU up in a table of 16-bit floats.
const FROM_LLAMA_CPP: f32 = 1e-3;
const FROM_REFERENCE: f32 = 2e-5;

fn task(model: &RetrievalModel) -> &'static str {
    if model.requests[0].0.get("query").is_some() { "--rerank" } else { "--embedding" }
}

/// The embeddings or the scores, in the order of the inputs.
fn ask(server: &Server, body: &Value) -> Vec<f32> {
    if body.get("query").is_none() {
        let reply = server.post("/v1/embeddings", body).json();
        return reply["data"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|it| numbers(&it["embedding"]))
            .collect();
    }
    let mut results = server.post("/v1/rerank", body).json()["results"].as_array().unwrap().clone();
    results.sort_by_key(|result| result["index"].as_u64());
    numbers(&results.iter().map(|result| result["relevance_score"].clone()).collect())
}

fn flat(answer: &Value) -> Vec<f32> {
    if answer[0].is_array() {
        answer.as_array().unwrap().iter().flat_map(numbers).collect()
    } else {
        numbers(answer)
    }
}

fn matches_its_references(name: &str) {
    let model = RetrievalModel::named(name);
    let folder = model.folder();
    let server = serve(&folder, &[task(&model), "-ub", "40", "-ctk", "f32", "-ctv", "f32"]);
    for (body, wanted) in &model.requests {
        assert_close(&ask(&server, body), &flat(wanted), FROM_REFERENCE);
    }
    let body = &model.requests[0].0;
    let field = if body.get("query").is_some() { "documents" } else { "input" };
    let alone = |text: &Value| ask(&server, &merged(body, &json!({field: [text]})));
    let alone: Vec<_> = body[field].as_array().unwrap().iter().flat_map(alone).collect();
    assert_eq!(alone, ask(&server, body));

    if let Some(wanted) = &model.llama_cpp {
        let file = model.gguf().unwrap().temp();
        let found = ask(&serve(&file, &[task(&model)]), body);
        assert_close(&found, &flat(wanted), FROM_LLAMA_CPP);
    }
}

#[test]
fn roberta_and_xlm_roberta_match_their_references() {
    for name in ["roberta", "xlm-roberta", "xlm-roberta-reranker"] {
        matches_its_references(name);
    }
}

#[test]
fn mpnet_and_a_dense_module_match_their_reference() {
    matches_its_references("mpnet");
}

#[test]
fn nomic_embed_matches_its_references() {
    matches_its_references("nomic-embed");
}

#[test]
fn embedding_gemma_matches_its_references_past_its_window() {
    matches_its_references("embedding-gemma");
}

#[test]
fn qwen3_reranker_matches_its_references_in_each_layout() {
    for name in ["qwen3-reranker", "qwen3-reranker-classifier", "qwen3-reranker-modules"] {
        matches_its_references(name);
    }
}

#[test]
fn a_gpu_runs_a_bias_a_window_and_a_decoders_classifier() {
    for name in ["mpnet", "embedding-gemma", "qwen3-reranker-modules"] {
        let model = RetrievalModel::named(name);
        let (folder, (body, wanted)) = (model.folder(), &model.requests[0]);
        let command = penstock(&["serve", "-m", text(&folder), "--device", "cuda", task(&model)]);
        let server = Server::start(with_gpus("512", command));
        assert_close(&ask(&server, body), &flat(wanted), 2e-3);
    }
}

#[test]
fn nomics_settings_are_read_under_their_first_names_too() {
    let mut model = RetrievalModel::named("nomic-embed");
    let is_newer = |key: &str| {
        ["hidden_", "intermediate_", "num_", "rope_", "max_position", "head_dim"]
            .iter()
            .any(|it| key.starts_with(it))
    };
    model.file("config.json").as_object_mut().unwrap().retain(|key, _| !is_newer(key));
    let (folder, (body, wanted)) = (model.folder(), &model.requests[0]);
    assert_close(&ask(&serve(&folder, &["--embedding"]), body), &flat(wanted), FROM_REFERENCE);
}

#[test]
fn a_default_prompt_starts_each_text_and_dimensions_cut_what_dense_gives() {
    let mut model = RetrievalModel::named("mpnet");
    let config =
        json!({"prompts": {"query": "water: ", "plain": ""}, "default_prompt_name": "query"});
    *model.file("config_sentence_transformers.json") = config;
    let folder = model.folder();
    let server = serve(&folder, &["--embedding"]);
    let whole = ask(&server, &json!({"input": "the pipe", "normalize": false}));
    let spelt = json!({"input": "water: the pipe", "prompt_name": "plain", "normalize": false});
    assert_eq!(ask(&server, &spelt), whole);
    // The hidden states have 48 numbers.
    assert_eq!(ask(&server, &merged(&spelt, &json!({"dimensions": 49}))), whole[..49]);
    let refusal = |fields| server.post("/v1/embeddings", &merged(&spelt, &fields)).refusal();
    assert_mentions(&refusal(json!({"dimensions": 51})), "dimensions");
    assert_mentions(&refusal(json!({"prompt_name": "other"})), "plain, query");

    model.file("1_Pooling/config.json")["include_prompt"] = false.into();
    let folder = model.folder();
    let command = penstock(&["serve", "--port", "0", "-m", text(&folder), "--embedding"]);
    assert_mentions(&failure(command), "include_prompt");
}

#[test]
fn a_decoder_that_reranks_keeps_its_prompt_when_a_document_is_cut() {
    let model = RetrievalModel::named("qwen3-reranker");
    let folder = model.folder();
    let server = serve(&folder, &["--rerank"]);
    assert_eq!(server.get("/props").json()["tasks"], json!(["rerank"]));
    let pair = |document: &str| json!({"query": "What?", "documents": [document]});
    let count =
        |body: &Value| server.post("/v1/rerank", body).json()["usage"]["total_tokens"].take();
    let (short, long) = (pair("water"), pair("water runs down the pipe to the wheel"));
    assert_ne!(ask(&server, &long), ask(&server, &short));
    let cut = merged(&long, &json!({"max_tokens_per_doc": 1}));
    assert_eq!(ask(&server, &cut), ask(&server, &short));
    let limit = count(&long).as_u64().unwrap() - 2;
    let cut = merged(&long, &json!({"truncate_prompt_tokens": limit}));
    assert!((limit - 1..=limit).contains(&count(&cut).as_u64().unwrap()));

    let completion = json!({"prompt": "a", "n_predict": 1});
    server.post("/completion", &completion).error(501, "not_supported_error");
    assert_eq!(serve(&folder, &[]).post("/completion", &completion).json()["tokens_predicted"], 1);
}
