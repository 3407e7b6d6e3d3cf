//! The admin port's routes. They answer from the start, and never wait for a step.

use std::sync::Arc;

use axum::Router;
use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use penstock_engine::Stats;
use penstock_wire::MAX_BODY_BYTES;
use penstock_wire::status::SERVING_QUERY;
use serde_json::json;

use crate::access::{Access, Pushed};
use crate::error::ApiError;
use crate::json::json_response;
use crate::metrics::{self, Metrics};
use crate::threads::blocking;

type Shared = State<Arc<Access>>;

/// `host` is where the port listens.
pub fn router(access: Arc<Access>, host: String) -> Router {
    let unknown = async || ApiError::NotFound;
    Router::new()
        .route("/health", get(health))
        .route("/metrics", get(|access, uri, headers| metrics(access, host, uri, headers)))
        .route("/admin/status", get(status))
        .route("/admin/policies", put(push))
        .fallback(unknown)
        .method_not_allowed_fallback(unknown)
        .with_state(access)
}

async fn health(State(access): Shared, uri: Uri) -> Result<Response, ApiError> {
    if uri.query() == Some(SERVING_QUERY) {
        access.require_active_policy()?;
        access.policies()?.service().require_engine()?;
    }
    let mut health = access.advertisement().map_or(json!({}), |it| json!(it));
    health["status"] = "ok".into();
    Ok(json_response(&health))
}

async fn metrics(
    State(access): Shared,
    host: String,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let page = blocking(move || {
        let shows_tenants = access.metrics_access(&host).admits(&uri, &headers);
        let engine_and_tenants = match access.policies() {
            Ok(policies) => {
                let (service, stats) = (policies.service(), policies.service().engine.stats());
                service.metrics.page(&stats)
                    + &metrics::encode(&policies.collect(&stats, shows_tenants))
            }
            Err(_) => Metrics::new().page(&Stats::default()),
        };
        let reserved = metrics::reserved_memory(access.reserved_bytes());
        engine_and_tenants + &metrics::encode(&[access.metrics.collect(), reserved].concat())
    });
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], page.await?).into_response())
}

async fn status(State(access): Shared, headers: HeaderMap) -> Result<Response, ApiError> {
    access.admit_admin(&headers)?;
    Ok(json_response(&blocking(move || access.status()).await?))
}

async fn push(State(access): Shared, request: Request) -> Result<Response, ApiError> {
    access.admit_admin(request.headers())?;
    let invalid = |cause: &dyn std::error::Error| {
        ApiError::Invalid(format!("The body must hold an active and a candidate policy: {cause}"))
    };
    let body = to_bytes(request.into_body(), MAX_BODY_BYTES).await.map_err(|it| invalid(&it))?;
    blocking(move || {
        let pushed: Pushed = serde_json::from_slice(&body).map_err(|cause| invalid(&cause))?;
        access.policies()?.push(pushed)?;
        Ok(json_response(&access.status()))
    })
    .await?
}
