//! Finds serving pods that the operator has not listed, as while it is down.
//!
//! Each new connection to the servers' Service reaches one pod that is ready, which says where it is.
//! So a gateway needs neither an API token nor DNS.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock_traffic::Destination;
use penstock_wire::status::Advertisement;
use tokio::time::{sleep, timeout};

use crate::gateway::Gateway;
use crate::sync::lock;
use crate::upstream::{Upstream, get};

const INTERVAL: Duration = Duration::from_millis(250);
const ASK_LIMIT: Duration = Duration::from_secs(2);

pub async fn run(gateway: Arc<Gateway>) {
    // When each server that can be found again was last ready.
    let mut found = HashMap::new();
    loop {
        let url = lock(&gateway.discovery).clone();
        if let Some(url) = url
            && let Ok(Some(upstream)) = timeout(ASK_LIMIT, ask(url)).await
        {
            found.insert(upstream.id, Instant::now());
            gateway.pools.add(upstream).inspect(|added| gateway.watch(added));
        }
        // A lost pod's address may pass to a stranger, who must not get callers' keys.
        found.retain(|&id, last_ready| match gateway.pools.is_ready(id) {
            Some(true) => {
                *last_ready = Instant::now();
                true
            }
            Some(false) if last_ready.elapsed() < gateway.settings.silence_limit => true,
            Some(false) => {
                gateway.pools.remove(id);
                false
            }
            None => false,
        });
        sleep(INTERVAL).await;
    }
}

async fn ask(url: String) -> Option<Upstream> {
    let service = Upstream::new(&Destination { url, ..Destination::default() }).ok()?;
    let (_, body) = service.ask(get("/health")).await.ok()?;
    let Advertisement { address, revision } = serde_json::from_slice(&body).ok()?;
    let url = format!("http://{address}");
    Upstream::new(&Destination { url, revision, ..Destination::default() }).ok()
}
