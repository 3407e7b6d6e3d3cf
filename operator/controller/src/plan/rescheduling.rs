//! Pods that wait for a node beside pods that have gone.
//!
//! The pods of a `ReadWriteOnce` cache must join one another, so those that replace a drained node's
//! are unschedulable until the last old one has ended. The scheduler does not notice that end, and
//! would try them again only after five minutes. A new pod is tried at once.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::SignedDuration;
use penstock_api::{conditions, labels};

use super::output::{Plan, delete};
use crate::objects::{has_ended, label, node_of, why_unplaced};
use crate::render::Kind;
use crate::world::World;

/// Another service's pod may hold the claim, so pods are made anew slowly, and not for long.
const LEAST_AGE: SignedDuration = SignedDuration::from_secs(5);
const SCHEDULER_RETRY: SignedDuration = SignedDuration::from_mins(5);

pub fn arrange(world: &World, plan: &mut Plan) {
    let ready = world.status.conditions.iter().find(|it| it.type_ == conditions::READY);
    if ready.is_none_or(|it| world.now > it.last_transition_time.0 + SCHEDULER_RETRY) {
        return;
    }
    for pod in world.servers().filter(|pod| waits_for_nobody(world, pod)) {
        match pod.metadata.creation_timestamp.as_ref().map(|made| made.0 + LEAST_AGE) {
            Some(due) if due > world.now => plan.wake(due),
            _ => plan.actions.extend(delete(Kind::Pod, pod)),
        }
    }
}

fn waits_for_nobody(world: &World, pod: &Pod) -> bool {
    let cache = label(pod, labels::CACHE);
    let holds_cache =
        |it: &Pod| label(it, labels::CACHE) == cache && node_of(it).is_some() && !has_ended(it);
    cache.is_some()
        && why_unplaced(pod).is_some_and(|why| why.contains("pod affinity"))
        && !world.pods.iter().any(holds_cache)
}
