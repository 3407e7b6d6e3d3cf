use serde_json::{Value, json};

use crate::support::{
    COUNTING, Copier, Route, Server, assert_mentions, file, keys, merged, penstock, text,
};

const CHAT: &str = "/v1/chat/completions";

fn counting(fields: &Value) -> Value {
    Route(CHAT).body(COUNTING, &merged(&json!({"max_tokens": 2}), fields))
}

#[test]
fn an_answer_has_llama_servers_shape() {
    let answer = Copier::new().serve(&[]).post(CHAT, &counting(&json!({"model": "any"}))).json();
    assert_eq!(keys(&answer), "choices created model system_fingerprint object usage id timings");
    assert_eq!(answer["object"], "chat.completion");
    let message = json!({"role": "assistant", "content": " two three"});
    assert_eq!(
        answer["choices"],
        json!([{"finish_reason": "length", "index": 0, "message": message}])
    );
}

#[test]
fn a_stream_gives_the_role_the_text_the_reason_and_then_the_usage() {
    let server = Copier::new().serve(&[]);
    let body = counting(&json!({"stream_options": {"include_usage": true}}));
    let chunks = server.stream(CHAT, &body).frames();
    let choice = |reason, delta| json!([{"finish_reason": reason, "index": 0, "delta": delta}]);
    let expected = [
        choice(None, json!({"role": "assistant", "content": null})),
        choice(None, json!({"content": " two"})),
        choice(None, json!({"content": " three"})),
        choice(Some("length"), json!({})),
        json!([]),
    ];
    assert_eq!(chunks.iter().map(|chunk| chunk["choices"].clone()).collect::<Vec<_>>(), expected);
    assert!(chunks.iter().all(|chunk| chunk["id"] == chunks[0]["id"]));
    assert!(chunks.iter().all(|chunk| chunk["object"] == "chat.completion.chunk"));
    assert_eq!(chunks[4]["usage"]["total_tokens"], 9);
    assert_eq!((chunks[3].get("timings"), &chunks[4]["timings"]["predicted_n"]), (None, &json!(2)));

    let last = server.stream(CHAT, &counting(&json!({}))).frames().pop().unwrap();
    assert_eq!((last.get("usage"), &last["timings"]["predicted_n"]), (None, &json!(2)));
}

#[test]
fn logprobs_gives_twenty_alternatives_unless_told_how_many() {
    let server = Copier::new().serve(&[]);
    for (fields, count) in [(json!({}), 20), (json!({"top_logprobs": 3}), 3)] {
        let body = counting(&merged(&json!({"logprobs": true}), &fields));
        let entries = server.post(CHAT, &body).json()["choices"][0]["logprobs"]["content"].clone();
        assert_eq!(entries[1]["top_logprobs"].as_array().unwrap().len(), count);
        let chunks = server.stream(CHAT, &body).frames();
        assert_eq!(chunks[2]["choices"][0]["logprobs"]["content"][0], entries[1]);
    }
}

#[test]
fn response_format_is_enforced() {
    let server = Copier::new().serve(&[]);
    let answer = |format| {
        // The bias closes whatever the model opens, so that the answer ends.
        let bias = json!({"}": 20, "\"": 10});
        let fields = json!({"response_format": format, "max_tokens": 64, "logit_bias": bias});
        serde_json::from_str::<Value>(&Route(CHAT).text(&server, COUNTING, &fields)).unwrap()
    };
    assert!(answer(json!({"type": "json_object"})).is_object());
    let schema = json!({
        "type": "object", "properties": {"n": {"const": 7}}, "required": ["n"],
        "additionalProperties": false,
    });
    assert_eq!(answer(json!({"type": "json_object", "schema": schema})), json!({"n": 7}));
    let wrapped = json!({"type": "json_schema", "json_schema": {"name": "n", "schema": schema}});
    assert_eq!(answer(wrapped), json!({"n": 7}));
}

#[test]
fn a_final_assistant_message_is_continued() {
    let messages = json!([
        {"role": "user", "content": COUNTING},
        {"role": "assistant", "content": " two three"},
    ]);
    let fields = json!({"messages": messages, "max_tokens": 1});
    assert_eq!(Route(CHAT).text(&Copier::new().serve(&[]), "", &fields), " two three four");
}

#[test]
fn the_models_own_template_makes_the_prompt() {
    let copier = Copier::new();
    let server = Server::start(penstock(&["serve", "-t", "1", "-m", text(&copier.model)]));
    let parts = json!([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]);
    let messages =
        json!([{"role": "developer", "content": null}, {"role": "user", "content": parts}]);
    let body = json!({"messages": messages, "max_tokens": 1, "verbose": true});
    let turns = "<|im_start|>system\n<|im_end|>\n<|im_start|>user\na\nb<|im_end|>\n";
    let prompt = format!("{turns}<|im_start|>assistant\n");
    assert_eq!(server.post("/apply-template", &body).json(), json!({"prompt": prompt}));
    assert_eq!(server.post(CHAT, &body).json()["__verbose"]["prompt"], prompt);

    let closed = merged(&body, &json!({"add_generation_prompt": false}));
    assert_eq!(server.post("/apply-template", &closed).json()["prompt"], turns);
}

#[test]
fn a_template_gets_the_requests_variables_and_may_refuse_it() {
    let template =
        file("{{ raise_exception('no tone') if not tone }}{{ tone }} {{ reasoning_effort }}");
    let server = Copier::new().serve(&["--chat-template-file", text(&template)]);
    let fields = json!({"chat_template_kwargs": {"tone": "dry"}, "reasoning_effort": "low"});
    assert_eq!(server.post("/apply-template", &counting(&fields)).json()["prompt"], "dry low");
    assert_mentions(&server.post(CHAT, &counting(&json!({}))).refusal(), "no tone");
}

#[test]
fn a_malformed_conversation_is_refused_by_field() {
    let server = Copier::new().serve(&[]);
    let image = json!([{"type": "image_url", "image_url": {"url": "data:,"}}]);
    for (fields, expected) in [
        (json!({"messages": null}), "'messages': is required"),
        (json!({"messages": "hello"}), "'messages': must be an array"),
        (json!({"messages": [{"role": "user"}]}), "'messages[0].content': is required"),
        (json!({"messages": [{"role": "user", "content": image}]}), "image_url"),
        (json!({"continue_final_message": true}), "'continue_final_message'"),
        (json!({"top_logprobs": 2}), "'top_logprobs'"),
        (json!({"response_format": {"type": "yaml"}}), "'response_format.type'"),
        (json!({"response_format": {"type": "json_schema"}}), "json_schema.schema"),
    ] {
        assert_mentions(&server.post(CHAT, &counting(&fields)).refusal(), expected);
    }
}
