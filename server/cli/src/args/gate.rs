//! The flags of `penstock conform` and `penstock compare`.
//!
//! The operator gives as variables what it sets unasked, since an image that is older than it would
//! refuse the flags.

use std::path::PathBuf;

use anyhow::Context;
use penstock_conformance::{Expect, Profile};

use super::flag::{Flag, comma_separated, number, parsed};

#[derive(Default)]
pub struct GateOptions {
    pub url: Option<String>,
    pub policy_id: Option<String>,
    pub device: Option<String>,
    pub checks: Option<PathBuf>,
    pub tenants_with_keys: Vec<String>,
    pub profile: Option<Profile>,
    pub only: Vec<String>,
    pub require_proof: bool,
    pub timeout_seconds: Option<usize>,

    pub baseline: Option<String>,
    pub expect: Option<Expect>,
    pub max_divergence: Option<f64>,
    pub is_one_model: bool,
    pub record_file: Option<PathBuf>,

    pub summary_file: Option<PathBuf>,
    pub status_file: Option<PathBuf>,
    pub json_file: Option<PathBuf>,
    pub junit_file: Option<PathBuf>,
}

#[rustfmt::skip]
pub const TARGET: &[Flag] = &[
    Flag::value(&["--url"], "URL",
        "The server, as http[s]://host:port[/prefix]. PENSTOCK_API_KEY holds its key, if it needs one.",
        |o, text| parsed(&mut o.gate.url, text)),
    Flag::value(&["--policy-id"], "ID", "Which of the server's policies to judge. It needs the gate key.",
        |o, text| parsed(&mut o.gate.policy_id, text)),
    Flag::value(&["--checks"], "FILE",
        "Your own checks, whose texts are compared too: a list of {prompt or messages, contains, maxTokens, tenant}.",
        |o, path| parsed(&mut o.gate.checks, path)),
    Flag::value(&["--timeout"], "SECONDS", "How long to wait for one answer (default 300).",
        |o, text| number(&mut o.gate.timeout_seconds, text, 1, 86_400)),
];

#[rustfmt::skip]
pub const GATE: &[Flag] = &[
    Flag::value(&["--policy"], "FILE", "The defaults and tenants that the server must be shown to apply.",
        |o, path| parsed(&mut o.policy, path)),
    Flag::value(&["--device"], "CLASS", "The device that the server must run on, such as cpu or cuda.",
        |o, text| parsed(&mut o.gate.device, text)),
    Flag::value(&["--tenants-with-keys"], "NAMES",
        "Tenants that can call today, separated by commas. Those still in the policy must have a key.",
        |o, text| { o.gate.tenants_with_keys.extend(comma_separated(text)); Ok(()) })
        .env("PENSTOCK_TENANTS_WITH_KEYS"),
    Flag::value(&["--profile"], "short|full", "short (the default) suits a rollout, and full suits CI.",
        |o, text| parsed(&mut o.gate.profile, text)),
    Flag::value(&["--only"], "NAME", "Run only this check, or those under it, as tenants.support. Repeatable.",
        |o, name| { o.gate.only.push(name.into()); Ok(()) }),
    Flag::switch(&["--require-proof"], "Fail if any check ends unproved.",
        |o| o.gate.require_proof = true),
];

#[rustfmt::skip]
pub const COMPARISON: &[Flag] = &[
    Flag::value(&["--baseline"], "URL|FILE",
        "A server or a record to compare with. PENSTOCK_BASELINE_API_KEY holds its key, if that is another.",
        |o, text| parsed(&mut o.gate.baseline, text)).env("PENSTOCK_BASELINE"),
    Flag::value(&["--expect"], "identical|similar|any",
        "What the results must be. Default: it follows from what has changed.",
        |o, text| parsed(&mut o.gate.expect, text)),
    Flag::value(&["--max-divergence"], "NUMBER",
        "For similar: the most mean KL divergence (0.05), or for embeddings 1 less the mean cosine (0.01).",
        |o, text| {
            let bound = text.trim().parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
            let bound = bound.with_context(|| format!("expected a number from 0 up, but got {text:?}"))?;
            o.gate.max_divergence = Some(bound);
            Ok(())
        }),
    Flag::switch(&["--same-model"], "Take other weights for another file of the baseline's model.",
        |o| o.gate.is_one_model = true).env("PENSTOCK_SAME_MODEL"),
    Flag::value(&["--record"], "FILE",
        "Where to write the server's results, as a later baseline. With -, they are the first line of output.",
        |o, path| parsed(&mut o.gate.record_file, path)).env("PENSTOCK_RECORD"),
];

#[rustfmt::skip]
pub const REPORTS: &[Flag] = &[
    Flag::value(&["--summary-file"], "FILE", "Where to write the verdict and its cause, in under 1 kB.",
        |o, path| parsed(&mut o.gate.summary_file, path)),
    Flag::value(&["--status-file"], "FILE",
        "Where to write that, what is unproved and the comparison's figures, as JSON under 4 kB.",
        |o, path| parsed(&mut o.gate.status_file, path)).env("PENSTOCK_STATUS_FILE"),
    Flag::value(&["--json"], "FILE", "Where to write the report as JSON.",
        |o, path| parsed(&mut o.gate.json_file, path)),
    Flag::value(&["--junit"], "FILE", "Where to write the report as JUnit XML.",
        |o, path| parsed(&mut o.gate.junit_file, path)),
];
