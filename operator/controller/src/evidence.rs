//! Copies a failed candidate's logs into the status, since its pod is about to go.

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::LogParams;
use penstock_api::{Failure, gate_log, labels};

use crate::plan::{Evidence, printable};
use crate::records;

const REPORT_BYTES: usize = 8000;
const LOG_BYTES: usize = 4000;
const LOG_LINES: i64 = 30;
const READ_BYTES: i64 = 1 << 20;

/// A log that cannot be read is left out: the verdict must not wait for it.
pub async fn collect(pods: Api<Pod>, evidence: &Evidence, failure: &mut Failure) {
    if let Some(pod) = &evidence.gate_pod {
        let log = records::read_log(&pods, pod).await;
        failure.report = log.ok().map(|log| findings(&log)).filter(|report| !report.is_empty());
    }
    let server = async |previous| {
        let params = LogParams {
            container: Some(labels::SERVER.into()),
            limit_bytes: Some(READ_BYTES),
            tail_lines: Some(LOG_LINES),
            previous,
            ..Default::default()
        };
        let log = pods.logs(evidence.server_pod.as_ref()?, &params).await;
        log.ok().filter(|log| !log.trim().is_empty())
    };
    // A node may have removed the previous run, and then the latest has crashed as well.
    let tail = match server(evidence.restarted).await {
        None if evidence.restarted => server(false).await,
        tail => tail,
    };
    failure.server_log = tail.as_deref().map(last_lines);
}

/// What is not proved, with the failures first, so that they survive the cut.
pub fn findings(log: &str) -> String {
    let report = gate_log::report(log);
    let lines: Vec<_> = report.lines().collect();
    let mut entries: Vec<_> = lines.chunk_by(|_, next| next.starts_with(' ')).collect();
    entries.retain(|entry| !entry[0].starts_with("proved"));
    let minor = ["inert", "unproved", "reported"];
    entries.sort_by_key(|entry| minor.iter().any(|it| entry[0].starts_with(it)));
    let mut text = printable(&entries.concat().join("\n"));
    text.truncate(text.floor_char_boundary(REPORT_BYTES));
    text
}

pub fn last_lines(log: &str) -> String {
    let mut text = printable(log);
    text.split_off(text.ceil_char_boundary(text.len().saturating_sub(LOG_BYTES)))
}
