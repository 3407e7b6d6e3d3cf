//! Which policies each server holds. A server has no policy but what it is given here.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use penstock_wire::status::PodStatus;

use super::output::{Action, Plan};
use super::revisions::Revisions;
use crate::revision::Revision;
use crate::world::{ProbeError, World, address_of, pod_hash_of};

/// No watch sees an admin port open or a model finish loading. A pod is asked every second at
/// first, and less often as it ages.
const POLL_SECONDS: (i64, i64) = (1, 10);
const AGE_PER_POLL_SECOND: i64 = 60;
/// A node takes up to a minute to mount a new Secret.
const KEYS_POLL: SignedDuration = SignedDuration::from_secs(10);

pub fn distribute(world: &World, revisions: &Revisions, plan: &mut Plan) {
    for pod in world.servers().chain(world.prefill_pods()) {
        let name = pod.name_any();
        let push = world.reports.get(&name).and_then(|report| push(world, revisions, pod, report));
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

fn push(world: &World, revisions: &Revisions, pod: &Pod, report: &PodStatus) -> Option<Action> {
    let pod_hash = pod_hash_of(pod);
    let active = match world.promoted_on(pod_hash) {
        // With no text for it, the pod is best left with what it has.
        Some(name) => Some(revisions.promoted.iter().find(|it| it.name == name)?),
        None => revisions.viable().filter(|it| {
            let on_trial = world.status.canary.as_ref().is_some_and(|run| run.revision == it.name);
            on_trial && it.pod_hash() == pod_hash
        }),
    };
    let id = |revision: Option<&Revision>| revision.map(|it| it.declared.policy.id.clone());
    let candidate = revisions.viable().filter(|it| it.pod_hash() == pod_hash);
    // The active policy goes alone, so that a candidate that is refused cannot hold it back.
    let candidate = candidate.filter(|it| {
        active.is_none() || (report.active == id(active) && id(Some(it)) != id(active))
    });
    let blamed = candidate.or(active)?;
    ((id(active), id(candidate)) != (report.active.clone(), report.candidate.clone())).then_some(
        Action::Push {
            pod: pod.name_any(),
            ip: address_of(pod)?,
            active: active.map(|it| it.declared.policy.clone()),
            candidate: candidate.map(|it| it.declared.policy.clone()),
            revision: blamed.name.clone(),
        },
    )
}
