//! What no fixed route takes: Vertex AI's routes, the playground, static files,
//! and llama-server's other routes.

use std::sync::Arc;

use axum::Extension;
use axum::extract::Request;
use axum::http::Method;
use axum::response::Response;

use super::{files, info, playground, vertex};
use crate::context::Context;
use crate::error::ApiError;

/// llama-server's other routes.
const UNIMPLEMENTED: &[&str] = &[
    "DELETE /models",
    "GET /cors-proxy",
    "GET /models/sse",
    "GET /tools",
    "POST /audio/transcriptions",
    "POST /cors-proxy",
    "POST /models",
    "POST /models/load",
    "POST /models/unload",
    "POST /tools",
    "POST /v1/audio/transcriptions",
];

pub async fn answer(
    Extension(context): Extension<Arc<Context>>,
    request: Request,
) -> Result<Response, ApiError> {
    let (method, path) = (request.method().clone(), request.uri().path().to_owned());
    if let Some(routes) = &context.config.extras.vertex {
        if method == Method::GET && routes.health.as_ref() == Some(&path) {
            return info::health(Extension(context.clone())).await;
        } else if method == Method::POST && routes.predict == path {
            return vertex::predict(request).await;
        }
    }
    if playground::is_asked_for(&context, &method, &path) {
        return Ok(playground::page());
    }
    let route = format!("{method} {path}");
    match &context.config.extras.static_folder {
        _ if UNIMPLEMENTED.contains(&route.as_str()) => {
            Err(ApiError::NotSupported(format!("{route} is not implemented")))
        }
        Some(folder) if [Method::GET, Method::HEAD].contains(&method) => {
            files::serve(&context.caller, folder.clone(), path).await
        }
        _ => Err(ApiError::NotFound),
    }
}
