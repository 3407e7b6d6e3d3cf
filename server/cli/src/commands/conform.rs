//! `penstock conform` and `penstock compare`.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use penstock_conformance::{
    API_KEY_VARIABLE, Baseline, Comparison, Expect, Gate, Report, Target, Verdict,
};
use penstock_policy::{OwnerCheck, Policy};

use crate::args::Options;

const BASELINE_KEY_VARIABLE: &str = "PENSTOCK_BASELINE_API_KEY";

pub fn run(options: &Options) -> Result<ExitCode> {
    deliver(options, gate(options).map(|gate| judge(&gate)))
}

pub fn compare(options: &Options) -> Result<ExitCode> {
    let report = gate(options).and_then(|gate| {
        ensure!(
            gate.comparison.is_some() || gate.records,
            "name what to compare with in --baseline, or make a record with --record"
        );
        Ok(gate.compare())
    });
    deliver(options, report)
}

fn deliver(Options { gate: flags, .. }: &Options, report: Result<Report>) -> Result<ExitCode> {
    let report = report.unwrap_or_else(|error| Report::inconclusive(format!("{error:#}")));
    let record_file = flags.record_file.clone().filter(|path| path != Path::new("-"));
    let printed = report.record.as_deref().filter(|_| record_file.is_none());
    // Or the next run would take what failed for its baseline.
    let real = |path: &Path| path.canonicalize().ok();
    let baseline = flags.baseline.as_ref().and_then(|path| real(path.as_ref()));
    let has_passed = report.verdict() == Verdict::Pass;
    let record_file =
        record_file.filter(|it| has_passed || baseline.is_none() || real(it) != baseline);
    // Not `super::print`: a closed pipe must not turn the verdict into a pass.
    let _ = write!(std::io::stdout(), "{}{report}", printed.unwrap_or_default());
    for (flag, path, text) in [
        ("--record", &record_file, report.record.clone()),
        ("--summary-file", &flags.summary_file, Some(report.summary())),
        ("--status-file", &flags.status_file, Some(report.to_status())),
        ("--json", &flags.json_file, Some(report.to_json())),
        ("--junit", &flags.junit_file, Some(report.to_junit())),
    ] {
        if let Some((path, text)) = path.as_ref().zip(text) {
            std::fs::write(path, text)
                .with_context(|| format!("{flag}: cannot write {}", path.display()))?;
        }
    }
    Ok(report.verdict().exit_code().into())
}

/// The bar shows only on a terminal.
fn judge(gate: &Gate) -> Report {
    let style = ProgressStyle::with_template("checking {wide_bar} {pos}/{len} {elapsed}");
    let bar = ProgressBar::no_length()
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);
    gate.run(&|total| {
        bar.set_length(total as u64);
        bar.inc(1);
    })
}

/// The exit code of a gate that could not run, which is no verdict on the server.
pub fn inconclusive() -> ExitCode {
    Verdict::Inconclusive.exit_code().into()
}

fn gate(options: &Options) -> Result<Gate> {
    let flags = &options.gate;
    let mut gate = Gate::new(flags.url.as_ref().context("name the server with --url")?);
    gate.target.api_key = std::env::var(API_KEY_VARIABLE).ok();
    gate.target.policy_id.clone_from(&flags.policy_id);
    if let Some(seconds) = flags.timeout_seconds {
        gate.target.timeout = Duration::from_secs(seconds as u64);
    }
    gate.device.clone_from(&flags.device);
    gate.tenants_with_keys.clone_from(&flags.tenants_with_keys);
    gate.profile = flags.profile.unwrap_or_default();
    gate.only.clone_from(&flags.only);
    gate.require_proof = flags.require_proof;
    gate.comparison = comparison(options, &gate.target)?;
    gate.records = flags.record_file.is_some();
    if let Some(path) = &options.policy {
        gate.policy = Policy::read(path).context("--policy")?;
    }
    if let Some(path) = &flags.checks {
        gate.owner_checks = OwnerCheck::read_list(path).context("--checks")?;
    }
    Ok(gate)
}

fn comparison(Options { gate: flags, .. }: &Options, own: &Target) -> Result<Option<Comparison>> {
    let (expect, max_divergence, is_one_model) =
        (flags.expect, flags.max_divergence, flags.is_one_model);
    let Some(given) = &flags.baseline else {
        let is_tuned = expect.is_some() || max_divergence.is_some() || is_one_model;
        ensure!(!is_tuned, "--expect, --max-divergence and --same-model need --baseline");
        return Ok(None);
    };
    ensure!(
        max_divergence.is_none() || expect.is_none_or(|expect| expect == Expect::Similar),
        "--max-divergence is only for --expect similar"
    );
    let baseline = if given.contains("://") {
        let api_key = std::env::var(BASELINE_KEY_VARIABLE).ok().or(own.api_key.clone());
        Baseline::Server(Target { url: given.clone(), api_key, policy_id: None, ..own.clone() })
    } else {
        Baseline::File(given.into())
    };
    Ok(Some(Comparison { baseline, expect, max_divergence, is_one_model }))
}
