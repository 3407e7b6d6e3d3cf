use penstock_testkit::{Encoding, TinyModel};
use serde_json::{Value, json};

use super::Files;
use crate::support::{holds_soon, text};

#[test]
fn a_tenant_has_its_own_adapter_and_a_lock_keeps_it_from_the_others() {
    let model = TinyModel::random(1);
    let adapters = [2, 3].map(|seed| model.adapter(seed).gguf().temp());
    let policy = "tenants:
      - {name: a, sampling: {lora: [{id: 0, scale: 1}]}, locked: [lora]}
      - {name: b, sampling: {lora: [{id: 1, scale: 1}]}, adapters: [0, 1]}
      - {name: c, adapters: [0, 1]}";
    let both = format!("{},{}", text(&adapters[0]), text(&adapters[1]));
    let flags = ["--lora", &both, "--lora-init-without-apply", "--embedding", "--pooling", "last"];
    let site = Files::new(model.temp_gguf(Encoding::F32)).serve_policy(policy, &flags);

    let complete = |who: &str, lora: &Value| {
        site.complete(who, &json!({"lora": lora, "temperature": 0})).json()["content"].take()
    };
    let embed = |who: &str, lora: &Value| {
        site.call(who, "POST /embedding", &json!({"lora": lora, "input": " one"})).json()
    };
    let (silent, [first, second]) = (json!([]), [0, 1].map(|id| json!([{"id": id, "scale": 1}])));
    for ask in [&complete as &dyn Fn(&str, &Value) -> Value, &embed] {
        let [plain, one, two] = [&silent, &first, &second].map(|lora| ask("c", lora));
        assert!(plain != one && plain != two && one != two);
        assert_eq!(
            [ask("a", &silent), ask("a", &second), ask("b", &first)],
            [(); 3].map(|()| one.clone())
        );
        assert_eq!(ask("b", &silent), two);
    }
    site.call("c", "POST /lora-adapters", &first).error(403, "permission_error");
}

#[test]
fn a_tenant_can_neither_use_nor_list_an_adapter_that_is_not_its_own() {
    let model = TinyModel::random(1);
    let adapters = [2, 3].map(|seed| model.adapter(seed).gguf().temp());
    let policy = "tenants:
      - {name: a, sampling: {lora: [{id: 1, scale: 0.5}]}}
      - {name: b, adapters: []}
      - {name: c}";
    let flags =
        ["--lora", text(&adapters[0]), "--lora-scaled", &format!("{}:0", text(&adapters[1]))];
    let more = ["--embedding", "--pooling", "last", "--api-key", "own-secret", "--temp", "0"];
    let site = Files::new(model.temp_gguf(Encoding::F32))
        .serve_policy(policy, &[&flags[..], &more].concat());

    let scales = |scales: [u8; 2]| json!([0, 1].map(|id| json!({"id": id, "scale": scales[id]})));
    let messages = json!([{"role": "user", "content": " one"}]);
    let routes = "completion v1/completions v1/chat/completions v1/messages v1/responses embedding \
                  v1/embeddings";
    for route in routes.split_whitespace() {
        let ask = |who, lora| {
            let body = json!({
                "prompt": (route != "v1/responses").then_some(" one"), "input": " one", "messages": messages, "max_tokens": 1,
                "max_output_tokens": 1, "lora": scales(lora),
            });
            site.call(who, &format!("POST /{route}"), &body).status
        };
        let asked = [("a", [0, 1]), ("a", [1, 1]), ("b", [0, 0]), ("b", [1, 0]), ("c", [0, 1])];
        assert_eq!(asked.map(|(who, lora)| ask(who, lora)), [200, 403, 200, 403, 403], "{route}");
    }

    let embed = |who, lora: Value| {
        site.call(who, "POST /embedding", &json!({"lora": lora, "input": " one"})).json()
    };
    let (plain, by_flags) = (embed("own", scales([0, 0])), embed("own", Value::Null));
    assert_ne!(plain, by_flags);
    assert_eq!([embed("b", Value::Null), embed("c", Value::Null)], [plain, by_flags]);

    let listed = |who| {
        let list = site.get(who, "/lora-adapters");
        assert!(!list.text.contains('/'), "{}", list.text);
        let entries = list.json().as_array().unwrap().clone();
        entries.iter().map(|entry| json!([entry["id"], entry["scale"]])).collect::<Value>()
    };
    let expected = json!([[[1, 0.5]], [], [[0, 1.0]], [[0, 1.0], [1, 0.0]]]);
    assert_eq!(json!(["a", "b", "c", "own"].map(listed)), expected);

    for who in ["own", "gate"] {
        site.call(who, "POST /lora-adapters", &scales([0, 1])).error(403, "permission_error");
    }
    site.files.write("policy.yaml", "{apiKeysDir: keys, tenants: [{name: a, adapters: [2]}]}");
    assert!(holds_soon(|| site.server.log().contains("tenant a: lora: there is no adapter 2")));
}

#[test]
fn scales_can_be_set_only_on_a_server_with_no_policy() {
    let model = TinyModel::random(1);
    let adapter = model.adapter(2).gguf().temp();
    let status = |flags: &[&str]| {
        let files = Files::new(model.temp_gguf(Encoding::F32));
        files.write("policy.yaml", "{}");
        let site = files.serve(&[flags, &["--lora", text(&adapter)]].concat());
        let policies = json!({"active": {"id": "1", "policy": "{}"}, "candidate": null});
        site.call("admin", "PUT /admin/policies", &policies);
        site.call("own", "POST /lora-adapters", &json!([{"id": 0, "scale": 2}])).status
    };
    let servers =
        [["--api-key", "own-secret"], ["--policy", "policy.yaml"], ["--policy-state", "s"]];
    assert_eq!(servers.map(|flags| status(&flags)), [200, 403, 403]);
}
