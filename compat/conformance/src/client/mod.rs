//! HTTP, as one caller of the server.

mod exchange;
mod obstacle;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use penstock_policy::{POLICY_HEADER, TENANT_HEADER};
use serde_json::Value;
use ureq::http::{HeaderValue, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

pub(crate) use self::exchange::Exchange;
use crate::outcome::{CheckError, Outcome};

/// In bytes. The scores of a text take megabytes.
const LONGEST_ANSWER: u64 = 32 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The variable that a report's `curl` lines name in place of the API key.
pub const API_KEY_VARIABLE: &str = "PENSTOCK_API_KEY";

/// A server, and how to call it.
#[derive(Clone)]
pub struct Target {
    pub url: String,
    pub api_key: Option<String>,
    /// Which of the server's policies to judge, when it holds several.
    pub policy_id: Option<String>,
    /// How long one answer may take.
    pub timeout: Duration,
}

impl Target {
    pub(crate) fn key(&self) -> Option<&str> {
        self.api_key.as_deref().map(str::trim).filter(|key| !key.is_empty())
    }
}

#[derive(Clone)]
pub(crate) struct Client {
    agent: ureq::Agent,
    url: String,
    timeout: Duration,
    key: Option<Key>,
    /// They choose the policy and the tenant, and hold no secret.
    headers: Vec<(&'static str, String)>,
}

#[derive(Clone)]
struct Key {
    secret: String,
    /// Shell text that gives the secret, for a report to show in its place.
    in_shell: String,
}

struct Answer {
    status: u16,
    text: String,
    retry_after: Option<Duration>,
}

impl Client {
    pub fn new(target: &Target) -> Outcome<Self> {
        let uri = target.url.parse::<Uri>().ok().filter(|uri| {
            matches!(uri.scheme_str(), Some("http" | "https"))
                && uri.authority().is_some_and(|authority| !authority.as_str().contains('@'))
                && !target.url.contains(['?', '#'])
        });
        let Some(uri) = uri else {
            // The URL is left out, since it may hold a password.
            let advice = "the URL must look like http://host:8080 or https://host/prefix, \
                with no password or query";
            return Err(CheckError::Inconclusive(advice.into()));
        };
        let mut config = ureq::Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            // A server may close an idle connection just as it is reused.
            .max_idle_connections(0)
            .timeout_connect(Some(CONNECT_TIMEOUT));
        if uri.scheme_str() == Some("https") {
            config = config.tls_config(system_tls());
        }
        let secret = target.key();
        for (name, value) in
            [(API_KEY_VARIABLE, secret), ("--policy-id", target.policy_id.as_deref())]
        {
            if value.is_some_and(|value| value.is_empty() || HeaderValue::from_str(value).is_err())
            {
                return Err(CheckError::Inconclusive(format!("{name} must be one line of text")));
            }
        }
        Ok(Self {
            agent: config.build().into(),
            url: target.url.trim_end_matches('/').into(),
            timeout: target.timeout,
            key: secret.map(|secret| Key {
                secret: secret.into(),
                in_shell: format!("${API_KEY_VARIABLE}"),
            }),
            headers: target.policy_id.iter().map(|id| (POLICY_HEADER, id.clone())).collect(),
        })
    }

    /// With the gate key, as a tenant.
    pub fn naming_tenant(&self, name: &str) -> Self {
        let mut client = self.clone();
        client.headers.push((TENANT_HEADER, name.into()));
        client
    }

    /// With the first key of a tenant's file.
    pub fn with_key_from(&self, file: &Path, secret: String) -> Self {
        let file = shell_word(&file.to_string_lossy());
        let in_shell =
            format!("$(awk '{{sub(/\\r/, \"\")}} NF == 1 && !/^ *#/ {{print $1; exit}}' {file})");
        Self { key: Some(Key { secret, in_shell }), ..self.clone() }
    }

    pub fn get(&self, path: &str) -> Outcome<Exchange> {
        self.send(path, None)?.accepted()
    }

    pub fn post(&self, path: &str, body: &Value) -> Outcome<Exchange> {
        self.send(path, Some(body))?.accepted()
    }

    /// Posts the body, or gets the path when there is none. The caller judges the status.
    pub fn send(&self, path: &str, body: Option<&Value>) -> Outcome<Exchange> {
        let method = if body.is_some() { "POST" } else { "GET" };
        let body = body.map(Value::to_string);
        let answer = self.transfer_within_quota(path, body.as_deref());
        let Answer { status, text, .. } =
            obstacle::rule_out(self, &format!("{method} {}{path}", self.url), answer)?;
        Ok(Exchange {
            request: format!("{method} {path}"),
            description: String::new(),
            curl: self.curl(path, body.as_deref()),
            secret: self.secret().map(Into::into),
            status,
            json: serde_json::from_str(&text).unwrap_or_default(),
            text,
        })
    }

    fn secret(&self) -> Option<&str> {
        self.key.as_ref().map(|key| key.secret.as_str())
    }

    /// A tenant's own key is under its quotas, so this waits as long as the server asks.
    fn transfer_within_quota(&self, path: &str, body: Option<&str>) -> Result<Answer, ureq::Error> {
        let started = Instant::now();
        loop {
            match self.transfer(path, body, self.timeout)? {
                Answer { status: 429, retry_after: Some(wait), .. }
                    if started.elapsed() + wait < self.timeout =>
                {
                    std::thread::sleep(wait);
                }
                answer => return Ok(answer),
            }
        }
    }

    fn transfer(
        &self,
        path: &str,
        body: Option<&str>,
        timeout: Duration,
    ) -> Result<Answer, ureq::Error> {
        let mut request = ureq::http::Request::builder().uri(format!("{}{path}", self.url));
        if let Some(key) = &self.key {
            request = request.header("Authorization", format!("Bearer {}", key.secret));
        }
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let mut response = match body {
            Some(body) => {
                let request = request.method("POST").header("Content-Type", "application/json");
                self.run(request.body(body)?, timeout)?
            }
            None => self.run(request.body(())?, timeout)?,
        };
        let status = response.status().as_u16();
        let retry_after = (response.headers().get("Retry-After"))
            .and_then(|value| value.to_str().ok()?.parse::<u32>().ok())
            .map(|seconds| Duration::from_secs(seconds.max(1).into()));
        let text = penstock_text::lossy(
            response.body_mut().with_config().limit(LONGEST_ANSWER).read_to_vec()?,
        );
        Ok(Answer { status, text, retry_after })
    }

    fn run(
        &self,
        request: ureq::http::Request<impl ureq::AsSendBody>,
        timeout: Duration,
    ) -> Result<ureq::http::Response<ureq::Body>, ureq::Error> {
        self.agent.run(self.agent.configure_request(request).timeout_global(Some(timeout)).build())
    }

    fn curl(&self, path: &str, body: Option<&str>) -> String {
        let mut words = vec!["curl -sS".into(), shell_word(&format!("{}{path}", self.url))];
        if let Some(key) = &self.key {
            words.push(format!(r#"-H "Authorization: Bearer {}""#, key.in_shell));
        }
        for (name, value) in &self.headers {
            words.push(format!("-H {}", shell_word(&format!("{name}: {value}"))));
        }
        if let Some(body) = body {
            words.extend(["-H 'Content-Type: application/json' -d".into(), shell_word(body)]);
        }
        words.join(" ")
    }
}

/// The system's authorities, or those that `SSL_CERT_FILE` or `SSL_CERT_DIR` names.
#[expect(deprecated, reason = "ring is the one provider in the build")]
fn system_tls() -> TlsConfig {
    let found = rustls_native_certs::load_native_certs().certs;
    let roots = found.iter().map(|root| Certificate::from_der(root).to_owned());
    TlsConfig::builder()
        .root_certs(RootCerts::from(roots))
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .build()
}

fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
