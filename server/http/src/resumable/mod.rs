//! Streams that outlive their connection. They are kept as bytes, so every dialect is covered.

mod recording;
mod registry;

use std::collections::HashSet;
use std::time::SystemTime;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, Request};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use penstock_wire::{FromFields, Lookup};
use serde::Deserialize;
use serde_json::{Value, json};

use self::recording::follow;
use self::registry::Registry;
use crate::access::Identity;
use crate::body::Posted;
use crate::error::ApiError;
use crate::reply;

const EVENT_STREAM: &str = "text/event-stream";
const MAX_ID_BYTES: usize = 1024;
/// For describing as many streams as a caller can have.
const LOOKUP_BYTES: usize = 4 << 20;
/// Clients write `conversation::model`, and look streams up by the first part.
const ID_SEPARATOR: &str = "::";

/// Makes the streams of `router` resumable.
pub fn around(router: Router) -> Router {
    router.layer(middleware::from_fn(record)).layer(Extension(Registry::default()))
}

async fn record(
    Extension(registry): Extension<Registry>,
    Extension(caller): Extension<Identity>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let id = request.headers().get("x-conversation-id");
    let Some(id) = id.filter(|id| !id.is_empty() && request.method() == Method::POST) else {
        return Ok(next.run(request).await);
    };
    let id = str::from_utf8(id.as_bytes()).ok().filter(|id| id.len() <= MAX_ID_BYTES);
    let id = id.map(String::from).ok_or_else(|| {
        ApiError::Invalid(format!("X-Conversation-Id must be up to {MAX_ID_BYTES} bytes of UTF-8"))
    })?;
    let (head, mut body) = next.run(request).await.into_parts();
    if head.headers.get(CONTENT_TYPE).is_some_and(|kind| kind == EVENT_STREAM) {
        body = follow(registry.record((caller, id), body)?, 0);
    }
    Ok(Response::from_parts(head, body))
}

#[derive(Deserialize)]
pub struct Position {
    #[serde(default)]
    conv_id: String,
    #[serde(default)]
    from: String,
}

type Asked = Result<Query<Position>, QueryRejection>;

fn position(asked: Asked) -> Result<Position, ApiError> {
    let Query(position) = asked.map_err(|cause| ApiError::Invalid(cause.body_text()))?;
    if position.conv_id.is_empty() {
        return Err(ApiError::Invalid("Name the stream with ?conv_id=".into()));
    }
    Ok(position)
}

pub async fn replay(
    Extension(registry): Extension<Registry>,
    Extension(caller): Extension<Identity>,
    asked: Asked,
) -> Result<Response, ApiError> {
    let Position { conv_id, from } = position(asked)?;
    let recording = registry.find(&(caller, conv_id)).ok_or(ApiError::NotFound)?;
    let from = if from.is_empty() { Ok(0) } else { from.parse() };
    let from = from.map_err(|_| ApiError::Invalid("'from' must be a count of bytes".into()))?;
    let start = recording.borrow().start();
    if from < start {
        return Err(ApiError::Invalid(format!("The bytes before {start} are no longer kept")));
    }
    let headers = [
        ("content-type", EVENT_STREAM),
        ("cache-control", "no-cache"),
        ("x-accel-buffering", "no"),
    ];
    Ok((headers, follow(recording, from)).into_response())
}

pub async fn cancel(
    Extension(registry): Extension<Registry>,
    Extension(caller): Extension<Identity>,
    asked: Asked,
) -> Result<StatusCode, ApiError> {
    registry.remove(&(caller, position(asked)?.conv_id));
    Ok(StatusCode::NO_CONTENT)
}

pub async fn lookup(
    Extension(registry): Extension<Registry>,
    Extension(caller): Extension<Identity>,
    posted: Posted,
) -> Result<Response, ApiError> {
    let seconds = |time: SystemTime| {
        time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_secs())
    };
    let found = posted.read(move |_, fields, tally| {
        let wanted = Lookup::from_fields(fields)?.conversation_ids.unwrap_or_default();
        tally.charge(2 * size_of_val(&wanted[..]) + LOOKUP_BYTES)?;
        let wanted: HashSet<_> = wanted.iter().map(String::as_str).collect();
        let mut streams = registry.all_of(caller);
        streams.retain(|(id, _)| {
            let ends = id.match_indices(ID_SEPARATOR).map(|(end, _)| end).chain([id.len()]);
            ends.map(|end| &id[..end]).any(|name| wanted.contains(name))
        });
        streams.sort_by(|(one, _), (other, _)| one.cmp(other));
        let described = streams.iter().map(|(id, recording)| {
            let recording = recording.borrow();
            json!({
                "conversation_id": id,
                "is_done": recording.completed.is_some(),
                "total_bytes": recording.length,
                "started_at": seconds(recording.started),
                "completed_at": recording.completed.map_or(0, seconds),
            })
        });
        reply::json(tally, &described.collect::<Value>())
    });
    Ok(found.await?.0)
}
