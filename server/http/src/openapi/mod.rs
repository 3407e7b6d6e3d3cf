//! `GET /openapi.json`. Paths come from the table of routes, and sampler fields
//! from the parameter table.

mod requests;
mod sampling;

use axum::response::Response;
use penstock_wire::routes::{Operation, ROUTES};
use serde_json::{Map, Value, json};

use crate::json::json_response;

pub async fn serve() -> Response {
    json_response(&document())
}

fn document() -> Value {
    let mut paths = json!({});
    for route in ROUTES {
        let method = &route.method.name().to_lowercase();
        for &path in route.paths {
            paths[path][method] = operation(method, path, body(route.operation), route.summary);
        }
    }
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Penstock",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "A field that is absent or null takes the caller's default, which \
                            GET /props shows. Fields that are not listed are ignored.",
        },
        "security": [{"bearer": []}, {"apiKey": []}, {}],
        "paths": paths,
        "components": {
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "apiKey": {"type": "apiKey", "in": "header", "name": "X-Api-Key"},
            },
            "schemas": requests::schemas(),
        },
    })
}

fn operation(method: &str, path: &str, body: &str, summary: &str) -> Value {
    let streams = ["Chat", "Completion", "Infill", "Messages", "Responses"].contains(&body)
        && !path.ends_with("_tokens")
        && path != "/apply-template";
    let (status, types): (_, &[_]) = match (method, path) {
        ("delete", _) => ("204", &[]),
        (_, "/metrics") => ("200", &["text/plain"]),
        (_, "/v1/stream") => ("200", &["text/event-stream"]),
        _ if streams => ("200", &["application/json", "text/event-stream"]),
        _ => ("200", &["application/json"]),
    };
    let content: Map<_, _> = types.iter().map(|&name| (name.into(), json!({}))).collect();
    let json_of = |name| json!({"application/json": {"schema": requests::named(name)}});
    let mut operation = json!({
        "operationId": format!("{method}{}", path.replace(['{', '}'], "").replace(['/', '.', '-'], "_")),
        "summary": summary,
        "parameters": parameters(method, path, streams),
        "responses": {
            status: {"description": "Success", "content": content},
            "default": {"description": "A refusal that names its cause", "content": json_of("Error")},
        },
    });
    if !body.is_empty() {
        operation["requestBody"] = json!({"required": true, "content": json_of(body)});
    }
    operation
}

fn parameters(method: &str, path: &str, streams: bool) -> Vec<Value> {
    let parameter = |place, name, required, schema: Value| json!({"in": place, "name": name, "required": required, "schema": schema});
    let (text, count) = (|| json!({"type": "string"}), || json!({"type": "integer", "minimum": 0}));
    let stream = || parameter("query", "conv_id", true, text());
    match (method, path) {
        (_, "/slots/{id}") => vec![
            parameter("path", "id", true, count()),
            parameter("query", "action", true, json!({"enum": ["save", "restore", "erase"]})),
        ],
        (_, "/slots") => vec![parameter("query", "fail_on_no_slot", false, text())],
        ("get", "/v1/stream") => vec![stream(), parameter("query", "from", false, count())],
        (_, "/v1/stream") => vec![stream()],
        _ if streams => vec![parameter("header", "X-Conversation-Id", false, text())],
        _ => Vec::new(),
    }
}

fn body(operation: Operation) -> &'static str {
    match operation {
        Operation::Chat | Operation::CountChat | Operation::ApplyTemplate => "Chat",
        Operation::Completion | Operation::TextCompletion => "Completion",
        Operation::Responses | Operation::CountResponses => "Responses",
        Operation::Messages | Operation::CountMessages => "Messages",
        Operation::Embeddings | Operation::OpenAiEmbeddings => "Embeddings",
        Operation::Infill => "Infill",
        Operation::Control => "Control",
        Operation::Rerank => "Rerank",
        Operation::Tokenize => "Tokenize",
        Operation::Detokenize => "Detokenize",
        Operation::Declaration => "Sampling",
        Operation::SlotAction => "SlotFile",
        Operation::SetAdapters => "Adapters",
        Operation::LookUpStreams => "Lookup",
        _ => "",
    }
}
