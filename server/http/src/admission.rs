//! What happens before any route, in llama-server's order: CORS, the loading state, API keys, the
//! connection's limit, the path prefix.

use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::{Request, State};
use axum::http::header::{CONTENT_TYPE, HOST, ORIGIN, SERVER};
use axum::http::{HeaderValue, Method, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use penstock_policy::presented_key;
use penstock_process::{Claim, ClaimError};
use penstock_wire::relay::{METER_PATH, PROBE_HEADER};
use penstock_wire::routes::Operation;
use penstock_wire::{ErrorShape, MAX_BODY_BYTES};

use crate::access::{Access, Policies, RecentCallers};
use crate::context::Context;
use crate::error::{ApiError, SHAPE};
use crate::metrics::page_of_load;
use crate::network::{Cors, NetworkConfig, PathPrefix};
use crate::relay::Relay;
use crate::routes::playground;

/// What a body counts as that does not state its length.
const UNSTATED_BYTES: u64 = 1 << 20;

pub(crate) struct Admission {
    access: Arc<Access>,
    cors: Cors,
    prefix: PathPrefix,
    recent: RecentCallers,
}

impl Admission {
    pub fn new(access: Arc<Access>, config: &NetworkConfig) -> Self {
        Self {
            access,
            cors: config.cors.served_at(&config.host),
            prefix: config.prefix.clone(),
            recent: RecentCallers::default(),
        }
    }

    /// Health tells a page nothing, and changes nothing.
    fn check_origin(&self, request: &Request, needs_key: bool) -> Result<(), ApiError> {
        let operation = |uri: Uri| Operation::find(request.method().as_str(), uri.path());
        if self.prefix.strip(request.uri()).and_then(operation) == Some(Operation::Health) {
            return Ok(());
        }
        let checked = self.cors.check(request.headers(), needs_key);
        checked.map_err(|foreign| ApiError::Forbidden(foreign.to_string()))
    }

    /// The meter checks a key of its own.
    fn is_keyless(&self, method: &Method, path: &str) -> bool {
        let is_page = |held: &Policies| playground::is_asked_for(held.service(), method, path);
        Operation::find("GET", path).is_some_and(|operation| !operation.needs_key())
            || path == METER_PATH
            || self.access.policies().is_ok_and(is_page)
    }

    /// An endpoint picker has no key, and asks a pod by its own address. Callers come by another.
    fn answer_picker(&self, request: &Request) -> Option<Response> {
        let (own, headers) = (self.access.advertisement()?.address, request.headers());
        let operation = Operation::find(request.method().as_str(), request.uri().path());
        let is_picker = operation == Some(Operation::Metrics)
            && headers.get(HOST)?.to_str().ok()?.parse() == Ok(own)
            && presented_key(headers).is_empty();
        let stats = self.access.policies().ok().filter(|_| is_picker)?.service().engine.stats();
        Some(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], page_of_load(&stats)).into_response())
    }

    /// Routes reach the service and the caller only by the extensions that are set here.
    async fn check(&self, request: &mut Request) -> Result<(), ApiError> {
        let uri = self.prefix.strip(request.uri());
        let caller =
            if uri.as_ref().is_some_and(|uri| self.is_keyless(request.method(), uri.path())) {
                self.access.admit_anyone()?
            } else {
                let caller = self.access.admit(request.headers())?;
                let claim = request.extensions_mut().remove::<Claim>().expect("the port adds one");
                let claimed = claim.take(caller.identity(), caller.share());
                let length = request.body().size_hint().exact().unwrap_or(UNSTATED_BYTES);
                caller.wait_for_turn(&self.recent, length.min(MAX_BODY_BYTES as u64)).await;
                claimed.map_err(|it| refuse_connection(&it))?;
                caller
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

fn refuse_connection(refusal: &ClaimError) -> ApiError {
    match refusal {
        ClaimError::Full(_) => ApiError::Busy(refusal.to_string()),
        ClaimError::Memory(cause) => {
            ApiError::TooManyRequests { cause: cause.to_string(), retry_after: 1 }
        }
    }
}

pub(crate) async fn admit(
    State(admission): State<Arc<Admission>>,
    request: Request,
    next: Next,
) -> Response {
    let uri = admission.prefix.strip(request.uri());
    let path = uri.as_ref().unwrap_or(request.uri()).path();
    let shape = ErrorShape::of(path, |name| request.headers().contains_key(name));
    SHAPE.scope(shape, answer(&admission, request, next)).await
}

async fn answer(admission: &Admission, mut request: Request, next: Next) -> Response {
    if request.headers_mut().remove(PROBE_HEADER).is_some() {
        (*request.method_mut(), *request.uri_mut()) = (Method::GET, admission.prefix.health());
    }
    let needs_key = admission.access.needs_key();
    let origin = request.headers().get(ORIGIN).cloned();
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let mut response = match admission.check_origin(&request, needs_key) {
        Err(refusal) => refusal.into_response(),
        Ok(()) if method == Method::OPTIONS => {
            admission.cors.preflight(request.headers(), needs_key)
        }
        Ok(()) if let Some(gauges) = admission.answer_picker(&request) => gauges,
        Ok(()) => match admission.check(&mut request).await {
            Ok(()) => next.run(request).await,
            Err(refusal) => refusal.into_response(),
        },
    };
    tracing::debug!("{method} {:?}: {}", uri.path(), response.status().as_u16());
    response.headers_mut().insert(SERVER, HeaderValue::from_static("penstock"));
    admission.cors.mark(origin, needs_key, response.headers_mut());
    response
}
