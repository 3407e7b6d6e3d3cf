//! The operator: observe what exists, plan with a pure function, apply the plan.

mod apply;
mod autoscaler;
mod controller;
mod defaults;
mod election;
mod evidence;
mod gpus;
mod images;
mod keys;
mod metrics;
mod names;
mod objects;
mod observe;
mod plan;
mod pod_client;
mod pod_watch;
mod quantity;
mod records;
mod render;
mod revision;
mod root_key;
mod sizing;
#[cfg(test)]
mod tests;
mod world;

use std::io::{Write, stdout};
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use axum::http::{Method, Request};
use clap::builder::NonEmptyStringValueParser;
use clap::{CommandFactory, Parser, Subcommand, value_parser};
use kube::client::ClientBuilder;
use prometheus::IntCounter;
use tokio::signal::unix::{SignalKind, signal};
use tower::util::MapRequestLayer;
use tracing::Level;
use tracing_subscriber::filter::Targets;

use crate::defaults::{Defaults, Listen};
use crate::election::Election;
use crate::names::NamespacedName;
use crate::root_key::RootKeySource;

const EXAMPLE: &str = "Example:
  penstock-operator --server-image registry.example/penstock:0.1.0 --root-key-file root.key";

/// Rolls out each `InferenceService` behind the conformance gate.
///
/// It finds the cluster through KUBECONFIG, ~/.kube/config or its pod's service account.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(after_help = EXAMPLE)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// The image of a new revision whose spec names none
    #[arg(long, required = true, value_name = "IMAGE", value_parser = NonEmptyStringValueParser::new(), help_heading = "Resources")]
    server_image: Option<String>,
    /// The same for a cuda accelerator [default: --server-image]
    #[arg(long, value_name = "IMAGE", value_parser = NonEmptyStringValueParser::new(), help_heading = "Resources")]
    cuda_image: Option<String>,
    /// A file of at least 32 random bytes, from which each resource's admin and gate keys are derived
    #[arg(
        long,
        required_unless_present = "root_key_secret",
        value_name = "FILE",
        help_heading = "Resources"
    )]
    root_key_file: Option<PathBuf>,
    /// In its place, a Secret whose entry `key` holds them. If it has none, the operator makes one
    #[arg(
        long,
        conflicts_with = "root_key_file",
        value_name = "NAMESPACE/NAME",
        help_heading = "Resources"
    )]
    root_key_secret: Option<NamespacedName>,
    /// Where a new revision's servers listen
    #[arg(long, value_name = "WHERE", value_enum, default_value_t, help_heading = "Resources")]
    server_listen: Listen,
    /// The one namespace to watch [default: all]
    #[arg(long, value_parser = NonEmptyStringValueParser::new(), help_heading = "Resources")]
    namespace: Option<String>,
    /// Reconcile only while holding this Lease, so that several replicas may run
    #[arg(
        long,
        value_name = "NAMESPACE/NAME",
        requires = "identity",
        help_heading = "Leader election"
    )]
    lease: Option<NamespacedName>,
    /// This replica's name in the Lease, which no other may have
    #[arg(long, value_name = "NAME", requires = "lease", value_parser = NonEmptyStringValueParser::new(), help_heading = "Leader election")]
    identity: Option<String>,
    /// How long the Lease lasts. A longer one outlasts a slow API server, and delays a takeover
    #[arg(long, value_name = "SECONDS", default_value_t = 15, requires = "lease", value_parser = value_parser!(u64).range(15..=3600), help_heading = "Leader election")]
    lease_seconds: u64,
    /// The address of /metrics and /healthz
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    host: IpAddr,
    /// The port of /metrics and /healthz
    #[arg(long, default_value_t = 8080)]
    port: u16,
    /// text, or json for one object a line; the gateways follow it
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: penstock_process::log::Format,
}

#[derive(Subcommand)]
enum Command {
    /// Print the custom resource definition
    Crd,
    /// Print the resource's fields, as Markdown
    Fields,
    /// Print a script that completes words in a shell
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command {
        Some(Command::Crd) => stdout().write_all(crd_yaml().as_bytes()).map_err(Into::into),
        Some(Command::Fields) => {
            stdout().write_all(penstock_api::reference().as_bytes()).map_err(Into::into)
        }
        Some(Command::Completions { shell }) => {
            clap_complete::generate(shell, &mut Cli::command(), "penstock-operator", &mut stdout());
            Ok(())
        }
        None => run(cli),
    };
    outcome.map_or_else(
        |error| {
            penstock_process::log::fatal(&error);
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn crd_yaml() -> String {
    let yaml = serde_yaml::to_string(&penstock_api::crd()).expect("a definition is plain data");
    format!("# Generated by `penstock-operator crd`. Edit operator/api, not this file.\n{yaml}")
}

#[tokio::main(flavor = "current_thread")]
async fn run(cli: Cli) -> anyhow::Result<()> {
    let levels = Targets::new().with_default(Level::WARN).with_target(module_path!(), Level::INFO);
    penstock_process::log::start_plain(cli.log_format, levels);
    let image = cli.server_image.context("--server-image is required")?;
    let key_file = cli.root_key_file.map(RootKeySource::file).transpose()?;
    let metrics = metrics::Metrics::new();
    let client = connect(metrics.reads.clone())
        .await
        .context("found no cluster; set KUBECONFIG, or run in a pod with a service account")?;
    controller::require_crd(&client, cli.namespace.as_deref()).await?;
    let root_key = match cli.root_key_secret {
        Some(secret) => RootKeySource::secret(&client, secret).await?,
        None => key_file.context("--root-key-file is required")?,
    };
    let groups = client.list_api_groups().await.context("cannot list the API groups")?.groups;

    let listener = tokio::net::TcpListener::bind((cli.host, cli.port))
        .await
        .with_context(|| format!("cannot listen on --host {} --port {}", cli.host, cli.port))?;
    tracing::info!(address = %listener.local_addr()?, "serving /metrics and /healthz");
    let defaults = Defaults {
        image,
        cuda_image: cli.cuda_image,
        listen: cli.server_listen,
        log_format: cli.log_format,
        assigns_fs_group: groups.iter().any(|group| group.name == "security.openshift.io"),
    };
    let election = (cli.lease.zip(cli.identity)).map(|(lease, identity)| Election {
        client: client.clone(),
        lease,
        identity,
        duration: Duration::from_secs(cli.lease_seconds),
    });
    let reconcile = async {
        tracing::info!("leading");
        metrics.leader.set(1);
        controller::run(client, cli.namespace.as_deref(), defaults, root_key, metrics.clone())
            .await;
        metrics.leader.set(0);
    };
    tokio::select! {
        served = axum::serve(listener, metrics.routes()) => served.context("the metrics port failed"),
        ended = lead(election, reconcile) => ended,
    }
}

async fn connect(reads: IntCounter) -> anyhow::Result<kube::Client> {
    let count = MapRequestLayer::new(move |request: Request<kube::client::Body>| {
        let uri = request.uri();
        let is_routine = uri.path().contains("/leases/")
            || uri.query().is_some_and(|it| it.contains("watch=true"));
        reads.inc_by((request.method() == Method::GET && !is_routine).into());
        request
    });
    Ok(ClientBuilder::try_from(kube::Config::infer().await?)?.with_layer(&count).build())
}

/// Runs `work` once elected. A leader that loses its Lease exits, so that none of its work goes on.
async fn lead(election: Option<Election>, work: impl Future<Output = ()>) -> anyhow::Result<()> {
    let Some(election) = election else {
        work.await;
        return Ok(());
    };
    // A container's first process has no default action for it.
    let mut terminate = signal(SignalKind::terminate())?;
    let won = tokio::select! {
        biased;
        _ = terminate.recv() => None,
        won = election.win() => Some(won?),
    };
    if let Some(began) = won {
        tokio::select! {
            () = work => {}
            cause = election.hold(began) => return Err(cause),
        }
    }
    election.resign().await;
    Ok(())
}
