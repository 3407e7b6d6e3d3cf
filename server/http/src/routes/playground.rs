//! The page at `/`, and the route behind its YAML button.

use axum::http::Method;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use penstock_chat::random_id;
use serde_json::json;

use crate::body::Posted;
use crate::error::ApiError;
use crate::json::json_response;
use crate::service::Service;

const PAGE: &str = include_str!("../../playground/index.html");
const STYLE: &str = include_str!("../../playground/playground.css");
const SCRIPT: &str = include_str!("../../playground/playground.js");
const MARK: &str = "<!-- The server puts playground.css and playground.js here. -->";

/// A browser cannot send a key when it opens a page, so such a request needs none.
pub fn is_asked_for(service: &Service, method: &Method, path: &str) -> bool {
    service.config.extras.has_playground()
        && path == "/"
        && [Method::GET, Method::HEAD].contains(method)
}

/// One document, the same for every caller, that may run only its own script and reach only this
/// server.
pub fn page() -> Response {
    let nonce = random_id(24);
    let parts = format!(
        r#"<style nonce="{nonce}">{STYLE}</style><script type="module" nonce="{nonce}">{SCRIPT}</script>"#
    );
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    let headers = [
        (CONTENT_TYPE, "text/html; charset=utf-8"),
        (CACHE_CONTROL, "no-store"),
        (CONTENT_SECURITY_POLICY, &policy),
    ];
    (headers, PAGE.replacen(MARK, &parts, 1)).into_response()
}

/// The caller's settings under the request's, as a resource would declare them.
pub async fn declaration(posted: Posted) -> Result<Response, ApiError> {
    posted
        .read(|service, body| {
            let effective = &service.caller.effective;
            effective.enforce_locks(body);
            let policy = effective.declaration(body, service.tokenizer.end_tokens())?;
            let yaml = if policy.layer().is_empty() { "sampling: {}\n" } else { &policy.to_yaml() };
            Ok(json_response(&json!({"yaml": yaml})))
        })
        .await
}
