//! Counts requests for the autoscaler, and bounds those that wait for a server.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use penstock_wire::status::PodStatus;
use prometheus::IntGauge;
use tokio::sync::Notify;

use crate::error::Refusal;
use crate::metrics::Metrics;
use crate::pools::lock;

const MAX_HELD_BYTES: usize = 128 << 20;

pub struct Demand {
    max_held: usize,
    requests: IntGauge,
    held: IntGauge,
    held_bytes: Mutex<usize>,
    last_end: Mutex<Option<Instant>>,
    arrival: Notify,
}

/// An admitted request, until it is dropped.
pub struct Visit(Arc<Demand>);

/// A place in the queue, until it is dropped.
pub struct Hold {
    demand: Arc<Demand>,
    bytes: usize,
}

impl Demand {
    pub fn new(max_held: usize, metrics: &Metrics) -> Arc<Self> {
        Arc::new(Self {
            max_held,
            requests: metrics.requests.clone(),
            held: metrics.held.clone(),
            held_bytes: Mutex::default(),
            last_end: Mutex::default(),
            arrival: Notify::new(),
        })
    }

    pub fn visit(self: &Arc<Self>) -> Visit {
        self.requests.inc();
        self.arrival.notify_waiters();
        Visit(self.clone())
    }

    /// Ends at once if there is one already.
    pub async fn wait_for_a_request(&self) {
        let arrival = self.arrival.notified();
        if self.requests.get() == 0 {
            arrival.await;
        }
    }

    /// A request that a server has begun is never turned away.
    pub fn hold(self: &Arc<Self>, bytes: usize, has_begun: bool) -> Result<Hold, Refusal> {
        let mut total = lock(&self.held_bytes);
        let is_full = self.held.get() as usize >= self.max_held || *total + bytes > MAX_HELD_BYTES;
        if is_full && !has_begun {
            return Err(Refusal::HoldFull);
        }
        *total += bytes;
        self.held.inc();
        Ok(Hold { demand: self.clone(), bytes })
    }

    pub fn status(&self) -> PodStatus {
        PodStatus {
            requests: self.requests.get() as u32,
            held: self.held.get() as u32,
            idle_ms: lock(&self.last_end).map(|end| end.elapsed().as_millis() as u64),
            ..PodStatus::default()
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        *lock(&self.0.last_end) = Some(Instant::now());
        self.0.requests.dec();
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        *lock(&self.demand.held_bytes) -= self.bytes;
        self.demand.held.dec();
    }
}
