//! Watches each server for as long as it is assigned or has a request.

use std::sync::Weak;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use penstock_wire::relay::PROBE_HEADER;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::pools::Pools;
use crate::server::Server;
use crate::sync::lock;
use crate::upstream::{Fault, get};

const INTERVAL: Duration = Duration::from_millis(100);
const HEALTH: &str = "/health";
const RECHECK_LIMIT: Duration = Duration::from_secs(2);

pub async fn watch(pools: Pools, server: Weak<Server>, limit: Duration) {
    tokio::join!(check_health(&pools, &server, limit), probe_for_hangs(&pools, &server, limit));
}

/// After an answer that says "server error": whether the fault was the whole server's.
pub async fn has_stopped(server: &Server) -> bool {
    match timeout(RECHECK_LIMIT, server.ask(get(HEALTH))).await {
        Ok(Ok((status, _))) => status != StatusCode::OK,
        Ok(Err(fault)) => fault != Fault::Local,
        Err(_) => false,
    }
}

async fn check_health(pools: &Pools, server: &Weak<Server>, limit: Duration) {
    let mut last_well = Instant::now();
    while let Some(server) = server.upgrade() {
        let began = Instant::now();
        let health = timeout(limit, server.ask(get(HEALTH))).await;
        let health = health.unwrap_or(Err(Fault::Unreachable)).map(|(status, _)| status);
        if health != Err(Fault::Local) {
            let is_ready = note(&server, health, began);
            pools.set_ready(&server, is_ready.then_some(began));
        }
        // A server that drains has closed its port, and its streams go on.
        if matches!(health, Ok(StatusCode::OK) | Err(Fault::Local | Fault::Refused | Fault::Broke))
        {
            last_well = Instant::now();
        } else if last_well.elapsed() >= limit {
            server.give_up(limit / 2);
        }
        drop(server);
        sleep(INTERVAL).await;
    }
}

/// Says whether the server is ready.
fn note(server: &Server, health: Result<StatusCode, Fault>, now: Instant) -> bool {
    let mut state = lock(&server.state);
    let is_closed = health == Err(Fault::Refused);
    state.closed_since = is_closed.then(|| state.closed_since.unwrap_or(now));
    if let Ok(status) = health {
        state.is_unhealthy = status != StatusCode::OK;
    }
    health == Ok(StatusCode::OK) && !state.is_hung
}

/// A long prompt and a hang are both silence. So where a request has heard nothing, its route gets
/// an empty request, which a server that works answers at once, however busy it is.
async fn probe_for_hangs(pools: &Pools, server: &Weak<Server>, limit: Duration) {
    let mut hung_path = None;
    while let Some(server) = server.upgrade() {
        let longest = lock(&server.state).longest_wait().filter(|(wait, _)| *wait >= limit);
        let mut pause = INTERVAL;
        if let Some(path) = hung_path.or(longest.map(|(_, path)| path)) {
            let is_hung = match timeout(limit / 2, server.ask(probe(path))).await {
                Ok(Ok((status, _))) => status == StatusCode::SERVICE_UNAVAILABLE,
                Ok(Err(_)) => hung_path.is_some(),
                Err(_) => true,
            };
            if is_hung && hung_path.is_none() {
                warn!("{} does not answer requests", server.url);
            }
            (hung_path, lock(&server.state).is_hung) = (is_hung.then_some(path), is_hung);
            if is_hung {
                pools.set_ready(&server, None);
                server.give_up(limit / 2);
            }
            pause = limit / 10;
        }
        drop(server);
        sleep(pause).await;
    }
}

fn probe(path: &str) -> Request {
    let probe =
        Request::post(path).header(PROBE_HEADER, 1).header(CONTENT_TYPE, "application/json");
    probe.body(Body::from("{}")).expect("the path is a route's")
}
