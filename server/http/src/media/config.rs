//! Where pictures may come from, besides the request itself.

use std::path::PathBuf;
use std::str::FromStr;

use penstock_wire::MEDIA_MARKER;
use url::{Host, Url};

#[derive(Debug, Clone)]
pub struct MediaConfig {
    /// A canonical path. Without one, no `file://` URL is read.
    pub folder: Option<PathBuf>,
    /// With none, no URL is fetched.
    pub hosts: Vec<MediaHost>,
    /// What stands for a picture in a prompt that has `multimodal_data`. It is not empty.
    pub marker: String,
}

impl Default for MediaConfig {
    fn default() -> Self {
        Self { folder: None, hosts: Vec::new(), marker: MEDIA_MARKER.into() }
    }
}

/// `HOST[:PORT]`. With no port, it is 80 for HTTP and 443 for HTTPS.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MediaHost {
    host: Host,
    port: Option<u16>,
}

impl MediaHost {
    pub fn serves(&self, url: &Url) -> bool {
        let port = if self.port.is_some() { url.port_or_known_default() } else { url.port() };
        url.host().is_some_and(|host| host == self.host) && port == self.port
    }
}

impl FromStr for MediaHost {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok().filter(|&port| port > 0).map(Some)),
            None => (text, Some(None)),
        };
        let is_plain = host.chars().all(|it| it.is_ascii_alphanumeric() || "-._:[]".contains(it));
        let host = Host::parse(host).ok().filter(|_| is_plain);
        host.zip(port).map(|(host, port)| Self { host, port }).ok_or_else(|| {
            format!("{text:?} must be HOST or HOST:PORT, with no scheme, path or wildcard")
        })
    }
}
