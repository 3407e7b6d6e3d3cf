//! `/lora-adapters`.

use std::sync::Arc;

use axum::Extension;
use axum::body::Bytes;
use axum::response::Response;
use penstock_policy::AdapterUse;
use serde_json::{Value, json};

use crate::context::Context;
use crate::error::ApiError;
use crate::json::json_response;

/// Far more than a list of every adapter takes.
pub const MAX_BYTES: usize = 64 << 10;

pub async fn list(Extension(context): Extension<Arc<Context>>) -> Response {
    let adapters = context.model.adapters.iter().zip(context.engine.adapters().scales());
    let describe = |(id, (path, scale)): (usize, (&std::path::PathBuf, f32))| {
        let path = path.to_string_lossy();
        json!({"id": id, "path": path, "scale": scale, "task_name": "", "prompt_prefix": ""})
    };
    json_response(&adapters.enumerate().map(describe).collect::<Value>())
}

pub async fn set(
    Extension(context): Extension<Arc<Context>>,
    body: Result<Bytes, axum::extract::rejection::BytesRejection>,
) -> Result<Response, ApiError> {
    if !context.caller.is_service() {
        let advice = "A tenant cannot change the server's scales; send lora with each request";
        return Err(ApiError::Forbidden(advice.into()));
    }
    let invalid = |cause| ApiError::Invalid(format!("The request body is not valid: {cause}"));
    let body = body.map_err(|cause| invalid(cause.body_text()))?;
    let body = serde_json::from_slice(&body).map_err(|cause| invalid(cause.to_string()))?;
    context.engine.adapters().set(&AdapterUse::list(&body).map_err(invalid)?)?;
    Ok(json_response(&json!({"success": true})))
}
