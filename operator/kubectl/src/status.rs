//! `status`: a resource's state on one screen.

use anyhow::Result;
use penstock_api::{Estimate, Fetch, GateRun, InferenceServiceStatus, conditions};
use penstock_policy::Tenant;
use serde_json::json;

use crate::kubectl::Kubectl;
use crate::output::{print, table};
use crate::resource::{Resource, policy_of};

pub fn run(kubectl: &Kubectl, name: &str) -> Result<()> {
    let resource = Resource::get(kubectl, name)?;
    let mut text = table("", &overview(&resource));
    let policy = policy_of(resource.serving_spec().unwrap_or(resource.spec()))?;
    if !policy.tenants.is_empty() {
        let heading = ["TENANT", "KEYS", "LOCKED", "LIMITS"].map(String::from);
        let rows = policy.tenants.iter().map(|tenant| tenant_row(tenant, &resource.status));
        text = text + "\n" + &table("", &[heading].into_iter().chain(rows).collect::<Vec<_>>());
    }
    print(text)
}

fn overview(resource: &Resource) -> Vec<[String; 2]> {
    let status = &resource.status;
    let condition = |kind| status.conditions.iter().find(|it| it.type_ == kind);
    let notice = |kind| condition(kind).map(|it| it.message.clone());
    let state = match condition(conditions::READY).filter(|_| resource.is_observed()) {
        Some(ready) if ready.status == "True" => format!("Ready. {}", ready.message),
        Some(ready) => format!("{}. {}", ready.reason, ready.message),
        None => "The operator has not yet seen the latest spec.".into(),
    };
    let active = status.promotions.first().map(|active| match &active.override_reason {
        Some(reason) => format!("{} (by override: {reason})", active.revision),
        None => active.revision.clone(),
    });
    let declared_model = resource.spec()["model"]["uri"].as_str().map(String::from);
    let failure = status.last_failure.as_ref().map(|failure| {
        let time = failure.time.as_ref().map(|time| format!(" at {}", time.0));
        format!("{}, {}{}", failure.revision, failure.reason, time.unwrap_or_default())
    });
    let scaled = status.desired_replicas.map(|count| format!("; the autoscaler wants {count}"));
    let (ready, all) = (status.ready_replicas, status.replicas);
    let canary = (status.canary.as_ref())
        .map(|run| format!("step {}, {}% since {}", run.step, run.percent, run.started_at.0));
    let run = status.gate.as_ref();
    let rows = [
        ("Name", Some(resource.name().into())),
        ("State", Some(state)),
        ("URL", status.url.clone()),
        ("Pods", Some(format!("{ready} of {all} ready{}", scaled.unwrap_or_default()))),
        ("Active", active),
        ("Model", status.active_model.clone().or(declared_model)),
        ("Image", status.active_image.clone()),
        ("Each pod", status.estimate.as_ref().map(needs)),
        ("Outdated", notice(conditions::IMAGE_OUTDATED)),
        ("Open", notice(conditions::OPEN_TO_ANYONE)),
        ("Source", notice(conditions::SOURCE_CHANGED)),
        ("Held", notice(conditions::REPLICAS_HELD)),
        ("Kept caches", Some(status.kept_claims.join(", ")).filter(|list| !list.is_empty())),
        ("Retiring", Some(status.retiring_revisions.join(", ")).filter(|list| !list.is_empty())),
        ("Candidate", status.candidate_revision.clone()),
        ("Download", status.fetch.as_ref().map(download)),
        ("Gate", run.map(gate)),
        ("Unproved", run.map(|it| it.unproved.join(", ")).filter(|list| !list.is_empty())),
        ("Compared", run.and_then(|it| it.comparison.as_ref()).map(ToString::to_string)),
        ("Canary", canary),
        ("Last failure", failure),
    ];
    rows.into_iter().filter_map(|(label, value)| Some([format!("{label}:"), value?])).collect()
}

fn needs(estimate: &Estimate) -> String {
    let Estimate { cpu, memory, ephemeral_storage, slots, context_size, kv_tokens, .. } = estimate;
    let gpus = estimate.gpu_memory.as_ref().map(|it| format!(", GPU memory {it}"));
    format!(
        "cpu {cpu}, memory {memory}, storage {ephemeral_storage}{}\n\
         {slots} slots share {kv_tokens} tokens, up to {context_size} each",
        gpus.unwrap_or_default()
    )
}

fn download(fetch: &Fetch) -> String {
    match (&fetch.error, fetch.done_bytes, fetch.total_bytes) {
        (Some(error), ..) => format!("attempt {} failed: {error}", fetch.attempt),
        (_, Some(done), Some(total)) => format!("{} of {} MiB", done >> 20, total >> 20),
        (_, Some(done), None) => format!("{} MiB", done >> 20),
        _ => "starting".into(),
    }
}

pub fn gate(run: &GateRun) -> String {
    let retry = run.retry_at.as_ref().map(|time| format!(", to be tried again at {}", time.0));
    let GateRun { verdict, revision, attempt, summary, .. } = run;
    let summary = summary.as_deref().unwrap_or_default();
    format!("{verdict:?} for {revision}, attempt {attempt}{}\n{summary}", retry.unwrap_or_default())
}

fn tenant_row(tenant: &Tenant, status: &InferenceServiceStatus) -> [String; 4] {
    let keys = match status.active_revision {
        None => "-",
        Some(_) if status.removed_tenants.contains(&tenant.name) => "revoked",
        Some(_) if status.tenants_without_keys.contains(&tenant.name) => "missing",
        Some(_) => "present",
    };
    let listed = |items: Vec<String>| if items.is_empty() { "-".into() } else { items.join(",") };
    let locked = tenant.locked.iter().filter_map(|row| row.name).map(String::from).collect();
    let limits = json!(tenant.limits);
    let limits = limits.as_object().into_iter().flatten();
    let limits = limits.map(|(name, most)| format!("{name}={most}")).collect();
    [tenant.name.clone(), keys.into(), listed(locked), listed(limits)]
}
