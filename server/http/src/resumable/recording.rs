//! The newest bytes of one stream, which any number of readers follow at their own pace.

use std::collections::VecDeque;
use std::time::SystemTime;

use axum::body::{Body, Bytes};
use futures::stream;
use tokio::sync::watch;

/// Of one stream.
const KEPT_BYTES: usize = 4 << 20;
/// About what a chunk takes in memory besides its length.
const CHUNK_BYTES: usize = 384;

pub struct Recording {
    /// Each with its offset in the stream.
    chunks: VecDeque<(usize, Bytes)>,
    pub length: usize,
    /// About what the chunks hold of their caller's share, which is more than their length.
    pub held_bytes: usize,
    pub started: SystemTime,
    pub completed: Option<SystemTime>,
}

impl Recording {
    pub fn new() -> Self {
        Self {
            chunks: VecDeque::new(),
            length: 0,
            held_bytes: 0,
            started: SystemTime::now(),
            completed: None,
        }
    }

    /// Keeps `chunk`, and with it its reservation. Older ones go while it holds over `most` bytes.
    pub fn push(&mut self, chunk: Bytes, most: usize) {
        let held = |chunk: &Bytes| CHUNK_BYTES + chunk.len();
        while let Some((next, _)) = self.chunks.get(1)
            && (self.length - next >= KEPT_BYTES || self.held_bytes > most)
        {
            self.held_bytes -= self.chunks.pop_front().map_or(0, |(_, oldest)| held(&oldest));
        }
        let offset = self.length;
        (self.length, self.held_bytes) = (offset + chunk.len(), self.held_bytes + held(&chunk));
        self.chunks.push_back((offset, chunk));
    }

    /// The offset of the oldest byte that is kept.
    pub fn start(&self) -> usize {
        self.chunks.front().map_or(0, |(offset, _)| *offset)
    }

    /// The rest of the chunk that holds `offset`, which is less than the length.
    fn at(&self, offset: usize) -> Option<Bytes> {
        let index = self.chunks.partition_point(|(start, _)| *start <= offset).checked_sub(1)?;
        let (start, chunk) = &self.chunks[index];
        Some(chunk.slice(offset - start..))
    }
}

/// The stream from `offset` to its end. It breaks off if the reader falls behind what is kept.
pub fn follow(recording: watch::Receiver<Recording>, offset: usize) -> Body {
    Body::from_stream(stream::try_unfold(
        (recording, offset),
        |(mut recording, offset)| async move {
            let has_news = |now: &Recording| now.length > offset || now.completed.is_some();
            let chunk = match recording.wait_for(has_news).await {
                Ok(now) if now.length > offset => now.at(offset),
                _ => return Ok(None),
            };
            let chunk = chunk.ok_or("the reader fell too far behind")?;
            let next = offset + chunk.len();
            Ok::<_, &str>(Some((chunk, (recording, next))))
        },
    ))
}
