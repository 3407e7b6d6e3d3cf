//! An agent's conversation with a strict template, on every API. The chat crate tests each rule.

use serde_json::{Value, json};

use crate::support::replies::CHAT;
use crate::support::{Copier, merged};

/// It refuses a system message that is not the first, and roles that do not alternate.
const STRICT: &str = "{% for m in messages %}\
    {% if m.role == 'system' and not loop.first %}{{ raise_exception('late') }}{% endif %}\
    {% if not loop.first and m.role == loop.previtem.role %}{{ raise_exception('twice') }}{% endif %}\
    {{ m.role }}: {{ m.content }};{% endfor %}";

fn says(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

#[test]
fn every_api_gives_a_strict_template_the_same_prompt() {
    let server = Copier::new().serve(&["--chat-template", STRICT]);
    let turns = [says("user", "one"), says("user", "two")];
    let after = |first: &[Value]| [first, &turns].concat();
    let (system, developer) = (says("system", "red"), says("developer", "blue"));
    let body = json!({"messages": after(&[system, developer.clone()])});
    let prompt = server.post("/apply-template", &body).json()["prompt"].take();
    assert_eq!(prompt, "system: red\n\nblue;user: one\n\ntwo;");

    let length = server.post("/tokenize", &json!({"content": prompt, "add_special": true})).json();
    let length = length["tokens"].as_array().unwrap().len();
    for (path, body, count) in [
        (CHAT, body, "prompt_tokens"),
        (
            "/v1/responses",
            json!({"instructions": "red", "input": after(&[developer])}),
            "input_tokens",
        ),
        ("/v1/messages", json!({"system": "red\n\nblue", "messages": turns}), "input_tokens"),
    ] {
        let body = merged(&body, &json!({"n_predict": 1, "cache_prompt": false}));
        assert_eq!(server.post(path, &body).json()["usage"][count], length, "{path}");
    }
}

#[test]
fn a_late_system_message_leaves_the_earlier_prompt_in_the_cache() {
    let server = Copier::new().serve(&["--chat-template", STRICT]);
    let mut messages = vec![says("system", "red"), says("user", "one two three")];
    let ask = |messages: &[Value]| {
        server.post(CHAT, &json!({"messages": messages, "max_tokens": 1})).json()["usage"].take()
    };
    let first = ask(&messages);
    messages.extend([says("assistant", "four"), says("developer", "blue"), says("user", "five")]);
    assert_eq!(ask(&messages)["prompt_tokens_details"]["cached_tokens"], first["prompt_tokens"]);
}
