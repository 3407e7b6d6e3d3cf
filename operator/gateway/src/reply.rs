//! A server's answer, on its way to the client.

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use axum::response::Response;
use futures::stream::{self, StreamExt};
use hyper::body::Incoming;
use penstock_budget::Share;
use penstock_process::Buffer;

use crate::error::Refusal;
use crate::exchange::{Exchange, Opened};
use crate::lease::Lease;
use crate::message::forwarded;
use crate::stream::{is_stream, relay};
use crate::upstream::Fault;

/// Tells the client the seed that stood in for a random one.
const SEED_HEADER: &str = "x-penstock-seed";

/// What could be read of an answer.
pub enum Collected {
    Whole(Bytes),
    /// Its caller has no room for the rest.
    Begun([Bytes; 2]),
}

/// An answer that is not a stream is read whole, so that one which breaks off can be asked again.
/// Where there is no room for that, it is passed on as the client reads it.
pub async fn answer(mut exchange: Exchange) -> Result<Response, Refusal> {
    loop {
        let opened = exchange.open().await?;
        let mut response = head_of(&opened.response);
        if let Some(pin) = &exchange.pin {
            response.headers_mut().insert(SEED_HEADER, pin.seed.into());
        }
        if is_stream(&opened.response) {
            return Ok(response.map(|_| relay(exchange, opened)));
        }
        let Opened { mut lease, response: answer } = opened;
        let mut body = answer.into_body();
        let collected = collect(&mut lease, &mut body, &exchange.account.share).await;
        // A server that only turned it away has not shown it to be harmless.
        let was_run = !matches!(
            response.status(),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS
        );
        if collected.is_ok() && was_run {
            exchange.note_progress();
        }
        match collected {
            Ok(Collected::Whole(whole)) => return Ok(response.map(|_| whole.into())),
            Ok(Collected::Begun(begun)) => {
                let rest = pass_on(lease, body, exchange).into_data_stream();
                let body = Body::from_stream(stream::iter(begun).map(Ok).chain(rest));
                return Ok(response.map(|_| body));
            }
            Err(fault) => exchange.lose(&mut lease, fault)?,
        }
        exchange.gateway.metrics.retries.inc();
    }
}

pub fn head_of(answer: &Response<Incoming>) -> Response {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = answer.status();
    response.headers_mut().extend(forwarded(answer.headers()));
    response
}

/// It takes no more than half of the caller's share, so that unread answers keep no request out.
pub async fn collect(
    lease: &mut Lease,
    body: &mut Incoming,
    share: &Share,
) -> Result<Collected, Fault> {
    let mut buffer = Buffer::new(share);
    let half = buffer.limit() / 2;
    if buffer.reserve(body.size_hint().lower().min(u32::MAX.into()) as usize, half).is_err() {
        return Ok(Collected::Begun(Default::default()));
    }
    loop {
        let chunk = lease.read(body).await?;
        lease.note_answer();
        let Some(chunk) = chunk else { return Ok(Collected::Whole(buffer.freeze())) };
        if buffer.push(&chunk, half).is_err() {
            return Ok(Collected::Begun([buffer.freeze(), chunk]));
        }
    }
}

/// `held` lasts as long as the answer does.
pub fn pass_on(lease: Lease, body: Incoming, held: impl Send + 'static) -> Body {
    let source = Box::new((lease, body, held));
    Body::from_stream(stream::try_unfold(source, |mut source| async {
        let (lease, body, _) = &mut *source;
        let chunk = lease.read(body).await.map_err(|_| "the server's answer broke off")?;
        lease.note_answer();
        Ok::<_, &str>(chunk.map(|chunk| (chunk, source)))
    }))
}
