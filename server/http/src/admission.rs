//! What happens before any route, in llama-server's order: CORS, the loading state, API keys, the
//! path prefix.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{ORIGIN, SERVER};
use axum::http::{HeaderValue, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use penstock_wire::relay::METER_PATH;
use penstock_wire::routes::Operation;

use crate::access::{Access, Policies};
use crate::context::Context;
use crate::error::ApiError;
use crate::network::{Cors, NetworkConfig, PathPrefix};
use crate::relay::Relay;
use crate::routes::playground;

pub(crate) struct Admission {
    access: Arc<Access>,
    cors: Cors,
    prefix: PathPrefix,
}

impl Admission {
    pub fn new(access: Arc<Access>, config: &NetworkConfig) -> Self {
        Self { access, cors: config.cors.clone(), prefix: config.prefix.clone() }
    }

    /// Routes reach the service and the caller only by the extensions that are set here.
    fn check(&self, request: &mut Request) -> Result<(), ApiError> {
        let uri = self.prefix.strip(request.uri());
        // The meter checks a key of its own.
        let is_keyless = |path: &str| {
            let is_page =
                |held: &Policies| playground::is_asked_for(held.service(), request.method(), path);
            Operation::find("GET", path).is_some_and(|operation| !operation.needs_key())
                || path == METER_PATH
                || self.access.policies().is_ok_and(is_page)
        };
        let caller = if uri.as_ref().is_some_and(|uri| is_keyless(uri.path())) {
            self.access.admit_anyone()?
        } else {
            self.access.admit(request.headers())?
        };
        *request.uri_mut() = uri.ok_or(ApiError::NotFound)?;
        request.extensions_mut().insert(caller.identity());
        let service = self.access.policies()?.service().clone();
        request.extensions_mut().insert(Arc::new(Context {
            service,
            caller,
            relay: Relay::default(),
        }));
        Ok(())
    }
}

pub(crate) async fn admit(
    State(admission): State<Arc<Admission>>,
    mut request: Request,
    next: Next,
) -> Response {
    let origin = request.headers().get(ORIGIN).cloned();
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let mut response = match (method != Method::OPTIONS).then(|| admission.check(&mut request)) {
        None => admission.cors.preflight(),
        Some(Ok(())) => next.run(request).await,
        Some(Err(refusal)) => refusal.into_response(),
    };
    tracing::debug!("{method} {:?}: {}", uri.path(), response.status().as_u16());
    response.headers_mut().insert(SERVER, HeaderValue::from_static("penstock"));
    admission.cors.mark(origin, response.headers_mut());
    response
}
