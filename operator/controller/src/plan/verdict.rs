//! What a gate's last words say, and the words for a run.

use penstock_api::{Comparison, GateRun, Verdict};
use serde::Deserialize;

use super::state::{GATE_CRASHED, GATE_FAILED};
use super::text::excerpt;

/// After this many, the gate is taken to crash every time.
pub const CRASHES_ALLOWED: i32 = 3;

/// What `penstock conform --status-file` writes.
#[derive(Default, Deserialize)]
struct Status {
    summary: String,
    unproved: Vec<String>,
    comparison: Option<Comparison>,
}

/// Notes them in the run, and gives the summary. The gate of an older image leaves that alone.
pub fn read(last_words: &str, run: &mut GateRun) -> String {
    let plain = |_| Status { summary: last_words.into(), ..Status::default() };
    let Status { summary, unproved, comparison } =
        serde_json::from_str(last_words).unwrap_or_else(plain);
    run.unproved = unproved.iter().map(|name| excerpt(name)).collect();
    run.comparison = comparison;
    excerpt(&summary)
}

/// For a run that has failed.
pub fn reason(run: &GateRun) -> &'static str {
    if run.crashes >= CRASHES_ALLOWED { GATE_CRASHED } else { GATE_FAILED }
}

/// Where a run stands, with the gate's own summary.
pub fn describe(run: &GateRun) -> String {
    let GateRun { revision, attempt, .. } = run;
    // A line break would tear the table of events.
    let lines: Vec<_> = run.summary.iter().flat_map(|it| it.lines()).map(str::trim).collect();
    let summary = lines.join(" | ");
    match (run.verdict, &run.job) {
        (Verdict::Passed, _) => format!("Revision {revision} passed the gate. {summary}"),
        (Verdict::Overridden, _) => {
            format!("The gate of revision {revision} was overridden: {summary}")
        }
        (Verdict::Inconclusive, None) => {
            format!("Revision {revision} cannot be gated yet. {summary}")
        }
        (Verdict::Failed, _) if reason(run) == GATE_CRASHED => format!(
            "The gate itself crashed {CRASHES_ALLOWED} times, so revision {revision} was not \
             judged. Rerun or override it, and report this. {summary}"
        ),
        (Verdict::Failed, _) => format!("Revision {revision} failed the gate. {summary}"),
        (Verdict::Inconclusive, _) => {
            format!("Attempt {attempt} to gate revision {revision} will be repeated. {summary}")
        }
        (Verdict::Pending, Some(job)) => format!("Job {job} is testing revision {revision}."),
        (Verdict::Pending, None) => {
            format!("The gate waits for a running pod of revision {revision}.")
        }
    }
}
