//! Where and how the server listens.

use std::io;
use std::time::Duration;

use penstock_process::{Listener, Port, Timeouts};

use super::cors::Cors;
use super::prefix::PathPrefix;
use super::tls::Tls;

#[derive(Clone)]
pub struct NetworkConfig {
    /// A name, an address, or the path of a Unix socket if it ends in `.sock`.
    pub host: String,
    pub port: u16,
    pub reuse_port: bool,
    pub tls: Option<Tls>,
    /// How long a connection may be idle.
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

    pub(crate) async fn bind(&self, limit: usize) -> io::Result<Port> {
        Ok(Port {
            listener: Listener::bind(&self.host, self.port, self.reuse_port).await?,
            limit,
            timeouts: Timeouts::new(self.timeout),
            tls: self.tls.clone().map(Tls::handshake),
        })
    }
}
