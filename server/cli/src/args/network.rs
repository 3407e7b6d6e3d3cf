//! The flags that say how clients reach the server.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use penstock_http::{NetworkConfig, Tls};

use super::Options;
use super::flag::{Empty, Flag, number_unless, whole};
use super::tables::MAX_THREADS;
use crate::text_file;

const MAX_SECONDS: usize = i32::MAX as usize;

#[derive(Default)]
pub struct NetworkOptions {
    pub(super) config: NetworkConfig,
    /// These two are paths, so that only the last of each is read.
    key_file: Option<String>,
    certificate_file: Option<String>,
    pub threads: Option<usize>,
    /// Zero sends none.
    pub ping_interval: Option<Duration>,
    pub response_ttl: Option<Duration>,
}

impl NetworkOptions {
    pub fn config(&self) -> Result<NetworkConfig> {
        let mut config = self.config.clone();
        config.tls = match (&self.certificate_file, &self.key_file) {
            (None, None) => None,
            (Some(certificates), Some(key)) => {
                let certificates = text_file::read(certificates).context("--ssl-cert-file")?;
                let key = text_file::read(key).context("--ssl-key-file")?;
                let tls = Tls::from_pem(&certificates, &key);
                Some(tls.context("--ssl-cert-file and --ssl-key-file")?)
            }
            _ => bail!("TLS needs both --ssl-cert-file and --ssl-key-file"),
        };
        Ok(config)
    }
}

#[rustfmt::skip]
pub const NETWORK: &[Flag] = &[
    Flag::value(&["--host"], "HOST",
        "The address to listen on, or a Unix socket if it ends in .sock. Default: 127.0.0.1.",
        |o, text| set(&mut o.network.config.host, text.into())).env("LLAMA_ARG_HOST"),
    Flag::value(&["--port"], "PORT",
        "The port to listen on; 0 picks a free one. Default: 8080.",
        set_port).env("LLAMA_ARG_PORT"),
    Flag::switch(&["--reuse-port"],
        "Share the port with other servers that set this.",
        |o| o.network.config.reuse_port = true).env("LLAMA_ARG_REUSE_PORT"),
    Flag::value(&["--ssl-cert-file"], "FILE",
        "Serve HTTPS with this PEM certificate, which any intermediates follow.",
        |o, path| set(&mut o.network.certificate_file, file(path))).env("LLAMA_ARG_SSL_CERT_FILE"),
    Flag::value(&["--ssl-key-file"], "FILE",
        "The certificate's PEM private key.",
        |o, path| set(&mut o.network.key_file, file(path))).env("LLAMA_ARG_SSL_KEY_FILE"),
    Flag::value(&["--api-prefix"], "PATH",
        "Serve every route below this path.",
        |o, text| set(&mut o.network.config.prefix, text.parse()?)).env("LLAMA_ARG_API_PREFIX"),
    Flag::value(&["--cors-origins"], "ORIGINS",
        "The origins whose pages may call, separated by commas; localhost stands for any on this \
         machine. Default: * if the server needs a key, and otherwise localhost.",
        |o, text| Ok(o.network.config.cors.set_origins(text)?)).env("LLAMA_ARG_CORS_ORIGINS").empty(Empty::Read),
    Flag::value(&["--cors-methods"], "METHODS",
        "The methods that they may use. Default: GET, POST, DELETE, OPTIONS.",
        |o, text| Ok(o.network.config.cors.set_methods(text)?)).env("LLAMA_ARG_CORS_METHODS").empty(Empty::Read),
    Flag::value(&["--cors-headers"], "HEADERS",
        "The headers that they may send. Default: *.",
        |o, text| Ok(o.network.config.cors.set_headers(text)?)).env("LLAMA_ARG_CORS_HEADERS").empty(Empty::Read),
    Flag::toggle(&["--cors-credentials"], &["--no-cors-credentials"],
        "Whether a preflight allows credentials. Default: on.",
        |o, on| { o.network.config.cors.set_credentials(on); Ok(()) })
        .env("LLAMA_ARG_CORS_CREDENTIALS"),
    Flag::value(&["-to", "--timeout"], "SECONDS",
        "Close a connection that has been idle for this long. A request's head has 10 s, a stalled \
         body 30 s and an unread answer 120 s, or this if it is less. Default: 3600.",
        |o, text| set(&mut o.network.config.timeout, seconds(text, 1)?)).env("LLAMA_ARG_TIMEOUT"),
    Flag::value(&["--sse-ping-interval"], "SECONDS",
        "Send a comment on a stream that has been silent for this long; -1 sends none. Default: 30.",
        set_ping_interval).env("LLAMA_ARG_SSE_PING_INTERVAL"),
    Flag::value(&["--response-ttl"], "SECONDS",
        "Keep each response of the Responses API in memory for this long; 0 keeps none. Default: 3600.",
        |o, text| set(&mut o.network.response_ttl, Some(seconds(text, 0)?))),
    Flag::value(&["--threads-http"], "N",
        "Threads that move bytes. They do not limit connections. Default: -1, which is 2.",
        |o, text| number_unless(&["-1", "0"], &mut o.network.threads, text, 1, MAX_THREADS))
        .env("LLAMA_ARG_THREADS_HTTP"),
];

#[expect(clippy::unnecessary_wraps, reason = "every setter has the same type")]
fn set<T>(place: &mut T, value: T) -> Result<()> {
    *place = value;
    Ok(())
}

pub fn set_port(options: &mut Options, text: &str) -> Result<()> {
    set(&mut options.network.config.port, whole(text, 0, u16::MAX.into())? as u16)
}

/// Deployments leave a variable empty to name no file.
fn file(path: &str) -> Option<String> {
    (!path.is_empty()).then(|| path.into())
}

fn seconds(text: &str, min: usize) -> Result<Duration> {
    Ok(Duration::from_secs(whole(text, min, MAX_SECONDS)? as u64))
}

fn set_ping_interval(options: &mut Options, text: &str) -> Result<()> {
    let interval = if text == "-1" { Duration::ZERO } else { seconds(text, 0)? };
    set(&mut options.network.ping_interval, Some(interval))
}
