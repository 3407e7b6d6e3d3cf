//! What a run found, for a reader and for the operator.

mod json;
mod junit;

use std::fmt::{self, Display, Formatter};

use crate::profile::Profile;
use serde_json::Value;

use crate::outcome::{CheckError, Failure, Outcome, excerpt};

/// The name of the comparison's finding.
pub(crate) const COMPARE: &str = "compare";
/// The most that a summary holds, in bytes.
const SUMMARY_LIMIT: usize = 1000;

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Fail,
    /// The server could not be judged, through no fault that it was seen to have.
    Inconclusive,
    /// The gate's own code failed.
    Crashed,
}

/// How a check ended. Only a failure blocks, unless proof is required.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Proved,
    /// The rest of the policy leaves the setting without effect.
    Inert,
    Unproved,
    /// There is something to know, and nothing to judge.
    Reported,
    Failed,
}

/// One check's result.
#[derive(Debug)]
pub struct Finding {
    name: String,
    status: Status,
    detail: String,
    failure: Option<Failure>,
    /// More that it found.
    lines: Vec<String>,
}

/// The findings of a run. It displays as the full report.
#[derive(Debug, Default)]
pub struct Report {
    findings: Vec<Finding>,
    /// What kept the gate from judging.
    obstacle: Option<String>,
    /// Where the gate itself failed, and how.
    crash: Option<String>,
    /// The figures of the comparison.
    comparison: Option<Value>,
    /// The server's own record, as JSON.
    pub record: Option<String>,
    profile: Profile,
    require_proof: bool,
}

impl Verdict {
    /// 0 to 3, in the order of the variants.
    pub fn exit_code(self) -> u8 {
        self as u8
    }
}

impl Finding {
    /// A manifest check such as `field.top_k`, or a path in the spec such as `sampling.topK`.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn status(&self) -> Status {
        self.status
    }
}

impl Report {
    /// The report of a run that could not start.
    pub fn inconclusive(reason: impl Display) -> Self {
        Self { obstacle: Some(excerpt(reason, 600)), ..Self::default() }
    }

    pub(crate) fn new(profile: Profile, require_proof: bool) -> Self {
        Self { profile, require_proof, ..Self::default() }
    }

    pub(crate) fn add(&mut self, name: &str, outcome: Outcome) {
        let (status, detail, failure) = match outcome {
            Ok(detail) => (Status::Proved, detail, None),
            Err(CheckError::Inert(reason)) => (Status::Inert, reason, None),
            Err(CheckError::Unproved(reason)) => (Status::Unproved, reason, None),
            Err(CheckError::Reported(news)) => (Status::Reported, news, None),
            Err(CheckError::Skipped) => return,
            Err(CheckError::Crashed(cause)) => {
                let said = format!("the gate itself failed in {name}: {cause}");
                self.crash.get_or_insert_with(|| excerpt(&said, 600));
                (Status::Unproved, said, None)
            }
            Err(CheckError::Failed(failure)) => {
                (Status::Failed, failure.request.clone(), Some(failure))
            }
            Err(CheckError::Inconclusive(reason)) => {
                self.obstacle.get_or_insert_with(|| excerpt(&reason, 600));
                (Status::Unproved, reason, None)
            }
        };
        self.findings.push(Finding {
            name: name.into(),
            status,
            detail: excerpt(detail, 300),
            failure,
            lines: Vec::new(),
        });
    }

    pub(crate) fn add_comparison(&mut self, outcome: Outcome, lines: Vec<String>, figures: Value) {
        self.add(COMPARE, outcome);
        if let Some(finding) = self.findings.last_mut() {
            finding.lines = lines;
        }
        self.comparison = Some(figures);
    }

    /// Whether some checks could not run.
    pub(crate) fn is_cut_short(&self) -> bool {
        self.obstacle.is_some() || self.crash.is_some()
    }

    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// A failure stands even if the server was lost afterwards.
    pub fn verdict(&self) -> Verdict {
        if self.findings.iter().any(|finding| self.blocks(finding)) {
            Verdict::Fail
        } else if self.crash.is_some() {
            Verdict::Crashed
        } else if self.obstacle.is_some() {
            Verdict::Inconclusive
        } else {
            Verdict::Pass
        }
    }

    /// What an obstacle left unproved is not the server's fault.
    fn blocks(&self, finding: &Finding) -> bool {
        match finding.status {
            Status::Failed => true,
            Status::Unproved => self.require_proof && !self.is_cut_short(),
            Status::Proved | Status::Inert | Status::Reported => false,
        }
    }

    /// The verdict and its cause, in a few lines of plain text and under 1 kB.
    pub fn summary(&self) -> String {
        let mut lines = vec![self.headline()];
        let first_failure =
            self.findings.iter().find_map(|finding| Some((finding, finding.failure.as_ref()?)));
        if let Some((finding, Failure { request, expected, came, .. })) = first_failure {
            lines.push(excerpt(format!("{}: {request}", finding.name), 240));
            lines.push(format!("expected {}", excerpt(expected, 220)));
            lines.push(format!("came {}", excerpt(came, 220)));
        } else if let Some(unproved) = self.findings.iter().find(|finding| self.blocks(finding)) {
            lines.push(excerpt(format!("{}: {}", unproved.name, unproved.detail), 600));
        } else if self.verdict() == Verdict::Pass {
            let compared = self.findings.iter().find(|finding| finding.name == COMPARE);
            lines.extend(compared.map(|it| excerpt(format!("{COMPARE}: {}", it.detail), 280)));
            let inert = self.names(Status::Inert).join(", ");
            lines.extend((!inert.is_empty()).then(|| excerpt(format!("inert: {inert}"), 200)));
        }
        let summary = lines.join("\n") + "\n";
        debug_assert!(summary.len() <= SUMMARY_LIMIT);
        summary
    }

    fn headline(&self) -> String {
        let counts = [Status::Proved, Status::Inert, Status::Unproved]
            .map(|status| format!("{} {status}", self.names(status).len()))
            .join(", ");
        match self.verdict() {
            Verdict::Pass if self.names(Status::Unproved).is_empty() => format!("pass: {counts}"),
            Verdict::Pass => {
                format!("pass: {counts}: {}", excerpt(self.names(Status::Unproved).join(", "), 350))
            }
            Verdict::Crashed => format!("crashed: {}", self.crash.as_deref().unwrap_or_default()),
            Verdict::Fail if self.names(Status::Failed).is_empty() => {
                let names = excerpt(self.names(Status::Unproved).join(", "), 200);
                format!("fail: {names} unproved, and proof is required; {counts}")
            }
            Verdict::Fail => {
                format!(
                    "fail: {} failed; {counts}",
                    excerpt(self.names(Status::Failed).join(", "), 200)
                )
            }
            Verdict::Inconclusive => {
                format!("inconclusive: {}", self.obstacle.as_deref().unwrap_or_default())
            }
        }
    }

    fn names(&self, status: Status) -> Vec<&str> {
        self.findings.iter().filter(|finding| finding.status == status).map(Finding::name).collect()
    }
}

impl Display for Verdict {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Inconclusive => "inconclusive",
            Self::Crashed => "crashed",
        })
    }
}

impl Display for Status {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Proved => "proved",
            Self::Inert => "inert",
            Self::Unproved => "unproved",
            Self::Reported => "reported",
            Self::Failed => "failed",
        })
    }
}

impl Display for Report {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        let width = self.findings.iter().map(|finding| finding.name.len()).max().unwrap_or(0);
        for Finding { name, status, detail, failure, lines } in &self.findings {
            writeln!(formatter, "{status:8}  {name:width$}  {detail}")?;
            if let Some(Failure { expected, came, curl, .. }) = failure {
                writeln!(formatter, "  expected  {expected}\n  came      {came}")?;
                if !curl.is_empty() {
                    writeln!(formatter, "  repeat    {curl}")?;
                }
            }
            lines.iter().try_for_each(|line| writeln!(formatter, "  {}", line.trim_end()))?;
        }
        let gap = if self.findings.is_empty() { "" } else { "\n" };
        writeln!(formatter, "{gap}{}", self.headline())
    }
}
