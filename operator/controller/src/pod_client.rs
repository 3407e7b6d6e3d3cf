//! Asks pods what the API server cannot tell, and gives servers their policies.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use axum::http::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use penstock_traffic::{Assignment, STATUS_WAIT};
use penstock_wire::status::PodStatus;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::render::ADMIN_PORT;
use crate::revision::PolicyFile;
use crate::world::{ProbeError, Progress};

const ASK_TIMEOUT: Duration = Duration::from_secs(3);
/// A server compiles each tenant's grammar before it answers.
const PUSH_TIMEOUT: Duration = Duration::from_secs(15);
/// A pod runs its owner's image, which may answer anything.
const MOST_BYTES: usize = 256 << 10;

pub async fn status(ip: IpAddr, key: &str) -> Result<PodStatus, ProbeError> {
    read(exchange(ip, "/admin/status", Some(key), None, ASK_TIMEOUT).await?)
}

/// A gateway holds this question until it has a request, or for a while.
pub async fn wait_for_a_request(ip: IpAddr, key: &str) {
    let _ = exchange(ip, "/admin/status?wait", Some(key), None, STATUS_WAIT + ASK_TIMEOUT).await;
}

pub async fn progress(ip: IpAddr) -> Result<Progress, ProbeError> {
    read(exchange(ip, "/progress", None, None, ASK_TIMEOUT).await?)
}

pub enum Pushed {
    Held,
    /// The server cannot run one of them, for this reason.
    Refused(String),
    /// It may still be loading its model.
    NotYet,
}

pub async fn push(
    ip: IpAddr,
    key: &str,
    active: Option<&PolicyFile>,
    candidate: Option<&PolicyFile>,
) -> Pushed {
    put(ip, key, "/admin/policies", json!({"active": active, "candidate": candidate})).await
}

pub async fn assign(ip: IpAddr, key: &str, assignment: &Assignment) -> Pushed {
    put(ip, key, "/admin/assignment", json!(assignment)).await
}

async fn put(ip: IpAddr, key: &str, path: &str, body: Value) -> Pushed {
    match exchange(ip, path, Some(key), Some(body), PUSH_TIMEOUT).await {
        Ok((StatusCode::OK, _)) => Pushed::Held,
        Ok((status @ (StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE), answer)) => {
            let cause = answer["error"]["message"].as_str();
            Pushed::Refused(cause.map_or_else(|| status.to_string(), Into::into))
        }
        _ => Pushed::NotYet,
    }
}

fn read<T: DeserializeOwned>((status, answer): (StatusCode, Value)) -> Result<T, ProbeError> {
    let unreachable = |what| ProbeError::Unreachable(format!("port {ADMIN_PORT} answers {what}"));
    match status {
        StatusCode::OK => {
            serde_json::from_value(answer).map_err(|_| unreachable("nonsense".into()))
        }
        StatusCode::UNAUTHORIZED => Err(ProbeError::Unauthorized),
        status => Err(unreachable(status.to_string())),
    }
}

/// One request on a connection of its own, since a pod's address may pass to another.
async fn exchange(
    ip: IpAddr,
    path: &str,
    key: Option<&str>,
    body: Option<Value>,
    timeout: Duration,
) -> Result<(StatusCode, Value), ProbeError> {
    let address = SocketAddr::new(ip, ADMIN_PORT);
    let method = if body.is_some() { Method::PUT } else { Method::GET };
    let mut request = Request::builder().method(method).uri(path).header(HOST, address.to_string());
    if let Some(key) = key {
        request = request.header(AUTHORIZATION, format!("Bearer {key}"));
    }
    let body = body.map_or_else(Body::empty, |body| body.to_string().into());
    let attempt = async {
        let request = request.header(CONTENT_TYPE, "application/json").body(body)?;
        let stream = TokioIo::new(TcpStream::connect(address).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        let answer = async move {
            let (head, body) = sender.send_request(request).await?.into_parts();
            let bytes = to_bytes(Body::new(body), MOST_BYTES).await?;
            anyhow::Ok((head.status, serde_json::from_slice(&bytes).unwrap_or_default()))
        };
        // The connection ends once the sender is dropped.
        tokio::join!(answer, connection).0
    };
    let why = match tokio::time::timeout(timeout, attempt).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(error)) => format!("port {ADMIN_PORT}: {error}"),
        Err(_) => format!("port {ADMIN_PORT} does not answer; a network policy may be in the way"),
    };
    Err(ProbeError::Unreachable(why))
}
