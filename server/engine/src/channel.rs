//! Carries the events of all of a request's answers to its reader, and counts the unread bytes.
//!
//! The step never waits for a reader. It sends what it has, and pauses a request that is too far ahead.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use penstock_budget::Reservation;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::Event;
use crate::stats::SharedStats;

/// A request pauses once this much is unread, and goes on once the reader is down to a quarter.
pub const FULL_BYTES: usize = 64 << 10;
const DRAINED_BYTES: usize = FULL_BYTES / 4;

/// Tells the engine's thread to look at one request again.
pub type Notify = Arc<dyn Fn() + Send + Sync>;

struct Unread {
    bytes: AtomicUsize,
    _memory: Reservation,
}

pub struct Outbox {
    sender: UnboundedSender<(usize, Event)>,
    unread: Arc<Unread>,
    /// For work off the engine's thread to say that it is done.
    pub notify: Notify,
}

/// A request in progress. Dropping it cancels the request at the next step, and not reading it
/// pauses the request.
pub struct Events {
    receiver: UnboundedReceiver<(usize, Event)>,
    unread: Arc<Unread>,
    /// The answers whose last event is still to come.
    unfinished: usize,
    notify: Notify,
    stats: SharedStats,
}

/// `memory` is for the unread events, and lasts as long as either end.
pub fn open(
    answers: usize,
    memory: Reservation,
    notify: Notify,
    stats: SharedStats,
) -> (Outbox, Events) {
    let unread = Arc::new(Unread { bytes: AtomicUsize::new(0), _memory: memory });
    let (sender, receiver) = unbounded_channel();
    let outbox = Outbox { sender, unread: unread.clone(), notify: notify.clone() };
    (outbox, Events { receiver, unread, unfinished: answers, notify, stats })
}

impl Outbox {
    pub fn send(&self, answer: usize, event: Event) {
        self.unread.bytes.fetch_add(event.bytes(), Ordering::SeqCst);
        // A reader that has left has said so.
        let _ = self.sender.send((answer, event));
    }

    pub fn is_full(&self) -> bool {
        self.unread.bytes.load(Ordering::SeqCst) >= FULL_BYTES
    }

    pub fn is_drained(&self) -> bool {
        self.unread.bytes.load(Ordering::SeqCst) <= DRAINED_BYTES
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }
}

impl Events {
    /// The next event with its answer's number, or `None` once every answer has finished or one has
    /// failed. It is safe to cancel.
    pub async fn next(&mut self) -> Option<(usize, Event)> {
        if self.unfinished == 0 {
            return None;
        }
        let received = tokio::select! {
            biased;
            received = self.receiver.recv() => received,
            // An engine that is stuck never closes the channel.
            () = self.stats.failed() => self.receiver.try_recv().ok(),
        };
        let (answer, event) = match received {
            Some(received) => {
                self.count_as_read(received.1.bytes());
                received
            }
            None => (0, Event::Failed(self.stats.stopped())),
        };
        match event {
            Event::Finished(_) => self.unfinished -= 1,
            Event::Failed(_) => self.unfinished = 0,
            _ => {}
        }
        Some((answer, event))
    }

    fn count_as_read(&self, bytes: usize) {
        let before = self.unread.bytes.fetch_sub(bytes, Ordering::SeqCst);
        if before > DRAINED_BYTES && before - bytes <= DRAINED_BYTES {
            (self.notify)();
        }
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.receiver.close();
        if self.unfinished > 0 {
            (self.notify)();
        }
    }
}

impl std::fmt::Debug for Events {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Events")
            .field("unfinished", &self.unfinished)
            .finish_non_exhaustive()
    }
}
