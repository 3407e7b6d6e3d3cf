//! Which pods get traffic, and how many each Deployment runs. Rollout and scaling meet here alone.
//!
//! An old pod leaves by being stopped, with its label on, so that it drains as a terminating endpoint.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use penstock_api::Strategy;

use super::output::{Action, Plan, delete};
use super::revisions::Revisions;
use super::{canary, drift};
use crate::defaults::Defaults;
use crate::names::{pod_hash_in, policy_id_in, whole_policy_id};
use crate::objects::{
    gates_itself, has_started, is_admitted, is_ready, is_selected, named, pod_hash_of,
    recorded_policy,
};
use crate::render::{self, Kind};
use crate::revision::{Declared, Revision};
use crate::world::World;

pub struct Traffic<'a> {
    world: &'a World,
    /// Whether an old pod stops before its successor starts.
    replaces: bool,
    /// Whether that may leave no pod serving.
    may_stop_last: bool,
    /// The retiring pods that are still needed.
    lingering: BTreeSet<String>,
}

impl<'a> Traffic<'a> {
    /// Keeps as many retiring pods as the active revision falls short by, less one under `Replace`.
    pub fn new(world: &'a World, declared: Option<&Declared>) -> Self {
        let rollout = declared.map(|it| &it.spec.rollout);
        let replaces = rollout.is_some_and(|it| it.strategy == Strategy::Replace);
        // Pods that cannot start serve nobody, and must not keep their cure from the GPU.
        let may_stop_last = rollout.is_some_and(|it| it.allow_downtime)
            || !world.promoted().flat_map(|it| world.servers_of(pod_hash_in(it))).any(has_started);

        let active = world.status.active_revision.as_deref();
        let capacity = active.map_or(0, |it| world.capacity_of(pod_hash_in(it)));
        let mut shortfall = world.replicas.saturating_sub(capacity);
        if replaces && active.is_some() && (world.replicas > 1 || may_stop_last) {
            shortfall = shortfall.saturating_sub(1);
        }
        let mut old: Vec<_> = (world.status.retiring_revisions.iter())
            .filter(|revision| world.deployment_of(pod_hash_in(revision)).is_some())
            .flat_map(|revision| {
                world
                    .servers_of(pod_hash_in(revision))
                    .filter(|pod| is_of_use(world, revision, pod))
            })
            .collect();
        old.sort_by_key(|pod| Reverse((is_ready(pod), is_admitted(pod))));
        let lingering = old.into_iter().take(shortfall).map(Pod::name_any).collect();
        Self { world, replaces, may_stop_last, lingering }
    }

    fn lingering_of(&self, pod_hash: &str) -> usize {
        let pods = self.world.servers_of(pod_hash);
        pods.filter(|pod| self.lingering.contains(&pod.name_any())).count()
    }

    fn active_hash(&self) -> Option<&str> {
        self.world.status.active_revision.as_deref().map(pod_hash_in)
    }

    pub fn arrange(&self, revisions: &Revisions, defaults: &Defaults, plan: &mut Plan) {
        let world = self.world;
        let mut moves: Vec<_> = world.servers().filter_map(|pod| self.route(pod)).collect();
        moves.sort_by_key(|it| matches!(it, Action::Select { policy: None, .. }));
        plan.actions.extend(moves);

        let mut hashes: BTreeSet<_> = world.deployments.iter().map(pod_hash_of).collect();
        hashes.extend(self.active_hash());
        hashes.extend(revisions.wanted.as_ref().map(Revision::pod_hash));
        for pod_hash in hashes {
            let Some(replicas) = self.replicas(pod_hash, revisions) else {
                let unused = world.deployments.iter().filter(|it| pod_hash_of(*it) == pod_hash);
                plan.actions.extend(unused.filter_map(|it| delete(Kind::Deployment, it)));
                continue;
            };
            let found = world.deployment_of(pod_hash);
            let template = found.and_then(render::stored_template).or_else(|| {
                let revision = revisions.all().find(|it| it.pod_hash() == pod_hash)?;
                Some(render::server_pod(&world.owner, revision, &world.metrics_key, defaults))
            });
            if let Some(template) = template {
                // First, since a node is slow to mount a Secret that comes after its pod.
                plan.actions
                    .extend(found.is_none().then_some(Action::WriteKeys { replace: false }));
                let deployment = render::deployment(&world.owner, pod_hash, template, replicas);
                plan.actions.extend(drift::repair(deployment, found));
            }
        }
    }

    /// A pod is admitted once it holds its revision's policy. One that is behind on a change of policy
    /// stays: what it holds was promoted too.
    fn route(&self, pod: &Pod) -> Option<Action> {
        let (world, pod_hash) = (self.world, pod_hash_of(pod));
        let select = |policy: Option<&str>| Action::Select {
            pod: pod.name_any(),
            policy: policy.map(Into::into),
        };
        let is_active = self.active_hash() == Some(pod_hash);
        let due = world
            .promoted_on(pod_hash)
            .filter(|_| is_active || world.deployment_of(pod_hash).is_some());
        let Some(due) = due.map(policy_id_in) else {
            // A canary is about to hold an active policy, and must get no more than its share.
            let is_canary =
                world.status.canary.iter().any(|it| pod_hash_in(&it.revision) == pod_hash);
            let could_serve = is_canary
                || is_admitted(pod)
                || !gates_itself(pod)
                || has_old_policy(world, pod_hash);
            return (is_selected(pod) && could_serve).then(|| select(None));
        };
        match world.policy_of(pod) {
            None => (is_selected(pod) && !gates_itself(pod)).then(|| select(None)),
            held if is_selected(pod) => (recorded_policy(pod) != held).then(|| select(held)),
            Some(held) => {
                let is_needed = is_active || self.lingering.contains(&pod.name_any());
                (is_needed && whole_policy_id(held) == due).then(|| select(Some(held)))
            }
        }
    }

    /// `None` prunes the Deployment.
    fn replicas(&self, pod_hash: &str, revisions: &Revisions) -> Option<usize> {
        let world = self.world;
        let viable = revisions.viable().map(Revision::pod_hash);
        let on_trial = revisions.viable().filter(|it| it.pod_hash() == pod_hash);
        let on_trial = on_trial.map_or(0, |it| canary::pods_on_trial(world, it));
        if self.active_hash() == Some(pod_hash) {
            return Some(
                self.active_replicas(viable.filter(|other| *other != pod_hash)).max(on_trial),
            );
        }
        if world.promoted_on(pod_hash).is_some() {
            return Some(self.lingering_of(pod_hash).min(world.replicas_of(pod_hash)));
        }
        let is_wanted = revisions.wanted.as_ref().is_some_and(|it| it.pod_hash() == pod_hash);
        is_wanted.then_some(if has_old_policy(world, pod_hash) { 0 } else { on_trial })
    }

    /// Under `Replace`, all Deployments together stay within the declared count.
    fn active_replicas(&self, viable: Option<&str>) -> usize {
        let world = self.world;
        if !self.replaces {
            return world.replicas;
        }
        let yields_one = viable.is_some_and(|pod_hash| self.lingering_of(pod_hash) == 0)
            && (world.replicas > 1 || self.may_stop_last);
        let left = world.replicas.saturating_sub(self.lingering.len());
        if yields_one { left.saturating_sub(1) } else { left.max(world.replicas.min(1)) }
    }
}

/// A revision retires until it has no pod that serves or could.
pub fn still_retires(world: &World, revision: &str) -> bool {
    let pod_hash = pod_hash_in(revision);
    world.replicas_of(pod_hash) > 0 || world.servers_of(pod_hash).any(is_selected)
}

/// Whether the policy of a time when these pods were promoted is still there, for a new one to serve.
fn has_old_policy(world: &World, pod_hash: &str) -> bool {
    named(&world.config_maps, &world.owner.policy_name(pod_hash)).is_some()
}

/// With no record of a revision, its pods can be given no policy. They are of use only while they
/// serve, and while no candidate needs their Deployment.
fn is_of_use(world: &World, retiring: &str, pod: &Pod) -> bool {
    let status = &world.status;
    let is_in_the_way = |it: &String| it != retiring && pod_hash_in(it) == pod_hash_in(retiring);
    status.promotions.iter().any(|it| it.revision == retiring)
        || (is_admitted(pod) && !status.candidate_revision.iter().any(is_in_the_way))
}
