//! Counts requests for the autoscaler, and bounds those that wait for a server.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use penstock_process::{FairPermit, FairSemaphore};
use penstock_wire::status::PodStatus;
use prometheus::IntGauge;
use tokio::sync::Notify;

use crate::error::Refusal;
use crate::sync::lock;

/// The gateway's requests, or one caller's.
#[derive(Clone)]
pub struct Load {
    pub requests: IntGauge,
    pub held: IntGauge,
}

pub struct Demand {
    load: Load,
    places: FairSemaphore,
    last_end: Mutex<Option<Instant>>,
    arrival: Notify,
}

/// An admitted request, until it is dropped.
pub struct Active {
    demand: Arc<Demand>,
    own: IntGauge,
}

/// A place in the queue, until it is dropped.
pub struct Hold {
    gauges: [IntGauge; 2],
    revoked: Arc<Notify>,
    _place: Option<FairPermit>,
}

impl Load {
    pub fn new() -> Self {
        let gauge = |name: &str, help| {
            IntGauge::new(format!("penstock_gateway_{name}"), help).expect("the names are valid")
        };
        Self {
            requests: gauge("requests_active", "Admitted requests that have not ended."),
            held: gauge("requests_held", "Requests that wait for a server to become ready."),
        }
    }
}

impl Demand {
    pub fn new(max_held: usize, load: Load) -> Arc<Self> {
        let places = FairSemaphore::new(max_held);
        Arc::new(Self { load, places, last_end: Mutex::default(), arrival: Notify::new() })
    }

    pub fn begin(self: &Arc<Self>, own: &Load) -> Active {
        self.load.requests.inc();
        own.requests.inc();
        self.arrival.notify_waiters();
        Active { demand: self.clone(), own: own.requests.clone() }
    }

    /// Ends at once if there is one already.
    pub async fn wait_for_a_request(&self) {
        let arrival = self.arrival.notified();
        if self.load.requests.get() == 0 {
            arrival.await;
        }
    }

    /// A request that has lost its server is never turned away.
    pub fn hold(&self, caller: u64, own: &Load, has_lost_server: bool) -> Result<Hold, Refusal> {
        let revoked = Arc::<Notify>::default();
        let take = || self.places.try_acquire(caller, revoked.clone()).ok_or(Refusal::HoldFull);
        let place = (!has_lost_server).then(take).transpose()?;
        let gauges = [self.load.held.clone(), own.held.clone()];
        gauges.iter().for_each(IntGauge::inc);
        Ok(Hold { gauges, revoked, _place: place })
    }

    pub fn status(&self) -> PodStatus {
        PodStatus {
            requests: self.load.requests.get() as u32,
            held: self.load.held.get() as u32,
            idle_ms: lock(&self.last_end).map(|end| end.elapsed().as_millis() as u64),
            ..PodStatus::default()
        }
    }
}

impl Hold {
    /// Resolves when its place has gone to a caller who had fewer.
    pub async fn revoked(&self) {
        self.revoked.notified().await;
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        *lock(&self.demand.last_end) = Some(Instant::now());
        self.own.dec();
        self.demand.load.requests.dec();
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.gauges.iter().for_each(IntGauge::dec);
    }
}
