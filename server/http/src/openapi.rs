//! `GET /openapi.json`. Paths come from the table of routes, and bodies from the request types.

use std::sync::LazyLock;

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use penstock_wire::routes::{Operation, ROUTES, Route, WorkKind};
use penstock_wire::{Object, body_schema, schemas};
use serde_json::{Value, json};

use crate::json::{JSON, to_json};

pub async fn serve() -> Response {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| to_json(&document()));
    ([(CONTENT_TYPE, JSON)], DOCUMENT.as_str()).into_response()
}

fn document() -> Value {
    let mut paths = json!({});
    for route in ROUTES {
        let method = &route.method.name().to_lowercase();
        for path in route.paths {
            let path = &path.replace('*', "");
            let id = path.replace(['{', '}'], "").replace(['/', '.', '-'], "_");
            paths[path][method] = operation(route, &format!("{method}{id}"));
        }
    }
    let mut schemas = schemas();
    schemas.insert("Error".into(), error_schema());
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
            "schemas": schemas,
        },
    })
}

fn operation(&Route { operation, summary, .. }: &Route, id: &str) -> Value {
    let (status, types): (_, &[_]) = match operation {
        Operation::CancelStream => ("204", &[]),
        Operation::Metrics => ("200", &["text/plain"]),
        Operation::FollowStream => ("200", &["text/event-stream"]),
        _ if streams(operation) => ("200", &["application/json", "text/event-stream"]),
        _ => ("200", &["application/json"]),
    };
    let content: Object = types.iter().map(|&name| (name.into(), json!({}))).collect();
    let json_of = |name| json!({"application/json": {"schema": {"$ref": format!("#/components/schemas/{name}")}}});
    let mut described = json!({
        "operationId": id,
        "summary": summary,
        "parameters": parameters(operation),
        "responses": {
            status: {"description": "Success", "content": content},
            "default": {"description": "A refusal that names its cause", "content": json_of("Error")},
        },
    });
    if let Some(body) = body_schema(operation) {
        described["requestBody"] = json!({"required": true, "content": json_of(body)});
    }
    described
}

fn streams(operation: Operation) -> bool {
    operation.work() == Some(WorkKind::Generate)
}

fn parameters(operation: Operation) -> Vec<Value> {
    let parameter = |place, name, required, schema: Value| json!({"in": place, "name": name, "required": required, "schema": schema});
    let (text, count) = (|| json!({"type": "string"}), || json!({"type": "integer", "minimum": 0}));
    let stream = || parameter("query", "conv_id", true, text());
    match operation {
        Operation::SlotAction => vec![
            parameter("path", "id", true, count()),
            parameter("query", "action", true, json!({"enum": ["save", "restore", "erase"]})),
        ],
        Operation::Model | Operation::GetResponse | Operation::DeleteResponse => {
            vec![parameter("path", "id", true, text())]
        }
        Operation::Slots => vec![parameter("query", "fail_on_no_slot", false, text())],
        Operation::FollowStream => vec![stream(), parameter("query", "from", false, count())],
        Operation::CancelStream => vec![stream()],
        _ if streams(operation) => vec![parameter("header", "X-Conversation-Id", false, text())],
        _ => Vec::new(),
    }
}

fn error_schema() -> Value {
    let fields = json!({"code": {"type": ["integer", "string", "null"]}, "message": {"type": "string"}, "type": {"type": "string"}});
    let detail =
        json!({"type": "object", "required": ["code", "message", "type"], "properties": fields});
    json!({"type": "object", "required": ["error"], "properties": {"error": detail}})
}
