//! What one caller can learn of another, and of the server's files.

use std::io::Read;

use serde_json::json;

use super::Files;
use crate::support::{COUNTING, assert_mentions, read_until, text};

const KEYS: [&str; 2] = ["--api-key", "x-secret,y-secret"];

#[test]
fn slots_never_show_a_prefill_even_where_callers_have_no_key() {
    let site = Files::roomy().serve(&[]);
    let messages = [("user", " one"), ("assistant", "confidential")]
        .map(|(role, content)| json!({"role": role, "content": content}));
    site.call("x", "POST /v1/chat/completions", &json!({"messages": messages, "max_tokens": 1}))
        .json();
    site.complete("x", &json!({"generation_prompt": "confidential", "id_slot": 1})).json();
    let slots = site.get("y", "/slots");
    assert!(slots.json()[1]["n_prompt_tokens"].as_u64() > Some(0));
    assert!(!slots.text.contains("confidential"), "{}", slots.text);
}

#[test]
fn two_keys_of_the_service_share_no_slots_and_no_cache() {
    let site = Files::roomy().serve(&KEYS);
    let untouched = site.get("y", "/slots").json();
    let long = json!({"prompt": COUNTING.repeat(12)});
    let cached = |who| site.complete(who, &long).json()["timings"]["cache_n"].as_u64().unwrap();
    assert_eq!(cached("x"), 0);
    assert_eq!(site.get("y", "/slots").json(), untouched);
    assert_eq!(cached("y"), 0);
    assert!(cached("x") > 80);
}

#[test]
fn only_the_key_that_began_an_answer_can_end_its_reasoning() {
    let site = Files::roomy().serve(&KEYS);
    let body = json!({
        "messages": [{"role": "user", "content": " one"}], "ignore_eos": true, "stream": true,
        "reasoning_control": true,
    });
    let mut stream =
        site.server.begin_with("/v1/chat/completions", "X-Api-Key: x-secret\r\n", &body);
    read_until(&mut stream, "chatcmpl-");
    let mut id = [0; 32];
    stream.read_exact(&mut id).unwrap();
    let id = format!("chatcmpl-{}", str::from_utf8(&id).unwrap());
    let end = |who| {
        let action = json!({"id": id, "action": "reasoning_end"});
        site.call(who, "POST /v1/chat/completions/control", &action).json()["success"].take()
    };
    assert_eq!(["y", "x"].map(end), [false, true]);
}

#[test]
fn a_tenants_metrics_count_only_its_own_work() {
    let site = Files::roomy().serve_policy("tenants: [{name: a}, {name: b}]", &["--metrics"]);
    let untouched = site.get("b", "/metrics").text;
    site.complete("a", &json!({"ignore_eos": true})).json();
    assert_mentions(&site.get("a", "/metrics").text, "\nllamacpp:tokens_predicted_total 6\n");
    let _running = site.stream("a");
    assert_mentions(&site.get("a", "/metrics").text, "\nllamacpp:requests_processing 1\n");
    assert_eq!(site.get("b", "/metrics").text, untouched);
}

#[test]
fn a_caller_with_a_key_is_told_the_models_file_name_and_not_its_folder() {
    let site = Files::roomy().serve_policy("tenants: [{name: a}]", &KEYS);
    let (folder, name) = text(&site.files.model).rsplit_once('/').unwrap();
    for who in ["a", "x"] {
        let replies =
            [site.get(who, "/props"), site.get(who, "/v1/models"), site.complete(who, &json!({}))];
        for reply in replies {
            assert_mentions(&reply.text, name);
            assert!(!reply.text.contains(folder), "{}", reply.text);
        }
    }
    drop(site.server);
    let open = site.files.serve(&[]);
    let folder = text(&open.files.model).rsplit_once('/').unwrap().0;
    assert!(!open.server.get("/props").text.contains(folder));
}
