//! `/lora-adapters`.

use std::path::PathBuf;
use std::sync::Arc;

use axum::Extension;
use axum::response::Response;
use penstock_policy::AdapterUse;
use serde_json::{Value, json};

use crate::body::Posted;
use crate::context::Context;
use crate::error::ApiError;
use crate::json::json_response;

/// The adapters that the caller may use, each with the scale that it gets unasked.
pub async fn list(Extension(context): Extension<Arc<Context>>) -> Response {
    let caller = &context.caller;
    let declared = &caller.effective.settings.lora;
    let describe = |(id, (path, scale)): (usize, (&PathBuf, f32))| {
        let own = || declared.iter().find(|used| used.id == id).map_or(0.0, |used| used.scale);
        let scale = if declared.is_empty() { scale } else { own() };
        let name = path.file_name().filter(|_| !caller.sees_paths());
        let path = name.unwrap_or(path.as_os_str()).to_string_lossy();
        json!({"id": id, "path": path, "scale": scale, "task_name": "", "prompt_prefix": ""})
    };
    let loaded = context.model.adapters.iter().zip(context.engine.adapters().scales()).enumerate();
    let allowed = loaded.filter(|(id, _)| caller.effective.adapters.contains(*id));
    json_response(&allowed.map(describe).collect::<Value>())
}

pub async fn set(posted: Posted) -> Result<Response, ApiError> {
    posted.context.caller.may_set_adapters()?;
    let done = posted.read_any(|context, json, tally| {
        let listed = json.opaque()?;
        tally.make_room(2 * tally.charged())?;
        let invalid = |cause| ApiError::Invalid(format!("The request body is not valid: {cause}"));
        Ok(context.engine.adapters().set(&AdapterUse::list(&listed).map_err(invalid)?)?)
    });
    done.await.map(|_| json_response(&json!({"success": true})))
}
