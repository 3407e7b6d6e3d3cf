//! Which proxy a request goes through. ureq's own choice ignores the scheme, and knows neither
//! the subdomains nor the address ranges that a cluster's `NO_PROXY` counts on.

use std::net::IpAddr;

use ureq::Proxy;
use url::Url;

use crate::failure::{Failure, permanent};
use crate::settings::Settings;

pub(crate) fn for_url(settings: &Settings, url: &Url) -> Result<Option<Proxy>, Failure> {
    let names = match url.scheme() {
        "https" => ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"],
        _ => ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"],
    };
    let exceptions = settings.first(&["no_proxy", "NO_PROXY"]).map_or("", |(_, list)| list);
    let is_direct = exceptions.split([',', ' ']).any(|entry| covers(entry, url));
    let Some((name, address)) = settings.first(&names).filter(|_| !is_direct) else {
        return Ok(None);
    };
    let proxy = Proxy::new(address).ok().filter(|_| !address.starts_with("socks"));
    proxy.map(Some).ok_or_else(|| permanent(format!("{name} must be http://host:port")))
}

fn covers(entry: &str, url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if let Some((network, length)) = entry.split_once('/') {
        return is_within(host, network, length).unwrap_or(false);
    }
    let port = format!(":{}", url.port_or_known_default().unwrap_or_default());
    let domain = entry.strip_suffix(&port).unwrap_or(entry).trim_start_matches(['*', '.']);
    let domain = domain.trim_matches(['[', ']']).to_lowercase();
    let rest = host.strip_suffix(&domain).filter(|_| !domain.is_empty());
    entry == "*" || rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

fn is_within(host: &str, network: &str, length: &str) -> Option<bool> {
    let shared_bits = match (host.parse().ok()?, network.parse().ok()?) {
        (IpAddr::V4(host), IpAddr::V4(network)) => {
            (host.to_bits() ^ network.to_bits()).leading_zeros()
        }
        (IpAddr::V6(host), IpAddr::V6(network)) => {
            (host.to_bits() ^ network.to_bits()).leading_zeros()
        }
        _ => return None,
    };
    Some(shared_bits >= length.parse().ok()?)
}
