//! The gate: it asks a running server, over its public HTTP API alone, to show that it behaves as
//! the compatibility manifest and its policy say.
//!
//! [`Gate::run`] is the entry point.

mod callers;
mod checks;
mod client;
mod device;
mod draw;
mod fields;
mod locks;
pub mod manifest;
mod outcome;
mod owner;
mod plan;
mod probes;
mod profile;
mod prompt;
mod proofs;
mod reference;
mod report;
mod route;
mod subject;

use std::time::Duration;

use penstock_policy::{OwnerCheck, Policy};

use crate::callers::{Caller, Callers};
pub use crate::checks::script;
use crate::plan::Check;
pub use crate::profile::Profile;
pub use crate::report::{Finding, Report, Status, Verdict};
use crate::subject::Subject;

/// The variable that a report's `curl` lines name in place of the API key.
pub const API_KEY_VARIABLE: &str = "PENSTOCK_API_KEY";

/// Leaves a large model on a CPU the time to read the longest prompt that the gate sends.
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);

/// A server, and what it must show.
#[derive(Clone)]
pub struct Gate {
    pub url: String,
    pub api_key: Option<String>,
    /// The defaults that the server is meant to have.
    pub policy: Policy,
    /// Which of the server's policies to judge, when it holds several.
    pub policy_id: Option<String>,
    /// The class of device that the server is meant to run on.
    pub device: Option<String>,
    pub owner_checks: Vec<OwnerCheck>,
    pub profile: Profile,
    /// Runs only the checks with these names, or under them. When empty, all.
    pub only: Vec<String>,
    /// An unproved check fails the run.
    pub require_proof: bool,
    /// How long one answer may take.
    pub timeout: Duration,
}

impl Gate {
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            api_key: None,
            policy: Policy::default(),
            policy_id: None,
            device: None,
            owner_checks: Vec::new(),
            profile: Profile::default(),
            only: Vec::new(),
            require_proof: false,
            timeout: DEFAULT_TIMEOUT,
        }
    }

    /// Runs the manifest's checks, the proofs of the policy and the owner's checks. It blocks.
    /// As each check ends, `ended` is called with the count of all.
    pub fn run(&self, ended: &(dyn Fn(usize) + Sync)) -> Report {
        let mut checks = self.checks();
        let unknown = |part: &&String| !checks.iter().any(|check| check.is_within(part));
        if let Some(part) = self.only.iter().find(unknown) {
            return Report::inconclusive(format!("--only: this run has no check named {part:?}"));
        }
        if !self.only.is_empty() {
            checks.retain(|check| self.only.iter().any(|part| check.is_within(part)));
        }

        let mut report = Report::new(self.profile, self.require_proof);
        match Callers::discover(self) {
            Ok(callers) => {
                for (check, outcome) in checks.iter().zip(plan::run(&callers, &checks, ended)) {
                    report.add(&check.name, outcome);
                }
            }
            Err(error) => {
                report.add("server", Err(error));
                for check in checks.iter().filter(|check| !matches!(check.caller, Caller::Unbound))
                {
                    report.add(&check.name, plan::not_run());
                }
            }
        }
        report
    }

    fn checks(&self) -> Vec<Check<'_>> {
        let mut checks = checks::all();
        checks.extend(self.device.as_deref().map(|declared| Check {
            caller: Caller::Any,
            ..Check::new("device", move |subject: &Subject| device::run(subject, declared))
        }));
        if self.profile == Profile::Full {
            checks.extend(manifest::scripted_checks());
            checks.extend(proofs::of_request_only_fields());
        }
        if callers::acts_as_service(self) {
            checks.extend(proofs::of_service(&self.policy));
        }
        for index in 0..self.policy.tenants.len() {
            checks.extend(proofs::of_tenant(self, index));
        }
        checks.extend(self.owner_checks.iter().enumerate().map(|(index, check)| {
            let run = |subject: &Subject| owner::run(subject, check);
            Check {
                caller: Caller::Any,
                alone: true,
                ..Check::new(format!("checks[{index}]"), run)
            }
        }));
        checks
    }

    fn key(&self) -> Option<&str> {
        self.api_key.as_deref().map(str::trim).filter(|key| !key.is_empty())
    }
}
