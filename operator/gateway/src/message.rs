//! A client's request, kept so that it can be sent more than once.

use std::sync::Arc;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::uri::PathAndQuery;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};
use futures::StreamExt;
use penstock_budget::{Reservation, Share};
use penstock_process::Buffer;
use penstock_traffic::{Digest, Outline, Prefix};
use penstock_wire::relay::HEADER_PREFIX;
use penstock_wire::routes::{self, Operation, WorkKind};
use penstock_wire::{ErrorShape, MAX_BODY_BYTES};
use ring::digest::{Context, SHA256};

use crate::caller::Account;
use crate::error::Refusal;
use crate::parsing;
use crate::upstream::CONNECTION_BYTES;

const MAX_TARGET_BYTES: usize = 32 << 10;
const SMALL_BODY_BYTES: usize = 256 << 10;
/// They describe one connection or one framing, and not the message.
const NOT_FORWARDED: [&str; 11] = [
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub struct Message {
    pub method: Method,
    pub target: Uri,
    /// Absent for a path that only the server knows, such as a static file's.
    pub operation: Option<Operation>,
    headers: Vec<(HeaderName, HeaderValue)>,
    pub body: Bytes,
    /// For the head, and for a connection to a server.
    pub memory: Reservation,
}

/// All that the gateway reads of a body.
pub struct Summary {
    pub outline: Outline,
    pub digest: Digest,
}

impl Message {
    /// Everything is copied, since a slice would keep a whole read buffer for each open stream.
    pub async fn read(request: Request, share: &Share) -> Result<Self, Refusal> {
        let (head, body) = request.into_parts();
        let target = head.uri.path_and_query().map_or("", PathAndQuery::as_str);
        if target.len() > MAX_TARGET_BYTES {
            return Err(Refusal::Invalid("The request's path and query are over 32 KiB".into()));
        }
        let sizes = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 64);
        let (mut memory, head_bytes) = (share.reservation(), target.len() + sizes.sum::<usize>());
        // The head is kept here, and again by hyper in a buffer that doubles.
        memory.try_grow_leaving(CONNECTION_BYTES + 3 * head_bytes, spare(memory.limit(), 0))?;
        let target: Option<Uri> = target.parse().ok().filter(|_| target.starts_with('/'));
        let target = target.ok_or(Refusal::NotFound)?;
        let (method, headers) = (head.method, forwarded(&head.headers).collect());
        let operation = Operation::find(method.as_str(), target.path());
        let body = read_body(body, share).await?;
        Ok(Self { method, target, operation, headers, body, memory })
    }

    pub async fn summarize(&mut self, account: &Arc<Account>) -> Result<Summary, Refusal> {
        let (mut digest, body, generates) =
            (Context::new(&SHA256), self.body.clone(), self.generates());
        digest.update(format!("{} {} {}\n", account.name, self.method, self.target).as_bytes());
        let (caller, length) = (account.clone(), body.len());
        let summarize = move || {
            digest.update(&body);
            let outline = if generates {
                Outline::read(&caller.name, &body)
            } else {
                Outline { prefix: Prefix::arbitrary(fastrand::u64(..)), is_streamed: false }
            };
            let digest = digest.finish().as_ref().try_into().expect("SHA-256 has 32 bytes");
            Summary { outline, digest }
        };
        let cost = if generates { Outline::cost(length) } else { 0 };
        let summary = parsing::run(account, length, cost, summarize).await?;
        self.memory.try_grow(summary.outline.prefix.heap_bytes())?;
        Ok(summary)
    }

    pub fn work(&self) -> Option<WorkKind> {
        self.operation?.work()
    }

    pub fn generates(&self) -> bool {
        self.work() == Some(WorkKind::Generate)
    }

    pub fn error_shape(&self) -> ErrorShape {
        ErrorShape::of(self.target.path(), |wanted| {
            self.headers.iter().any(|(name, _)| name == wanted)
        })
    }

    /// Clients count the bytes of a recording, so it can have no marks.
    pub fn is_recorded(&self) -> bool {
        self.headers.iter().any(|(name, id)| name == "x-conversation-id" && !id.is_empty())
    }

    /// Where to ask whether a server that does not answer this request answers any.
    pub fn probe_path(&self) -> &'static str {
        let own = routes::paths().find(|path| *path == self.target.path());
        own.filter(|_| self.work().is_some()).unwrap_or("/completion")
    }

    pub fn request(&self) -> Request {
        let mut request = Request::new(Body::from(self.body.clone()));
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.target.clone();
        *request.headers_mut() = self.headers.iter().cloned().collect();
        request
    }
}

/// What a new request must leave of its caller's share: room for the answers in progress, and after
/// a large body, for small requests too.
fn spare(share: usize, body_bytes: usize) -> usize {
    if body_bytes > SMALL_BODY_BYTES { share / 6 } else { share / 12 }
}

async fn read_body(body: Body, share: &Share) -> Result<Bytes, Refusal> {
    let (mut buffer, mut more) = (Buffer::new(share), body.size_hint().lower() as usize);
    let (mut chunks, mut chunk) = (body.into_data_stream(), Bytes::new());
    loop {
        let length = buffer.len().saturating_add(more);
        if length > MAX_BODY_BYTES {
            return Err(Refusal::BodyTooLarge);
        }
        let left = spare(buffer.limit(), length);
        buffer.reserve(more, left)?;
        buffer.push(&std::mem::take(&mut chunk), left)?;
        let Some(next) = chunks.next().await else { return Ok(buffer.freeze()) };
        chunk = next.map_err(|cause| Refusal::broken_body(&cause))?;
        more = chunk.len();
    }
}

/// The headers that cross the gateway, either way.
pub fn forwarded(headers: &HeaderMap) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
    let crosses = |name: &str| !NOT_FORWARDED.contains(&name) && !name.starts_with(HEADER_PREFIX);
    let kept = headers.iter().filter(move |(name, _)| crosses(name.as_str()));
    kept.filter_map(|(name, value)| {
        Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?))
    })
}
