//! `report`: what the gate found.

use anyhow::{Context, Result};
use penstock_api::{Failure, gate_log};

use crate::kubectl::Kubectl;
use crate::output::{print, remark};
use crate::resource::Resource;
use crate::status;

#[derive(clap::Args)]
pub struct Options {
    name: String,
    /// Report on the last candidate that failed, even after a rollback, with its server's log
    #[arg(long)]
    failure: bool,
}

pub fn run(kubectl: &Kubectl, Options { name, failure }: &Options) -> Result<()> {
    let status = Resource::get(kubectl, name)?.status;
    let Some(run) = status.gate.as_ref().filter(|_| !failure) else {
        let absent = if *failure { "no candidate has failed" } else { "no gate has run yet" };
        return print(of_failure(kubectl, status.last_failure.as_ref().context(absent)?));
    };
    let failure = status.last_failure.as_ref();
    let kept = failure.filter(|failure| failure.job == run.job).and_then(|it| it.report.clone());
    match log_of(kubectl, run.job.as_deref()).or(kept) {
        Some(report) => print(report)?,
        None => print(format!("{}\n", status::gate(run).trim_end()))?,
    }
    if let Some(failure) = failure.filter(|failure| failure.revision != run.revision) {
        remark(format!("The revision {} failed earlier; see --failure.", failure.revision));
    }
    Ok(())
}

fn of_failure(kubectl: &Kubectl, failure: &Failure) -> String {
    let Failure { revision, reason, summary, job, report, server_log, .. } = failure;
    let parts = [
        Some(format!("{reason} for {revision}\n{summary}")),
        log_of(kubectl, job.as_deref()).or_else(|| report.clone()),
        server_log.as_ref().map(|log| format!("The server's last lines:\n{log}")),
    ];
    let parts: Vec<_> = parts.iter().flatten().map(|part| part.trim_end()).collect();
    parts.join("\n\n") + "\n"
}

/// The full report, while the Job's pod is there and has ended.
fn log_of(kubectl: &Kubectl, job: Option<&str>) -> Option<String> {
    let log = kubectl.run(&["logs", &format!("job/{}", job?), "--pod-running-timeout=2s"]);
    let log = log.inspect_err(|error| remark(format!("The gate's log cannot be read: {error}")));
    log.ok().map(|log| gate_log::report(&log)).filter(|log| !log.trim().is_empty())
}
