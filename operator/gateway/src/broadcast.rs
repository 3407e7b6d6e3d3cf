//! Requests about a stream or a stored response. Any server may have it, so all are asked.

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures::future::join_all;
use futures::stream;
use hyper::body::Incoming;
use penstock_budget::{Reservation, Share};
use penstock_wire::routes::Operation;
use serde::Deserialize;

use crate::error::{JSON, Refusal};
use crate::gateway::Gateway;
use crate::lease::Lease;
use crate::message::Message;
use crate::reply::{Collected, collect, head_of, pass_on};

const NO_SERVER: &str = r#"{"success":false,"message":"no server is running"}"#;

type Answer = (Lease, Response<Incoming>);

pub struct Answers {
    pub answers: Vec<Answer>,
    /// Whether every server that was asked has answered.
    pub is_whole: bool,
}

#[derive(Deserialize)]
struct Controlled {
    success: bool,
}

/// It wakes nothing: a server that is not running has no recording.
pub async fn ask_all(
    gateway: &Gateway,
    message: Message,
    share: &Share,
) -> Result<Response, Refusal> {
    let mut connections = share.reservation();
    let Answers { mut answers, is_whole } =
        ask_each(gateway, &message, || message.request(), &mut connections).await?;
    answers.sort_by_key(|(_, answer)| (answer.status() == StatusCode::NOT_FOUND, answer.status()));

    let operation = message.operation;
    let is_found = answers.first().is_some_and(|(_, best)| best.status() != StatusCode::NOT_FOUND);
    if !is_whole
        && !is_found
        && matches!(operation, Some(Operation::GetResponse | Operation::DeleteResponse))
    {
        return Err(unanswered());
    }
    let is_merged = matches!(operation, Some(Operation::LookUpStreams | Operation::Control));
    let mut head = answers.first().map(|(_, best)| head_of(best));
    if let Some(head) = head.take_if(|best| !is_merged || best.status() != StatusCode::OK) {
        let (lease, best) = answers.swap_remove(0);
        return Ok(head.map(|_| pass_on(lease, best.into_body(), message.memory)));
    }
    if !is_merged {
        let is_cancel = operation == Some(Operation::CancelStream);
        return is_cancel.then(|| StatusCode::NO_CONTENT.into_response()).ok_or(Refusal::NotFound);
    }
    let bodies = bodies(answers, share).await?;
    let merged = if operation == Some(Operation::Control) { best(bodies) } else { join(&bodies) };
    let head = head.unwrap_or_else(|| [(CONTENT_TYPE, JSON)].into_response());
    Ok(head.map(|_| merged))
}

/// `connections` grows to hold all but the one that the message has reserved.
pub async fn ask_each(
    gateway: &Gateway,
    message: &Message,
    request: impl Fn() -> Request,
    connections: &mut Reservation,
) -> Result<Answers, Refusal> {
    let servers = gateway.pools.serving();
    let asked = servers.len();
    connections.try_grow(message.memory.bytes() * asked.saturating_sub(1))?;
    let answers = join_all(servers.into_iter().map(async |server| {
        let mut lease = Lease::on(server, message.probe_path());
        let answer = lease.send(request()).await.ok()?;
        Some((lease, answer))
    }));
    let answers: Vec<_> = answers.await.into_iter().flatten().collect();
    Ok(Answers { is_whole: answers.len() == asked, answers })
}

/// For when the server that failed may be the one that has what was asked for.
pub fn unanswered() -> Refusal {
    Refusal::Busy("A server that may have the stored response did not answer".into())
}

/// Of the answers that succeeded.
pub async fn bodies(answers: Vec<Answer>, share: &Share) -> Result<Vec<Bytes>, Refusal> {
    let mut bodies = Vec::new();
    for (mut lease, answer) in answers.into_iter().filter(|(_, it)| it.status() == StatusCode::OK) {
        match collect(&mut lease, &mut answer.into_body(), share).await {
            Ok(Collected::Whole(body)) => bodies.push(body),
            Ok(Collected::Begun(_)) => return Err(penstock_budget::Refusal::Busy.into()),
            Err(_) => {}
        }
    }
    Ok(bodies)
}

fn best(bodies: Vec<Bytes>) -> Body {
    let has_succeeded =
        |body: &Bytes| serde_json::from_slice(body).is_ok_and(|it: Controlled| it.success);
    bodies.into_iter().max_by_key(has_succeeded).unwrap_or(NO_SERVER.into()).into()
}

/// The items of JSON arrays, as one. Nothing is parsed or copied.
fn join(arrays: &[Bytes]) -> Body {
    let items = arrays.iter().filter_map(|array| {
        let items = array.trim_ascii().strip_prefix(b"[")?.strip_suffix(b"]")?.trim_ascii();
        (!items.is_empty()).then(|| array.slice_ref(items))
    });
    let between = items.flat_map(|items| [Bytes::from(","), items]).skip(1);
    let parts: Vec<_> = [Bytes::from("[")].into_iter().chain(between).chain(["]".into()]).collect();
    Body::from_stream(stream::iter(parts.into_iter().map(Ok::<_, axum::Error>)))
}
