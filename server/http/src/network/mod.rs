//! How requests reach the routes: sockets, TLS, time-outs, CORS and the path prefix.

mod connection;
mod cors;
mod crowd;
mod listener;
mod prefix;
mod stall;
mod tls;

use std::time::Duration;

pub(crate) use connection::Connections;
pub use cors::Cors;
pub(crate) use crowd::public_limit;
pub(crate) use listener::Listener;
pub use prefix::PathPrefix;
pub use tls::Tls;

#[derive(Clone)]
pub struct NetworkConfig {
    /// A name, an address, or the path of a Unix socket if it ends in `.sock`.
    pub host: String,
    pub port: u16,
    pub reuse_port: bool,
    pub tls: Option<Tls>,
    /// How long a client may keep the server waiting.
    pub timeout: Duration,
    pub cors: Cors,
    pub prefix: PathPrefix,
}

impl Default for NetworkConfig {
    fn default() -> Self {
        Self {
            host: "127.0.0.1".into(),
            port: 8080,
            reuse_port: false,
            tls: None,
            timeout: Duration::from_hours(1),
            cors: Cors::default(),
            prefix: PathPrefix::default(),
        }
    }
}

impl NetworkConfig {
    /// Another port of the same host, or of this machine if the host is a Unix socket.
    pub(crate) fn on_port(&self, port: u16) -> Self {
        let is_socket = self.host.strip_suffix(".sock").is_some();
        let host = if is_socket { Self::default().host } else { self.host.clone() };
        Self { host, port, reuse_port: false, ..self.clone() }
    }
}

/// A setting that cannot be used, and why.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NetworkError(String);
