//! The report for programs.

use serde_json::{Value, json};

use super::{Finding, Report, Status};

const VERSION: u32 = 1;
/// With the summary and the figures, they must fit in a container's 4 kB of last words.
const UNPROVED_BYTES: usize = 1200;

impl Report {
    pub fn to_json(&self) -> String {
        let mut report = json!({
            "version": VERSION,
            "verdict": self.verdict().to_string(),
            "summary": self.headline(),
            "profile": self.profile.to_string(),
            "requireProof": self.require_proof,
            "checks": self.findings.iter().map(check).collect::<Vec<_>>(),
        });
        if let Some(figures) = &self.comparison {
            report["comparison"] = figures.clone();
        }
        format!("{report:#}\n")
    }

    /// What an operator keeps in a status, in under 4 kB.
    pub fn to_status(&self) -> String {
        let (all, mut bytes) = (self.names(Status::Unproved), 0);
        let fits = |name: &&&str| {
            bytes += name.len() + 3;
            bytes <= UNPROVED_BYTES
        };
        let mut unproved: Vec<_> = all.iter().take_while(fits).map(ToString::to_string).collect();
        let left = all.len() - unproved.len();
        unproved.extend((left > 0).then(|| format!("and {left} more")));
        let status = json!({
            "summary": self.summary(),
            "unproved": unproved,
            "comparison": self.comparison,
        });
        status.to_string()
    }
}

fn check(Finding { name, status, detail, failure, lines }: &Finding) -> Value {
    let mut check = json!({"name": name, "result": status.to_string(), "detail": detail});
    if let Some(failure) = failure {
        check["expected"] = failure.expected.as_str().into();
        check["came"] = failure.came.as_str().into();
        check["curl"] = failure.curl.as_str().into();
    }
    if !lines.is_empty() {
        check["lines"] = lines.clone().into();
    }
    check
}
