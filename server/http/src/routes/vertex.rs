//! Vertex AI's prediction route: a list of requests for the other routes.

use axum::body::{Body, to_bytes};
use axum::extract::{FromRequest, Request};
use axum::http::{Extensions, Method};
use axum::response::{IntoResponse, Response};
use futures::future::join_all;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use penstock_wire::{FieldError, Fields};
use serde_json::{Value, json};

use crate::body::Posted;
use crate::error::ApiError;
use crate::json::json_response;

const MAX_INSTANCES: usize = 128;
const FORMAT: &str = "@requestFormat";

pub async fn predict(request: Request, router: &axum::Router) -> Result<Response, ApiError> {
    // They say who was admitted, so each instance runs under that caller's settings and limits.
    let admitted = request.extensions().clone();
    let mut posted = Posted::from_request(request, &()).await?;
    posted.copies_quirks = false;
    let instances = posted.read(|_, body| {
        let instances = Fields(body).array("instances")?.filter(|all| all.len() <= MAX_INSTANCES);
        let problem = format!("must be an array of up to {MAX_INSTANCES} requests");
        Ok(instances.ok_or(FieldError::new("instances", problem))?.clone())
    });
    let instances = instances.await?;
    let answers = instances.into_iter().map(async |instance| {
        let response = dispatch(instance, router, admitted.clone()).await.into_response();
        let bytes = to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
        serde_json::from_slice::<Value>(&bytes).unwrap_or_default()
    });
    Ok(json_response(&json!({"predictions": join_all(answers).await})))
}

async fn dispatch(
    mut instance: Value,
    router: &axum::Router,
    admitted: Extensions,
) -> Result<Response, ApiError> {
    let format = instance[FORMAT].as_str().unwrap_or_default();
    // `completions` is the OpenAI route, whose path sorts after the native one's.
    let path = penstock_wire::routes::paths()
        .filter(|path| format_of(path) == format || *path == format)
        .max();
    let uri = path.and_then(|path| path.parse().ok());
    let uri = uri.ok_or(FieldError::new(FORMAT, "must name a route, such as chatCompletions"))?;
    instance["stream"] = false.into();
    let mut request = Request::new(Body::from(instance.to_string()));
    (*request.method_mut(), *request.uri_mut()) = (Method::POST, uri);
    *request.extensions_mut() = admitted;
    let Ok(response) = TowerToHyperService::new(router.clone()).call(request).await;
    Ok(response)
}

/// `/v1/chat/completions` is `chatCompletions`.
fn format_of(path: &str) -> String {
    let mut words = path.trim_start_matches("/v1").split(['/', '-', '_']).skip(1);
    let first = words.next().unwrap_or_default().to_owned();
    words
        .filter_map(|word| word.split_at_checked(1))
        .fold(first, |name, (initial, rest)| name + &initial.to_ascii_uppercase() + rest)
}
