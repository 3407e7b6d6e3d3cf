//! How long a client may keep us waiting.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::{Sleep, sleep};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timeouts {
    /// For the first byte of a request.
    pub idle: Duration,
    /// For a TLS handshake, or for a request's head from its first byte on.
    pub head: Duration,
    /// For a body's next byte.
    pub body: Duration,
    /// For the client to take a byte of its answer.
    pub write: Duration,
}

impl Timeouts {
    /// `idle` is long, for load balancers. It shortens the others, and never lengthens them.
    pub fn new(idle: Duration) -> Self {
        let at_most = |seconds| idle.min(Duration::from_secs(seconds));
        Self { idle, head: at_most(10), body: at_most(30), write: at_most(120) }
    }
}

/// Fails an operation that has been pending for too long. It takes no memory between waits.
pub(crate) struct StallTimer {
    limit: Duration,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl StallTimer {
    pub fn new(limit: Duration) -> Self {
        Self { limit, deadline: None }
    }

    pub fn watch<T>(&mut self, context: &mut Context, outcome: Poll<T>) -> Poll<io::Result<T>> {
        if let Poll::Ready(outcome) = outcome {
            self.deadline = None;
            return Poll::Ready(Ok(outcome));
        }
        let limit = self.limit;
        ready!(self.deadline.get_or_insert_with(|| Box::pin(sleep(limit))).as_mut().poll(context));
        let cause = format!("the client stalled for {} s", limit.as_secs());
        Poll::Ready(Err(io::Error::new(ErrorKind::TimedOut, cause)))
    }
}
