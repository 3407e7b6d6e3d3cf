//! The stated limits on one request, and on connections.

use std::io::Write;
use std::process::Command;

use serde_json::json;

use crate::support::{
    COUNTING, Copier, Server, assert_mentions, exchange, holds_soon, merged, read_until,
};

#[test]
fn a_body_is_refused_past_its_limit_of_nesting() {
    let server = Copier::new().serve(&[]);
    let send = |extra: &str| {
        server.send("POST /tokenize", &[], &format!(r#"{{"content": "\"[", "x": {extra}}}"#))
    };
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert_eq!(send(&nested(119)).status, 200);
    assert_eq!(send(&format!("{:?}", nested(500))).status, 200);
    assert_mentions(&send(&nested(120)).refusal(), "nested more than 120 deep");
}

#[test]
fn wide_probabilities_pass_and_a_long_stop_string_does_not() {
    let server = Copier::new().serve(&["--context-shift"]);
    let base = json!({"prompt": COUNTING, "n_predict": 1});
    let post = |fields| server.post("/completion", &merged(&base, &fields));
    assert_mentions(&post(json!({"stop": "x".repeat(4097)})).refusal(), "4096 bytes");
    for fields in [
        json!({"n_probs": i32::MAX}),
        json!({"n_probs": 129, "n_predict": -1, "stop": " two"}),
        json!({"stop": "x".repeat(4096)}),
    ] {
        assert_eq!(post(fields).status, 200);
    }
}

#[test]
fn idle_connections_make_way_and_past_the_limit_only_health_is_served() {
    let copier = Copier::new();
    let serve = copier.command("serve", &[]);
    // Half of the descriptors are for connections.
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -n 128 && exec "$@""#, "sh"]);
    limited.arg(serve.get_program()).args(serve.get_args()).env_clear();
    let server = Server::start(limited);

    let idle: Vec<_> = (0..200).map(|_| server.connect()).collect();
    let status = |path| {
        let mut socket = server.connect();
        let _ = socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes());
        std::io::read_to_string(socket).unwrap_or_default()
    };
    assert!(holds_soon(|| status("/props").contains("200 OK")));
    drop(idle);

    // Each is in the middle of a request, since it has been asked for a body that never comes.
    let head = b"POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n";
    let mut busy = Vec::new();
    while !status("/props").contains("limit of 64 connections") {
        let mut socket = server.connect();
        socket.write_all(head).unwrap();
        read_until(&mut socket, "\r\n\r\n");
        busy.push(socket);
        assert!(busy.len() < 90);
    }
    assert_mentions(&exchange(server.connect(), "/health"), "200 OK");
    drop(busy);
    assert!(holds_soon(|| status("/props").contains("200 OK")));
}

#[test]
fn a_text_far_beyond_the_context_is_refused_before_it_is_tokenized() {
    let server = Copier::new().serve(&[]);
    let (long, half) = ("1".repeat((2 << 20) + 1), "1".repeat((1 << 20) + 1));
    let message = json!({"role": "user", "content": half});
    for (path, body) in [
        ("/tokenize", json!({"content": long})),
        ("/completion", json!({"prompt": "a", "logit_bias": {long.clone(): 1}})),
        ("/v1/chat/completions", json!({"messages": [message, message]})),
    ] {
        assert_mentions(&server.post(path, &body).refusal(), "may have 2097152");
    }
}
