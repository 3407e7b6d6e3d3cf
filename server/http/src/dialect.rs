//! Every generating route runs a [`Job`] the same way. They differ in how they word its answers.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Response};
use futures::{Stream, StreamExt, stream};
use penstock_budget::Tally;
use penstock_engine::RequestError;
use penstock_model::Tokenizer;
use penstock_wire::ErrorShape;
use penstock_wire::relay::Mark;
use penstock_wire::reply::{Completion, CompletionFrame};
use serde::Serialize;
use tokio::time::timeout;

use crate::answer::UpdateKind;
use crate::error::{self, ApiError};
use crate::job::Job;
use crate::relay::replay::{Replay, Step};
use crate::reply::Writer;
use crate::{memory, threads};

/// Events up to this long are written where they arrive, as that takes less than changing threads.
const IN_PLACE_BYTES: usize = 8 << 10;
/// Most estimates are too high, so no request waits for more than this before it writes.
const MAX_AWAITED_BYTES: usize = 16 << 20;

pub trait Dialect: Send + 'static {
    /// The response to a request that is not streamed. `results` are in order of index.
    fn whole(self, results: &mut [Completion], tally: &Tally) -> Result<Response, ApiError>;

    /// Writes the events that carry some text.
    fn progress(&mut self, frame: &CompletionFrame, events: &mut Events);

    /// Writes the events that end one answer. `last` says that no other is still running.
    fn finish(&mut self, result: &mut Completion, last: bool, events: &mut Events);

    /// The number of the next event, in an API that numbers them.
    fn sequence_number(&self) -> usize {
        0
    }
}

/// Server-sent events. With no writer they are dropped, as the client has them already.
pub struct Events<'a>(Option<Writer<'a>>);

impl Events<'_> {
    pub fn data(&mut self, value: &impl Serialize) {
        if let Some(writer) = &mut self.0 {
            writer.text("data: ");
            writer.json(value);
            writer.text("\n\n");
        }
    }

    pub fn named(&mut self, name: &str, value: &impl Serialize) {
        self.text(&format!("event: {name}\n"));
        self.data(value);
    }

    pub fn text(&mut self, text: &str) {
        self.0.iter_mut().for_each(|writer| writer.text(text));
    }
}

/// The future and the response own the job, so a client that leaves cancels it.
pub async fn respond(mut job: Job, dialect: impl Dialect) -> Result<Response, ApiError> {
    let context = job.context.clone();
    if job.common.options.stream && !context.relay.exports() {
        return Ok(streamed(job, dialect));
    }
    let (mut results, mut bytes) = (Vec::with_capacity(job.answers()), 0);
    while let Some(update) = job.next().await.transpose()? {
        if let UpdateKind::Done(result) = update.kind {
            bytes += update.json_bytes;
            results.push(*result);
        }
    }
    let (mut tally, transfer) = job.end();
    let caller = context.caller.clone();
    if let Some(mut transfer) = transfer.filter(|_| context.relay.exports()) {
        let seal = move || {
            transfer.join(tally.split_off(tally.charged()));
            Ok(context.relay.exported(transfer))
        };
        return caller.work_queues().run(threads::UNKNOWN_BYTES, seal).await;
    }
    memory::wait_for_room(&mut tally, bytes.min(MAX_AWAITED_BYTES)).await?;
    let write = move || {
        results.sort_unstable_by_key(|result| result.index);
        for result in
            results.iter_mut().filter(|result| !result.completion_probabilities.is_empty())
        {
            tally.make_room(context.tokenizer.encode_cost(result.stopping_word.len()))?;
            let hidden = tokens_of_stop(result, &context.tokenizer);
            result.completion_probabilities.hide_last(hidden);
        }
        let response = dialect.whole(&mut results, &tally);
        drop(results);
        response
    };
    caller.work_queues().run(bytes, write).await
}

/// How many of an answer's last tokens spell a stop that its text leaves out.
fn tokens_of_stop(result: &Completion, tokenizer: &Tokenizer) -> usize {
    let (word, last) = (&result.stopping_word, result.completion_probabilities.tokens.last());
    if result.content.ends_with(word) {
        0
    } else if last.is_some_and(|last| tokenizer.token_bytes(last.id) == word.as_bytes()) {
        1
    } else {
        tokenizer.encode(word, false, true).len()
    }
}

struct Streaming<D> {
    replay: Replay,
    dialect: D,
    running: usize,
    errors: ErrorShape,
    job: Job,
}

fn streamed<D: Dialect>(job: Job, dialect: D) -> Response {
    let (running, context) = (job.answers(), &job.context);
    let headers = [
        ("content-type", "text/event-stream"),
        ("cache-control", "no-cache"),
        ("x-accel-buffering", "no"),
    ];
    let headers = (headers, context.relay.header());
    let ping_interval = job.common.options.ping_interval.filter(|interval| !interval.is_zero());
    let (replay, errors) = (Replay::new(running, &context.relay), error::shape());
    let first = Some(Box::new(Streaming { replay, dialect, running, errors, job }));
    let chunks =
        stream::unfold(first, |state| async move { state?.next().await }).flat_map(stream::iter);
    let chunks = with_pings(chunks, ping_interval.unwrap_or(Duration::MAX));
    (headers, Body::from_stream(chunks.map(Ok::<_, Infallible>))).into_response()
}

type Written<D> = (Vec<Bytes>, Option<Box<Streaming<D>>>);

impl<D: Dialect> Streaming<D> {
    /// It is called only as the socket takes more, so a client that stops reading pauses the job.
    async fn next(mut self: Box<Self>) -> Option<Written<D>> {
        let step = match self.replay.next(&mut self.job).await? {
            Ok(step) => step,
            // A stream that just stops is resumed on a server that still works.
            Err(ApiError::Engine(RequestError::Stopped(_))) if self.replay.is_marked() => {
                return None;
            }
            Err(error) => return Some(self.fail(&error)),
        };
        let bytes = step.update.json_bytes;
        if let Err(refusal) =
            memory::wait_for_room(&mut self.job.tally, bytes.min(MAX_AWAITED_BYTES)).await
        {
            return Some(self.fail(&refusal.into()));
        }
        if bytes <= IN_PLACE_BYTES {
            return Some(self.write(step));
        }
        let caller = self.job.context.caller.clone();
        let written = caller.work_queues().run(bytes, move || Ok(self.write(step))).await;
        written.inspect_err(|error| tracing::error!("a stream broke off: {error}")).ok()
    }

    fn write(mut self: Box<Self>, Step { update, is_repeat, mark }: Step) -> Written<D> {
        let Self { dialect, running, job, .. } = &mut *self;
        let mut events = Events((!is_repeat).then(|| Writer::new(&job.tally)));
        match update.kind {
            UpdateKind::Progress(frame) => dialect.progress(&frame, &mut events),
            UpdateKind::Done(mut result) => {
                *running -= 1;
                dialect.finish(&mut result, *running == 0, &mut events);
            }
        }
        if let Some(mark) = mark.filter(|_| events.0.as_ref().is_some_and(|it| !it.is_empty())) {
            events.text(&comment(if *running == 0 { Mark::End } else { mark }));
        }
        let chunks = events.0.map_or(Ok(Vec::new()), Writer::finish);
        job.tally.release(update.held_bytes);
        if update.json_bytes > IN_PLACE_BYTES {
            job.tally.trim();
        }
        match chunks {
            Ok(chunks) => (chunks, Some(self)),
            Err(refusal) => self.fail(&refusal.into()),
        }
    }

    fn fail(&mut self, error: &ApiError) -> Written<D> {
        let mark = if self.replay.is_marked() { comment(Mark::Failed) } else { String::new() };
        let event = self.errors.event(&error.report(), self.dialect.sequence_number());
        (vec![(event + &mark).into()], None)
    }
}

fn comment(mark: Mark) -> String {
    format!(": {mark}\n\n")
}

/// The chunks of one event are all ready at once, so a ping never comes between them.
fn with_pings(
    chunks: impl Stream<Item = Bytes> + Send + 'static,
    interval: Duration,
) -> impl Stream<Item = Bytes> {
    stream::unfold(chunks.boxed(), move |mut chunks| async move {
        let ping = |_| Some(Bytes::from_static(b":\n\n"));
        Some((timeout(interval, chunks.next()).await.unwrap_or_else(ping)?, chunks))
    })
}
