//! What the download and the gate share: a Job's name, its end, its retry and its removal.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use penstock_api::{Fetch, GateRun, InferenceServiceStatus, labels};

use super::output::{Plan, delete};
use crate::names::pod_hash_in;
use crate::objects::{container, label};
use crate::render::Kind;
use crate::world::World;

const FIRST_RETRY: SignedDuration = SignedDuration::from_secs(5);
const SLOWEST_RETRY: SignedDuration = SignedDuration::from_mins(5);

pub fn gate_name(world: &World, status: &InferenceServiceStatus, run: &GateRun) -> String {
    let GateRun { revision, checks, generation, attempt, .. } = run;
    world
        .owner
        .job_name(labels::GATE, &(revision, checks, generation, attempt, &status.handled_rerun))
}

pub fn fetch_name(world: &World, status: &InferenceServiceStatus, fetch: &Fetch) -> String {
    let Fetch { settings, image, check, generation, attempt, .. } = fetch;
    let run = (settings, image, check, generation, attempt, &status.handled_rerun);
    world.owner.job_name(labels::FETCH, &run)
}

pub fn retry_time(world: &World, attempt: i32) -> Time {
    let wait = FIRST_RETRY * (1 << (attempt - 1).clamp(0, 16));
    Time(world.now + wait.min(SLOWEST_RETRY))
}

/// How a Job ended, with its last words. Both commands exit 0, 1, 2 or 3 in these senses.
pub enum End {
    Succeeded(String),
    Failed(String),
    /// The environment was at fault, so another attempt may do better.
    Undecided(String),
    /// The program itself was at fault.
    Crashed(String),
}

/// `None` while the Job runs. `subject` is what the owner calls it.
pub fn end_of(world: &World, job: &Job, component: &str, subject: &str) -> Option<End> {
    let pod = world.pod_of(job).filter(|pod| pod.metadata.deletion_timestamp.is_none());
    let exit = pod.and_then(|pod| container(pod, component)?.state.as_ref()?.terminated.as_ref());
    if let Some(exit) = exit {
        let said = exit.message.as_deref().unwrap_or_default().trim();
        let code = exit.exit_code;
        let reason = exit.reason.as_deref().unwrap_or("no reason given");
        let summary = match code {
            0..=3 if !said.is_empty() => said.into(),
            _ => format!("The {subject} exited with code {code} ({reason}). {said}"),
        };
        return Some(match code {
            0 => End::Succeeded(summary),
            1 => End::Failed(summary),
            // The cluster stopped it, or its node could not run it.
            2 | 128 | 137 | 143 | 255 if reason != "OOMKilled" => End::Undecided(summary),
            _ => End::Crashed(summary),
        });
    }
    let mut conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let end =
        conditions.find(|it| it.status == "True" && matches!(&*it.type_, "Failed" | "Complete"))?;
    let reason = end.reason.as_deref().unwrap_or(&end.type_);
    Some(End::Undecided(format!("The {subject}'s pod was lost before it ended ({reason}).")))
}

/// Keeps the current runs and the last failed one, whose logs are the full reports, and the record of
/// each revision that may serve again.
pub fn prune(world: &World, plan: &mut Plan) {
    let status = &plan.status;
    let halted = plan.is_halted();
    let gate = status.gate.as_ref().filter(|run| !halted || run.job.is_some());
    let kept = [
        gate.map(|run| gate_name(world, status, run)),
        status.fetch.as_ref().map(|fetch| fetch_name(world, status, fetch)),
        status.last_failure.as_ref().and_then(|failure| failure.job.clone()),
    ];
    let jobs = world.jobs.iter().filter(|job| !kept.contains(&job.metadata.name));
    plan.actions.extend(jobs.filter_map(|job| delete(Kind::Job, job)));
    let revisions = status.promotions.iter().map(|it| &it.revision);
    let revisions = revisions.chain(status.passes.iter().map(|it| &it.revision));
    let revisions = revisions.chain(&status.candidate_revision).map(String::as_str);
    let records = revisions.chain(world.promoted()).flat_map(|it| [it, pod_hash_in(it)]);
    let records: Vec<_> = records.map(|subject| world.owner.record_name(subject)).collect();
    let files = (world.config_maps.iter())
        .filter(|map| matches!(label(*map, labels::COMPONENT), Some(labels::GATE | labels::FETCH)))
        .filter(|map| {
            !kept[..2].contains(&map.metadata.name) && !records.contains(&map.name_any())
        });
    plan.actions.extend(files.filter_map(|map| delete(Kind::ConfigMap, map)));
}
