//! When a rollout is given up: at its deadline, or when its candidate keeps crashing.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use penstock_api::conditions::READY;
use penstock_api::{InferenceServiceStatus, RolloutClock, Verdict, labels};

use super::output::{Evidence, Plan};
use super::state::{DEADLINE_EXCEEDED, POD_CRASHING};
use super::{diagnosis, history};
use crate::names::hash;
use crate::revision::{Declared, Revision};
use crate::world::{World, container, is_ready};

/// With the kubelet's back-off, about half a minute.
const RESTARTS_ALLOWED: i32 = 3;

pub fn target(declared: &Declared) -> String {
    hash(&(&declared.settings, &declared.policy.id, &declared.spec.rollout))
}

pub fn forget_other_targets(declared: &Declared, status: &mut InferenceServiceStatus) {
    status.rollout.take_if(|clock| clock.target != target(declared));
}

pub fn tick(world: &World, declared: &Declared, wanted: Option<&Revision>, plan: &mut Plan) {
    if plan.is_halted() {
        return;
    }
    let status = &mut plan.status;
    let is_active = wanted.is_some_and(|it| Some(&it.name) == status.active_revision.as_ref());
    let mut clock = status.rollout.take().unwrap_or_else(|| {
        let mut clock = RolloutClock {
            target: target(declared),
            started_at: Some(Time(world.now)),
            ..RolloutClock::default()
        };
        let mut promoted = world.promoted();
        clock.from =
            promoted.find(|it| wanted.is_none_or(|wanted| wanted.name != *it)).map(Into::into);
        clock
    });
    let has_failed =
        status.gate.as_ref().is_some_and(|run| wanted.is_some() && run.verdict == Verdict::Failed)
            || status.fetch.as_ref().is_some_and(|it| it.error.is_some() && it.retry_at.is_none());
    // Once a revision is active, only an older one that could be restored keeps the clock going.
    let is_done = is_active
        && (clock.from.is_none() || wanted.is_some_and(|it| world.has_taken_over(&it.name)));
    if world.is_dormant() || has_failed || is_done {
        return;
    }

    let allowed = declared.spec.rollout.time_allowed().ok().flatten();
    let deadline = clock.started_at.as_ref().zip(allowed).map(|(start, time)| start.0 + time);
    clock.crashed = wanted.and_then(|wanted| give_up_on_crashes(world, wanted, plan));
    match deadline.filter(|_| clock.crashed.is_none()) {
        Some(deadline) if deadline <= world.now => expire(world, wanted, &mut clock, plan),
        Some(deadline) => plan.wake(deadline),
        None => {}
    }
    plan.status.rollout = Some(clock);
}

/// Pods that have served are restarted for ever. A candidate's gives its GPU back.
fn give_up_on_crashes(world: &World, wanted: &Revision, plan: &mut Plan) -> Option<String> {
    let pods = || world.servers_of(wanted.pod_hash());
    if world.promoted_on(wanted.pod_hash()).is_some() || pods().any(is_ready) {
        return None;
    }
    let (pod, cause) = pods().find_map(|pod| {
        let restarts = container(pod, labels::SERVER)?.restart_count;
        Some((pod, diagnosis::crash(pod).filter(|_| restarts >= RESTARTS_ALLOWED)?))
    })?;
    let evidence = Evidence { server_pod: Some(pod.name_any()), restarted: true, gate_pod: None };
    history::fail(world, wanted, POD_CRASHING, &cause, evidence, plan);
    Some(cause)
}

fn expire(world: &World, wanted: Option<&Revision>, clock: &mut RolloutClock, plan: &mut Plan) {
    let last_message = world.status.conditions.iter().find(|it| it.type_ == READY);
    let waiting_for = last_message.map(|it| it.message.clone()).unwrap_or_default();
    if let Some(wanted) = wanted {
        let pod = world.servers_of(wanted.pod_hash()).min_by_key(|pod| is_ready(pod));
        let evidence =
            Evidence { server_pod: pod.map(ResourceExt::name_any), ..Evidence::default() };
        history::fail(world, wanted, DEADLINE_EXCEEDED, &waiting_for, evidence, plan);
        let status = &mut plan.status;
        let old = status.promotions.iter().find(|it| Some(&it.revision) == clock.from.as_ref());
        if let Some(old) = old.filter(|_| status.active_revision.as_ref() == Some(&wanted.name)) {
            history::activate(old.clone(), status);
        }
    }
    clock.expired = Some(waiting_for);
}
