//! What everyday clients send, and how they read what comes back.

use std::io::Write;
use std::net::TcpStream;

use crate::support::{Process, assert_mentions, model, server};

async fn exchange(gateway: &Process, route: &str, body: &str) -> String {
    let address = gateway.url.replace("http://", "");
    let request = format!("{route} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let exchange = move || {
        let mut socket = TcpStream::connect(address).unwrap();
        socket.write_all(request.as_bytes()).unwrap();
        std::io::read_to_string(socket).unwrap()
    };
    tokio::task::spawn_blocking(exchange).await.unwrap()
}

#[tokio::test]
async fn cut_text_a_models_name_and_the_case_of_headers_cross_the_gateway() {
    let model = model(1);
    let server = server(&model, &[]).await;
    let gateway = Process::gateway(&[&server.url], &[]).await;
    let body = r#"{"prompt": "ok \ud83d", "max_tokens": 1, "echo": true, "stream": true}"#;
    let stream = exchange(&gateway, "POST /v1/completions", body).await;
    for expected in
        ["\r\nContent-Type: text/event-stream", "\r\nX-Accel-Buffering: no", "ok \u{fffd}"]
    {
        assert_mentions(&stream, expected);
    }
    for (path, body) in [
        ("/health", r#""ok""#),
        ("/v1/models/tiny", r#"{"id":"tiny""#),
        ("/v1/models/a/b", "does not exist"),
    ] {
        let response = exchange(&gateway, &format!("GET {path}"), "").await;
        for expected in ["\r\nContent-Type: application/json", "\r\nContent-Length: ", body] {
            assert_mentions(&response, expected);
        }
    }
}
