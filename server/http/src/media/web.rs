//! `http://` and `https://` URLs, on the hosts of `--media-hosts`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock_budget::Tally;
use tokio_rustls::rustls;
use ureq::Agent;
use ureq::http::header::{ACCEPT, LOCATION};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use url::Url;

use super::{MediaError, MediaHost, receive};

/// For one picture, with its redirects.
const TIME_LIMIT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 5;
const MAX_URL_BYTES: usize = 16 << 10;
/// For a connection's buffers and an answer's headers.
const CONNECTION_BYTES: usize = 1 << 20;

pub struct Web {
    agent: Agent,
    hosts: Vec<MediaHost>,
}

impl Web {
    /// It uses no proxy, so that it reaches the listed hosts and nothing else. It keeps no connection,
    /// since callers would share it.
    pub fn new(hosts: Vec<MediaHost>) -> Self {
        let config = Agent::config_builder()
            .tls_config(tls())
            .user_agent(concat!("penstock/", env!("CARGO_PKG_VERSION")))
            .proxy(None)
            .max_idle_connections(0)
            .max_redirects(0)
            .http_status_as_error(false);
        Self { agent: config.build().into(), hosts }
    }

    pub fn get(&self, url: &str, deadline: Instant, tally: &Tally) -> Result<Vec<u8>, MediaError> {
        tally.charge(CONNECTION_BYTES)?;
        let file = self.follow(url, deadline.min(Instant::now() + TIME_LIMIT), tally);
        tally.release(CONNECTION_BYTES);
        file
    }

    fn follow(&self, url: &str, deadline: Instant, tally: &Tally) -> Result<Vec<u8>, MediaError> {
        let mut url = self.allowed(url, None)?;
        for _ in 0..=MAX_REDIRECTS {
            let left = deadline.checked_duration_since(Instant::now()).ok_or(MediaError::Late)?;
            let request = self.agent.get(url.as_str());
            let request = request.header(ACCEPT, "image/png, image/jpeg, image/webp, image/gif");
            let answer = request.config().timeout_global(Some(left)).build().call();
            let answer = answer.map_err(|cause| failure(&cause))?;
            let (status, target) = (answer.status(), answer.headers().get(LOCATION));
            if status == 200 {
                let (length, body) = (answer.body().content_length(), answer.into_body());
                return receive(body.into_reader(), length, tally, |cause| failure(&cause.into()));
            }
            let target = target.filter(|_| status.is_redirection()).and_then(|it| it.to_str().ok());
            let target = target.ok_or(MediaError::Status(status.as_u16()))?;
            let next = self.allowed(target, Some(&url)).map_err(|_| MediaError::RedirectedAway)?;
            if url.scheme() == "https" && next.scheme() != "https" {
                return Err(MediaError::Downgraded);
            }
            url = next;
        }
        Err(MediaError::RedirectLoop)
    }

    /// What is fetched is the parser's own spelling of what it judged.
    fn allowed(&self, text: &str, base: Option<&Url>) -> Result<Url, MediaError> {
        let parse = || Url::options().base_url(base).parse(text).ok();
        let url = (text.len() <= MAX_URL_BYTES).then(parse).flatten();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or(MediaError::Malformed)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(MediaError::Credentials);
        }
        if !self.hosts.iter().any(|host| host.serves(&url)) {
            return Err(MediaError::Host(url.authority().into()));
        }
        url.set_fragment(None);
        Ok(url)
    }
}

fn failure(cause: &ureq::Error) -> MediaError {
    match cause {
        ureq::Error::Timeout(_) => MediaError::Late,
        _ if cause.to_string().contains("certificate") => MediaError::Certificate,
        _ => MediaError::Unreachable,
    }
}

/// Trusts the system's roots, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
#[allow(deprecated, reason = "the provider that rustls prefers, aws-lc, takes minutes to build")]
fn tls() -> TlsConfig {
    let system = rustls_native_certs::load_native_certs().certs;
    let roots: Vec<_> = system.iter().map(|it| Certificate::from_der(it).to_owned()).collect();
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
    config.root_certs(RootCerts::Specific(roots.into())).build()
}
