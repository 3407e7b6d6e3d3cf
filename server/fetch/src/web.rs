//! HTTP as every source uses it: proxies, certificate authorities, redirects and time-outs.

use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use ureq::http::{HeaderValue, Method, Request};
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, AsSendBody, Body};
use url::Url;

use crate::failure::{Failure, offline, permanent};
use crate::proxy;
use crate::settings::Settings;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// A mirror may fetch a file itself before it answers.
const RESPONSE_TIMEOUT: Duration = Duration::from_mins(5);
const SHORT_BODY_TIMEOUT: Duration = Duration::from_mins(2);
const MAX_REDIRECTS: usize = 10;
/// The hub counts requests in windows of this length.
const MAX_ASKED_WAIT: Duration = Duration::from_mins(5);
/// Before each further try, where the server does not say how long to wait.
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
const EXTRA_ROOTS: &str = "PENSTOCK_CA_PEM";

pub(crate) type Response = ureq::http::Response<Body>;

#[derive(Clone, Copy)]
pub(crate) enum Ask<'a> {
    /// A short document of one of these media types.
    Document(&'a str),
    /// The headers. A redirect is followed only within the server.
    Head,
    /// A file's first byte, for its headers: a signed URL allows no `HEAD`.
    Probe,
    /// A file from one byte on, up to another or to its end.
    Bytes { start: u64, last: Option<u64> },
}

pub(crate) struct Web<'a> {
    agent: Agent,
    pub settings: &'a Settings,
}

impl<'a> Web<'a> {
    pub fn new(settings: &'a Settings) -> Result<Self, Failure> {
        if settings.is_offline() {
            return Err(offline());
        }
        let config = Agent::config_builder()
            .tls_config(tls(settings)?)
            .user_agent(concat!("penstock/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_recv_response(Some(RESPONSE_TIMEOUT));
        Ok(Self { agent: config.build().into(), settings })
    }

    /// Waits, and asks again, if the server is unwell. S3 expects that of every client.
    pub fn get(
        &self,
        url: &Url,
        ask: Ask,
        authorization: Option<&str>,
    ) -> Result<Response, Failure> {
        for pause in PAUSES {
            let answer = self.follow(url, ask, authorization)?;
            let (status, wait) = (answer.status(), asked_wait(&answer).unwrap_or(pause));
            if !is_transient(&answer) || wait > MAX_ASKED_WAIT {
                return Ok(answer);
            }
            tracing::info!("{} answered {status}; asking again in {wait:?}", server(url));
            std::thread::sleep(wait);
        }
        self.follow(url, ask, authorization)
    }

    /// Credentials go to the server that was asked, and to none that it redirects to.
    fn follow(
        &self,
        url: &Url,
        ask: Ask,
        authorization: Option<&str>,
    ) -> Result<Response, Failure> {
        let own = basic_authorization(url);
        let authorization = own.as_deref().or(authorization).map(HeaderValue::try_from).transpose();
        let authorization = authorization
            .map_err(|_| permanent("the token has a character that no token has; check it"))?;
        let mut next = url.clone();
        for _ in 0..MAX_REDIRECTS {
            let _ = (next.set_username(""), next.set_password(None));
            let mut request = Request::builder().uri(next.as_str());
            request = match ask {
                Ask::Document(types) => request.header("accept", types),
                Ask::Head => request.method(Method::HEAD),
                Ask::Probe => request.header("range", "bytes=0-0"),
                Ask::Bytes { start: 0, last: None } => request,
                Ask::Bytes { start, last } => {
                    let last = last.map(|last| last.to_string()).unwrap_or_default();
                    request.header("range", format!("bytes={start}-{last}"))
                }
            };
            if let Some(value) = authorization.as_ref().filter(|_| next.origin() == url.origin()) {
                request = request.header("authorization", value);
            }
            let patience = (!matches!(ask, Ask::Bytes { .. })).then_some(SHORT_BODY_TIMEOUT);
            let mut answer = self.run(&next, request.body(()).map_err(permanent)?, patience)?;
            // A challenge names where to send the login, and that is not a stranger's to say.
            if next.origin() != url.origin() {
                answer.headers_mut().remove("www-authenticate");
            }
            let location = header(&answer, "location").filter(|_| answer.status().is_redirection());
            let Some(target) = location.and_then(|location| next.join(location).ok()) else {
                return Ok(answer);
            };
            let is_described = header(&answer, "x-linked-etag").is_some();
            if matches!(ask, Ask::Head) && (is_described || target.origin() != url.origin()) {
                return Ok(answer);
            }
            keep_encrypted(&next, &target)?;
            next = target;
        }
        Err(permanent(format!("{} redirects in a loop", server(url))))
    }

    pub fn post_form(&self, url: &Url, fields: &[(&str, &str)]) -> Result<Response, Failure> {
        let form =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.post_encoded(url, form.as_bytes())
    }

    pub fn post_encoded(&self, url: &Url, form: &[u8]) -> Result<Response, Failure> {
        let request =
            Request::post(url.as_str()).header("content-type", "application/x-www-form-urlencoded");
        self.run(url, request.body(form).map_err(permanent)?, Some(SHORT_BODY_TIMEOUT))
    }

    fn run(
        &self,
        url: &Url,
        request: Request<impl AsSendBody>,
        patience: Option<Duration>,
    ) -> Result<Response, Failure> {
        let proxy = proxy::for_url(self.settings, url)?;
        let route = if proxy.is_some() { " through the proxy" } else { "" };
        let request = self.agent.configure_request(request).proxy(proxy);
        self.agent.run(request.timeout_recv_body(patience).build()).map_err(|cause| {
            let problem = format!("cannot reach {}{route}: {cause}", server(url));
            if cause.to_string().contains("certificate") {
                permanent(format!(
                    "{problem}; give its authority in {EXTRA_ROOTS} or SSL_CERT_FILE"
                ))
            } else {
                Failure::Transient(problem)
            }
        })
    }
}

fn is_transient(answer: &Response) -> bool {
    matches!(answer.status().as_u16(), 408 | 429 | 500..)
}

/// From `Retry-After` in seconds, or from the hub's `RateLimit: "api";r=0;t=55`.
fn asked_wait(answer: &Response) -> Option<Duration> {
    let reset =
        || header(answer, "ratelimit")?.split(';').find_map(|it| it.trim().strip_prefix("t="));
    let seconds = header(answer, "retry-after").or(reset().filter(|_| answer.status() == 429));
    seconds?.parse().ok().map(Duration::from_secs)
}

/// A setting that holds a server's address.
pub(crate) fn endpoint(name: &str, text: &str) -> Result<Url, Failure> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| {
        permanent(format!("{name} must be a URL that starts with https:// or http://"))
    })
}

/// `base`, with each segment escaped and added to its path.
pub(crate) fn below<'a>(base: &Url, segments: impl IntoIterator<Item = &'a str>) -> Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

pub(crate) fn keep_encrypted(from: &Url, to: &Url) -> Result<(), Failure> {
    if to.scheme() == "https" || (from.scheme(), to.scheme()) == ("http", "http") {
        return Ok(());
    }
    Err(permanent(format!("{} refers to {}, which is not HTTPS", server(from), server(to))))
}

/// Passes a success on. For a refusal, `advice` says what to do.
pub(crate) fn accept(
    url: &Url,
    answer: Response,
    advice: impl FnOnce(Response) -> String,
) -> Result<Response, Failure> {
    let status = answer.status();
    let answered = |advice: &str| format!("{} answered {status}: {advice}", server(url));
    match status.as_u16() {
        100..=399 | 416 => Ok(answer),
        _ if is_transient(&answer) => Err(Failure::Transient(answered("try again later"))),
        _ => Err(permanent(answered(&advice(answer)))),
    }
}

pub(crate) fn header<'a>(answer: &'a Response, name: &str) -> Option<&'a str> {
    answer.headers().get(name)?.to_str().ok()
}

/// A body of up to 10 MB.
pub(crate) fn document(url: &Url, answer: Response) -> Result<Vec<u8>, Failure> {
    answer.into_body().read_to_vec().map_err(|cause| {
        Failure::Transient(format!("cannot read the answer of {}: {cause}", server(url)))
    })
}

/// The scheme, host and port, which hold no secret.
pub(crate) fn server(url: &Url) -> String {
    url.origin().ascii_serialization()
}

fn basic_authorization(url: &Url) -> Option<String> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
    let (user, password) = (decoded(url.username()), decoded(url.password().unwrap_or_default()));
    (!user.is_empty()).then(|| http_auth::basic::encode_credentials(&user, &password))
}

/// Trusts the system's roots, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name, and the extra.
#[allow(deprecated, reason = "the provider that rustls prefers, aws-lc, takes minutes to build")]
fn tls(settings: &Settings) -> Result<TlsConfig, Failure> {
    let system = rustls_native_certs::load_native_certs().certs;
    let mut roots: Vec<_> = system.iter().map(|it| Certificate::from_der(it).to_owned()).collect();
    if let Some(pem) = settings.get(EXTRA_ROOTS) {
        roots.extend(parse_pem(pem.as_bytes()).filter_map(|item| match item {
            Ok(PemItem::Certificate(root)) => Some(root),
            _ => None,
        }));
        if roots.len() == system.len() {
            return Err(permanent(format!("{EXTRA_ROOTS} must hold PEM certificates, not a path")));
        }
    }
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
    Ok(config.root_certs(RootCerts::Specific(roots.into())).build())
}
