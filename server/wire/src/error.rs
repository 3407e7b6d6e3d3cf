//! An error, in the words of each API. The server and the gateway both write theirs here.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::routes::Operation;

/// llama-server's type for a prompt that does not fit the context.
pub const OVERFLOW: &str = "exceed_context_size_error";

/// What is read of the body of an error response.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ErrorBody {
    pub error: ErrorDetail,
}

/// An error in llama-server's words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErrorDetail {
    /// The HTTP status. Some clients are sent a word in its place.
    #[serde(skip_deserializing)]
    pub code: u16,
    pub message: String,
    #[serde(rename = "type")]
    pub kind: String,
    /// Set, with `n_ctx`, when the prompt does not fit the context.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub n_prompt_tokens: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub n_ctx: Option<usize>,
}

/// How one request's client reads errors. The default is llama-server's way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ErrorShape {
    api: Api,
    /// To llama-server's clients `code` is a number, and to `OpenAI`'s SDKs a string. They share
    /// their routes, so only a header tells them apart.
    is_for_sdk: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Api {
    #[default]
    Other,
    Responses,
    Anthropic,
}

impl ErrorShape {
    /// `path` has no prefix, and need not be a route's.
    pub fn of(path: &str, has_header: impl Fn(&str) -> bool) -> Self {
        let is_under = |parent| {
            path.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let runs_the_model = || Operation::find("POST", path).and_then(Operation::work).is_some();
        let api = if is_under("/v1/responses") || is_under("/responses") {
            Api::Responses
        } else if is_under("/v1/messages") || has_header("anthropic-version") && !runs_the_model() {
            Api::Anthropic
        } else {
            Api::Other
        };
        Self { api, is_for_sdk: has_header("x-stainless-lang") }
    }

    /// The body of a response.
    pub fn body(self, error: &ErrorDetail) -> Value {
        let mut detail = json!(error);
        if self.api == Api::Anthropic {
            detail["type"] = error.anthropic_type().into();
            return json!({"type": "error", "error": detail});
        }
        // Codex is no SDK, and knows by this code alone that it must compact its history.
        if self.is_for_sdk || self.api == Api::Responses && error.kind == OVERFLOW {
            (detail["code"], detail["param"]) = (error.openai_code().into(), Value::Null);
        }
        json!({"error": detail})
    }

    /// The last event of a stream that fails after `sent` others.
    pub fn event(self, error: &ErrorDetail, sent: usize) -> String {
        let mut body = self.body(error);
        let (message, detail) = (&error.message, body["error"].take());
        let event = match self.api {
            Api::Other => return format!("data: {}\n\n", json!({"error": detail})),
            Api::Anthropic => json!({"type": "error", "message": message, "error": detail}),
            Api::Responses => json!({
                "type": "error", "code": error.openai_code(), "message": message, "param": null,
                "error": detail, "sequence_number": sent,
            }),
        };
        format!("event: error\ndata: {event}\n\n")
    }
}

impl ErrorDetail {
    pub fn new(code: u16, kind: &str, message: String) -> Self {
        Self { code, message, kind: kind.into(), n_prompt_tokens: None, n_ctx: None }
    }

    fn openai_code(&self) -> Option<&'static str> {
        match self.code {
            _ if self.kind == OVERFLOW => Some("context_length_exceeded"),
            401 => Some("invalid_api_key"),
            429 => Some("rate_limit_exceeded"),
            500 | 502.. => Some("server_error"),
            _ => None,
        }
    }

    fn anthropic_type(&self) -> &'static str {
        match self.code {
            401 => "authentication_error",
            403 => "permission_error",
            404 => "not_found_error",
            429 => "rate_limit_error",
            503 => "overloaded_error",
            500 | 502.. => "api_error",
            _ => "invalid_request_error",
        }
    }
}
