//! `promote` and `rollback`. Each only edits the resource; the operator does the rest.

use anyhow::{Context, Result, ensure};
use penstock_api::annotations::OVERRIDE_GATE;
use serde_json::{Value, json};

use crate::diff;
use crate::kubectl::Kubectl;
use crate::output::{print, remark};
use crate::resource::Resource;

#[derive(clap::Args)]
pub struct Promote {
    name: String,
    /// Why; it is recorded in the status and in an event
    #[arg(long)]
    reason: String,
    /// Refuse unless this is the candidate
    #[arg(long)]
    revision: Option<String>,
}

#[derive(clap::Args)]
pub struct Rollback {
    name: String,
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
    /// Serve the tenants again that have been removed since
    #[arg(long)]
    restore_tenants: bool,
}

pub fn promote(kubectl: &Kubectl, Promote { name, reason, revision }: &Promote) -> Result<()> {
    ensure!(!reason.trim().is_empty(), "--reason must say why the gate is overridden");
    let resource = Resource::get(kubectl, name)?;
    resource.require_observed()?;
    let status = &resource.status;
    ensure!(status.fetch.is_none(), "the model is not fetched yet, so there is no revision");
    // The active revision too may wait on a gate, when its checks have changed.
    let run = status.gate.as_ref().filter(|run| !run.verdict.admits());
    let candidate = &run.context("no revision is held back by the gate")?.revision;
    if let Some(revision) = revision {
        ensure!(revision == candidate, "the candidate is {candidate}, not {revision}");
    }
    let annotation = format!("{OVERRIDE_GATE}={candidate}: {}", reason.trim());
    kubectl.run(&["annotate", &resource.reference(), "--overwrite", &annotation])?;
    print(format!("{}: the gate is overridden for {candidate}\n", resource.name()))
}

pub fn rollback(kubectl: &Kubectl, options: &Rollback) -> Result<()> {
    let Rollback { name, dry_run, restore_tenants } = options;
    let resource = Resource::get(kubectl, name)?;
    let target = resource.status.rollback_target(resource.spec());
    let target = target.context("no other revision has served, so there is none to go back to")?;
    let mut restored = target.restore(resource.spec());
    let removed = if *restore_tenants { &[][..] } else { &resource.status.removed_tenants };
    let left_out = leave_out(removed, &mut restored).join(", ");
    ensure!(
        left_out.is_empty() || (restored["tenants"] != json!([]) && restored != *resource.spec()),
        "that would serve removed tenants again: {left_out}; if that is meant, add --restore-tenants"
    );
    let patch = json!([
        // Another's edit must not be lost unseen.
        {"op": "test", "path": "/metadata/generation", "value": resource.object["metadata"]["generation"]},
        {"op": "replace", "path": "/spec", "value": restored},
    ]);
    let mode = if *dry_run { "--dry-run=server" } else { "--dry-run=none" };
    let args = ["patch", &resource.reference(), "--type=json", "--patch-file=/dev/stdin", mode];
    kubectl.run_with_input(&args, patch.to_string())?;

    let done = if *dry_run { "would declare" } else { "now declares" };
    print(format!("{}: the spec {done} {} again\n", resource.name(), target.revision))?;
    print(diff::between(Some(resource.spec()), &restored)?)?;
    if !left_out.is_empty() {
        remark(format!("These tenants stay removed, unless you add --restore-tenants: {left_out}"));
    }
    if !dry_run {
        remark("If a file or a GitOps tool manages this resource, revert it there too.");
    }
    Ok(())
}

/// Takes these tenants out of `spec`, and gives those that it had.
fn leave_out<'a>(removed: &'a [String], spec: &mut Value) -> Vec<&'a str> {
    let Some(tenants) = spec.get_mut("tenants").and_then(Value::as_array_mut) else {
        return Vec::new();
    };
    let had = removed.iter().filter(|name| tenants.iter().any(|it| it["name"] == **name));
    let had: Vec<_> = had.map(String::as_str).collect();
    tenants.retain(|tenant| had.iter().all(|name| tenant["name"] != *name));
    had
}
