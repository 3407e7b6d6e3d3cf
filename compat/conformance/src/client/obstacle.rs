//! The line between a server's fault and its environment's.

use std::time::Duration;

use serde_json::Value;

use super::{API_KEY_VARIABLE, Answer, Client};
use crate::outcome::{CheckError, Outcome, excerpt, hide};

const LOOK_TIMEOUT: Duration = Duration::from_secs(5);

/// How CUDA, Metal and allocators say, in a 500, that something else holds the device.
const DEVICE_TROUBLE: [&str; 6] = [
    "out of memory",
    "out_of_memory",
    "failed to allocate",
    "insufficient memory",
    "busy or unavailable",
    "device or resource busy",
];

/// Gives back an answer that the server can be judged by. Any other is inconclusive.
pub(super) fn rule_out(
    client: &Client,
    request: &str,
    answer: Result<Answer, ureq::Error>,
) -> Outcome<Answer> {
    let answer =
        answer.map_err(|error| CheckError::Inconclusive(silence(client, request, &error)))?;
    let Some(cause) = cause(client, &answer) else { return Ok(answer) };
    let said = excerpt(hide(&answer.text, client.secret()), 200);
    Err(CheckError::Inconclusive(format!("{cause}: {request} got {} {said}", answer.status)))
}

fn cause(client: &Client, Answer { status, text, .. }: &Answer) -> Option<String> {
    let names_device = || DEVICE_TROUBLE.iter().any(|words| text.to_lowercase().contains(words));
    Some(match status {
        401 | 403 if client.key.is_none() => {
            format!("the server wants an API key; set {API_KEY_VARIABLE}")
        }
        403 if !client.headers.is_empty() => {
            format!(
                "only the gate key may name a tenant or policy, and {API_KEY_VARIABLE} is not it"
            )
        }
        401 | 403 => "the server refuses the API key".into(),
        429 => "the caller's quota is spent".into(),
        500 | 503 if names_device() => "the server's device is busy or out of memory".into(),
        502..=504 => "the server is loading, busy or out of reach".into(),
        _ => return None,
    })
}

fn silence(client: &Client, request: &str, error: &ureq::Error) -> String {
    match error {
        ureq::Error::Timeout(ureq::Timeout::Global) => {
            let seconds = client.timeout.as_secs();
            format!("{request} got no answer in {seconds} s; {}", look_around(client))
        }
        _ if error.to_string().contains("UnknownIssuer") => {
            format!("{request} got no answer: {error}; name its authority in SSL_CERT_FILE")
        }
        _ => format!("{request} got no answer: {error}"),
    }
}

/// What the routes that need no device say of a server that does not answer.
fn look_around(client: &Client) -> String {
    let look = |path| client.transfer(path, None, LOOK_TIMEOUT.min(client.timeout));
    let health = match look("/health") {
        Ok(answer) => format!("/health answers {}", answer.status),
        Err(_) => return "nor does /health answer".into(),
    };
    let slots = look("/slots").ok().and_then(|slots| serde_json::from_str(&slots.text).ok());
    let slots: Vec<Value> = slots.unwrap_or_default();
    match slots.iter().filter(|slot| slot["is_processing"] == true).count() {
        0 => health,
        busy => format!("{health}, and {busy} of {} slots are busy", slots.len()),
    }
}
