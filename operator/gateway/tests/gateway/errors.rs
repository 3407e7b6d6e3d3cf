//! The gateway's own errors, in the shape of each API.

use axum::body::Body;
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::support::{Mock, Process, Tenants};

#[tokio::test]
async fn a_refusal_has_the_shape_that_its_client_reads() {
    let (server, tenants) = (Mock::start(async || "{}").await, Tenants::new("{}"));
    let gateway = Process::gateway(&[&server.url], &tenants.args()).await;
    let native = json!({"code": 401, "message": "Invalid API Key", "type": "authentication_error"});
    let worded = json!({
        "code": "invalid_api_key", "message": "Invalid API Key", "type": "authentication_error",
        "param": null,
    });
    let (sdk, anthropic) = ([("x-stainless-lang", "go")], [("anthropic-version", "2023-06-01")]);
    for (route, headers, expected) in [
        ("POST /v1/chat/completions", &[][..], json!({"error": native})),
        ("POST /v1/chat/completions", &sdk, json!({"error": worded})),
        ("POST /v1/messages", &[], json!({"type": "error", "error": native})),
        ("GET /v1/models", &anthropic, json!({"type": "error", "error": native})),
    ] {
        let text = gateway.send(route, headers, &json!({})).await.text().await;
        assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), expected, "{route}");
    }
}

#[tokio::test]
async fn a_lost_stream_ends_with_its_apis_error_event() {
    let two_events_and_a_break = async || {
        let events = "event: a\ndata: 0\n\n:\n\nevent: b\ndata: 1\n\nevent: c\nda";
        let broken = stream::once(async {
            // The events must leave before the connection breaks.
            tokio::task::yield_now().await;
            Err(std::io::Error::other("lost"))
        });
        let body = Body::from_stream(stream::iter([Ok(events)]).chain(broken));
        ([("content-type", "text/event-stream")], body)
    };
    let last_event = async |path| {
        let server = Mock::start(two_events_and_a_break).await;
        let gateway = Process::gateway(&[&server.url], &[]).await;
        let text = gateway.post(path, &json!({"stream": true})).await.text().await;
        let (_, event) = text.split_once("data: 1\n\nevent: error\ndata: ").expect(&text);
        serde_json::from_str::<Value>(event).unwrap()
    };
    let event = last_event("/v1/responses").await;
    assert_eq!((&event["code"], &event["sequence_number"]), (&json!("server_error"), &json!(2)));
    let event = last_event("/v1/messages").await;
    assert_eq!((&event["type"], &event["error"]["type"]), (&json!("error"), &json!("api_error")));
}
