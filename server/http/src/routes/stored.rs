//! The routes of stored responses, and the server's half of [`penstock_wire::stored`].

use std::collections::HashSet;
use std::sync::Arc;

use axum::Extension;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, RawQuery};
use axum::response::Response;
use penstock_budget::Tally;
use penstock_process::Buffer;
use penstock_wire::stored::{Found, References};
use penstock_wire::{FieldError, FromFields};
use serde_json::json;

use crate::body::Posted;
use crate::context::Context;
use crate::error::ApiError;
use crate::json::json_response;
use crate::reply;
use crate::stored::{Item, ids};

type Id = Result<Path<String>, PathRejection>;

pub async fn get(
    Extension(context): Extension<Arc<Context>>,
    id: Id,
    RawQuery(query): RawQuery,
) -> Result<Response, ApiError> {
    if query.is_some_and(|query| query.split('&').any(|pair| pair == "stream=true")) {
        return Err(FieldError::new("stream", "is not implemented for a stored response").into());
    }
    let Path(id) = id.map_err(|_| ApiError::NotFound)?;
    let caller = context.caller.clone();
    let stored = context.responses.get(caller.tenancy().id, &id).ok_or_else(|| missing(&id))?;
    let bytes = stored.response.get().len();
    let write = move || reply::json(&Tally::new(context.caller.share()), &stored.response);
    caller.work_queues().run(bytes, write).await
}

pub async fn delete(
    Extension(context): Extension<Arc<Context>>,
    id: Id,
) -> Result<Response, ApiError> {
    let Path(id) = id.map_err(|_| ApiError::NotFound)?;
    if !context.responses.remove(context.caller.tenancy().id, &id) {
        return Err(missing(&id));
    }
    Ok(json_response(&json!({"id": id, "object": "response", "deleted": true})))
}

fn missing(id: &str) -> ApiError {
    ApiError::Missing(format!(
        "Response with id {id:?} not found. It has expired, or was not stored"
    ))
}

/// Tells a gateway what this server has of some references.
pub async fn look_up(posted: Posted) -> Result<Response, ApiError> {
    let written = posted.read(|context, fields, tally| {
        let references = References::from_fields(fields)?;
        find(context, &references, tally, |found| reply::json(tally, found))
    });
    Ok(written.await?.0)
}

/// Adds to a body the stored items that it refers to.
pub async fn with_items(Posted { context, operation, bytes }: Posted) -> Result<Posted, ApiError> {
    let (caller, length) = (context.caller.clone(), bytes.len());
    let complete = move || {
        let tally = Tally::new(context.caller.share());
        tally.set_held_elsewhere(length);
        let Some(references) = References::of(&bytes, &tally)? else {
            return Ok(Posted { context, operation, bytes });
        };
        let whole = find(&context, &references, &tally, |found| Ok(found.add_to(&bytes, &tally)?))?;
        let memory = tally.split_off(whole.capacity());
        Ok(Posted { context, operation, bytes: Buffer::of(whole, memory).freeze() })
    };
    caller.work_queues().run(length, complete).await
}

fn find<T>(
    context: &Context,
    References { previous_response_id, items }: &References,
    tally: &Tally,
    read: impl FnOnce(&Found) -> Result<T, ApiError>,
) -> Result<T, ApiError> {
    let get = |id: &str| context.responses.get(context.caller.tenancy().id, id);
    let previous = previous_response_id.as_deref().and_then(get);
    let earlier = previous.as_ref().map_or(0, |stored| stored.items.len());
    tally.charge(128 * items.len() + 32 * earlier)?;
    let item = |id: &String| {
        let (response, index) = ids::place_of(id)?;
        let stored = get(&response)?;
        stored.items[stored.first_output..].get(index).cloned()
    };
    let referenced: Vec<_> =
        items.iter().collect::<HashSet<_>>().into_iter().filter_map(item).collect();
    read(&Found {
        previous: previous.as_ref().map(|stored| stored.items.iter().map(Item::json).collect()),
        referenced: referenced.iter().map(Item::json).collect(),
    })
}
