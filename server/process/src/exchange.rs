//! What hyper is given while it serves a request: the socket and both bodies, each of which reports
//! how far the request has come.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Buf, Frame, Incoming, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::listener::Socket;
use crate::timeouts::StallTimer;

/// hyper doubles its buffer after each read that fills it, so reads stay short of this.
pub const READ_BUFFER_BYTES: usize = 16 << 10;
/// An answer's next bytes are not asked for while this many are unwritten.
const WRITE_AHEAD_BYTES: usize = 4 << 10;

#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    requests: u64,
    open_bodies: usize,
    unwritten: usize,
    /// Whether something waits for them to be written.
    is_throttled: bool,
    /// Whether the client may still be sending a body that nobody wants.
    has_unread_body: bool,
    task: Option<Waker>,
}

impl Progress {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The connection's task, which polls everything here but the request's body.
    pub fn wake_with(&self, task: &Waker) {
        self.state().task = Some(task.clone());
    }

    /// Gives the guard for its answer, and whether it is the first.
    pub fn begin_request(&self) -> (OpenBody, bool) {
        let mut state = self.state();
        state.requests += 1;
        state.open_bodies += 1;
        (OpenBody(self.clone()), state.requests == 1)
    }

    /// The count of requests, if all have been answered to the last byte.
    pub fn answered(&self) -> Option<u64> {
        let state = self.state();
        (state.open_bodies == 0 && state.unwritten == 0).then_some(state.requests)
    }

    pub fn has_unread_body(&self) -> bool {
        self.state().has_unread_body
    }

    pub fn poll_room(&self) -> Poll<()> {
        let mut state = self.state();
        state.is_throttled = state.unwritten >= WRITE_AHEAD_BYTES;
        if state.is_throttled { Poll::Pending } else { Poll::Ready(()) }
    }

    fn flushed(&self) {
        let mut state = self.state();
        state.unwritten = 0;
        if std::mem::take(&mut state.is_throttled) {
            state.task.as_ref().inspect(|task| task.wake_by_ref());
        }
    }
}

pub struct OpenBody(Progress);

impl Drop for OpenBody {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.open_bodies -= 1;
        if state.open_bodies == 0 {
            state.task.as_ref().inspect(|task| task.wake_by_ref());
        }
    }
}

pub struct RequestBody {
    body: Incoming,
    stall: StallTimer,
    /// Absent once it has all been read.
    open: Option<OpenBody>,
}

impl RequestBody {
    pub fn new(body: Incoming, progress: &Progress, limit: Duration) -> Self {
        let open = (!body.is_end_stream()).then(|| {
            progress.state().open_bodies += 1;
            OpenBody(progress.clone())
        });
        Self { body, stall: StallTimer::new(limit), open }
    }
}

impl HttpBody for RequestBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Self { body, stall, open } = self.get_mut();
        let frame = Pin::new(&mut *body).poll_frame(context);
        let frame = ready!(stall.watch(context, frame))?;
        if frame.is_none() || body.is_end_stream() {
            *open = None;
        }
        Poll::Ready(frame.map(|frame| frame.map_err(io::Error::other)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some(OpenBody(progress)) = &self.open {
            progress.state().has_unread_body = true;
        }
    }
}

pub struct ResponseBody {
    pub body: Body,
    pub open: OpenBody,
}

impl HttpBody for ResponseBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Self { body, open: OpenBody(progress) } = self.get_mut();
        ready!(progress.poll_room());
        let frame = ready!(Pin::new(body).poll_frame(context));
        let data = frame.iter().flatten().find_map(Frame::data_ref);
        progress.state().unwritten += data.map_or(0, Bytes::len);
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for ResponseBody {
    /// Its end is still to be written, and a pipelined request must wait for that.
    fn drop(&mut self) {
        self.open.0.state().unwritten += WRITE_AHEAD_BYTES;
    }
}

pub struct Transport {
    pub socket: Box<dyn Socket>,
    /// What was read with the head.
    pub unread: Bytes,
    pub progress: Progress,
    pub stall: StallTimer,
}

impl AsyncRead for Transport {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let Self { socket, unread, progress, .. } = self.get_mut();
        let State { requests, open_bodies, .. } = *progress.state();
        // hyper never waits for a head. Once the answer is written, the socket is taken from it.
        if requests > 0 && open_bodies == 0 {
            return Poll::Pending;
        }
        let room = buffer.remaining().min(READ_BUFFER_BYTES - 1);
        if !unread.is_empty() {
            let count = room.min(unread.len());
            buffer.put_slice(&unread[..count]);
            unread.advance(count);
            if unread.is_empty() {
                *unread = Bytes::new();
            }
            return Poll::Ready(Ok(()));
        }
        if requests == 0 {
            return Poll::Ready(Err(ErrorKind::InvalidData.into()));
        }
        // On the stack, so that waiting touches none of hyper's buffer.
        let mut bytes = [std::mem::MaybeUninit::uninit(); READ_BUFFER_BYTES];
        let mut part = ReadBuf::uninit(&mut bytes[..room]);
        ready!(Pin::new(socket).poll_read(context, &mut part))?;
        buffer.put_slice(part.filled());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Transport {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.socket).poll_write_vectored(context, slices);
        self.stall.watch(context, written)?
    }

    /// So hyper queues an answer's bytes, with whatever reserves them, and makes no copy.
    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper calls it only when its own buffer is empty.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.socket).poll_flush(context);
        ready!(self.stall.watch(context, flushed))??;
        self.progress.flushed();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
