//! Small JSON replies, whose size does not depend on the request.

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

pub const JSON: &str = "application/json; charset=utf-8";

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("responses are plain data with text keys")
}

pub fn json_response(value: &impl Serialize) -> Response {
    ([(CONTENT_TYPE, JSON)], to_json(value)).into_response()
}
