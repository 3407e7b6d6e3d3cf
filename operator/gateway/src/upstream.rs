//! One server, and the connections to it.

use std::error::Error;
use std::io::{self, ErrorKind};

use anyhow::{Context, Result, ensure};
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{Response, StatusCode, Uri};
use hyper::body::Incoming;
use hyper_util::client::legacy;
use penstock_traffic::{Destination, stable_hash};

use crate::client::{Client, client};

/// What a connection to a server takes while it has a request: hyper's buffers, channels and tasks.
pub const CONNECTION_BYTES: usize = 24 << 10;
pub const BULK_CONNECTION_BYTES: usize = 4 * BULK_READ_BYTES;
/// The least that hyper allows.
const READ_BYTES: usize = 8 << 10;
const BULK_READ_BYTES: usize = 128 << 10;
/// Of an answer to a question of the gateway's own.
const MAX_ANSWER_BYTES: usize = 4 << 20;
/// `ENFILE` and `EMFILE`.
const OUT_OF_DESCRIPTORS: [i32; 2] = [23, 24];

pub struct Upstream {
    pub id: u64,
    pub url: String,
    pub revision: String,
    client: Client,
    bulk: Client,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The gateway could not open a connection, which says nothing of the server.
    Local,
    /// Its machine is there and its port is closed: it has ended, or is draining.
    Refused,
    Unreachable,
    /// The connection ended, and the server may have begun the request.
    Broke,
    /// It stopped working while it had the request.
    Failed,
}

pub fn get(path: &'static str) -> Request {
    let mut request = Request::new(Body::empty());
    *request.uri_mut() = Uri::from_static(path);
    request
}

impl Upstream {
    pub fn new(Destination { url, revision, .. }: &Destination) -> Result<Self> {
        let url = checked_url(url).with_context(|| format!("upstream {url:?}"))?;
        let id = stable_hash(format!("{url} {revision}").as_bytes());
        let (client, bulk) = (client(READ_BYTES), client(BULK_READ_BYTES));
        Ok(Self { id, url, revision: revision.clone(), client, bulk })
    }

    /// The request's URI is a path and a query.
    pub async fn send(&self, request: Request) -> Result<Response<Incoming>, Fault> {
        self.send_with(&self.client, request).await
    }

    /// For an answer of many megabytes that comes at once.
    pub async fn send_bulk(&self, request: Request) -> Result<Response<Incoming>, Fault> {
        self.send_with(&self.bulk, request).await
    }

    /// For the gateway's own questions.
    pub async fn ask(&self, request: Request) -> Result<(StatusCode, Bytes), Fault> {
        let (head, body) = self.send(request).await?.into_parts();
        let body = to_bytes(Body::new(body), MAX_ANSWER_BYTES).await;
        Ok((head.status, body.map_err(|_| Fault::Broke)?))
    }

    async fn send_with(
        &self,
        client: &Client,
        mut request: Request,
    ) -> Result<Response<Incoming>, Fault> {
        let uri = format!("{}{}", self.url, request.uri());
        *request.uri_mut() = uri.parse().map_err(|_| Fault::Local)?;
        client.request(request).await.map_err(|error| fault(&error))
    }
}

fn checked_url(text: &str) -> Result<String> {
    let uri: Uri = text.parse().context("it is not a URL")?;
    ensure!(uri.scheme_str() == Some("http"), "it must start with http://");
    let (host, authority) =
        (uri.host().unwrap_or_default(), uri.authority().map(Authority::as_str));
    ensure!(!host.is_empty(), "it has no host");
    ensure!(!text.contains(['?', '#', '@']), "it may have no user, query or fragment");
    ensure!(authority == Some(host) || uri.port_u16().is_some(), "its port is not one");
    Ok(uri.to_string().trim_end_matches('/').into())
}

fn fault(error: &legacy::Error) -> Fault {
    if !error.is_connect() {
        return Fault::Broke;
    }
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    let Some(cause) = causes.find_map(|cause| cause.downcast_ref::<io::Error>()) else {
        return Fault::Refused;
    };
    match cause.kind() {
        ErrorKind::TimedOut | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable => {
            Fault::Unreachable
        }
        ErrorKind::AddrNotAvailable | ErrorKind::OutOfMemory => Fault::Local,
        _ if cause.raw_os_error().is_some_and(|it| OUT_OF_DESCRIPTORS.contains(&it)) => {
            Fault::Local
        }
        _ => Fault::Refused,
    }
}
