//! Moves a revision's record from its gate's log into a `ConfigMap`. So a gate needs no right to write.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::LogParams;
use penstock_api::{gate_log, labels};
use tokio::time::sleep;

use crate::apply::{Outcome, Writer};
use crate::plan::{Action, RecordSource};
use crate::render;

/// A record fits in a `ConfigMap`, and a report is far smaller.
const LOG_BYTES: i64 = 2 << 20;
const TRIES: usize = 3;
const PAUSE: Duration = Duration::from_secs(1);

pub async fn store(writer: &Writer<'_>, source: &RecordSource) -> Result<()> {
    for _ in 1..TRIES {
        if try_to_store(writer, source).await.is_ok() {
            return Ok(());
        }
        sleep(PAUSE).await;
    }
    try_to_store(writer, source).await
}

async fn try_to_store(writer: &Writer<'_>, source: &RecordSource) -> Result<()> {
    let log = read_log(&writer.pods(), &source.gate_pod).await.context("cannot read the log")?;
    // The gate of an older image makes none.
    let Some(record) = gate_log::record(&log) else { return Ok(()) };
    for child in render::records(writer.owner, &source.revision, record) {
        if let Outcome::Refused(refusal) = writer.perform(&Action::Apply(child)).await? {
            anyhow::bail!(refusal.message);
        }
    }
    Ok(())
}

pub async fn read_log(pods: &Api<Pod>, gate_pod: &str) -> kube::Result<String> {
    let (container, limit_bytes) = (Some(labels::GATE.into()), Some(LOG_BYTES));
    pods.logs(gate_pod, &LogParams { container, limit_bytes, ..Default::default() }).await
}
