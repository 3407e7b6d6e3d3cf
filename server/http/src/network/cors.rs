//! Which web pages may call the server.

use axum::http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ORIGIN,
};
use axum::http::{HeaderMap, HeaderValue};
use axum::response::{IntoResponse, Response};
use penstock_process::{ForeignOrigin, Origins};
use penstock_wire::relay::ORIGIN_HEADER;

use super::error::NetworkError;

const ANY: &str = "*";

#[derive(Clone)]
pub struct Cors {
    origins: Origins,
    methods: HeaderValue,
    headers: HeaderValue,
    credentials: bool,
}

impl Default for Cors {
    fn default() -> Self {
        Self {
            origins: Origins::default(),
            methods: HeaderValue::from_static("GET, POST, DELETE, OPTIONS"),
            headers: HeaderValue::from_static(ANY),
            credentials: true,
        }
    }
}

impl Cors {
    pub fn set_origins(&mut self, list: &str) -> Result<(), NetworkError> {
        list.parse().map(|origins| self.origins = origins).map_err(NetworkError)
    }

    pub fn set_methods(&mut self, list: &str) -> Result<(), NetworkError> {
        header_value(list).map(|methods| self.methods = methods)
    }

    pub fn set_headers(&mut self, list: &str) -> Result<(), NetworkError> {
        header_value(list).map(|headers| self.headers = headers)
    }

    pub fn set_credentials(&mut self, allowed: bool) {
        self.credentials = allowed;
    }

    pub(crate) fn served_at(&self, host: &str) -> Self {
        Self { origins: self.origins.clone().served_at(host), ..self.clone() }
    }

    pub(crate) fn check(&self, request: &HeaderMap, needs_key: bool) -> Result<(), ForeignOrigin> {
        self.origins.check(request, needs_key)
    }

    pub(crate) fn preflight(&self, request: &HeaderMap, needs_key: bool) -> Response {
        let credentials = if self.credentials { "true" } else { "false" };
        let is_allowed = request.get(ORIGIN).is_some_and(|it| self.origins.allows(it, needs_key));
        let headers = [
            (ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static(credentials)),
            (ACCESS_CONTROL_ALLOW_METHODS, self.methods.clone()),
            (ACCESS_CONTROL_ALLOW_HEADERS, self.headers.clone()),
        ];
        (headers, is_allowed.then_some([(ORIGIN_HEADER, "allowed")]), ()).into_response()
    }

    /// Tells the browser whether a page from `origin` may read the response.
    pub(crate) fn mark(
        &self,
        origin: Option<HeaderValue>,
        needs_key: bool,
        response: &mut HeaderMap,
    ) {
        self.origins.mark(origin, needs_key, self.credentials, response);
    }
}

fn header_value(text: &str) -> Result<HeaderValue, NetworkError> {
    text.parse().map_err(|_| NetworkError(format!("{text:?} cannot be sent in a header")))
}
