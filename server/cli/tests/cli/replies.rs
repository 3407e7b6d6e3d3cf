//! Replies hold what clients read. `clients.rs` holds their types to the official SDKs'.

use serde_json::{Value, json};

use crate::support::replies::{CHAT, reply};
use crate::support::scripts::{self, ARGUMENTS, CALL, JSON, SENTENCE, THINK, TWO_CALLS};
use crate::support::{COUNTING, Copier, Reply, Server, assert_mentions, file, merged, text};

const TEXT: &str = "/v1/completions";
const MESSAGES: &str = "/v1/messages";
const RESPONSES: &str = "/v1/responses";

/// A request in the words of the API at `path`.
fn ask(path: &str, said: &str, fields: &Value) -> Value {
    let body = match path {
        TEXT | "/completion" => json!({"prompt": said}),
        RESPONSES => json!({"input": said}),
        _ => json!({"messages": [{"role": "user", "content": said}]}),
    };
    merged(&body, fields)
}

fn count() -> Value {
    let properties = json!({"n": {"type": "integer"}, "note": {"type": "string"}});
    json!({"name": "count", "parameters": {"type": "object", "properties": properties}})
}

/// As [`ask`], with the tool `count`.
fn offer(path: &str, said: &str, fields: &Value) -> Value {
    let tool = match path {
        MESSAGES => json!({"name": "count", "input_schema": count()["parameters"]}),
        RESPONSES => merged(&count(), &json!({"type": "function"})),
        _ => json!({"type": "function", "function": count()}),
    };
    merged(&ask(path, said, &json!({"tools": [tool]})), fields)
}

fn events(server: &Server, path: &str, body: &Value) -> Vec<Value> {
    let stream = server.stream(path, body);
    assert_eq!(stream.status, 200, "{}", stream.text);
    let data = stream.text.lines().filter_map(|line| line.strip_prefix("data: "));
    data.filter(|data| *data != "[DONE]").map(|data| serde_json::from_str(data).unwrap()).collect()
}

fn found(values: &[Value], pointer: &str) -> Vec<Value> {
    values.iter().filter_map(|it| it.pointer(pointer).filter(|it| !it.is_null()).cloned()).collect()
}

fn joined(values: &[Value], pointer: &str) -> String {
    found(values, pointer).iter().map(|it| it.as_str().unwrap()).collect()
}

fn body(reply: &Reply) -> Value {
    serde_json::from_str(&reply.text).unwrap()
}

#[test]
fn reasoning_tokens_are_counted_on_every_api_with_their_tags() {
    let server = scripts::model().serve(&[]);
    let opened = json!([
        {"role": "user", "content": THINK}, {"role": "assistant", "content": "<think>Long"},
    ]);
    for (said, fields, expected) in [
        ("go", json!({}), 0),
        (THINK, json!({}), 4),
        (THINK, json!({"reasoning_format": "none"}), 4),
        (THINK, json!({"n_predict": 3}), 3),
        (THINK, json!({"messages": opened}), 2),
    ] {
        for (path, parent, count) in [
            (CHAT, "", "/usage/completion_tokens_details/reasoning_tokens"),
            (MESSAGES, "", "/usage/output_tokens_details/thinking_tokens"),
            (RESPONSES, "/response", "/usage/output_tokens_details/reasoning_tokens"),
        ] {
            if path == RESPONSES && fields.get("messages").is_some() {
                continue;
            }
            let usage = json!({"stream_options": {"include_usage": true}});
            let body = ask(path, said, &merged(&fields, &usage));
            let whole = server.post(path, &body).json();
            assert_eq!(whole.pointer(count), Some(&json!(expected)), "{path} {body}: {whole}");
            let streamed = found(&events(&server, path, &body), &format!("{parent}{count}"));
            assert_eq!(streamed, [expected], "{path} {body}");
        }
    }
    let usage = &server.post(CHAT, &ask(CHAT, THINK, &json!({"n": 3}))).json()["usage"];
    assert_eq!(usage["completion_tokens"], 18);
    assert_eq!(usage["completion_tokens_details"]["reasoning_tokens"], 12);
}

#[test]
fn cached_tokens_are_reported_from_a_streams_first_event() {
    let server = scripts::model().serve(&[]);
    let body = ask(MESSAGES, "How long is it?", &json!({}));
    let usage = server.post(MESSAGES, &body).json()["usage"].take();
    assert_eq!(usage["cache_read_input_tokens"], 0);
    let cached = usage["input_tokens"].as_u64().unwrap() - 1;
    let events = events(&server, MESSAGES, &body);
    for usage in [&events[0]["message"]["usage"], &found(&events, "/usage")[0]] {
        assert_eq!([&usage["input_tokens"], &usage["cache_read_input_tokens"]], [1, cached]);
    }
    for (path, details) in [(CHAT, "prompt_tokens_details"), (RESPONSES, "input_tokens_details")] {
        let answer = server.post(path, &ask(path, "How long is it?", &json!({}))).json();
        assert_eq!(answer["usage"][details]["cached_tokens"], cached, "{path}");
    }
}

#[test]
fn a_message_goes_on_from_its_prefill_and_does_not_repeat_it() {
    let server = scripts::model().serve(&[]);
    // With tools, a parser holds back an end that might begin a call.
    for (cue, prefill, thinking, rest) in [
        (JSON, json!("{"), "", r#""km": 7}"#),
        (JSON, json!(r#"{"km": 7}"#), "", ""),
        (SENTENCE, json!("The river "), "", "is <b>high"),
        (SENTENCE, json!([{"type": "text", "text": "Été: is <"}]), "", "b>high"),
        (THINK, json!("<think>Long"), " or wide?", "Amazon"),
        (THINK, json!([{"type": "thinking", "thinking": "Long"}]), " or wide?", "Amazon"),
    ] {
        let messages = json!({"messages": [
            {"role": "user", "content": cue}, {"role": "assistant", "content": prefill},
        ]});
        for body in [offer(MESSAGES, "", &messages), messages] {
            let answer = server.post(MESSAGES, &body).json();
            let blocks = answer["content"].as_array().unwrap();
            assert_eq!(["/thinking", "/text"].map(|at| joined(blocks, at)), [thinking, rest]);
            let events = events(&server, MESSAGES, &body);
            let streamed = ["/delta/thinking", "/delta/text"].map(|at| joined(&events, at));
            assert_eq!(streamed, [thinking, rest]);
            assert_eq!(found(&events, "/content_block").len(), blocks.len());
        }
    }
}

#[test]
fn a_call_that_a_prefill_began_comes_whole() {
    let server = scripts::model().serve(&[]);
    let begun = r#"Counting<tool_call>{"name": "count", "arguments": {"n": "#;
    let messages = json!([
        {"role": "user", "content": CALL}, {"role": "assistant", "content": begun},
    ]);
    let answer = server.post(MESSAGES, &offer(MESSAGES, "", &json!({"messages": messages})));
    assert_eq!(found(answer.json()["content"].as_array().unwrap(), "/type"), ["tool_use"]);
    assert_mentions(&answer.text, &format!(r#""input":{ARGUMENTS}"#));
}

#[test]
fn a_chat_stream_that_continues_a_message_repeats_none_of_it() {
    let messages = json!([
        {"role": "user", "content": SENTENCE}, {"role": "assistant", "content": "The river "},
    ]);
    let fields = json!({"messages": messages, "continue_final_message": true, "add_generation_prompt": false});
    let events = events(&scripts::model().serve(&[]), CHAT, &offer(CHAT, "", &fields));
    assert_eq!(joined(&events, "/choices/0/delta/content"), "is <b>high");
}

#[test]
fn arguments_keep_every_digit() {
    let server = scripts::model().serve(&[]);
    let body = offer(MESSAGES, CALL, &json!({}));
    assert_mentions(&server.post(MESSAGES, &body).text, &format!(r#""input":{ARGUMENTS}"#));
    assert_eq!(joined(&events(&server, MESSAGES, &body), "/delta/partial_json"), ARGUMENTS);
    assert_eq!(reply(&server, &offer(CHAT, CALL, &json!({})))["calls"][0][1], ARGUMENTS);
    let response = server.post(RESPONSES, &offer(RESPONSES, CALL, &json!({}))).json();
    assert_eq!(response["output"][2]["arguments"], ARGUMENTS);
}

#[test]
fn a_call_that_was_cut_short_is_never_marked_complete() {
    let model = scripts::model();
    let server = model.serve(&[]);
    let stop = json!({"stop_token_ids": [model.id(";")]});
    for (fields, finish_reason, stop_reason, status) in [
        (json!({}), "tool_calls", "tool_use", "completed"),
        (json!({"n_predict": 9}), "length", "max_tokens", "incomplete"),
        (stop, "stop", "stop_sequence", "incomplete"),
    ] {
        let answer = reply(&server, &offer(CHAT, CALL, &fields));
        assert_eq!(answer["finish"], finish_reason);
        assert_eq!(answer["calls"][0][1] == ARGUMENTS, status == "completed", "{answer}");
        let body = offer(MESSAGES, CALL, &fields);
        assert_eq!(server.post(MESSAGES, &body).json()["stop_reason"], stop_reason);
        assert_eq!(joined(&events(&server, MESSAGES, &body), "/delta/stop_reason"), stop_reason);
        let response = server.post(RESPONSES, &offer(RESPONSES, CALL, &fields)).json();
        assert_eq!([&response["status"], &response["output"][2]["status"]], [status; 2]);
    }
}

#[test]
fn a_request_with_functions_is_answered_with_a_function_call() {
    let server = scripts::model().serve(&[]);
    for (cue, arguments) in [(CALL, ARGUMENTS), (TWO_CALLS, r#"{"n": 1}"#)] {
        let body = ask(CHAT, cue, &json!({"functions": [count()]}));
        let choice = &server.post(CHAT, &body).json()["choices"][0];
        let call = json!({"name": "count", "arguments": arguments});
        assert_eq!(choice["message"]["function_call"], call);
        assert_eq!(choice["message"].get("tool_calls"), None);
        assert_eq!(choice["finish_reason"], "function_call");
        let events = events(&server, CHAT, &body);
        let streamed =
            ["delta/function_call/name", "delta/function_call/arguments", "finish_reason"]
                .map(|at| joined(&events, &format!("/choices/0/{at}")));
        assert_eq!(streamed, ["count", arguments, "function_call"]);
        assert!(found(&events, "/choices/0/delta/tool_calls").is_empty());
    }
}

#[test]
fn log_probabilities_come_without_alternatives() {
    let server = scripts::model().serve(&[]);
    let listed = |path, fields: Value| {
        server.post(path, &ask(path, "go", &fields)).json()["choices"][0]["logprobs"].take()
    };
    let (alone, among) =
        (listed(TEXT, json!({"logprobs": 0})), listed(TEXT, json!({"logprobs": 2})));
    let drawn = &among["top_logprobs"][0]["Nile"];
    assert!(drawn.is_f64() && alone["token_logprobs"][0] == *drawn, "{alone}");
    assert_eq!(alone["top_logprobs"][0], json!({"Nile": drawn}));
    assert_eq!(alone["content"][0]["top_logprobs"], json!([]));

    let chat = |count: usize| json!({"logprobs": true, "top_logprobs": count});
    let (alone, among) = (listed(CHAT, chat(0)), listed(CHAT, chat(2)));
    assert_eq!(among["content"][0]["top_logprobs"].as_array().unwrap().len(), 2);
    assert_eq!(alone["content"][0], merged(&among["content"][0], &json!({"top_logprobs": []})));
    let events = events(&server, CHAT, &ask(CHAT, "go", &chat(0)));
    assert_eq!(json!(found(&events, "/choices/0/logprobs/content/0")), alone["content"]);

    let flat =
        json!({"post_sampling_probs": true, "temperature": 99, "top_k": 2, "top_p": 1, "min_p": 0});
    let first =
        &listed(CHAT, merged(&chat(2), &merged(&flat, &json!({"max_tokens": 1}))))["content"][0];
    for (prob, log) in [("/prob", "/logprob"), ("/top_probs/1/prob", "/top_logprobs/1/logprob")] {
        let [prob, log] = [prob, log].map(|at| first.pointer(at).unwrap().as_f64().unwrap());
        assert!(prob < 0.9 && (prob.ln() - log).abs() < 1e-6, "{first}");
    }
}

#[test]
fn token_ids_are_listed_on_request() {
    let model = scripts::model();
    let server = model.serve(&[]);
    let tokenize = |text: &Value| server.post("/tokenize", &json!({"content": text})).json();
    let rendered = server.post("/apply-template", &ask(CHAT, THINK, &json!({}))).json();
    let words = ["<think>", "Long", " or wide?", "</think>", "Amazon", "<|im_end|>"];
    let drawn = words.map(|word| model.id(word));
    for (path, prompt, at) in [
        (CHAT, tokenize(&rendered["prompt"]), "/prompt_token_ids"),
        (TEXT, tokenize(&THINK.into()), "/choices/0/prompt_token_ids"),
    ] {
        for limit in [0, drawn.len()] {
            let body = ask(path, THINK, &json!({"return_token_ids": true, "max_tokens": limit}));
            for parts in [vec![server.post(path, &body).json()], events(&server, path, &body)] {
                assert_eq!(found(&parts, at), [prompt["tokens"].clone()], "{path}");
                let lists = found(&parts, "/choices/0/token_ids");
                let ids: Vec<_> = lists.iter().flat_map(|it| it.as_array().unwrap()).collect();
                assert_eq!(json!(ids), json!(drawn[..limit]), "{path}");
            }
        }
        let unasked = ask(path, THINK, &json!({"return_tokens": true}));
        assert!(!server.post(path, &unasked).text.contains("token_ids"));
    }
}

#[test]
fn each_frame_of_progress_has_timings() {
    let server = scripts::model().serve(&["-b", "64", "-ub", "64"]);
    for path in ["/completion", TEXT, CHAT, MESSAGES] {
        let fields = json!({"return_progress": true, "cache_prompt": false});
        let mut events = events(&server, path, &ask(path, &"x".repeat(200), &fields));
        events.retain(|event| event.get("prompt_progress").is_some());
        assert!(events.len() > 2, "{path}: {events:?}");
        assert_eq!(
            found(&events, "/timings/prompt_n"),
            found(&events, "/prompt_progress/processed")
        );
        assert_eq!(found(&events, "/timings/predicted_n"), vec![0; events.len()]);
    }
}

#[test]
fn the_verbose_flag_shows_each_caller_its_own_settings() {
    let keys = tempfile::tempdir().unwrap();
    for name in ["a", "b"] {
        std::fs::write(keys.path().join(name), format!("{name}-secret")).unwrap();
    }
    let policy = file("tenants: [{name: a, reversePrompts: [classified]}, {name: b}]");
    let model = scripts::model();
    let server = model.serve(&["-v", "--policy", text(&policy), "--api-keys-dir", text(&keys)]);
    let send = |route: &str, key, body: &Value| {
        server.send(route, &[("x-api-key", key)], &body.to_string())
    };
    for path in [CHAT, TEXT] {
        let post = |key, fields| send(&format!("POST {path}"), key, &ask(path, "go", &fields));
        let shown = post("a-secret", json!({})).json()["__verbose"].take();
        assert_eq!(shown["content"], "Nile.");
        assert_eq!(shown["generation_settings"]["stop"], json!(["classified"]));
        for fields in [json!({}), json!({"stream": true})] {
            let other = post("b-secret", fields).text;
            assert_mentions(&other, "__verbose");
            assert!(
                !other.contains("classified") && !other.contains(text(&model.model)),
                "{other}"
            );
        }
        assert_eq!(post("a-secret", json!({"verbose": false})).json().get("__verbose"), None);
    }
    let quiet = model.serve(&["--verbosity", "4"]);
    assert_eq!(quiet.post(CHAT, &ask(CHAT, "go", &json!({}))).json().get("__verbose"), None);
}

#[test]
fn an_overflow_is_told_in_the_words_that_each_client_looks_for() {
    let server = scripts::model().serve(&["-c", "2048", "--api-prefix", "/a"]);
    let (native, word) = ("exceed_context_size_error", json!("context_length_exceeded"));
    let sdk = [("x-stainless-lang", "python")];
    for (path, headers, code, kind) in [
        (TEXT, &[][..], &json!(400), native),
        (CHAT, &[], &json!(400), native),
        (CHAT, &[("anthropic-version", "2023-06-01")], &json!(400), native),
        (CHAT, &sdk, &word, native),
        (RESPONSES, &[], &word, native),
        (MESSAGES, &sdk, &json!(400), "invalid_request_error"),
    ] {
        for stream in [false, true] {
            let asked = ask(path, &"x".repeat(2100), &json!({"stream": stream}));
            let reply = server.send(&format!("POST /a{path}"), headers, &asked.to_string());
            let Value::Object(body) = body(&reply) else { panic!("{}", reply.text) };
            let error = &body["error"];
            assert_eq!((reply.status, &error["code"], &error["type"]), (400, code, &json!(kind)));
            assert_eq!(body.get("type"), Some(&json!("error")).filter(|_| path == MESSAGES));
            let (message, tokens) = (error["message"].as_str().unwrap(), &error["n_prompt_tokens"]);
            assert!(message.starts_with(&format!("prompt is too long: {tokens} tokens > ")));
            assert_mentions(message, "exceeds the available context size");
        }
    }
    let endless = ask(MESSAGES, &"x".repeat(2000), &json!({"ignore_eos": true}));
    let answer = server.post("/a/v1/messages", &endless).json();
    assert_eq!(answer["stop_reason"], "model_context_window_exceeded");
}

#[test]
fn a_stop_takes_only_its_own_tokens_out_of_the_log_probabilities() {
    let server = Copier::new().serve(&[]);
    let control = json!({"min_tokens": 3, "stop_token_ids": [1], "logit_bias": [[1, 100]]});
    let kept = json!({"stop": [" four"], "include_stop_str_in_output": true});
    for fields in [control, kept] {
        let body = json!({"messages": [{"role": "user", "content": COUNTING}], "logprobs": true});
        let choice = server.post(CHAT, &merged(&body, &fields)).json()["choices"][0].take();
        assert_eq!(choice["message"]["content"], " two three four");
        assert_eq!(choice["logprobs"]["content"].as_array().map(Vec::len), Some(3), "{fields}");
    }
}
