//! Accepts a port's connections, and drains them at the end.

use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::service::TowerToHyperService;
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{debug, error};

use crate::connection::{Connection, Handshake, Shared};
use crate::listener::{Listener, Socket};
use crate::table::{Entry, Table};
use crate::timeouts::Timeouts;

const MAX_CONNECTIONS: u64 = 16_384;
/// Descriptors that are kept for files, the admin port, and connections that nobody can claim.
const RESERVE: u64 = 1024;
/// Accepting fails while the process is out of descriptors, which only time cures.
const PAUSE: Duration = Duration::from_millis(100);

/// A public port's limit. It first raises the process's own on open files, as far as it may.
pub fn connection_limit(descriptors_each: u64) -> usize {
    let wanted = MAX_CONNECTIONS * descriptors_each + RESERVE;
    let descriptors = rlimit::increase_nofile_limit(wanted).map_or(RESERVE, |it| it.min(wanted));
    ((descriptors - RESERVE.min(descriptors / 2)) / descriptors_each) as usize
}

pub struct Port {
    pub listener: Listener,
    /// On the connections that callers have claimed.
    pub limit: usize,
    pub timeouts: Timeouts,
    pub tls: Option<Handshake>,
}

impl Port {
    /// An admin port's limit.
    pub const ADMIN_LIMIT: usize = 128;

    pub fn url(&self) -> std::io::Result<String> {
        self.listener.url(if self.tls.is_some() { "https" } else { "http" })
    }

    /// Accepts connections until `stop` resolves, then finishes the requests in flight.
    pub async fn serve(self, router: Router, stop: impl Future<Output = ()>) {
        let Self { listener, limit, timeouts, tls } = self;
        let router = TowerToHyperService::new(router.with_state(()));
        let (shared, table) = (Arc::new(Shared { router, timeouts, tls }), Table::new(limit));
        let (draining, mut stop) = (watch::Sender::new(false), pin!(stop));
        loop {
            let (socket, entry) = tokio::select! {
                accepted = accept(&listener, &table) => accepted,
                () = &mut stop => break,
            };
            let (shared, draining) = (shared.clone(), draining.subscribe());
            tokio::spawn(async move {
                let connection = Connection { shared, entry: entry.clone(), draining };
                tokio::select! {
                    biased;
                    () = entry.evicted() => debug!("a connection was closed to make room"),
                    ending = connection.serve(socket) => {
                        ending.unwrap_or_else(|cause| debug!("a connection ended early: {cause}"));
                    }
                }
            });
        }
        drop(listener);
        draining.send_replace(true);
        draining.closed().await;
    }
}

async fn accept(listener: &Listener, table: &Arc<Table>) -> (Box<dyn Socket>, Arc<Entry>) {
    loop {
        match listener.accept().await {
            Ok(socket) => return (socket, table.enter().await),
            Err(cause) if cause.kind() == ErrorKind::ConnectionAborted => {}
            Err(cause) => {
                error!("cannot accept a connection: {cause}");
                sleep(PAUSE).await;
            }
        }
    }
}
