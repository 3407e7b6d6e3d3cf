//! Every way that a request can fail, and the one place where that becomes HTTP.

use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use penstock_budget::Refusal;
use penstock_chat::TurnError;
use penstock_engine::{RequestError, SamplingError};
use penstock_model::TemplateError;
use penstock_policy::PolicyError;
use penstock_wire::{ErrorDetail, ErrorShape, FieldError, MAX_BODY_BYTES, OVERFLOW, ReadError};

use crate::json::json_response;

/// A message may quote the request, and its reply is not reserved for.
const MAX_MESSAGE_BYTES: usize = 2048;

tokio::task_local! {
    /// That of the request being answered. Any layer or extractor may fail, and none need know it.
    pub static SHAPE: ErrorShape;
}

/// The admin port sets none.
pub fn shape() -> ErrorShape {
    SHAPE.try_get().unwrap_or_default()
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Field(#[from] FieldError),
    #[error(transparent)]
    Settings(#[from] PolicyError),
    #[error(transparent)]
    Template(#[from] TemplateError),
    #[error(transparent)]
    Engine(RequestError),
    #[error(transparent)]
    Memory(#[from] Refusal),
    #[error("The request body is larger than {} MiB", MAX_BODY_BYTES >> 20)]
    BodyTooLarge,
    #[error("Invalid API Key")]
    Unauthorized,
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Conflict(String),
    #[error("Too many requests: {cause}")]
    TooManyRequests { cause: String, retry_after: u64 },
    #[error("File Not Found")]
    NotFound,
    /// A route is there, and what it was asked for is not.
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    NotSupported(String),
    #[error("Loading model")]
    Loading,
    #[error("{0}")]
    Busy(String),
    #[error("{0}")]
    Internal(String),
}

impl ApiError {
    fn status_and_type(&self) -> (StatusCode, &'static str) {
        use RequestError::{
            BadEmbedding, CannotGenerate, ContextExceeded, DrawPanicked, EncodingFailed, Sampling,
            SlotBusy, Stopped,
        };
        use SamplingError::{BadLogit, NeedsLogits, Thread, TooFewLogits};
        match self {
            Self::Engine(error) if error.refusal() == Some(penstock_budget::Refusal::Busy) => {
                (StatusCode::TOO_MANY_REQUESTS, "rate_limit_error")
            }
            Self::Engine(ContextExceeded { .. }) => (StatusCode::BAD_REQUEST, OVERFLOW),
            Self::Loading | Self::Busy(_) | Self::Engine(SlotBusy(_) | Sampling(Thread(_))) => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable_error")
            }
            Self::Internal(_)
            | Self::Engine(
                BadEmbedding
                | DrawPanicked
                | EncodingFailed { .. }
                | Stopped(_)
                | Sampling(BadLogit { .. } | TooFewLogits { .. } | NeedsLogits),
            ) => (StatusCode::INTERNAL_SERVER_ERROR, "server_error"),
            Self::NotSupported(_) | Self::Engine(CannotGenerate) => {
                (StatusCode::NOT_IMPLEMENTED, "not_supported_error")
            }
            Self::Forbidden(_) | Self::Settings(PolicyError::AdapterForbidden(_)) => {
                (StatusCode::FORBIDDEN, "permission_error")
            }
            Self::Invalid(_)
            | Self::Field(_)
            | Self::Settings(_)
            | Self::Template(_)
            | Self::Memory(Refusal::TooLarge { .. })
            | Self::Engine(_) => (StatusCode::BAD_REQUEST, "invalid_request_error"),
            Self::BodyTooLarge => (StatusCode::PAYLOAD_TOO_LARGE, "invalid_request_error"),
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, "authentication_error"),
            Self::Conflict(_) => (StatusCode::CONFLICT, "invalid_request_error"),
            Self::TooManyRequests { .. } | Self::Memory(Refusal::Busy) => {
                (StatusCode::TOO_MANY_REQUESTS, "rate_limit_error")
            }
            Self::NotFound | Self::Missing(_) => (StatusCode::NOT_FOUND, "not_found_error"),
        }
    }

    /// What the client is told. A fault of the server's own is logged as well.
    pub fn report(&self) -> ErrorDetail {
        let ((status, kind), mut message) = (self.status_and_type(), self.to_string());
        if message.len() > MAX_MESSAGE_BYTES {
            message = format!("{}...", &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]);
        }
        if status == StatusCode::INTERNAL_SERVER_ERROR {
            tracing::error!("a request failed: {message:?}");
        }
        let (n_prompt_tokens, n_ctx) = match *self {
            Self::Engine(RequestError::ContextExceeded { prompt_tokens, context_size }) => {
                (Some(prompt_tokens), Some(context_size))
            }
            _ => (None, None),
        };
        ErrorDetail { n_prompt_tokens, n_ctx, ..ErrorDetail::new(status.as_u16(), kind, message) }
    }
}

impl From<TurnError> for ApiError {
    fn from(error: TurnError) -> Self {
        match error {
            TurnError::Template(cause) => cause.into(),
            TurnError::Field(cause) => cause.into(),
            TurnError::Memory(cause) => cause.into(),
        }
    }
}

impl From<RequestError> for ApiError {
    fn from(error: RequestError) -> Self {
        error.refusal().map_or(Self::Engine(error), Self::Memory)
    }
}

impl From<ReadError> for ApiError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Field(cause) => cause.into(),
            ReadError::Memory(cause) => cause.into(),
            ReadError::Syntax(_) | ReadError::Body(_) => Self::Invalid(error.to_string()),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = json_response(&shape().body(&self.report()));
        *response.status_mut() = self.status_and_type().0;
        let retry_after = match self {
            Self::TooManyRequests { retry_after, .. } => Some(retry_after),
            Self::Memory(Refusal::Busy) => Some(1),
            _ => None,
        };
        response.headers_mut().extend(retry_after.map(|seconds| (RETRY_AFTER, seconds.into())));
        response
    }
}
