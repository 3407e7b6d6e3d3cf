use serde_json::{Value, json};

use super::Files;
use crate::support::{COUNTING, assert_mentions};

const TWO: &str = "tenants: [{name: a}, {name: b}]";

#[test]
fn the_prefix_cache_and_the_slots_are_each_tenants_own() {
    let site = Files::roomy().serve_policy(TWO, &["-np", "2"]);
    let untouched = site.get("b", "/slots").json();
    let long = json!({"prompt": COUNTING.repeat(12), "id_slot": 0});
    let cached = |who| site.complete(who, &long).json()["timings"]["cache_n"].as_u64().unwrap();
    assert_eq!(cached("a"), 0);
    let _running = site.stream("a");
    assert_eq!(site.get("a", "/slots").json()[0]["is_processing"], true);
    assert_eq!(site.get("b", "/slots").json(), untouched);

    assert_eq!(cached("b"), 0);
    assert!(cached("b") > 80);
    assert_eq!(site.get("b", "/slots").json()[0]["id_task"], 1);
}

#[test]
fn a_saved_slot_can_be_restored_erased_or_replaced_only_by_its_tenant() {
    let site = Files::copier().serve_policy(TWO, &["--slot-save-path", ".", "--temp", "0"]);
    let act = |who, action: &str, name: &str| {
        site.call(who, &format!("POST /slots/0?action={action}"), &json!({"filename": name}))
    };
    site.complete("a", &json!({})).json();
    assert_eq!(act("b", "erase", "").json()["n_erased"], 0);
    let saved = act("a", "save", "chat").json()["n_saved"].take();
    assert!(saved.as_u64() > Some(6));

    assert_mentions(&act("b", "restore", "chat").refusal(), "No such file");
    assert_mentions(&act("b", "restore", "../a/chat").refusal(), "plain file name");
    assert_eq!(act("b", "save", "chat").json()["n_saved"], 0);
    assert_eq!(act("a", "restore", "chat").json()["n_restored"], saved);
    assert_eq!(site.complete("b", &json!({})).json()["timings"]["cache_n"], 0);
}

#[test]
fn a_stream_is_resumed_by_any_key_of_its_tenant_and_by_no_other() {
    let files = Files::copier();
    files.write("keys/a", "a-secret\nnext-secret");
    let site = files.serve_policy(TWO, &[]);
    let body = json!({"prompt": COUNTING, "n_predict": 3, "stream": true});
    let sent = site.call_with("a", &[("x-conversation-id", "talk")], "POST /completion", &body);

    let lookup = json!({"conversation_ids": ["talk"]});
    assert_eq!(site.call("b", "POST /v1/streams/lookup", &lookup).json(), json!([]));
    assert_eq!(site.get("b", "/v1/stream?conv_id=talk").status, 404);
    site.call("b", "DELETE /v1/stream?conv_id=talk", &Value::Null);
    assert_eq!(site.get("next", "/v1/stream?conv_id=talk").frames(), sent.frames());
}
