//! The routes that do not generate.

use penstock_testkit::vocabulary::{self, id};
use serde_json::json;

use crate::support::{COUNTING, Copier, assert_mentions, keys, text};

#[test]
fn props_shows_the_defaults_the_context_and_the_numerics() {
    let copier = Copier::new();
    let props = copier.serve(&["--top-k", "7", "-c", "1000", "-np", "2"]).get("/props").json();
    assert_eq!(
        keys(&props),
        "default_generation_settings total_slots kv_tokens cache model_alias model_ftype model_path \
         modalities media_marker endpoint_slots endpoint_props endpoint_metrics ui ui_settings chat_template \
         chat_template_caps bos_token eos_token build_info is_sleeping cors_proxy_enabled tasks \
         device batch_invariant numerics_id model_identity chat_template_origin pooling \
         tenant policy_id limits effective_settings"
    );
    let defaults = &props["default_generation_settings"];
    assert_eq!((&defaults["params"]["top_k"], &defaults["n_ctx"]), (&json!(7), &json!(512)));
    assert_eq!((&props["total_slots"], &props["eos_token"]), (&json!(2), &json!("<|im_end|>")));
    assert_eq!((&props["device"], &props["batch_invariant"]), (&json!("cpu"), &json!(true)));

    let other =
        copier.serve(&["-c", "1000", "-np", "2", "-kvu", "-ctv", "f32"]).get("/props").json();
    assert_eq!(other["default_generation_settings"]["n_ctx"], 1024);
    assert_ne!(other["numerics_id"], props["numerics_id"]);
}

#[test]
fn the_model_is_named_by_its_first_alias_or_else_its_path() {
    let copier = Copier::new();
    let models = copier.serve(&["-a", "b", "--alias", "a \"1\""]).get("/v1/models").json();
    assert_eq!(keys(&models), "models object data");
    let model = &models["data"][0];
    assert_eq!(keys(model), "id aliases tags object created owned_by meta");
    assert_eq!((&model["id"], &model["aliases"]), (&json!("a \"1\""), &json!(["a \"1\"", "b"])));
    assert_eq!(model["meta"]["n_vocab"], vocabulary::tokens().len());
    assert_eq!(copier.serve(&[]).get("/models").json()["models"][0]["name"], text(&copier.model));
}

#[test]
fn tokenize_and_detokenize_are_inverses() {
    let server = Copier::new().serve(&[]);
    let tokens = |body| server.post("/tokenize", &body).json()["tokens"].clone();
    let ids = tokens(json!({"content": " red<|im_end|>"}));
    assert_eq!(ids, json!([id(" red"), vocabulary::IM_END]));
    let detokenize = |ids| server.post("/detokenize", &json!({"tokens": ids}));
    assert_eq!(detokenize(ids).json(), json!({"content": " red<|im_end|>"}));
    assert_mentions(&detokenize(json!([99_999])).refusal(), "99999");

    assert_eq!(tokens(json!({"content": "<|im_end|>", "parse_special": false}))[0], id("<"));
    assert_eq!(tokens(json!({})), json!([]));
    assert_eq!(
        tokens(json!({"content": [" red", 3 + 0xff], "with_pieces": true})),
        json!([{"id": id(" red"), "piece": " red"}, {"id": 3 + 0xff, "piece": [0xff]}])
    );
}

#[test]
fn metrics_start_at_zero_and_count_the_work() {
    let server = Copier::new().serve(&["--metrics"]);
    let counts = [
        ("llamacpp:prompt_tokens_total", 7.0),
        ("llamacpp:tokens_predicted_total", 5.0),
        ("gen_ai_server_request_duration_seconds_count", 1.0),
        ("gen_ai_server_time_to_first_token_seconds_count", 1.0),
        ("gen_ai_server_time_per_output_token_seconds_count", 1.0),
        ("llamacpp:requests_processing", 0.0),
        ("penstock_kv_cache_usage_ratio", 0.0),
    ];
    for (name, _) in counts {
        assert_eq!(server.metric(name), 0.0, "{name}");
    }
    server.post("/completion", &json!({"prompt": COUNTING, "n_predict": 5})).json();
    for (name, count) in counts {
        server.wait_for_metric(name, count);
    }
    assert_eq!(server.get("/metrics").headers["content-type"], "text/plain; version=0.0.4");
}

#[test]
fn metrics_need_their_flag() {
    let refusal = Copier::new().serve(&[]).get("/metrics").error(501, "not_supported_error");
    assert_mentions(&refusal, "--metrics");
}
