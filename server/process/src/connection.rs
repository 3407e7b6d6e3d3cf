//! The life of one connection: idle, a head, a request and its answer, and idle again.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use axum::Router;
use axum::body::HttpBody;
use axum::http::{Request, Response};
use futures::future::BoxFuture;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::exchange::{Progress, READ_BUFFER_BYTES, RequestBody, ResponseBody, Transport};
use crate::head::{self, MAX_HEAD_BYTES};
use crate::listener::Socket;
use crate::table::{Claim, Entry};
use crate::timeouts::{StallTimer, Timeouts};

/// hyper's buffers and state, for a small request.
const HTTP_BYTES: usize = 16 << 10;
/// A header's place in the parsed map.
const HEADER_BYTES: usize = 128;
/// An idle session's state. While it is in use, its buffers take as much again each way.
const TLS_BYTES: usize = 16 << 10;
/// A client that has sent nothing for this long has stopped sending its refused request.
const LINGER_PAUSE: Duration = Duration::from_secs(2);

/// Turns a socket into one that speaks TLS.
pub type Handshake =
    Box<dyn Fn(Box<dyn Socket>) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> + Send + Sync>;

/// What a port's connections share.
pub(crate) struct Shared {
    pub router: TowerToHyperService<Router>,
    pub timeouts: Timeouts,
    pub tls: Option<Handshake>,
}

pub(crate) struct Connection {
    pub shared: Arc<Shared>,
    pub entry: Arc<Entry>,
    /// True once the port is closed. Holding it keeps the process waiting for this connection.
    pub draining: watch::Receiver<bool>,
}

/// A socket between requests, and what has come of the next.
type Idle = (Box<dyn Socket>, Vec<u8>);

impl Connection {
    pub async fn serve(mut self, mut socket: Box<dyn Socket>) -> io::Result<()> {
        let (timeouts, mut bytes) = (self.shared.timeouts, Vec::new());
        if let Some(handshake) = &self.shared.tls {
            self.entry.hold(TLS_BYTES).await;
            socket = tokio::select! {
                secured = timeout(timeouts.head, handshake(socket)) => secured??,
                () = begun(&mut self.draining) => return Ok(()),
            };
        }
        loop {
            let has_begun = tokio::select! {
                biased;
                began = timeout(timeouts.idle, head::begin(&mut socket, &mut bytes)) => {
                    began.unwrap_or(Ok(false))?
                }
                () = begun(&mut self.draining) => false,
            };
            if !has_begun {
                return timeout(LINGER_PAUSE, socket.shutdown()).await?;
            }
            timeout(timeouts.head, head::finish(&mut socket, &mut bytes, &self.entry)).await??;
            self.entry.hold(HTTP_BYTES + 2 * bytes.len()).await;
            // Boxed, so that an idle connection does not keep the room that a request takes.
            let Some(idle) = Box::pin(self.exchange(socket, bytes)).await? else { return Ok(()) };
            (socket, bytes) = idle;
            self.entry.release();
            if self.shared.tls.is_some() {
                self.entry.hold(TLS_BYTES).await;
            }
        }
    }

    /// Has hyper serve the request whose head is in `bytes`. Gives nothing if the connection ends.
    async fn exchange(
        &mut self,
        socket: Box<dyn Socket>,
        bytes: Vec<u8>,
    ) -> io::Result<Option<Idle>> {
        let (progress, timeouts) = (Progress::default(), self.shared.timeouts);
        let tls_bytes = if self.shared.tls.is_some() { 3 * TLS_BYTES } else { 0 };
        let claim =
            Claim { entry: self.entry.clone(), bytes: HTTP_BYTES + 2 * bytes.len() + tls_bytes };
        let service = service_fn(|request| answer(&self.shared, &progress, claim.clone(), request));
        let stall = StallTimer::new(timeouts.write);
        let transport =
            Transport { socket, unread: bytes.into(), progress: progress.clone(), stall };
        // Some clients look a header up in llama-server's case, as `Content-Type`.
        let mut http =
            (http1::Builder::new().max_buf_size(MAX_HEAD_BYTES).title_case_headers(true))
                .serve_connection(TokioIo::new(transport), service);

        let mut draining = pin!(Some(begun(&mut self.draining)));
        let ending = poll_fn(|context| {
            progress.wake_with(context.waker());
            loop {
                // A poll that begins with no body open also disposes of a body that was not read.
                let before = progress.answered().filter(|&requests| requests > 0);
                if let Poll::Ready(ending) = http.poll_without_shutdown(context) {
                    return Poll::Ready(Some(ending));
                }
                if draining.as_mut().as_pin_mut().is_some_and(|it| it.poll(context).is_ready()) {
                    draining.set(None);
                    Pin::new(&mut http).graceful_shutdown();
                    continue;
                }
                match progress.answered() {
                    None | Some(0) => return Poll::Pending,
                    answered if answered == before => return Poll::Ready(None),
                    Some(_) => {}
                }
            }
        });
        let ending = ending.await;
        let http1::Parts { io, read_buf, .. } = http.into_parts();
        let Transport { mut socket, unread, .. } = io.into_inner();
        let bytes = [read_buf, unread].concat();
        let Some(ending) = ending else { return Ok(Some((socket, bytes))) };
        drop(bytes);

        self.entry.release();
        self.entry.hold(HTTP_BYTES + tls_bytes).await;
        timeout(LINGER_PAUSE, socket.shutdown()).await??;
        if progress.has_unread_body() || ending.as_ref().is_err_and(hyper::Error::is_parse) {
            let _ = Box::pin(timeout(timeouts.body, discard(&mut socket))).await;
        }
        ending.map(|()| None).map_err(io::Error::other)
    }
}

fn answer(
    shared: &Arc<Shared>,
    progress: &Progress,
    mut claim: Claim,
    request: Request<Incoming>,
) -> BoxFuture<'static, Result<Response<ResponseBody>, Infallible>> {
    let (open, is_first) = progress.begin_request();
    let mut request = request.map(|body| RequestBody::new(body, progress, shared.timeouts.body));
    claim.bytes += HEADER_BYTES * request.headers().len();
    if request.size_hint().upper().is_none_or(|bytes| bytes > READ_BUFFER_BYTES as u64 / 4) {
        claim.bytes += 2 * READ_BUFFER_BYTES;
    }
    let (shared, progress) = (shared.clone(), progress.clone());
    Box::pin(async move {
        if !is_first {
            poll_fn(|_| progress.poll_room()).await;
            claim.entry.release();
            claim.entry.hold(claim.bytes).await;
        }
        request.extensions_mut().insert(claim);
        let response = shared.router.call(request).await?;
        Ok(response.map(|body| ResponseBody { body, open }))
    })
}

async fn begun(draining: &mut watch::Receiver<bool>) {
    let _ = draining.wait_for(|&is_draining| is_draining).await;
}

/// Closing with unread bytes resets the connection, and the client would lose its refusal.
async fn discard(socket: &mut Box<dyn Socket>) {
    let mut room = vec![0; READ_BUFFER_BYTES];
    while let Ok(Ok(1..)) = timeout(LINGER_PAUSE, socket.read(&mut room)).await {}
}
