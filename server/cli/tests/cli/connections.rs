//! Who gets a connection, and which web pages get a request through.

use std::io::Write;
use std::process::Command;

use crate::support::{Copier, Server, assert_mentions, read_until};

const TEXT: &str = r#"{"content": "a"}"#;

/// `limit` is the arguments of `ulimit`.
fn limited(copier: &Copier, limit: &str, args: &[&str]) -> Server {
    let (serve, mut shell) = (copier.command("serve", args), Command::new("sh"));
    shell.args(["-c", &format!(r#"ulimit {limit} && exec "$@""#), "sh"]);
    shell.arg(serve.get_program()).args(serve.get_args()).env_clear();
    Server::start(shell)
}

#[cfg(target_os = "linux")]
#[test]
fn unfinished_heads_are_bounded_with_no_key() {
    penstock_process::connection_limit(1);
    let server = limited(&Copier::new(), "-v 3145728", &["--api-key", "k"]);
    let peak = || {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        peak.unwrap().trim().parse::<usize>().unwrap() >> 10
    };
    let (before, mut open) = (peak(), Vec::new());
    for (count, length) in [(1900, 400_000), (2500, 120_000)] {
        let head = format!("GET / HTTP/1.1\r\nx: {}", "x".repeat(length));
        for _ in 0..count {
            let mut socket = server.connect();
            let _ = socket.write_all(head.as_bytes());
            open.push(socket);
        }
    }
    server.get("/health").json();
    server.send("POST /tokenize", &[("x-api-key", "k")], TEXT).json();
    let growth = peak() - before;
    println!("unfinished heads: {growth} MiB");
    assert!(growth < 256, "it grew by {growth} MiB");
}

#[test]
fn a_caller_that_takes_every_connection_gives_way_to_another() {
    let server = limited(&Copier::new(), "-n 128", &["--api-key", "greedy,other"]);
    let stall = |key| {
        let mut socket = server.connect();
        let head = "POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\nExpect: 100-continue";
        write!(socket, "{head}\r\nX-Api-Key: {key}\r\n\r\n").unwrap();
        read_until(&mut socket, "100 Continue");
        socket
    };
    let ask = |key| server.send("POST /tokenize", &[("x-api-key", key)], TEXT);
    let _all = ["greedy"; 64].map(stall);
    assert_mentions(&ask("greedy").error(503, "unavailable_error"), "limit of 64 connections");
    let _nearly_half = ["other"; 31].map(stall);
    ask("other").json();
}

#[test]
fn with_no_key_only_this_machines_pages_get_a_request_through() {
    let server = Copier::new().serve(&[]);
    for origin in ["https://page.test", "null", "http://localhost.page.test", "http://llm.test"] {
        for route in ["POST /tokenize", "OPTIONS /tokenize", "GET /props"] {
            let headers =
                [("origin", origin), ("host", "llm.test:81"), ("content-type", "text/plain")];
            let refusal = server.send(route, &headers, TEXT);
            assert!(!refusal.headers.contains_key("access-control-allow-origin"));
            assert_mentions(&refusal.error(403, "permission_error"), "--cors-origins");
        }
    }
    for origin in
        ["http://localhost:3000", "http://127.0.0.2", "https://[::1]:4", "http://a.localhost"]
    {
        let answer = server.send("POST /tokenize", &[("origin", origin)], TEXT);
        assert_eq!(
            (answer.status, &answer.headers["access-control-allow-origin"]),
            (200, &origin.parse().unwrap())
        );
    }
    for own in [
        ("host", "llm.test:81"),
        ("x-forwarded-host", "llm.test:81"),
        ("sec-fetch-site", "same-origin"),
    ] {
        let rebound = [("origin", "http://llm.test:81"), own];
        server.send("POST /tokenize", &rebound, TEXT).error(403, "permission_error");
    }
    for (host, agent, status) in [
        ("llm.test:81", "Mozilla/5.0", 403),
        ("llm.test:81", "curl/8", 200),
        ("localhost:81", "Mozilla/5.0", 200),
    ] {
        let reply = server.send("GET /props", &[("host", host), ("user-agent", agent)], "");
        assert_eq!(reply.status, status, "{agent} at {host}");
    }
}

#[test]
fn a_gateways_probe_is_answered_as_health_is() {
    let server = Copier::new().serve(&["--api-key", "k", "--api-prefix", "/llm"]);
    let answer = server.send("POST /llm/completion", &[("x-penstock-relay-probe", "1")], "{}");
    assert_eq!(answer.json()["status"], "ok");
}
