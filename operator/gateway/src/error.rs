//! The errors that the gateway makes itself, in the shapes that the server uses.

use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER};
use axum::response::{IntoResponse, Response};
use penstock_policy::OverQuota;
use penstock_process::{ClaimError, ForeignOrigin};
use penstock_wire::{ErrorDetail, ErrorShape, MAX_BODY_BYTES};

pub const JSON: &str = "application/json; charset=utf-8";

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Invalid(String),
    #[error("The request body is larger than {} MiB", MAX_BODY_BYTES >> 20)]
    BodyTooLarge,
    #[error(transparent)]
    Memory(#[from] penstock_budget::Refusal),
    #[error("{0}")]
    Busy(String),
    #[error(transparent)]
    Origin(#[from] ForeignOrigin),
    #[error("Invalid API Key")]
    Unauthorized,
    #[error("The header {0} is for the gateway's own use")]
    InternalHeader(String),
    #[error("Tenant {0}: {1}")]
    OverQuota(String, OverQuota),
    #[error("File Not Found")]
    NotFound,
    #[error("The gateway has not been told its servers yet")]
    Unassigned,
    #[error("No server is ready, and the gateway holds as many requests as it may")]
    HoldFull,
    #[error("No server became ready in {0} s")]
    HeldTooLong(u64),
    #[error("Two servers broke while they had this request, so it is refused for some minutes")]
    BreaksServers,
    #[error("The server was lost, and the stream cannot go on exactly: {0}")]
    NotResumable(String),
}

impl From<ClaimError> for Refusal {
    fn from(error: ClaimError) -> Self {
        match error {
            ClaimError::Full(_) => Self::Busy(error.to_string()),
            ClaimError::Memory(cause) => cause.into(),
        }
    }
}

impl Refusal {
    pub fn broken_body(cause: &axum::Error) -> Self {
        Self::Invalid(format!("The request body broke off: {cause}"))
    }

    fn status_and_type(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Invalid(_) => (StatusCode::BAD_REQUEST, "invalid_request_error"),
            Self::BodyTooLarge | Self::Memory(penstock_budget::Refusal::TooLarge { .. }) => {
                (StatusCode::PAYLOAD_TOO_LARGE, "invalid_request_error")
            }
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, "authentication_error"),
            Self::InternalHeader(_) | Self::Origin(_) => {
                (StatusCode::FORBIDDEN, "permission_error")
            }
            Self::OverQuota(..) | Self::Memory(penstock_budget::Refusal::Busy) => {
                (StatusCode::TOO_MANY_REQUESTS, "rate_limit_error")
            }
            Self::NotFound => (StatusCode::NOT_FOUND, "not_found_error"),
            Self::Busy(_) | Self::Unassigned | Self::HoldFull | Self::HeldTooLong(_) => {
                (StatusCode::SERVICE_UNAVAILABLE, "unavailable_error")
            }
            Self::BreaksServers | Self::NotResumable(_) => {
                (StatusCode::BAD_GATEWAY, "server_error")
            }
        }
    }

    pub fn detail(&self) -> ErrorDetail {
        let (status, kind) = self.status_and_type();
        ErrorDetail::new(status.as_u16(), kind, self.to_string())
    }

    pub fn respond(&self, shape: ErrorShape) -> Response {
        let headers = [(CONTENT_TYPE, JSON)];
        let retry = self.retry_after().map(|seconds| [(RETRY_AFTER, seconds)]);
        let body = shape.body(&self.detail()).to_string();
        (self.status_and_type().0, headers, retry, body).into_response()
    }

    fn retry_after(&self) -> Option<u64> {
        match self {
            Self::OverQuota(_, over) => Some(over.retry_after()),
            Self::Memory(penstock_budget::Refusal::Busy) => Some(1),
            _ => (self.status_and_type().0 == StatusCode::SERVICE_UNAVAILABLE).then_some(1),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        self.respond(ErrorShape::default())
    }
}
