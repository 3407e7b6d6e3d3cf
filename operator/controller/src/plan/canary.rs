//! Canary steps: between a pass and the promotion, new pods serve growing shares of the traffic.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use penstock_api::{Canary, CanaryRun, Verdict};
use penstock_wire::status::CanaryCounts;

use super::output::{Evidence, Plan};
use super::{clock, history};
use crate::names::{pod_hash_in, policy_id_in};
use crate::revision::{Declared, Revision};
use crate::world::World;

pub const CANARY_FAILED: &str = "CanaryFailed";
pub const STEP: &str = "CanaryStep";
const POLL: SignedDuration = SignedDuration::from_secs(1);
const MIN_REQUESTS: i32 = 10;
const MAX_ERROR_PERCENT: i32 = 5;
const MAX_SLOW_PERCENT: u64 = 5;

/// Leaves `status.canary` set for as long as the revision must not be promoted.
pub fn advance(world: &World, wanted: &Revision, plan: &mut Plan) {
    let Some(canary) = due(world, wanted, plan) else { return };
    let begin = |step: usize| {
        let percent = canary.steps.get(step)?.percent;
        let (revision, started_at) = (wanted.name.clone(), Time(world.now));
        Some(CanaryRun { revision, step: step as i32 + 1, percent, started_at })
    };
    plan.wake(world.now + POLL);
    let recorded = world.status.canary.as_ref().filter(|run| run.revision == wanted.name);
    let Some((run, step)) = recorded.and_then(|run| {
        let step = canary.steps.get(usize::try_from(run.step - 1).ok()?)?;
        (step.percent == run.percent).then_some((run, step))
    }) else {
        plan.status.canary = begin(0);
        return;
    };

    let (tally, is_complete) = tally(world, run);
    let has_enough = tally.requests >= canary.min_requests.unwrap_or(MIN_REQUESTS) as u64;
    if let Some(fault) = fault(canary, &tally).filter(|_| has_enough) {
        let cause = format!("At {}% of the traffic, {fault}.", run.percent);
        let server_pod = world.servers_of(wanted.pod_hash()).next().map(ResourceExt::name_any);
        let evidence = Evidence { server_pod, ..Evidence::default() };
        history::fail(world, wanted, CANARY_FAILED, &cause, evidence, plan);
        let clock = plan.status.rollout.get_or_insert_default();
        (clock.target, clock.canary_failed) = (clock::target(&wanted.declared), Some(cause));
        return;
    }
    let has_lasted = run.started_at.0.duration_until(world.now).as_secs() >= step.seconds.into();
    let has_host = world.hosts_of(&wanted.name).next().is_some();
    let is_done = has_lasted && has_enough && is_complete && has_host;
    plan.status.canary = if is_done { begin(run.step as usize) } else { Some(run.clone()) };
}

/// Only new pods have a canary, and only beside old ones that serve. A return to a revision that has
/// served is not held up.
fn due<'a>(world: &World, wanted: &'a Revision, plan: &Plan) -> Option<&'a Canary> {
    let status = &plan.status;
    let is_due = status.gate.as_ref()?.verdict == Verdict::Passed
        && !plan.is_halted()
        && world.replicas > 0
        && status.active_revision.is_some()
        && world.promoted_on(wanted.pod_hash()).is_none()
        && status.promotions.iter().all(|it| it.revision != wanted.name);
    wanted.declared.spec.rollout.canary.as_ref().filter(|_| is_due)
}

pub fn describe(CanaryRun { revision, step, percent, .. }: &CanaryRun) -> String {
    format!("Step {step}: revision {revision} gets {percent}% of the traffic.")
}

fn step_id(run: &CanaryRun) -> String {
    format!("{}/{}/{}", run.revision, run.step, run.started_at.0.as_second())
}

/// The sum over the gateways, and whether all of them answered.
fn tally(world: &World, run: &CanaryRun) -> (CanaryCounts, bool) {
    let mut sum = CanaryCounts { step: step_id(run), ..CanaryCounts::default() };
    for status in
        world.gateway_reports.values().flatten().filter(|it| it.canary.step == step_id(run))
    {
        sum.requests = sum.requests.saturating_add(status.canary.requests);
        sum.errors = sum.errors.saturating_add(status.canary.errors);
        sum.slow = sum.slow.saturating_add(status.canary.slow);
    }
    (sum, world.gateway_reports.values().all(Result::is_ok))
}

fn fault(
    canary: &Canary,
    &CanaryCounts { requests, errors, slow, .. }: &CanaryCounts,
) -> Option<String> {
    let exceeds =
        |count: u64, percent: u64| count.saturating_mul(100) > requests.saturating_mul(percent);
    if exceeds(errors, canary.max_error_percent.unwrap_or(MAX_ERROR_PERCENT) as u64) {
        return Some(format!("{errors} of {requests} requests failed"));
    }
    let limit = canary.max_latency_milliseconds.filter(|_| exceeds(slow, MAX_SLOW_PERCENT))?;
    Some(format!("{slow} of {requests} answers took over {limit} ms to begin"))
}

/// What the gateways are told. Like all traffic, it follows the status that was read.
pub fn share(world: &World, declared: &Declared) -> Option<penstock_traffic::Canary> {
    let (run, canary) = world.status.canary.as_ref().zip(declared.spec.rollout.canary.as_ref())?;
    Some(penstock_traffic::Canary {
        step: step_id(run),
        percent: run.percent as u32,
        slow_after_ms: canary.max_latency_milliseconds.map(|millis| millis as u64),
    })
}

/// The pods on trial, once they hold the revision's policy.
pub fn pods(world: &World) -> impl Iterator<Item = &Pod> {
    world.status.canary.iter().flat_map(|run| {
        let pods = world.servers_of(pod_hash_in(&run.revision));
        pods.filter(|pod| world.policy_of(pod) == Some(policy_id_in(&run.revision)))
    })
}

/// How many pods a revision that is not yet promoted needs: one for the gate, or its share.
pub fn pods_on_trial(world: &World, revision: &Revision) -> usize {
    let status = &world.status;
    let has_passed = status.gate.as_ref().is_some_and(|run| run.verdict.admits());
    if world.is_dormant() || (has_passed && status.active_revision.as_ref() == Some(&revision.name))
    {
        return 0;
    }
    let run = status.canary.as_ref().filter(|run| run.revision == revision.name);
    (world.replicas * run.map_or(0, |run| run.percent as usize)).div_ceil(100).max(1)
}
