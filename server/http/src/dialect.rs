//! Every generating route runs a [`Job`] the same way. They differ in how they word its answers.

use std::convert::Infallible;
use std::future::ready;

use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use futures::{StreamExt, TryStreamExt, stream};
use penstock_engine::RequestError;
use penstock_wire::relay::Mark;
use penstock_wire::{Completion, CompletionFrame, ErrorBody};

use crate::answer::Update;
use crate::error::ApiError;
use crate::job::Job;
use crate::json::to_json;
use crate::relay::replay::{Replay, Step};
use crate::threads::blocking;

pub trait Dialect: Send + 'static {
    /// The response to a request that is not streamed. `results` are in order of index.
    fn whole(self, results: Vec<Completion>) -> Response;

    /// The data of the frames that carry some text.
    fn progress(&mut self, frame: CompletionFrame) -> Vec<String>;

    /// The data of the frames that end one answer. `last` says that no other is still running.
    fn finish(&mut self, result: Completion, last: bool) -> Vec<String>;

    /// The data of the frame that ends a stream that has failed.
    fn failure(&mut self, error: ErrorBody) -> String {
        to_json(&error)
    }

    /// A frame's `event:` line, in an API that has them.
    fn event_name(_data: &str) -> Option<&str> {
        None
    }
}

/// The future and the response own the job, so a client that leaves cancels it.
pub async fn respond(job: Job, dialect: impl Dialect) -> Result<Response, ApiError> {
    if job.relay().exports() {
        let relay = job.relay().clone();
        job.updates().try_for_each(|_| ready(Ok(()))).await?;
        return blocking(move || relay.exported()).await;
    }
    if job.options().stream {
        return Ok(streamed(job, dialect));
    }
    let results = job.updates().try_filter_map(|update| {
        ready(Ok(if let Update::Done(result) = update { Some(*result) } else { None }))
    });
    let mut results: Vec<_> = results.try_collect().await?;
    results.sort_by_key(|result| result.index);
    blocking(move || dialect.whole(results)).await
}

fn streamed<D: Dialect>(job: Job, dialect: D) -> Response {
    let (ping_interval, running) = (job.options().ping_interval, job.answers());
    let relay = job.relay().clone();
    let updates = Replay::new(job.updates(), running, &relay);
    let events = stream::unfold(Some((updates, dialect, running)), |state| async {
        let (mut updates, mut dialect, mut running) = state?;
        let Step { update, is_repeat, mark } = match updates.next().await? {
            Ok(step) => step,
            // A stream that just stops is resumed on a server that still works.
            Err(ApiError::Engine(RequestError::Stopped(_))) if updates.is_marked() => return None,
            Err(error) => {
                let mark = updates.is_marked().then_some(Mark::Failed);
                return Some((events::<D>(vec![dialect.failure(error.report())], mark), None));
            }
        };
        let frames = match update {
            Update::Progress(frame) => dialect.progress(frame),
            Update::Done(result) => {
                running -= 1;
                dialect.finish(*result, running == 0)
            }
        };
        let mark = mark.map(|mark| if running == 0 { Mark::End } else { mark });
        let events = if is_repeat { Vec::new() } else { events::<D>(frames, mark) };
        Some((events, Some((updates, dialect, running))))
    });
    let events = events.flat_map(stream::iter).map(Ok::<_, Infallible>);
    let headers = ([("x-accel-buffering", "no")], relay.header());
    match ping_interval {
        Some(interval) => {
            let pings = KeepAlive::new().interval(interval);
            (headers, Sse::new(events).keep_alive(pings)).into_response()
        }
        None => (headers, Sse::new(events)).into_response(),
    }
}

fn events<D: Dialect>(frames: Vec<String>, mark: Option<Mark>) -> Vec<Event> {
    let mark = mark.filter(|_| !frames.is_empty());
    let events = frames.into_iter().map(|data| {
        let named = D::event_name(&data).map(|name| Event::default().event(name));
        named.unwrap_or_default().data(data)
    });
    events.chain(mark.map(|mark| Event::default().comment(mark.to_string()))).collect()
}
