//! Who may read the tenants' series on an admin port, be it a server's or a gateway's.

use std::net::IpAddr;
use std::path::Path;

use http::{HeaderMap, Uri};

use crate::keys::{KeyRing, presented_key};

pub struct MetricsAccess {
    keys: Vec<KeyRing>,
    is_open: bool,
}

impl MetricsAccess {
    /// With no file of keys, only a port that other machines cannot reach is open.
    pub fn read<'a>(host: &str, key_files: impl IntoIterator<Item = &'a Path>) -> Self {
        let keys: Vec<_> = key_files.into_iter().map(KeyRing::read_file).collect();
        let is_local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        Self { is_open: keys.is_empty() && is_local, keys }
    }

    /// Prometheus can take a query from a pod's annotation, and a header only from a Secret.
    pub fn admits(&self, uri: &Uri, headers: &HeaderMap) -> bool {
        let mut fields = uri.query().unwrap_or_default().split('&');
        let in_query = fields.find_map(|field| field.strip_prefix("key="));
        let key = in_query.map_or(presented_key(headers), str::as_bytes);
        self.is_open || self.keys.iter().any(|ring| ring.holder_of(key).is_some())
    }
}
