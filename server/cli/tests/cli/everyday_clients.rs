//! What clients do on any route: cut text, add fields, look up a model, and read headers.

use std::io::Write;

use penstock_testkit::{Encoding, GgufValue, TinyModel, vocabulary};
use serde_json::{Value, json};

use crate::support::{
    Copier, Server, assert_mentions, exchange, keys, merged, penstock, templates, text,
};

const UNKNOWN_FIELDS: &str = "penstock_unknown_fields_total";

/// The whole response, to a body that need not be text.
fn post_bytes(server: &Server, path: &str, body: &[u8]) -> String {
    let mut socket = server.connect();
    write!(socket, "POST {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
    socket.write_all(body).unwrap();
    std::io::read_to_string(socket).unwrap()
}

#[test]
fn text_cut_inside_a_character_has_a_replacement_character() {
    let flags =
        ["--chat-template", templates::TAGGED, "--embedding", "--pooling", "last", "-n", "1"];
    let server = Copier::new().serve(&flags);
    let post = |path: &str, body: &str| server.send(&format!("POST {path}"), &[], body).json();
    let tokens = |text: &str| server.post("/tokenize", &json!({"content": text})).json();
    assert_eq!(post("/tokenize", r#"{"content": "ok \ud83d"}"#), tokens("ok \u{fffd}"));
    let cut = post_bytes(&server, "/tokenize", b"{\"content\": \"ok \xf0\x9f\"}");
    assert!(cut.ends_with(&tokens("ok \u{fffd}").to_string()), "{cut}");
    assert_mentions(&post_bytes(&server, "/tokenize", b"{\"content\": \"caf\xe9\"}"), "not UTF-8");

    // In a text, a key, a schema, and arguments that are JSON within a string.
    let chat = r#"{"CUT": 1, "tools": [{"function": {"name": "f", "parameters": {"title": "sCUT"}}}],
        "messages": [{"role": "user", "content": "uCUT", "CUT": "CUT"},
        {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "f",
            "arguments": "{\"kCUT\": \"v\CUT\"}"}}]},
        {"role": "tool", "tool_call_id": "a", "content": "CUTr"}]}"#;
    let prompt = post("/apply-template", &chat.replace("CUT", r"\ude00"));
    for piece in ["s?", "u?", r#"{"k?": "v?"}"#, "?r"] {
        assert_mentions(prompt["prompt"].as_str().unwrap(), &piece.replace('?', "\u{fffd}"));
    }
    for (path, body, pointer) in [
        ("/completion", r#"{"prompt": "aCUT", "stop": ["CUT"]}"#, "/generation_settings/stop"),
        ("/v1/completions", r#"{"prompt": ["aCUT"], "echo": true}"#, "/choices"),
        ("/v1/messages", r#"{"messages": [{"role": "user", "content": "aCUT"}]}"#, "/content"),
        ("/v1/embeddings", r#"{"input": "aCUT", "model": "CUT"}"#, ""),
        (
            "/v1/responses",
            r#"{"input": "a", "tools": [{"type": "function", "name": "f", "description": "CUT"}]}"#,
            "/tools",
        ),
    ] {
        let [cut, whole] = [r"\uD83D", "\u{fffd}"].map(|it| post(path, &body.replace("CUT", it)));
        assert_eq!(cut.pointer(pointer).unwrap(), whole.pointer(pointer).unwrap(), "{path}");
    }
}

#[test]
fn an_unknown_field_is_let_through_and_counted_by_its_route() {
    let flags = ["--metrics", "--embedding", "--pooling", "last", "-n", "1", "--verbose"];
    let server = Copier::new().serve(&flags);
    let count = |route: &str| server.metric(&format!("{UNKNOWN_FIELDS}{{route=\"{route}\"}}"));
    let messages = json!([{"role": "user", "content": "a", "nested": 1}]);
    for (path, route, body) in [
        ("/chat/completions", "/v1/chat/completions", json!({"messages": messages, "top_k": 1})),
        ("/v1/messages", "/v1/messages", json!({"messages": messages, "system": "a"})),
        ("/v1/responses", "/v1/responses", json!({"input": "a", "model": "a"})),
        ("/completions", "/completion", json!({"prompt": "a", "max_tokens": 1, "best_of": 1})),
        ("/v1/embeddings", "/v1/embeddings", json!({"input": "a", "lora": [], "user": "a"})),
        ("/tokenize", "/tokenize", json!({"messages": messages, "add_generation_prompt": true})),
    ] {
        server.post(path, &merged(&body, &json!({"absent": null}))).json();
        assert_eq!(count(route), 0.0, "{path}");
        server.post(path, &merged(&body, &json!({"my_secret": 1, "other": {"a": 1}}))).json();
        assert_eq!(count(route), 2.0, "{path}");
    }
    // Another route's field is unknown here.
    server.post("/detokenize", &json!({"tokens": [], "top_k": 1})).json();
    assert_eq!(count("/detokenize"), 1.0);
    assert!(!server.get("/metrics").text.contains("my_secret"));
    assert_mentions(&server.log(), "/v1/messages ignored the unknown field \"my_secret\"");
}

#[test]
fn tokenize_takes_vllms_prompt_and_messages() {
    let mut gguf = TinyModel::induction().gguf(Encoding::F32);
    gguf.set("tokenizer.ggml.add_bos_token", GgufValue::Bool(true));
    let model = gguf.temp();
    let flags = ["serve", "-m", text(&model), "-c", "256", "--chat-template", templates::PLAIN];
    let server = Server::start(penstock(&flags));
    let post = |body: Value| server.post("/tokenize", &body);
    let (bos, one, two) = (vocabulary::IM_START, vocabulary::id(" one"), vocabulary::id(" two"));
    let reply = |ids: &[u32]| json!({"count": ids.len(), "max_model_len": 256, "tokens": ids});
    let strings = |ids, texts: &[&str]| merged(&reply(ids), &json!({"token_strs": texts}));
    let bare = json!({"add_special_tokens": false, "return_token_strs": true});
    for (body, expected) in [
        (json!({"prompt": " one two", "model": "any"}), reply(&[bos, one, two])),
        (json!({"prompt": " one", "add_special": false}), reply(&[one])),
        (merged(&bare, &json!({"prompt": " one two"})), strings(&[one, two], &[" one", " two"])),
        (merged(&bare, &json!({"prompt": ""})), strings(&[], &[])),
        (json!({"content": " one"}), json!({"tokens": [one]})),
        (json!({"content": " one", "prompt": " one"}), json!({"tokens": [one]})),
        (json!({"content": " one", "add_special_tokens": true}), json!({"tokens": [bos, one]})),
    ] {
        assert_eq!(post(body.clone()).json(), expected, "{body}");
    }
    let chat = json!({"messages": [{"role": "user", "content": "one"}]});
    let rendered = post(json!({"prompt": "user: one;"})).json();
    assert_eq!(post(chat.clone()).json(), rendered);
    let twice = post(merged(&chat, &json!({"add_special_tokens": true}))).json();
    assert_eq!((&twice["tokens"][0], &twice["tokens"][1]), (&json!(bos), &json!(bos)));
    let text = server.post("/detokenize", &json!({"tokens": [one], "model": "any"})).json();
    assert_eq!(text, json!({"content": " one", "prompt": " one"}));

    for (body, field) in [
        (json!({"content": "a", "prompt": "b"}), "'prompt'"),
        (json!({"prompt": 1}), "'prompt'"),
        (json!({"inputs": "a"}), "'inputs'"),
        (merged(&chat, &json!({"prompt": "a"})), "'messages'"),
        (merged(&chat, &json!({"chat_template": "a"})), "'chat_template'"),
    ] {
        assert_mentions(&post(body).refusal(), field);
    }
}

#[test]
fn a_prompts_media_are_refused_in_any_shape_and_place() {
    let server = Copier::new().serve(&["--embedding", "--pooling", "last", "-n", "1"]);
    let object = |media: &Value| json!({"prompt_string": "a", "multimodal_data": media});
    for (path, field) in [
        ("/completion", "prompt"),
        ("/v1/completions", "prompt"),
        ("/v1/embeddings", "input"),
        ("/embedding", "content"),
        ("/tokenize", "content"),
    ] {
        for media in [json!(["AA"]), json!("AA"), json!({"image": "AA"}), json!([[]]), json!(1)] {
            let prompt = object(&media);
            for input in [json!([prompt]), json!(["a", prompt]), json!([5, prompt]), prompt] {
                let refusal = server.post(path, &json!({field: input})).refusal();
                assert_mentions(&refusal, "multimodal_data is not implemented");
            }
        }
        for nothing in [json!([]), json!(null), json!("")] {
            server.post(path, &json!({field: object(&nothing)})).json();
        }
    }
    let beside = json!({"content": "a", "multimodal_data": ["AA"]});
    for path in ["/embedding", "/tokenize"] {
        assert_mentions(&server.post(path, &beside).refusal(), "multimodal_data");
    }
}

#[test]
fn a_model_is_found_by_each_of_its_names() {
    let copier = Copier::new();
    let server = copier.serve(&["-a", "org/my model:q4,other"]);
    let listed = server.get("/v1/models").json()["data"][0].take();
    for id in ["org/my%20model:q4", "org%2Fmy%20model%3Aq4"] {
        assert_eq!(server.get(&format!("/v1/models/{id}")).json(), listed);
    }
    assert_eq!(server.get("/v1/models/other").json()["id"], "other");
    for id in ["org", "gpt-4o", "%FF", "other/models/other"] {
        let error = server.get(&format!("/v1/models/{id}")).error(404, "not_found_error");
        assert_mentions(&error, "does not exist");
    }

    let headers = [("anthropic-version", "2023-06-01")];
    let page = server.send("GET /v1/models", &headers, "").json();
    assert_eq!((&page["has_more"], &page["last_id"]), (&json!(false), &listed["id"]));
    let model = server.send("GET /v1/models/org/my%20model:q4", &headers, "").json();
    assert_eq!(model, page["data"][0]);
    let added = "type display_name created_at lifecycle max_input_tokens";
    assert_eq!(keys(&model), format!("{} {added}", keys(&listed)));
    assert_eq!(model["max_input_tokens"], listed["meta"]["n_ctx"]);

    // With no alias, its name is its path.
    let (server, path) = (copier.serve(&[]), text(&copier.model));
    for id in [path, &path[1..], &path.replace('/', "%2F")] {
        assert_eq!(server.get(&format!("/v1/models/{id}")).json()["id"], path);
    }
}

#[test]
fn header_names_have_llama_servers_case() {
    let server = Copier::new().serve(&["--metrics", "-n", "1"]);
    let stream = post_bytes(&server, "/completion", br#"{"prompt": "a", "stream": true}"#);
    for (response, names) in [
        (exchange(server.connect(), "/health"), ["Server", "Content-Type", "Content-Length"]),
        (exchange(server.connect(), "/nothing"), ["Connection", "Content-Type", "Content-Length"]),
        (exchange(server.connect(), "/metrics"), ["Server", "Date", "Process-Start-Time-Unix"]),
        (stream, ["Server", "Content-Type", "X-Accel-Buffering"]),
    ] {
        for name in names {
            assert_mentions(&response, &format!("\r\n{name}: "));
        }
    }
}

#[test]
fn a_caller_is_shown_the_adapters_that_it_can_name() {
    let (model, folder) = (TinyModel::random(1), tempfile::tempdir().unwrap());
    let (base, adapter) = (model.temp_gguf(Encoding::F32), model.adapter(2).gguf().temp());
    let policy = "apiKeysDir: keys\ntenants: [{name: a, adapters: [1]}, {name: b, adapters: []}]";
    std::fs::create_dir(folder.path().join("keys")).unwrap();
    for (name, content) in [("policy.yaml", policy), ("keys/a", "a-key"), ("keys/b", "b-key")] {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    for name in ["legal.gguf", "sales.gguf"] {
        std::fs::copy(&adapter, folder.path().join(name)).unwrap();
    }
    let mut command = penstock(&["serve", "-m", text(&base), "--policy", "policy.yaml"]);
    command.args(["--lora", "legal.gguf,sales.gguf", "--lora-init-without-apply"]);
    command.args(["--embedding", "--pooling", "last"]).current_dir(&folder);
    let server = Server::start(command);
    let call = |key: &str, route: &str, body: &str| server.send(route, &[("x-api-key", key)], body);
    let get = |key: &str, id: &str| call(key, &format!("GET /v1/models{id}"), "");

    let (listed, others) = (get("a-key", "").json(), get("b-key", "").json());
    let [own, sales] = &listed["data"].as_array().unwrap()[..] else { panic!("{listed}") };
    assert_eq!((&sales["id"], &sales["parent"]), (&json!("sales"), &own["id"]));
    assert_eq!(get("a-key", "/sales").json(), *sales);
    assert_eq!(others["data"], json!([own]));
    // Nor can a tenant try out where the model's file lies.
    for (key, id) in [("b-key", "/sales"), ("a-key", "/legal"), ("a-key", text(&base))] {
        get(key, id).error(404, "not_found_error");
    }
    let embed = |fields: Value| {
        let body = merged(&json!({"input": " one"}), &fields).to_string();
        call("a-key", "POST /v1/embeddings", &body).json()["data"].take()
    };
    let named = embed(json!({"model": "sales"}));
    assert_eq!(named, embed(json!({"lora": [{"id": 1, "scale": 1}]})));
    assert_ne!(named, embed(json!({})));
}
