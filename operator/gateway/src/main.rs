//! A proxy before servers of one model. It holds requests while they wake, routes by prompt prefix,
//! enforces quotas, and resumes a broken stream on another server.

mod access;
mod admin;
mod conversations;
mod demand;
mod error;
mod events;
mod exchange;
mod front;
mod gateway;
mod handoff;
mod lean;
mod listen;
mod message;
mod metrics;
mod pools;
mod probe;
mod quotas;
mod stream;
mod upstream;

use std::io::stdout;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, Parser, value_parser};
use penstock_policy::{Policy, keys_in};
use penstock_process::{Running, Signals, bind_tcp};
use penstock_traffic::{Assignment, Destination, Pool};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::{Level, info};
use tracing_subscriber::filter::Targets;

use crate::access::KeyFiles;
use crate::admin::Admin;
use crate::gateway::{Gateway, Settings};

const MAX_SECONDS: u64 = 86_400;
const EXAMPLE: &str = "Example:
  penstock-gateway --port 8080 --upstream http://127.0.0.1:8081 http://127.0.0.1:8082";

/// Routes requests to servers of one model, and resumes a broken stream on another.
#[derive(Parser)]
#[command(version, after_help = EXAMPLE)]
struct Cli {
    /// The address to listen on
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    host: IpAddr,
    /// The port for clients; 0 picks a free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// text, or json for one object a line
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: penstock_process::log::Format,
    /// Print a script that completes words in this shell
    #[arg(long, value_name = "SHELL", exclusive = true)]
    completions: Option<clap_complete::Shell>,
    /// The servers, such as http://127.0.0.1:8081
    #[arg(long, value_name = "URL", num_args = 1.., required_unless_present = "admin_key_file", help_heading = "Routing")]
    #[expect(clippy::doc_markdown, reason = "it is shown in a terminal")]
    upstream: Vec<String>,
    /// Servers that only read prompts, and hand them to the others
    #[arg(long, value_name = "URL", num_args = 1.., requires = "upstream", help_heading = "Routing")]
    prefill: Vec<String>,
    /// The most requests that wait for a server to become ready
    #[arg(long, value_name = "N", default_value_t = 1024, help_heading = "Routing")]
    max_held: usize,
    /// How long one may wait
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = value_parser!(u64).range(1..=MAX_SECONDS), help_heading = "Routing")]
    hold_timeout: u64,
    /// Move the requests of a server that has not answered its health check for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = value_parser!(u64).range(1..=MAX_SECONDS), help_heading = "Routing")]
    silence_timeout: u64,
    /// The servers' policy file, for its tenants' keys and quotas
    #[arg(long, value_name = "FILE", requires = "upstream", help_heading = "Keys and quotas")]
    policy: Option<PathBuf>,
    /// The folder of the tenants' keys, in place of the one that the policy names
    #[arg(long, value_name = "DIR", help_heading = "Keys and quotas")]
    api_keys_dir: Option<PathBuf>,
    /// Keys that belong to no tenant, one a line
    #[arg(long, value_name = "FILE", help_heading = "Keys and quotas")]
    api_key_file: Option<PathBuf>,
    /// The key that opens the servers' meters and hand-offs, as given to them
    #[arg(long, value_name = "FILE", help_heading = "Keys and quotas")]
    gateway_key_file: Option<PathBuf>,
    /// A second port, for /health, /metrics and the admin routes
    #[arg(long, value_name = "PORT", help_heading = "Administration")]
    admin_port: Option<u16>,
    /// The keys of the admin routes, through which the servers are assigned
    #[arg(
        long,
        value_name = "FILE",
        requires = "admin_port",
        conflicts_with = "upstream",
        help_heading = "Administration"
    )]
    admin_key_file: Option<PathBuf>,
    /// Where to keep the assignment over a restart
    #[arg(
        long,
        value_name = "FILE",
        requires = "admin_key_file",
        conflicts_with = "upstream",
        help_heading = "Administration"
    )]
    state_file: Option<PathBuf>,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    if let Some(shell) = cli.completions {
        clap_complete::generate(shell, &mut Cli::command(), "penstock-gateway", &mut stdout());
        return ExitCode::SUCCESS;
    }
    penstock_process::log::start_plain(cli.log_format, Targets::new().with_default(Level::INFO));
    // Each stream takes two descriptors, and the usual soft limit is 1,024.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    match run(&cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            penstock_process::log::fatal(&error);
            ExitCode::FAILURE
        }
    }
}

#[tokio::main(worker_threads = 2)]
async fn run(cli: &Cli) -> Result<()> {
    let mut signals = Signals::listen()?;
    let gateway = Gateway::start(cli.settings());
    let admin = Admin { gateway: gateway.clone(), state_file: cli.state_file.clone() };
    if cli.upstream.is_empty() {
        admin.restore()?;
    } else {
        gateway.assign(&cli.assignment()?)?;
    }

    let bind = |flag, port| {
        bind_tcp(SocketAddr::new(cli.host, port), false)
            .with_context(|| format!("cannot listen on --host {} {flag} {port}", cli.host))
    };
    let listener = bind("--port", cli.port)?;
    if let Some(port) = cli.admin_port {
        let listener = bind("--admin-port", port)?;
        info!("the admin port is http://{}", listener.local_addr()?);
        let answer = move |request| admin.clone().answer(request);
        tokio::spawn(listen::serve(listener, answer, std::future::pending()));
    }
    info!("listening on http://{}", listener.local_addr()?);
    let answer = move |request| front::answer(gateway.clone(), request);
    let running = Running::start(|stop| listen::serve(listener, answer, stop));
    let linger = signals.next().await;
    Ok(running.drain(linger, &mut signals).await?)
}

impl Cli {
    fn settings(&self) -> Settings {
        Settings {
            max_held: self.max_held,
            hold_limit: Duration::from_secs(self.hold_timeout),
            silence_limit: Duration::from_secs(self.silence_timeout),
            key_files: KeyFiles {
                api_keys: self.api_key_file.clone(),
                tenants: self.api_keys_dir.clone(),
                admin: self.admin_key_file.clone(),
                gateway: self.gateway_key_file.clone(),
            },
        }
    }

    fn assignment(&self) -> Result<Assignment> {
        for (flag, path) in
            [("--api-key-file", &self.api_key_file), ("--gateway-key-file", &self.gateway_key_file)]
        {
            if let Some(path) = path {
                ensure!(!keys_in(path).is_empty(), "{flag}: found no key in {}", path.display());
            }
        }
        let policy = self.policy.as_ref().map(Policy::read).transpose().context("--policy")?;
        ensure!(
            self.api_keys_dir.is_none() || policy.as_ref().is_some_and(|p| !p.tenants.is_empty()),
            "--api-keys-dir needs a --policy that has tenants"
        );
        let pools = [(&self.upstream, Pool::Stable), (&self.prefill, Pool::Prefill)];
        let upstreams = pools.into_iter().flat_map(|(urls, pool)| {
            urls.iter().map(move |url| Destination { url: url.clone(), pool, ..Default::default() })
        });
        Ok(Assignment {
            upstreams: upstreams.collect(),
            policy: policy.map(|policy| policy.to_yaml()),
            ..Assignment::default()
        })
    }
}
