//! The servers' rule on web pages, applied before a request can wake one.

use std::time::Duration;

use axum::http::header::ORIGIN;
use axum::http::{HeaderMap, HeaderValue, Method};
use axum::response::{IntoResponse, Response};
use penstock_budget::Share;
use penstock_wire::relay::ORIGIN_HEADER;
use tokio::time::timeout;

use crate::error::Refusal;
use crate::gateway::Gateway;
use crate::upstream::{CONNECTION_BYTES, get};

const ASK_LIMIT: Duration = Duration::from_secs(2);

/// Refuses a page of a foreign origin, unless a ready server says that its own flag allows it.
pub async fn check(
    gateway: &Gateway,
    headers: &mut HeaderMap,
    share: &Share,
) -> Result<(), Refusal> {
    let checked = gateway.settings.origins.check(headers, gateway.access().needs_key());
    let Some(origin) = headers.get(ORIGIN).cloned() else { return Ok(checked?) };
    if gateway.settings.origins.is_own_page(headers) {
        // The server has another address, and would take the page for a stranger.
        headers.remove(ORIGIN);
        return Ok(());
    }
    let Err(foreign) = checked else {
        return Ok(());
    };
    let mut memory = share.reservation();
    memory.try_grow(CONNECTION_BYTES + 2 * origin.len())?;
    let mut preflight = get("/");
    *preflight.method_mut() = Method::OPTIONS;
    preflight.headers_mut().insert(ORIGIN, origin);
    let server = gateway.pools.serving().pop();
    let Some(server) = server else { return Err(foreign.into()) };
    match timeout(ASK_LIMIT, server.send(preflight)).await {
        Ok(Ok(answer)) if answer.headers().contains_key(ORIGIN_HEADER) => Ok(()),
        _ => Err(foreign.into()),
    }
}

/// For an answer that the gateway makes itself.
pub fn mark(gateway: &Gateway, origin: Option<HeaderValue>, mut response: Response) -> Response {
    let needs_key = gateway.access().needs_key();
    gateway.settings.origins.mark(origin, needs_key, false, response.headers_mut());
    response
}

/// While no server can answer one. Whether the page may read the answer is still the server's to say.
pub fn preflight() -> Response {
    [
        ("access-control-allow-methods", "GET, POST, DELETE, OPTIONS"),
        ("access-control-allow-headers", "*, authorization"),
        ("access-control-max-age", "0"),
    ]
    .into_response()
}
