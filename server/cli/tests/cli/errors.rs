//! A bad request gets a clear error, and hurts no other.

use std::sync::atomic::{AtomicBool, Ordering};

use penstock_testkit::vocabulary;
use serde_json::{Value, json};

use crate::support::{COUNTED, COUNTING, Copier, Route, assert_mentions};

fn mask_everything() -> Value {
    let bans: Value = (0..vocabulary::tokens().len()).map(|id| json!([id, false])).collect();
    json!({"logit_bias": bans})
}

#[test]
fn bad_settings_fail_their_own_request_alone() {
    let server = Copier::new().serve(&["-n", "60"]);
    let bad_requests = || {
        for (fields, expected) in [
            (json!({"repeat_penalty": 1e39}), "repeat_penalty"),
            (json!({"frequency_penalty": -1e39}), "frequency_penalty"),
            (json!({"temperature": "NaN"}), "temperature"),
            (json!({"repeat_last_n": -1}), "repeat_last_n"),
            (json!({"n_predict": -2}), "n_predict"),
            (json!({"n": 1025}), "1 <= value <= 1024"),
            (json!({"stream": 1}), "stream"),
            (json!({"grammar": "root ::= missing"}), "missing"),
            (json!({"json_schema": {"type": "tuple"}}), "tuple"),
            (mask_everything(), "token"),
        ] {
            for route in Route::ALL {
                let reply = server.post(route.0, &route.body(COUNTING, &fields));
                assert_mentions(&reply.refusal(), expected);
            }
        }
        for prompt in [json!([5, 99_999]), json!([-1]), json!([]), json!(""), json!(null)] {
            assert_mentions(
                &server.post("/completion", &json!({"prompt": prompt})).refusal(),
                "prompt",
            );
        }
    };
    let bystanding = AtomicBool::new(true);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while bystanding.load(Ordering::Relaxed) {
                let text = Route("/completion").text(&server, COUNTING, &json!({}));
                assert_eq!(text, COUNTED.repeat(10));
            }
        });
        let outcome = scope.spawn(bad_requests).join();
        bystanding.store(false, Ordering::Relaxed);
        outcome.unwrap();
    });
}

#[test]
fn an_error_in_mid_stream_is_the_last_frame() {
    let server = Copier::new().serve(&[]);
    let fields = json!({"grammar": r#"root ::= " two" "~""#, "logit_bias": [["~", false]]});
    for route in Route::ALL {
        let reply = server.stream(route.0, &route.body(COUNTING, &fields));
        let frames = reply.frames();
        assert!(frames.len() > 1 && !reply.ends_with_done(), "{}", reply.text);
        assert_eq!(frames.last().unwrap()["error"]["code"], 400);
    }
}

#[test]
fn malformed_json_gives_400_and_its_place() {
    let server = Copier::new().serve(&[]);
    let paths = Route::ALL.map(|route| route.0);
    for path in paths.iter().chain(&["/tokenize", "/detokenize", "/apply-template"]) {
        let refusal = |body: &str| server.send(&format!("POST {path}"), &[], body).refusal();
        assert_mentions(&refusal("{\n\"prompt\": }"), "line 2 column 11");
        assert_mentions(&refusal(r#"{"temperature": NaN}"#), "not valid JSON");
        assert_mentions(&refusal(&"[".repeat(10_000)), "nested more than");
        assert_mentions(&refusal(""), "not valid JSON");
        assert_mentions(&refusal("[]"), "JSON object");
    }
}

#[test]
fn a_prompt_that_fills_the_context_is_refused_before_any_stream_starts() {
    let server = Copier::new().serve(&["-c", "256"]);
    for route in Route::ALL {
        let reply = server.stream(route.0, &route.body(&" red".repeat(256), &json!({})));
        reply.error(400, "exceed_context_size_error");
        assert_mentions(&reply.text, r#""n_prompt_tokens":256,"n_ctx":256"#);
    }
}

#[test]
fn a_field_that_is_not_implemented_is_refused_unless_it_asks_for_nothing() {
    let server = Copier::new().serve(&["-n", "6"]);
    for (name, value) in [("best_of", json!(2)), ("chat_format", json!(4))] {
        for route in Route::ALL {
            let reply = server.post(route.0, &route.body(COUNTING, &json!({name: value})));
            assert_mentions(&reply.refusal(), &format!("'{name}': is not implemented"));
        }
    }
    let harmless = json!({"tools": [], "lora": null, "id_slot": -1, "n_keep": 0, "unheard_of": 1});
    Route::assert_all_give(&server, COUNTING, &harmless, COUNTED);
}

#[test]
fn a_route_that_is_not_implemented_says_so_and_any_other_is_not_found() {
    let server = Copier::new().serve(&[]);
    for route in ["GET /tools", "POST /tools"] {
        assert_mentions(&server.send(route, &[], "{}").error(501, "not_supported_error"), route);
    }
    for path in ["/nothing", "/completion"] {
        assert_eq!(server.get(path).error(404, "not_found_error"), "File Not Found");
    }
}

#[test]
fn too_many_prompts_are_refused() {
    let body = json!({"prompt": vec!["a"; 513], "n": 2});
    assert_mentions(&Copier::new().serve(&[]).post("/completion", &body).refusal(), "1024");
}
