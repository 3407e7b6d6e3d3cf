//! `echo`, `logprobs` and `prompt_logprobs`.

use penstock_testkit::{Encoding, TinyModel};
use serde_json::{Value, json};

use crate::support::{COUNTING, Copier, Server, assert_mentions, keys, merged, penstock, text};

const TEXT: &str = "/v1/completions";

fn choice(server: &Server, body: &Value) -> Value {
    server.post(TEXT, body).json()["choices"][0].clone()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
fn a_scored_text_has_the_bits_that_generating_it_gave() {
    let model = TinyModel::random(1).temp_gguf(Encoding::Q8_0);
    let server = Server::start(penstock(&["serve", "-m", text(&model), "-t", "1"]));
    let drawing = json!({"prompt": [9], "max_tokens": 70, "seed": 1, "ignore_eos": true});
    let tokens = server.post("/completion", &merged(&drawing, &json!({"return_tokens": true})));
    let prompt = [&[json!(9)], list(&tokens.json()["tokens"])].concat();
    let drawn = &choice(&server, &merged(&drawing, &json!({"logprobs": 3})))["logprobs"];

    let scoring = json!({"prompt": prompt, "max_tokens": 0, "echo": true, "logprobs": 3, "prompt_logprobs": 1});
    let scored = choice(&server, &scoring);
    for name in ["tokens", "token_logprobs", "top_logprobs"] {
        assert_eq!(list(&scored["logprobs"][name])[1..], *list(&drawn[name]), "{name}");
    }
    for (position, entry) in list(&scored["prompt_logprobs"]).iter().enumerate().skip(1) {
        let own = &entry[prompt[position].to_string()];
        assert_eq!(own["logprob"], drawn["token_logprobs"][position - 1]);
        assert_eq!(entry.as_object().unwrap().len(), if own["rank"] == 1 { 1 } else { 2 });
    }
    assert_eq!(list(&scored["prompt_logprobs"]).len(), 71);
}

#[test]
fn an_echo_has_openais_shape_streamed_or_not() {
    let server = Copier::new().serve(&[]);
    let body = json!({"prompt": "ñ one two one", "max_tokens": 1, "echo": true, "logprobs": 0});
    let whole = choice(&server, &body);
    let logprobs = &whole["logprobs"];
    assert_eq!(whole["text"], "ñ one two one two");
    assert_eq!(keys(logprobs), "content tokens token_logprobs top_logprobs text_offset");
    assert_eq!(
        logprobs["tokens"],
        json!([r"bytes:\xc3", r"bytes:\xb1", " one", " two", " one", " two"])
    );
    assert_eq!(logprobs["text_offset"], json!([0, 1, 1, 5, 9, 13]));
    assert!(logprobs["token_logprobs"][0].is_null() && logprobs["top_logprobs"][0].is_null());
    assert_eq!(logprobs["top_logprobs"][3], json!({" two": logprobs["token_logprobs"][3]}));

    for max_tokens in [0, 3] {
        let body = merged(&body, &json!({"max_tokens": max_tokens, "return_progress": true}));
        let (whole, frames) = (choice(&server, &body), server.stream(TEXT, &body).frames());
        let parts = |pointer: &str| -> Value {
            frames
                .iter()
                .filter_map(|frame| frame["choices"][0].pointer(pointer))
                .cloned()
                .collect()
        };
        let text: String = list(&parts("/text")).iter().filter_map(Value::as_str).collect();
        assert_eq!(whole["text"], text);
        for name in ["tokens", "token_logprobs", "top_logprobs", "text_offset"] {
            let parts = parts(&format!("/logprobs/{name}"));
            let joined = list(&parts).iter().filter_map(Value::as_array).flatten();
            assert!(joined.eq(list(&whole["logprobs"][name])), "{name} of {max_tokens}");
        }
    }
    let plain = choice(&server, &json!({"prompt": COUNTING, "max_tokens": 1, "echo": true}));
    assert_eq!(
        (&plain["text"], &plain["logprobs"]),
        (&json!(COUNTING.to_owned() + " two"), &json!(null))
    );
}

/// Evaluation harnesses ask for one token, and drop the last entry.
#[test]
fn every_drawn_token_has_an_entry_even_with_no_text() {
    let server = Copier::new().serve(&[]);
    let body = json!({"prompt": [COUNTING, " one"], "max_tokens": 1, "echo": true, "logprobs": 1});
    let half_a_character = server.post("/tokenize", &json!({"content": "ñ"})).json();
    for more in [
        json!({"stop": " two", "logit_bias": [[" two", 99]]}),
        json!({"logit_bias": [[half_a_character["tokens"][0], 99]]}),
        json!({"logit_bias": [[0, 99]]}),
    ] {
        let choices = &server.post(TEXT, &merged(&body, &more)).json()["choices"];
        let lengths = [0, 1].map(|index| list(&choices[index]["logprobs"]["token_logprobs"]).len());
        assert_eq!(lengths, [8, 2], "{more}");
    }
}

#[test]
fn a_chat_scores_its_prompt_as_a_completion_does() {
    let server = Copier::new().serve(&[]);
    let fields = json!({"max_tokens": 1, "prompt_logprobs": 2, "prompt_logprob_ids": [[], [5]]});
    let chat = merged(&json!({"messages": [{"role": "user", "content": COUNTING}]}), &fields);
    let scores = &server.post("/v1/chat/completions", &chat).json()["prompt_logprobs"];
    assert_eq!(
        *scores,
        choice(&server, &merged(&json!({"prompt": COUNTING}), &fields))["prompt_logprobs"]
    );
    assert_eq!(keys(&scores[1]["5"]), "logprob rank decoded_token");
}

#[test]
fn what_cannot_be_scored_is_refused_by_name() {
    let server = Copier::new().serve(&[]);
    for (path, fields, named) in [
        ("/completion", json!({"echo": true}), "'echo'"),
        ("/completion", json!({"prompt_logprobs": 1}), "'prompt_logprobs'"),
        ("/v1/messages", json!({"prompt_logprobs": 1}), "'prompt_logprobs'"),
        (TEXT, json!({"prompt_logprobs": 1, "stream": true}), "cannot be streamed"),
        (TEXT, json!({"prompt_logprobs": 257}), "<= 256"),
        (TEXT, json!({"prompt_logprob_ids": [[1]]}), "needs prompt_logprobs"),
        (
            TEXT,
            json!({"prompt_logprobs": 0, "prompt_logprob_ids": [[99999]]}),
            "prompt_logprob_ids",
        ),
        (TEXT, json!({"echo": true, "logprobs": 257}), "256 at most"),
        (TEXT, json!({"echo": true, "logprobs": 1, "post_sampling_probs": true}), "with echo"),
    ] {
        let body = merged(&json!({"prompt": COUNTING}), &fields);
        assert_mentions(&server.post(path, &body).refusal(), named);
    }
}
