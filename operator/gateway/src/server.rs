//! What the gateway knows of a server while it is assigned or has a request.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use penstock_traffic::Company;
use tokio::sync::Notify;

use crate::sync::lock;
use crate::upstream::Upstream;

/// A port that has been closed for this long was closed in good order, and not by a crash.
const DRAIN_NOTICE: Duration = Duration::from_secs(1);

pub struct Server {
    upstream: Upstream,
    pub state: Mutex<State>,
    /// A server that hangs or vanishes closes no connection, so whoever waits on it must be told.
    pub given_up: Notify,
}

#[derive(Default)]
pub struct State {
    /// When each of its requests was sent, oldest first.
    requests: BTreeMap<u64, Instant>,
    pub resent: usize,
    /// When a stream last got under way, or caught up with where it had been.
    pub last_start: Option<Instant>,
    /// Each request that waits for more of its answer: since when, and a path to probe for it.
    waits: BTreeMap<u64, (Instant, &'static str)>,
    /// The last key given out for either map.
    key: u64,
    /// Requests that have heard nothing since this time are moved, once it is given up.
    pub quiet_since: Option<Instant>,
    pub is_unassigned: bool,
    pub closed_since: Option<Instant>,
    /// Its last answer to a health check was not 200.
    pub is_unhealthy: bool,
    /// It has not answered a probe.
    pub is_hung: bool,
}

impl Server {
    pub fn new(upstream: Upstream) -> Self {
        Self { upstream, state: Mutex::default(), given_up: Notify::new() }
    }

    /// Breaks the requests that wait on it, except those that it has answered within `grace`.
    pub fn give_up(&self, grace: Duration) {
        lock(&self.state).quiet_since = Instant::now().checked_sub(grace);
        self.given_up.notify_waiters();
    }
}

impl Deref for Server {
    type Target = Upstream;

    fn deref(&self) -> &Upstream {
        &self.upstream
    }
}

impl State {
    pub fn begin_request(&mut self, now: Instant) -> u64 {
        self.key += 1;
        self.requests.insert(self.key, now);
        self.key
    }

    pub fn end_request(&mut self, request: u64) {
        self.requests.remove(&request);
    }

    pub fn company(&self) -> Company {
        let newest = self.requests.values().next_back().copied().max(self.last_start);
        Company { requests: self.requests.len(), resent: self.resent, newest }
    }

    pub fn begin_wait(&mut self, path: &'static str) -> u64 {
        self.key += 1;
        self.waits.insert(self.key, (Instant::now(), path));
        self.key
    }

    pub fn end_wait(&mut self, wait: u64) {
        self.waits.remove(&wait);
    }

    pub fn longest_wait(&self) -> Option<(Duration, &'static str)> {
        self.waits.values().next().map(|&(since, path)| (since.elapsed(), path))
    }

    /// Whether its end was announced, so that no request is to blame for it.
    pub fn is_draining(&self) -> bool {
        let is_closed = self.closed_since.is_some_and(|since| since.elapsed() >= DRAIN_NOTICE);
        (self.is_unassigned || is_closed) && !self.is_unhealthy && !self.is_hung
    }
}
