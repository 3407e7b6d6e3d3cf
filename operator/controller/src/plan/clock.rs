//! When a rollout is given up: at its deadline, after an hour without progress, or when
//! its candidate keeps crashing.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use penstock_api::conditions::READY;
use penstock_api::{InferenceServiceStatus, RolloutClock, Strategy, Verdict, labels};

use super::keys::{secret_in, tenants_in};
use super::output::{Evidence, Plan};
use super::state::{DEADLINE_EXCEEDED, POD_CRASHING};
use super::{diagnosis, history};
use crate::names::hash;
use crate::objects::{container, has_started, is_ready, node_of, why_unplaced};
use crate::revision::{Declared, Revision};
use crate::world::World;

/// With the kubelet's back-off, about half a minute.
const RESTARTS_ALLOWED: i32 = 3;
const IDLE_SECONDS_ALLOWED: i32 = 3600;
/// More than the bytes of any download.
const PINNED: i64 = 1 << 50;

pub fn target(declared: &Declared) -> String {
    hash(&(&declared.settings, &declared.policy.id, &declared.spec.rollout))
}

pub fn forget_other_targets(declared: &Declared, status: &mut InferenceServiceStatus) {
    status.rollout.take_if(|clock| clock.target != target(declared));
}

/// `is_held` says that the rollout waits for keys.
pub fn tick(
    world: &World,
    declared: &Declared,
    wanted: Option<&Revision>,
    is_held: bool,
    plan: &mut Plan,
) {
    let has_taken_over = wanted.is_some_and(|it| {
        plan.status.active_revision.as_ref() == Some(&it.name) && world.has_taken_over(&it.name)
    });
    if plan.is_halted() && !has_taken_over {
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
    let is_done = has_taken_over || (is_active && clock.from.is_none());
    let takes_a_pod = |it: &Revision| {
        world.promoted_on(it.pod_hash()).is_none() && world.replicas_of(it.pod_hash()) > 0
    };
    if world.is_dormant() || has_failed || is_done || (is_held && !wanted.is_some_and(takes_a_pod))
    {
        return;
    }

    let allowed = declared.spec.rollout.time_allowed().ok().flatten();
    let deadline = match allowed {
        Some(time) => clock.started_at.as_ref().map(|start| start.0 + time),
        None => end_of_patience(world, declared, wanted, &mut clock, &plan.status),
    };
    clock.crashed = wanted.and_then(|wanted| give_up_on_crashes(world, wanted, plan));
    match deadline.filter(|_| clock.crashed.is_none()) {
        Some(deadline) if deadline <= world.now => expire(world, wanted, &mut clock, plan),
        Some(deadline) => plan.wake(deadline),
        None => {}
    }
    plan.status.rollout = Some(clock);
}

/// When a rollout that comes no further is given up. `None` while that clock is stopped.
fn end_of_patience(
    world: &World,
    declared: &Declared,
    wanted: Option<&Revision>,
    clock: &mut RolloutClock,
    status: &InferenceServiceStatus,
) -> Option<Timestamp> {
    let progress = progress(world, wanted, status);
    if progress > clock.progress {
        (clock.progress, clock.idle_since, clock.idle_seconds) = (progress, None, 0);
    }
    if world.replicas == 0 || status.canary.is_some() || surge_waits_for_a_node(world, declared) {
        let idle = clock.idle_since.take().map(|since| since.0.duration_until(world.now));
        clock.idle_seconds += idle.unwrap_or_default().as_secs();
        return None;
    }
    let allowed = IDLE_SECONDS_ALLOWED.max(declared.spec.server.startup_seconds.unwrap_or(0));
    let since = clock.idle_since.get_or_insert(Time(world.now));
    Some(since.0 + SignedDuration::from_secs(i64::from(allowed) - clock.idle_seconds))
}

/// Another attempt at the same step is no progress.
fn progress(world: &World, wanted: Option<&Revision>, status: &InferenceServiceStatus) -> i64 {
    let Some(wanted) = wanted else {
        return status
            .fetch
            .as_ref()
            .and_then(|fetch| fetch.done_bytes)
            .unwrap_or(0)
            .min(PINNED - 1);
    };
    let pods = || world.servers_of(wanted.pod_hash());
    let stage = if status.active_revision.as_ref() == Some(&wanted.name) {
        4 + world.pods_serving(&wanted.name) as i64
    } else if status.gate.as_ref().is_some_and(|run| run.verdict.admits()) {
        3
    } else {
        i64::from(pods().any(|pod| node_of(pod).is_some())) + i64::from(pods().any(has_started))
    };
    PINNED + stage
}

/// A node may take any time to come, and meanwhile no old pod has been stopped.
fn surge_waits_for_a_node(world: &World, declared: &Declared) -> bool {
    let rollout = &declared.spec.rollout;
    let stops_pods = rollout.strategy == Strategy::Replace
        && world.status.active_revision.is_some()
        && (world.replicas > 1 || rollout.allow_downtime);
    !stops_pods && world.pods.iter().any(|pod| why_unplaced(pod).is_some())
}

/// Pods that have served are restarted for ever. A candidate's gives its GPU back.
fn give_up_on_crashes(world: &World, wanted: &Revision, plan: &mut Plan) -> Option<String> {
    let pods = || world.servers_of(wanted.pod_hash());
    if world.promoted_on(wanted.pod_hash()).is_some() || pods().any(has_started) {
        return None;
    }
    let (pod, cause) = pods().find_map(|pod| {
        let restarts = container(pod, labels::SERVER)?.restart_count;
        Some((pod, diagnosis::crash(pod, labels::SERVER).filter(|_| restarts >= RESTARTS_ALLOWED)?))
    })?;
    let evidence = Evidence { server_pod: Some(pod.name_any()), restarted: true, gate_pod: None };
    history::fail(world, wanted, POD_CRASHING, &cause, evidence, plan);
    Some(cause)
}

fn expire(world: &World, wanted: Option<&Revision>, clock: &mut RolloutClock, plan: &mut Plan) {
    let last_message = world.status.conditions.iter().find(|it| it.type_ == READY);
    let waiting_for = last_message.map(|it| it.message.clone()).unwrap_or_default();
    if let Some(wanted) = wanted {
        let pod =
            world.servers_of(wanted.pod_hash()).min_by_key(|pod| (is_ready(pod), has_started(pod)));
        let evidence =
            Evidence { server_pod: pod.map(ResourceExt::name_any), ..Evidence::default() };
        history::fail(world, wanted, DEADLINE_EXCEEDED, &waiting_for, evidence, plan);
        let status = &mut plan.status;
        let old = status.promotions.iter().find(|it| Some(&it.revision) == clock.from.as_ref());
        // Going back must neither take keys away nor shut out a tenant who is now served.
        let old = old.filter(|old| {
            secret_in(&old.spec) == secret_in(&world.spec)
                && tenants_in(&world.spec).all(|name| tenants_in(&old.spec).any(|it| it == name))
        });
        if let Some(old) = old.filter(|_| status.active_revision.as_ref() == Some(&wanted.name)) {
            history::activate(old.clone(), status);
        }
    }
    clock.expired = Some(waiting_for);
}
