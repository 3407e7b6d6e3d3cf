//! One stream to a client, from as many servers as it takes.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Response, StatusCode};
use futures::stream::unfold;
use hyper::body::Incoming;
use penstock_budget::Reservation;
use penstock_process::Buffer;
use penstock_wire::ErrorBody;
use penstock_wire::relay::{FINGERPRINT_HEADER, Mark, Resume};
use tokio::time::timeout;
use tracing::warn;

use crate::error::Refusal;
use crate::events::Events;
use crate::exchange::{Exchange, Opened};
use crate::health;
use crate::lease::Lease;
use crate::upstream::Fault;

/// An ordinary event fits in what the request reserved, so that its stream never waits for memory.
const PREPAID_BYTES: usize = 4 << 10;
const MEMORY_WAIT: Duration = Duration::from_mins(2);
/// A server sends the first group of events before it has done much of the work.
const ADVANCES_UNDER_WAY: u64 = 2;

struct Relay {
    exchange: Exchange,
    /// Absent once the stream has ended.
    source: Option<(Lease, Incoming)>,
    fingerprint: Option<String>,
    events: Events,
    /// For the events that are not yet whole.
    memory: Reservation,
}

pub fn is_stream<T>(response: &Response<T>) -> bool {
    let kind = response.headers().get(CONTENT_TYPE);
    response.status() == StatusCode::OK
        && kind.is_some_and(|kind| {
            kind.as_bytes().to_ascii_lowercase().starts_with(b"text/event-stream")
        })
}

pub fn relay(mut exchange: Exchange, opened: Opened) -> Body {
    exchange.note_stream();
    let (memory, events) = (exchange.account.share.reservation(), Events::default());
    let mut relay = Box::new(Relay { exchange, source: None, fingerprint: None, events, memory });
    relay.connect(opened);
    Body::from_stream(unfold(relay, |mut relay| async {
        let next = relay.next().await.unwrap_or_else(|refusal| Some(relay.give_up(&refusal)));
        Some((Ok::<_, Infallible>(next?), relay))
    }))
}

impl Relay {
    fn connect(&mut self, Opened { lease, response }: Opened) {
        let fingerprint = response.headers().get(FINGERPRINT_HEADER);
        self.fingerprint = fingerprint.and_then(|value| value.to_str().ok()).map(String::from);
        self.events.connect(self.fingerprint.is_some());
        self.source = Some((lease, response.into_body()));
    }

    /// The rare steps are boxed, since every open stream would otherwise carry room for them.
    async fn next(&mut self) -> Result<Option<Bytes>, Refusal> {
        while let Some((lease, body)) = &mut self.source {
            let fault = if self.events.last_mark == Some(Mark::Failed) {
                lease.has_failed = true;
                if !Box::pin(health::has_stopped(&lease.server)).await {
                    return Ok(Some(self.finish()));
                }
                Fault::Failed
            } else {
                match lease.read(body).await {
                    Ok(Some(chunk)) => {
                        let cost = self.events.cost(chunk.len()).saturating_sub(PREPAID_BYTES);
                        if cost > self.memory.bytes() {
                            Box::pin(self.reserve(cost)).await?;
                        }
                        match self.push(&chunk) {
                            ready if ready.is_empty() => continue,
                            ready => return Ok(Some(ready)),
                        }
                    }
                    Ok(None) if !self.events.is_marked() => return Ok(Some(self.finish())),
                    _ if self.events.last_mark == Some(Mark::End) => {
                        self.exchange.note_progress();
                        break;
                    }
                    ending => ending.err().unwrap_or(Fault::Broke),
                }
            };
            Box::pin(self.recover(fault)).await?;
        }
        Ok(None)
    }

    async fn reserve(&mut self, cost: usize) -> Result<(), penstock_budget::Refusal> {
        let more = cost - self.memory.bytes();
        if self.memory.try_grow(more).is_ok() {
            return Ok(());
        }
        let grown = timeout(MEMORY_WAIT, self.memory.grow(more)).await;
        grown.unwrap_or(Err(penstock_budget::Refusal::Busy))
    }

    fn push(&mut self, chunk: &[u8]) -> Bytes {
        let before = self.events.advances;
        let (ready, has_news) = self.events.push(chunk);
        if let Some((lease, _)) = self.source.as_mut().filter(|_| has_news) {
            lease.note_answer();
        }
        if self.events.advances > before
            && self.events.advances >= ADVANCES_UNDER_WAY
            && self.exchange.note_progress()
            && let Some((lease, _)) = &self.source
        {
            lease.note_start();
        }
        self.deliver(ready)
    }

    /// The memory that the stream no longer needs goes with the bytes, until they are written.
    fn deliver(&mut self, bytes: Vec<u8>) -> Bytes {
        let kept = self.events.cost(0).saturating_sub(PREPAID_BYTES);
        match self.memory.bytes().saturating_sub(kept) {
            0 => bytes.into(),
            freed => Buffer::of(bytes, self.memory.split_off(freed)).freeze(),
        }
    }

    /// For a stream that its server has ended.
    fn finish(&mut self) -> Bytes {
        self.source = None;
        self.exchange.note_progress();
        let rest = self.events.rest();
        self.deliver(rest)
    }

    fn give_up(&mut self, refusal: &Refusal) -> Bytes {
        self.source = None;
        warn!("a stream is lost: {refusal}");
        self.exchange.gateway.metrics.lost_streams.inc();
        self.exchange.message.error_shape().event(&refusal.detail(), self.events.sent).into()
    }

    async fn recover(&mut self, fault: Fault) -> Result<(), Refusal> {
        let Some((mut lost, _)) = self.source.take() else { return Ok(()) };
        let exchange = &mut self.exchange;
        exchange.lose(&mut lost, fault)?;
        if self.events.has_begun {
            let (Some(pin), Some(fingerprint)) = (&mut exchange.pin, &self.fingerprint) else {
                return Err(Refusal::NotResumable("it is not one that can be replayed".into()));
            };
            let (fingerprint, delivered) = (fingerprint.clone(), self.events.delivered.clone());
            pin.resume = Some(Resume { fingerprint, delivered });
            exchange.revision = Some(lost.server.revision.clone());
        }
        drop(lost);

        let mut opened = exchange.open().await?;
        if !is_stream(&opened.response) {
            let status = opened.response.status();
            let body = opened.lease.read(opened.response.body_mut()).await.ok().flatten();
            let error = serde_json::from_slice::<ErrorBody>(&body.unwrap_or_default());
            let cause = error.map_or(status.to_string(), |body| body.error.message);
            return Err(Refusal::NotResumable(cause));
        }
        let expected = self.fingerprint.take();
        self.connect(opened);
        let metrics = &self.exchange.gateway.metrics;
        if !self.events.has_begun {
            metrics.retries.inc();
        } else if self.fingerprint == expected {
            metrics.resumes.inc();
        } else {
            return Err(Refusal::NotResumable("the next server cannot replay it".into()));
        }
        Ok(())
    }
}
