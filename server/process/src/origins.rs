//! Which web pages may call. A browser sends some requests without asking first, so where no key
//! stands in the way, a page that may not read an answer must not get a request through either.

use std::net::IpAddr;
use std::str::FromStr;

use axum::http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, HOST, ORIGIN, USER_AGENT, VARY};
use axum::http::{HeaderMap, HeaderValue, Uri};

const ANY: &str = "*";
const LOOPBACK: &str = "localhost";

/// The value of `--cors-origins`. Without one, a service that needs a key allows any origin, and
/// another only this machine's.
#[derive(Debug, Clone, Default)]
pub struct Origins {
    list: Option<Vec<String>>,
    /// Whether only this machine can connect.
    is_local: bool,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "This service needs no key, so a page of another origin may call it only if --cors-origins lists that origin"
)]
pub struct ForeignOrigin;

impl FromStr for Origins {
    type Err = String;

    /// Origins separated by commas, of which `*` is any and `localhost` is any on this machine.
    fn from_str(list: &str) -> Result<Self, String> {
        let origins = list.split(',').map(|origin| origin.trim().trim_end_matches('/'));
        let origins = origins.filter(|origin| !origin.is_empty()).map(|origin| {
            let is_origin = origin.split_once("://").is_some_and(|(_, host)| {
                host.bytes().all(|byte| byte.is_ascii_graphic() && !b"/*".contains(&byte))
            });
            if is_origin || [ANY, LOOPBACK, "null"].contains(&origin) {
                return Ok(origin.to_ascii_lowercase());
            }
            Err(format!("{origin:?} is not *, localhost or scheme://host[:port]"))
        });
        origins.collect::<Result<_, _>>().map(|list| Self { list: Some(list), is_local: false })
    }
}

impl Origins {
    /// For a service that listens on `host`.
    #[must_use]
    pub fn served_at(self, host: &str) -> Self {
        Self { is_local: is_loopback_host(host), ..self }
    }

    fn allows_any(&self, needs_key: bool) -> bool {
        self.list.as_ref().map_or(needs_key, |list| list.iter().any(|allowed| allowed == ANY))
    }

    /// Whether a page from `origin` may read an answer.
    pub fn allows(&self, origin: &HeaderValue, needs_key: bool) -> bool {
        let origin = origin.to_str().unwrap_or_default();
        let matches = |allowed: &String| {
            if allowed == LOOPBACK { is_loopback(origin) } else { allowed == origin }
        };
        self.allows_any(needs_key)
            || self
                .list
                .as_ref()
                .map_or_else(|| is_loopback(origin), |list| list.iter().any(matches))
    }

    /// Tells the browser whether a page from `origin` may read a response. Where any page may, and
    /// none sends credentials, it says `*`.
    pub fn mark(
        &self,
        origin: Option<HeaderValue>,
        needs_key: bool,
        has_credentials: bool,
        response: &mut HeaderMap,
    ) {
        let allowed = if self.allows_any(needs_key) && !has_credentials {
            Some(HeaderValue::from_static(ANY))
        } else {
            response.append(VARY, HeaderValue::from_static("Origin"));
            origin.filter(|origin| self.allows(origin, needs_key))
        };
        response.extend(allowed.map(|origin| (ACCESS_CONTROL_ALLOW_ORIGIN, origin)));
    }

    /// Whether the request may be served at all.
    pub fn check(&self, headers: &HeaderMap, needs_key: bool) -> Result<(), ForeignOrigin> {
        let is_allowed = match headers.get(ORIGIN) {
            Some(origin) => self.allows(origin, needs_key),
            None => !self.is_rebound(headers),
        };
        if is_allowed || needs_key || self.is_own_page(headers) {
            Ok(())
        } else {
            Err(ForeignOrigin)
        }
    }

    /// Whether a browser reads this machine's service under a foreign name. A page sends no origin
    /// when it reads from its own site.
    fn is_rebound(&self, headers: &HeaderMap) -> bool {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let is_browser = text(USER_AGENT).is_some_and(|agent| agent.starts_with("Mozilla/"))
            || headers.contains_key("sec-fetch-site");
        let is_known = |host: &str| {
            ["http", "https"].map(|scheme| format!("{scheme}://{host}")).iter().any(|origin| {
                is_loopback(origin) || origin.parse().is_ok_and(|it| self.allows(&it, false))
            })
        };
        self.is_local && is_browser && !text(HOST).is_none_or(is_known)
    }

    /// Whether the page came from the address that it calls. No page can set these headers, except
    /// the forwarded host after a preflight, which only an allowed origin passes.
    pub fn is_own_page(&self, headers: &HeaderMap) -> bool {
        let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        // Any site can point its name at this machine, and then looks like the service's own.
        if self.is_local && !text(ORIGIN.as_str()).is_some_and(is_loopback) {
            return false;
        }
        if let Some(site) = text("sec-fetch-site") {
            return site == "same-origin";
        }
        let Some((_, page)) = text(ORIGIN.as_str()).and_then(|origin| origin.split_once("://"))
        else {
            return false;
        };
        let forwarded = text("x-forwarded-host").and_then(|hosts| hosts.split(',').next());
        [text(HOST.as_str()), forwarded]
            .iter()
            .flatten()
            .any(|host| host.eq_ignore_ascii_case(page))
    }
}

fn is_loopback(origin: &str) -> bool {
    let uri = origin.parse::<Uri>().unwrap_or_default();
    uri.host().filter(|_| uri.scheme().is_some()).is_some_and(is_loopback_host)
}

fn is_loopback_host(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    address.is_ok_and(|address| address.is_loopback()) || host.rsplit('.').next() == Some(LOOPBACK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_under_another_name_is_the_services_own_only_if_other_machines_can_connect() {
        for (name, value) in [
            ("host", "llm.test:81"),
            ("x-forwarded-host", "llm.test:81"),
            ("sec-fetch-site", "same-origin"),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert(ORIGIN, HeaderValue::from_static("http://llm.test:81"));
            let passes = |host, headers: &HeaderMap| {
                Origins::default().served_at(host).check(headers, false).is_ok()
            };
            assert!(!passes("0.0.0.0", &headers));
            headers.insert(name, HeaderValue::from_static(value));
            let hosts = ["0.0.0.0", "10.0.0.7", "llm.sock", "127.0.0.1", "::1", "localhost"];
            let results = hosts.map(|host| passes(host, &headers));
            assert_eq!(results, [true, true, true, false, false, false], "{name}");
        }
    }
}
