//! Collects a request's head before hyper sees it. So a connection that is idle or slow has no
//! buffers but the bytes that it sent, and those are counted.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

use crate::listener::Socket;
use crate::table::Entry;

/// A gateway that resumes 1,024 answers sends 70 kB.
pub const MAX_HEAD_BYTES: usize = 128 << 10;
const FIRST_READ_BYTES: usize = 1024;

/// Waits for a request to begin, unless `bytes` hold its beginning. False if the client has left.
pub async fn begin(socket: &mut Box<dyn Socket>, bytes: &mut Vec<u8>) -> io::Result<bool> {
    loop {
        // Some clients follow a body with a line break.
        bytes.drain(..bytes.iter().take_while(|byte| b"\r\n".contains(byte)).count());
        if !bytes.is_empty() {
            return Ok(true);
        }
        let read = poll_fn(|context| {
            let mut room = [0; FIRST_READ_BYTES];
            let mut buffer = ReadBuf::new(&mut room);
            ready!(Pin::new(&mut *socket).poll_read(context, &mut buffer))?;
            Poll::Ready(io::Result::Ok(buffer.filled().to_vec()))
        });
        *bytes = read.await?;
        if bytes.is_empty() {
            return Ok(false);
        }
    }
}

/// Reads until `bytes` hold a whole head, or something that hyper will refuse.
pub async fn finish(
    socket: &mut Box<dyn Socket>,
    bytes: &mut Vec<u8>,
    entry: &Entry,
) -> io::Result<()> {
    if !has_blank_line(bytes) && !may_begin_a_head(bytes) {
        return Ok(());
    }
    let (mut searched, mut held) = (0, 0);
    while !has_blank_line(&bytes[searched..]) && bytes.len() < MAX_HEAD_BYTES {
        searched = bytes.len().saturating_sub(2);
        if bytes.len() >= held {
            let capacity = (bytes.len() + FIRST_READ_BYTES).next_power_of_two();
            let capacity = capacity.min(MAX_HEAD_BYTES);
            entry.hold(capacity - held).await;
            bytes.reserve_exact(capacity - bytes.len());
            held = capacity;
        }
        if socket.read_buf(bytes).await? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

fn has_blank_line(bytes: &[u8]) -> bool {
    memchr::memchr_iter(b'\n', bytes)
        .any(|at| matches!(bytes[at + 1..], [b'\n', ..] | [b'\r', b'\n', ..]))
}

fn may_begin_a_head(bytes: &[u8]) -> bool {
    let mut headers = [httparse::EMPTY_HEADER; 100];
    httparse::Request::new(&mut headers).parse(bytes).is_ok()
}
