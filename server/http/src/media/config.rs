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

#[cfg(test)]
mod tests {
    use super::MediaHost;

    fn serves(host: &str, url: &str) -> bool {
        host.parse::<MediaHost>().unwrap().serves(&url.parse().unwrap())
    }

    #[test]
    fn a_host_is_one_name_on_one_port_however_they_are_spelled() {
        for (host, url) in [
            ("Cats.Example", "https://cATs.example/"),
            ("cats.example", "http://cats.example:80/"),
            ("cats.example:443", "https://cats.example/"),
            ("[::1]:81", "http://[0::1]:81/"),
            ("[::1]", "http://[::1]/"),
        ] {
            assert!(serves(host, url), "{host} {url}");
        }
        for url in [
            "http://cats.example:443/",
            "https://my.cats.example/",
            "https://mycats.example/",
            "https://cats.example.test/",
        ] {
            assert!(!serves("cats.example", url), "{url}");
        }
        assert!(!serves("cats.example:443", "http://cats.example/"));
        // The parser is built without Unicode's tables, so a look-alike is no URL at all.
        assert!("https://c\u{430}ts.example/".parse::<url::Url>().is_err());
    }

    #[test]
    fn what_is_no_host_is_refused() {
        for text in
            ["", "*", "*.example", "https://a", "a/b", "me@a", "a:", "a:0", "a:65536", "::1"]
        {
            assert!(text.parse::<MediaHost>().is_err(), "{text}");
        }
    }
}
