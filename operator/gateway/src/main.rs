//! A proxy before servers of one model. It holds requests while they wake, routes by prompt prefix,
//! enforces quotas, and resumes a broken stream on another server.
//!
//! A request goes through `public`, `message`, `exchange` and `reply`, and a stream on to `stream`.

mod access;
mod admin;
mod broadcast;
mod caller;
mod cli;
mod client;
mod cors;
mod demand;
mod discovery;
mod error;
mod events;
mod exchange;
mod gate;
mod gateway;
mod handoff;
mod health;
mod lease;
mod message;
mod meters;
mod metrics;
mod parsing;
mod pools;
mod public;
mod quotas;
mod reply;
mod server;
mod stored;
mod stream;
mod sync;
mod upstream;

use std::future::pending;
use std::io::stdout;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use clap::{CommandFactory, Parser};
use penstock_process::{Listener, Port, Running, Signals, Timeouts, connection_limit, log};
use tracing::{Level, info};
use tracing_subscriber::filter::Targets;

use crate::admin::Admin;
use crate::cli::Cli;
use crate::gate::Gate;
use crate::gateway::Gateway;
use crate::public::Public;

/// A request takes one for its client, and one for its server.
const DESCRIPTORS_EACH: u64 = 2;

fn main() -> ExitCode {
    let cli = Cli::parse();
    if let Some(shell) = cli.completions {
        clap_complete::generate(shell, &mut Cli::command(), "penstock-gateway", &mut stdout());
        return ExitCode::SUCCESS;
    }
    log::start_plain(cli.log_format, Targets::new().with_default(Level::INFO));
    match run(&cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::fatal(&error);
            ExitCode::FAILURE
        }
    }
}

#[tokio::main(worker_threads = 2)]
async fn run(cli: &Cli) -> Result<()> {
    let mut signals = Signals::listen()?;
    let gateway = Gateway::start(cli.settings());
    tokio::spawn(meters::read(gateway.clone()));
    tokio::spawn(discovery::run(gateway.clone()));
    let gate = Gate::start(cli.settings());
    let (host, state_file) = (cli.host.to_string(), cli.state_file.clone());
    let admin = Admin { gateway: gateway.clone(), gate: gate.clone(), host, state_file };
    if cli.upstream.is_empty() {
        admin.restore(cli.initial_assignment.as_deref())?;
    } else {
        gateway.assign(&cli.assignment()?)?;
    }

    let public = bind(cli, "--port", cli.port, connection_limit(DESCRIPTORS_EACH)).await?;
    if let Some(port) = cli.admin_port {
        let port = bind(cli, "--admin-port", port, Port::ADMIN_LIMIT).await?;
        info!("the admin port is {}", port.url()?);
        tokio::spawn(
            port.serve(Router::new().fallback(admin::answer).with_state(admin), pending()),
        );
    }
    info!("listening on {}", public.url()?);
    let router = Router::new().fallback(public::answer).with_state(Public { gateway, gate });
    let running = Running::start(|stop| public.serve(router, stop));
    let linger = signals.next().await;
    Ok(running.drain(linger, &mut signals).await?)
}

async fn bind(cli: &Cli, flag: &str, port: u16, limit: usize) -> Result<Port> {
    let listener = (Listener::bind(&cli.host.to_string(), port, false).await)
        .with_context(|| format!("cannot listen on --host {} {flag} {port}", cli.host))?;
    let timeouts = Timeouts::new(Duration::from_secs(cli.timeout));
    Ok(Port { listener, limit, timeouts, tls: None })
}
