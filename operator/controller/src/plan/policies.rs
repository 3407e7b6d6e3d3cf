//! Which policies each server holds. They are pushed to those that run, and left in a
//! `ConfigMap` for those that start while the operator is away.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use penstock_api::labels;
use penstock_wire::status::PodStatus;

use super::drift;
use super::output::{Action, Plan, delete};
use super::revisions::Revisions;
use crate::names::pod_hash_in;
use crate::objects::{address_of, is_selected, label, named, pod_hash_of};
use crate::render::{self, Kind};
use crate::revision::PolicyFile;
use crate::world::{ProbeError, World};

/// No watch sees an admin port open or a model finish loading. A pod is asked every second at
/// first, and less often as it ages.
const POLL_SECONDS: (i64, i64) = (1, 10);
const AGE_PER_POLL_SECOND: i64 = 60;
/// A node takes up to a minute to mount a new Secret.
const KEYS_POLL: SignedDuration = SignedDuration::from_secs(10);

pub fn distribute(world: &World, revisions: &Revisions, plan: &mut Plan) {
    let removed = plan.status.removed_tenants.clone();
    for pod in world.servers().chain(world.prefill_pods()) {
        let name = pod.name_any();
        let push = world
            .reports
            .get(&name)
            .and_then(|report| push(world, revisions, &removed, pod, report));
        if push.is_some()
            || matches!(world.probe_errors.get(&name), Some(ProbeError::Unreachable(_)))
        {
            let age =
                pod.creation_timestamp().map_or(0, |it| it.0.duration_until(world.now).as_secs());
            let seconds = (age / AGE_PER_POLL_SECOND).clamp(POLL_SECONDS.0, POLL_SECONDS.1);
            plan.wake(world.now + SignedDuration::from_secs(seconds));
        }
        plan.actions.extend(push);
    }
    // The Secret was deleted or edited, or the root key has changed.
    let of_gateways = world.gateway_reports.values().filter_map(|answer| answer.as_ref().err());
    if world
        .probe_errors
        .values()
        .chain(of_gateways)
        .any(|error| *error == ProbeError::Unauthorized)
    {
        plan.actions.push(Action::WriteKeys { replace: true });
        plan.wake(world.now + KEYS_POLL);
    }
}

pub fn publish(world: &World, revisions: &Revisions, plan: &mut Plan) {
    let (owner, removed) = (&world.owner, &plan.status.removed_tenants);
    for revision in revisions.promoted.iter().filter(|it| it.estimate.is_some()) {
        let file =
            render::policy(owner, revision.pod_hash(), &revision.declared.policy_without(removed));
        let found = named(&world.config_maps, &file.name);
        plan.actions.extend(drift::repair(file, found));
    }
    let mut kept: Vec<_> = world.promoted().map(|it| owner.policy_name(pod_hash_in(it))).collect();
    kept.extend(plan.status.active_revision.as_ref().map(|_| owner.checkpoint_name()));
    let unused = (world.config_maps.iter()).filter(|map| {
        label(*map, labels::COMPONENT) == Some(labels::SERVER) && !kept.contains(&map.name_any())
    });
    plan.actions.extend(unused.filter_map(|map| delete(Kind::ConfigMap, map)));
}

fn push(
    world: &World,
    revisions: &Revisions,
    removed: &[String],
    pod: &Pod,
    report: &PodStatus,
) -> Option<Action> {
    let pod_hash = pod_hash_of(pod);
    let viable = revisions.viable().filter(|it| it.pod_hash() == pod_hash);
    let active = match world.promoted_on(pod_hash) {
        // With no text for it, the pod is best left with what it has.
        Some(name) => Some(revisions.promoted.iter().find(|it| it.name == name)?),
        // An active policy makes a pod ready, so a canary leaves the Service first.
        None => viable.filter(|it| {
            !is_selected(pod)
                && world.status.canary.as_ref().is_some_and(|run| run.revision == it.name)
        }),
    };
    let served = active.map(|it| it.declared.policy_without(removed));
    let id = |policy: Option<&PolicyFile>| policy.map(|it| it.id.clone());
    let served_id = id(served.as_ref());
    // The active policy goes alone, so that a candidate that is refused cannot hold it back.
    let candidate = viable.filter(|it| {
        active.is_none()
            || (report.active == served_id && Some(&it.declared.policy.id) != served_id.as_ref())
    });
    let revision = candidate.or(active)?.name.clone();
    let candidate = candidate.map(|it| it.declared.policy.clone());
    (report.active != served_id || report.candidate != id(candidate.as_ref())).then_some(
        Action::Push {
            pod: pod.name_any(),
            ip: address_of(pod)?,
            active: served,
            candidate,
            revision,
        },
    )
}
