//! Replies whose size depends on the request. Their bytes stay reserved until the socket has taken
//! them.

use std::borrow::Cow;
use std::convert::Infallible;
use std::io::{self, Write};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt, stream};
use penstock_budget::{Refusal, Tally};
use penstock_process::Buffer;
use serde::Serialize;

use crate::context::Context;
use crate::error::ApiError;
use crate::json::JSON;
use crate::memory;

const FIRST_CHUNK_BYTES: usize = 512;
const CHUNK_BYTES: usize = 64 << 10;
/// What holding and queueing a chunk adds to it.
const CHUNK_OVERHEAD: usize = 256;

/// Collects bytes in chunks, each charged before it is allocated. After a refusal it takes no more.
pub struct Writer<'a> {
    tally: &'a Tally,
    chunks: Vec<Vec<u8>>,
    refusal: Option<Refusal>,
}

impl<'a> Writer<'a> {
    pub fn new(tally: &'a Tally) -> Self {
        Self { tally, chunks: Vec::new(), refusal: None }
    }

    pub fn text(&mut self, text: &str) {
        let _kept_for_finish = self.write_all(text.as_bytes());
    }

    pub fn json(&mut self, value: &impl Serialize) {
        let written = serde_json::to_writer(&mut *self, value);
        assert!(written.is_ok() || self.refusal.is_some(), "replies are plain data with text keys");
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn finish(self) -> Result<Vec<Bytes>, Refusal> {
        let keep = |mut chunk: Vec<u8>| {
            self.tally.release(chunk.capacity() - chunk.len());
            chunk.shrink_to_fit();
            let reservation = self.tally.split_off(chunk.len() + CHUNK_OVERHEAD);
            Buffer::of(chunk, reservation).freeze()
        };
        let chunks = self.chunks.into_iter().map(keep).collect();
        self.refusal.map_or(Ok(chunks), Err)
    }

    fn has_a_full_chunk(&self) -> bool {
        self.refusal.is_some()
            || self.chunks.last().is_some_and(|last| last.capacity() == CHUNK_BYTES)
    }
}

impl Write for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let last = self.chunks.last();
        if last.is_none_or(|last| last.len() == last.capacity()) {
            let size = last.map_or(FIRST_CHUNK_BYTES, |last| CHUNK_BYTES.min(2 * last.len()));
            self.refusal = self.refusal.or_else(|| self.tally.charge(size + CHUNK_OVERHEAD).err());
            if self.refusal.is_some() {
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            self.chunks.push(Vec::with_capacity(size));
        }
        let chunk = self.chunks.last_mut().expect("there is one with room");
        let count = bytes.len().min(chunk.capacity() - chunk.len());
        chunk.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A whole JSON reply. It blocks for as long as `value` takes to write.
pub fn json(tally: &Tally, value: &impl Serialize) -> Result<Response, ApiError> {
    let mut writer = Writer::new(tally);
    writer.json(value);
    Ok(of_chunks(writer.finish()?))
}

/// As [`json`], for what `describe` makes in the caller's turn. That must be small.
pub async fn described<T: Serialize>(
    context: Arc<Context>,
    describe: impl FnOnce(&Context) -> T + Send + 'static,
) -> Result<Response, ApiError> {
    let caller = context.caller.clone();
    let write = move || json(&Tally::new(context.caller.share()), &describe(&context));
    caller.work_queues().run(0, write).await
}

fn of_chunks(chunks: Vec<Bytes>) -> Response {
    let length = chunks.iter().map(Bytes::len).sum::<usize>().to_string();
    let body = Body::from_stream(stream::iter(chunks).map(Ok::<_, Infallible>));
    ([(CONTENT_TYPE, JSON), (CONTENT_LENGTH, &length)], body).into_response()
}

/// A JSON reply that is mostly one long list of small items. It is written as it is read.
pub struct List {
    start: String,
    /// Writes the next item, and says whether there was one.
    write_item: Box<dyn FnMut(&mut Writer) -> bool + Send>,
    end: &'static str,
    tally: Tally,
}

impl List {
    /// Each item has the text that comes before it. `tally` holds what the items are made from.
    pub fn new<T: Serialize>(
        start: String,
        mut items: impl Iterator<Item = (Cow<'static, str>, T)> + Send + 'static,
        end: &'static str,
        tally: Tally,
    ) -> Self {
        let write_item = Box::new(move |writer: &mut Writer| {
            let Some((before, item)) = items.next() else { return false };
            writer.text(&before);
            writer.json(&item);
            true
        });
        Self { start, write_item, end, tally }
    }

    /// `bytes` is about how long the whole is.
    pub async fn reply(self, context: Arc<Context>, bytes: usize) -> Result<Response, ApiError> {
        let (first, rest) = self.next(&context, bytes).await?;
        if rest.is_none() {
            return Ok(of_chunks(first));
        }
        let later = stream::try_unfold((rest, context), |(rest, context)| async move {
            let Some(list) = rest else { return Ok::<_, ApiError>(None) };
            let (chunks, rest) = list.next(&context, CHUNK_BYTES).await?;
            Ok(Some((stream::iter(chunks).map(Ok), (rest, context))))
        });
        let all = stream::iter(first).map(Ok::<_, ApiError>).chain(later.try_flatten());
        Ok(([(CONTENT_TYPE, JSON)], Body::from_stream(all)).into_response())
    }

    /// The next chunks, and the rest if there is any.
    async fn next(
        mut self,
        context: &Context,
        bytes: usize,
    ) -> Result<(Vec<Bytes>, Option<Self>), ApiError> {
        let bytes = bytes.min(2 * CHUNK_BYTES);
        memory::wait_for_room(&mut self.tally, 2 * bytes).await?;
        let write = move || {
            let mut writer = Writer::new(&self.tally);
            writer.text(&std::mem::take(&mut self.start));
            while !writer.has_a_full_chunk() {
                if !(self.write_item)(&mut writer) {
                    writer.text(self.end);
                    return Ok((writer.finish()?, None));
                }
            }
            Ok((writer.finish()?, Some(self)))
        };
        context.caller.work_queues().run(bytes, write).await
    }
}

/// What comes before item number `index` of a list.
pub fn comma(index: usize) -> Cow<'static, str> {
    if index == 0 { "" } else { "," }.into()
}
