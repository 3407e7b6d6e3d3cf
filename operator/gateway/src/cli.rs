//! The command line.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};
use penstock_budget::Limits;
use penstock_policy::{Policy, keys_in};
use penstock_process::Origins;
use penstock_traffic::{Assignment, Destination, Pool};

use crate::access::KeyFiles;
use crate::gateway::Settings;

const MAX_SECONDS: u64 = 86_400;
const EXAMPLE: &str = "Example:
  penstock-gateway --port 8080 --upstream http://127.0.0.1:8081 http://127.0.0.1:8082";

/// Routes requests to servers of one model, and resumes a broken stream on another.
#[derive(Parser)]
#[command(version, after_help = EXAMPLE)]
pub struct Cli {
    /// The address to listen on
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    pub host: IpAddr,
    /// The port for clients; 0 picks a free one
    #[arg(long, default_value_t = 8080)]
    pub port: u16,
    /// Close a connection that has been idle for this long. A request's head has 10 s, a stalled
    /// body 30 s and an unread answer 120 s, or this if it is less
    #[arg(long, value_name = "SECONDS", default_value_t = 3600, value_parser = value_parser!(u64).range(1..=MAX_SECONDS))]
    pub timeout: u64,
    /// The origins whose pages may call, as the servers are given them
    #[arg(long, value_name = "ORIGINS")]
    cors_origins: Option<Origins>,
    /// The memory that one caller's requests may take, in MiB
    #[arg(long, value_name = "MIB", default_value_t = Limits::default().share as u64 >> 20, value_parser = value_parser!(u64).range(64..=1 << 20))]
    memory_per_caller: u64,
    /// text, or json for one object a line
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: penstock_process::log::Format,
    /// Print a script that completes words in this shell
    #[arg(long, value_name = "SHELL", exclusive = true)]
    pub completions: Option<clap_complete::Shell>,
    /// The servers, such as http://127.0.0.1:8081
    #[arg(long, value_name = "URL", num_args = 1.., required_unless_present = "admin_key_file", help_heading = "Routing")]
    #[expect(clippy::doc_markdown, reason = "it is shown in a terminal")]
    pub upstream: Vec<String>,
    /// Servers that only read prompts, and hand them to the others
    #[arg(long, value_name = "URL", num_args = 1.., requires = "upstream", help_heading = "Routing")]
    prefill: Vec<String>,
    /// The most requests that wait for a server to become ready
    #[arg(long, value_name = "N", default_value_t = 1024, help_heading = "Routing")]
    max_held: usize,
    /// How long one may wait
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = value_parser!(u64).range(1..=MAX_SECONDS), help_heading = "Routing")]
    hold_timeout: u64,
    /// Move the requests of a server that has been unhealthy or unresponsive for this long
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
    pub admin_port: Option<u16>,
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
    pub state_file: Option<PathBuf>,
    /// An assignment to start with, if this file exists and the state file does not
    #[arg(
        long,
        value_name = "FILE",
        requires = "admin_key_file",
        conflicts_with = "upstream",
        help_heading = "Administration"
    )]
    pub initial_assignment: Option<PathBuf>,
    /// Keys that may read the tenants' series on the admin port, as the admin's may
    #[arg(long, value_name = "FILE", requires = "admin_port", help_heading = "Administration")]
    metrics_key_file: Option<PathBuf>,
}

impl Cli {
    pub fn settings(&self) -> Settings {
        let (limits, share) = (Limits::default(), (self.memory_per_caller as usize) << 20);
        Settings {
            max_held: self.max_held,
            hold_limit: Duration::from_secs(self.hold_timeout),
            silence_limit: Duration::from_secs(self.silence_timeout),
            origins: self
                .cors_origins
                .clone()
                .unwrap_or_default()
                .served_at(&self.host.to_string()),
            memory: Limits { share, total: limits.total.max(2 * share), ..limits },
            key_files: KeyFiles {
                api_keys: self.api_key_file.clone(),
                tenants: self.api_keys_dir.clone(),
                admin: self.admin_key_file.clone(),
                gateway: self.gateway_key_file.clone(),
                metrics: self.metrics_key_file.clone(),
                ..KeyFiles::default()
            },
        }
    }

    pub fn assignment(&self) -> Result<Assignment> {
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
