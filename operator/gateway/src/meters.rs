//! Reads every server's meter, for the quotas.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use futures::future::join_all;
use penstock_wire::relay::{METER_PATH, Meter};
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::gateway::Gateway;
use crate::upstream::get;

const INTERVAL: Duration = Duration::from_millis(100);
const READ_LIMIT: Duration = Duration::from_secs(1);
const FORGET_AFTER: Duration = Duration::from_hours(1);

pub async fn read(gateway: Arc<Gateway>) {
    let (quotas, mut totals) = (&gateway.quotas, Totals::new());
    let mut was_refused = false;
    loop {
        let (access, began) = (gateway.access(), Instant::now());
        let mut upstreams = gateway.pools.serving();
        if access.limited().next().is_none() {
            (upstreams, totals) = (Vec::new(), Totals::new());
        }
        quotas.begin_reading();
        let asked = upstreams.iter().map(|upstream| {
            let mut request = get(METER_PATH);
            gateway.sign(request.headers_mut());
            upstream.ask(request)
        });
        let answers = join_all(asked.map(|answer| timeout(READ_LIMIT, answer))).await;
        let answers: Vec<_> = answers.into_iter().flatten().flatten().collect();
        let is_refused = answers.iter().any(|(status, _)| *status != StatusCode::OK);
        if is_refused && !was_refused {
            warn!("a server hides its meter, so quotas miss its use; check --gateway-key-file");
        }
        was_refused = is_refused;
        let answers = answers.iter().filter(|(status, _)| *status == StatusCode::OK);
        let meters = answers.filter_map(|(_, body)| serde_json::from_slice(body).ok());
        let meters: Vec<_> = meters.map(|meter| totals.increase_in(meter)).collect();
        quotas.finish_reading(&access, &meters, began);
        drop(upstreams);
        sleep(INTERVAL).await;
    }
}

/// Each server's last meter.
struct Totals {
    since: Instant,
    last: HashMap<u64, (Instant, Meter)>,
}

impl Totals {
    fn new() -> Self {
        Self { since: Instant::now(), last: HashMap::new() }
    }

    /// What a server did before anyone here was counting is not charged.
    fn increase_in(&mut self, mut meter: Meter) -> Meter {
        let was_running = Duration::from_millis(meter.age_ms) > self.since.elapsed();
        let before = self.last.insert(meter.instance, (Instant::now(), meter.clone()));
        if before.is_none() {
            self.last.retain(|_, (seen, _)| seen.elapsed() < FORGET_AFTER);
        }
        for (name, used) in &mut meter.tenants {
            let known = match &before {
                Some((_, before)) => before.tenants.get(name).map_or(0, |used| used.tokens),
                None if was_running => used.tokens,
                None => 0,
            };
            used.tokens = used.tokens.saturating_sub(known);
        }
        meter
    }
}
