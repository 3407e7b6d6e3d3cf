//! `POST /v1/chat/completions/control`, which ends the reasoning of an answer in progress.

use std::sync::atomic::Ordering;

use axum::response::Response;
use penstock_wire::{Control, FromFields};
use serde_json::json;

use crate::body::Posted;
use crate::error::ApiError;
use crate::json::json_response;

pub async fn act(posted: Posted) -> Result<Response, ApiError> {
    let answer = posted.read(|context, fields, _| {
        let id = Control::from_fields(fields)?.id;
        let Some(switch) = context.controls.find(context.caller.tenancy().id, &id) else {
            let message = "no answer with this id and reasoning_control is running";
            return Ok(json!({"success": false, "message": message}));
        };
        switch.store(true, Ordering::Relaxed);
        Ok(json!({"success": true}))
    });
    Ok(json_response(&answer.await?.0))
}
