//! One request's stay on one server.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::extract::Request;
use axum::http::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::pools::{Miss, Pools, Selector};
use crate::server::Server;
use crate::sync::lock;
use crate::upstream::Fault;

pub struct Lease {
    pub server: Arc<Server>,
    pub is_warm: bool,
    /// For a canary's count of errors.
    pub has_failed: bool,
    pub taken: Instant,
    key: u64,
    /// Absent if the request is for every server, and so is no part of a server's load.
    pools: Option<Pools>,
    is_resent: bool,
    probe_path: &'static str,
    /// Its place among those that wait on the server.
    wait: Option<u64>,
    first_answer: Option<Duration>,
    last_answer: Option<Instant>,
}

impl Lease {
    pub fn take(
        pools: &Pools,
        selector: &Selector,
        probe_path: &'static str,
        is_resent: bool,
    ) -> Result<Self, Miss> {
        let (server, is_warm) = pools.pick(selector)?;
        let mut lease = Self::on(server, probe_path);
        lock(&lease.server.state).resent += usize::from(is_resent);
        (lease.is_warm, lease.is_resent, lease.pools) = (is_warm, is_resent, Some(pools.clone()));
        Ok(lease)
    }

    pub fn on(server: Arc<Server>, probe_path: &'static str) -> Self {
        let taken = Instant::now();
        let key = lock(&server.state).begin_request(taken);
        Self {
            server,
            is_warm: false,
            has_failed: false,
            taken,
            key,
            pools: None,
            is_resent: false,
            probe_path,
            wait: None,
            first_answer: None,
            last_answer: None,
        }
    }

    pub async fn send(&mut self, request: Request) -> Result<Response<Incoming>, Fault> {
        let server = self.server.clone();
        self.wait_for(server.send(request)).await?
    }

    /// The next bytes of a response, or nothing at its end.
    pub async fn read(&mut self, body: &mut Incoming) -> Result<Option<Bytes>, Fault> {
        let frame = self.wait_for(body.frame()).await?.transpose();
        Ok(frame.map_err(|_| Fault::Broke)?.map(|frame| frame.into_data().unwrap_or_default()))
    }

    /// Fails if the server is given up first.
    pub async fn wait_for<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Fault> {
        let Self { server, wait, probe_path, last_answer, .. } = self;
        wait.get_or_insert_with(|| lock(&server.state).begin_wait(probe_path));
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return Ok(done),
                () = server.given_up.notified() => {}
            }
            if *last_answer <= lock(&server.state).quiet_since {
                return Err(Fault::Failed);
            }
        }
    }

    pub fn note_start(&self) {
        lock(&self.server.state).last_start = Some(Instant::now());
    }

    /// The server has sent some of the answer itself, and not just a head or a comment.
    pub fn note_answer(&mut self) {
        self.first_answer.get_or_insert_with(|| self.taken.elapsed());
        self.last_answer = Some(Instant::now());
        if let Some(wait) = self.wait.take() {
            lock(&self.server.state).end_wait(wait);
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut state = lock(&self.server.state);
        state.end_request(self.key);
        state.resent -= usize::from(self.is_resent);
        if let Some(wait) = self.wait {
            state.end_wait(wait);
        }
        drop(state);
        if let Some(pools) = &self.pools {
            let wait = self.first_answer.unwrap_or_else(|| self.taken.elapsed());
            pools.release(&self.server, self.has_failed, wait);
        }
    }
}
