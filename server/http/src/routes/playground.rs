//! The page at `/`, and the route behind its YAML button.

use std::convert::Infallible;

use axum::body::{Body, Bytes};
use axum::http::Method;
use axum::http::header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use penstock_chat::random_id;
use penstock_wire::Sampling;
use serde_json::json;

use crate::body::Posted;
use crate::error::ApiError;
use crate::service::Service;
use crate::{reply, resolve};

const PAGE: &str = include_str!("../../playground/index.html");
const STYLE: &str = include_str!("../../playground/playground.css");
const SCRIPT: &str = include_str!("../../playground/playground.js");
const YAML_COPIES: usize = 24;
/// For the parser's buffers, and the caller's own defaults.
const YAML_BYTES: usize = 2 << 20;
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
    let (start, end) = PAGE.split_once(MARK).expect("the page has the mark");
    let (style, script) = (
        format!(r#"<style nonce="{nonce}">"#),
        format!(r#"</style><script type="module" nonce="{nonce}">"#),
    );
    // The long parts are not copied, as anyone may ask for them and never read them.
    let parts: [Bytes; 7] = [
        start.into(),
        style.into(),
        STYLE.into(),
        script.into(),
        SCRIPT.into(),
        "</script>".into(),
        end.into(),
    ];
    let length = parts.iter().map(Bytes::len).sum::<usize>().to_string();
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; img-src data:; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    let headers = [
        (CONTENT_TYPE, "text/html; charset=utf-8"),
        (CONTENT_LENGTH, &length),
        (CACHE_CONTROL, "no-store"),
        (CONTENT_SECURITY_POLICY, &policy),
    ];
    (headers, Body::from_stream(stream::iter(parts).map(Ok::<_, Infallible>))).into_response()
}

/// The caller's settings under the request's, as a resource would declare them.
pub async fn declaration(posted: Posted) -> Result<Response, ApiError> {
    let written = posted.read(|context, fields, tally| {
        let sampling = Sampling::read(fields, |_| true)?;
        // It is written as YAML, and read again to check it.
        tally.charge(YAML_COPIES * sampling.bytes + YAML_BYTES)?;
        let policy =
            context.caller.effective.declaration(&resolve::unlocked(context, sampling)?)?;
        let yaml = if policy.layer().is_empty() { "sampling: {}\n" } else { &policy.to_yaml() };
        reply::json(tally, &json!({"yaml": yaml}))
    });
    Ok(written.await?.0)
}
