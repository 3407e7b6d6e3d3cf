use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use serde_json::json;

use crate::support::{
    COUNTED, COUNTING, Copier, Server, assert_mentions, endless, exchange, failure, merged,
    read_until, roomy_server, text,
};

fn allowed_origin(server: &Server, origin: &str) -> Option<String> {
    let headers = server.send("GET /health", &[("origin", origin)], "").headers;
    Some(headers.get("access-control-allow-origin")?.to_str().unwrap().to_owned())
}

#[test]
fn only_the_listed_origins_are_allowed() {
    let server = Copier::new().serve(&["--cors-origins", "https://A.test/, localhost"]);
    for origin in ["https://a.test", "http://localhost:3", "https://127.0.0.1", "http://[::1]:4"] {
        assert_eq!(allowed_origin(&server, origin).as_deref(), Some(origin));
    }
    for origin in ["http://a.test", "https://a.test.b.test", "http://localhost.b.test", "null"] {
        assert_eq!(allowed_origin(&server, origin), None, "{origin}");
    }
}

#[test]
fn a_preflight_states_the_cors_options() {
    let flags = ["--no-cors-credentials", "--cors-methods", "POST", "--cors-headers", "X-A, X-B"];
    let flags = [&flags[..], &["--cors-origins", "*"]].concat();
    let headers = Copier::new().serve(&flags).send("OPTIONS /any", &[], "").headers;
    for (name, value) in
        [("origin", "*"), ("credentials", "false"), ("methods", "POST"), ("headers", "X-A, X-B")]
    {
        assert_eq!(headers[format!("access-control-allow-{name}")], value);
    }
}

#[test]
fn a_prefix_moves_every_route_and_health_stays_public() {
    let server = Copier::new().serve(&["--api-prefix", "/llm/", "--api-key", "k"]);
    let send = |route, body: &str| server.send(route, &[("x-api-key", "k")], body);
    let body = json!({"prompt": COUNTING, "n_predict": 6}).to_string();
    assert_eq!(send("POST /llm/completion?a=b", &body).json()["content"], COUNTED);
    for route in ["GET /health", "GET /llmhealth", "GET /llm", "GET /llm/llm/health"] {
        send(route, "").error(404, "not_found_error");
    }
    assert_eq!(server.get("/llm/health").status, 200);
    assert_eq!(server.get("/llm/props").status, 401);
}

#[test]
fn a_unix_socket_replaces_only_a_dead_one_and_is_removed_at_exit() {
    let (copier, folder) = (Copier::new(), tempfile::tempdir().unwrap());
    let path = folder.path().join("a.sock");
    let flags = ["--host", text(&path)];
    std::fs::write(&path, "precious").unwrap();
    assert_mentions(&failure(copier.command("serve", &flags)), "a.sock");
    std::fs::remove_file(&path).unwrap();

    drop(UnixListener::bind(&path).unwrap());
    let mut server = copier.serve(&flags);
    assert_mentions(&failure(copier.command("serve", &flags)), "in use");
    assert_mentions(&exchange(UnixStream::connect(&path).unwrap(), "/health"), "\"ok\"");
    server.signal("INT");
    assert!(server.child.wait().unwrap().success() && !path.exists());
}

#[test]
fn a_port_is_shared_only_on_request() {
    let copier = Copier::new();
    let first = copier.serve(&["--reuse-port"]);
    let port = first.address.rsplit_once(':').unwrap().1;
    // With no model, the second gets as far as it can and then says what stopped it.
    let flags = ["--port", port, "-m", "missing.gguf", "--reuse-port"];
    assert_mentions(&failure(copier.command("serve", &flags[..4])), "in use");
    assert_mentions(&failure(copier.command("serve", &flags)), "missing.gguf");
}

#[test]
fn a_client_that_stalls_is_dropped_but_one_that_waits_is_not() {
    let server = roomy_server(&["--timeout", "1"]);
    let mut waiting = server.begin("/completion", &endless(false));
    let head = "POST /completion HTTP/1.1\r\nHost: test\r\n";
    let stalled = ["", head, &format!("{head}Content-Length: 9\r\n\r\n{{")].map(|start| {
        let mut socket = server.connect();
        socket.write_all(start.as_bytes()).unwrap();
        socket
    });
    for mut socket in stalled {
        socket.read_to_end(&mut Vec::new()).unwrap();
    }
    server.wait_for_metric("llamacpp:requests_processing", 1.0);
    waiting.set_nonblocking(true).unwrap();
    assert_eq!(waiting.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn a_client_that_stops_reading_loses_its_slot() {
    let server = roomy_server(&["--timeout", "1"]);
    let mut deaf = server.begin("/completion", &merged(&endless(true), &json!({"n_probs": 128})));
    read_until(&mut deaf, "data: ");
    server.wait_for_metric("llamacpp:requests_processing", 0.0);
}

#[test]
fn the_ping_interval_applies_where_a_request_is_silent() {
    let server = roomy_server(&["--sse-ping-interval", "1"]);
    let _running = server.begin("/completion", &endless(false));
    server.wait_for_metric("llamacpp:requests_processing", 1.0);
    let mut queued = server.begin("/completion", &endless(true));
    // Shorter than the default interval.
    queued.set_read_timeout(Some(std::time::Duration::from_secs(25))).unwrap();
    read_until(&mut queued, "\n:\n\n");
}

#[test]
fn http_threads_are_started_as_asked() {
    let server = Copier::new().serve(&["--threads-http", "24"]);
    assert!(std::fs::read_dir(format!("/proc/{}/task", server.child.id())).unwrap().count() > 24);
}

#[test]
fn a_bad_network_option_is_named() {
    let copier = Copier::new();
    for [flag, value] in [
        ["--api-prefix", "llm"],
        ["--api-prefix", "/a?b"],
        ["--cors-origins", "a.test"],
        ["--cors-origins", "https://*.a.test"],
        ["--cors-headers", "a\r\nSet-Cookie: b"],
        ["--timeout", "0"],
        ["--sse-ping-interval", "-2"],
    ] {
        assert_mentions(&failure(copier.command("serve", &["--port", "0", flag, value])), flag);
    }
}
