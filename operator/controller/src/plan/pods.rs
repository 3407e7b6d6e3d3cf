//! Which pods get traffic, and how many each Deployment runs. Rollout and scaling meet here alone.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use penstock_api::{Strategy, labels};

use super::output::{Action, Plan, delete};
use super::revisions::Revisions;
use super::{canary, drift};
use crate::defaults::Defaults;
use crate::names::{pod_hash_in, policy_id_in};
use crate::render::{self, Kind};
use crate::revision::{Declared, Revision};
use crate::world::{World, container, is_ready, is_selected, pod_hash_of, recorded_policy};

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
        if replaces && (world.replicas > 1 || may_stop_last) {
            shortfall = shortfall.saturating_sub(1);
        }
        let mut old: Vec<_> = (world.status.retiring_revisions.iter())
            .map(|revision| pod_hash_in(revision))
            .filter(|pod_hash| world.deployment_of(pod_hash).is_some())
            .flat_map(|pod_hash| world.servers_of(pod_hash))
            .collect();
        old.sort_by_key(|pod| Reverse((is_ready(pod), is_selected(pod))));
        let lingering = old.into_iter().take(shortfall).map(Pod::name_any).collect();
        Self { world, replaces, may_stop_last, lingering }
    }

    pub fn keeps(&self, retiring: &str) -> bool {
        self.pods_to_keep(pod_hash_in(retiring)) > 0
    }

    /// A pod is kept while it is needed, and until it is seen to be out of the Service.
    fn pods_to_keep(&self, pod_hash: &str) -> usize {
        let pods = self.world.servers_of(pod_hash);
        pods.filter(|pod| is_selected(pod) || self.lingering.contains(&pod.name_any())).count()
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
                Some(render::server_pod(&world.owner, revision, defaults.listen))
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

    /// A pod joins the Service once it holds its revision's policy. One that is behind on a change
    /// of policy stays: what it holds was promoted too.
    fn route(&self, pod: &Pod) -> Option<Action> {
        let (world, pod_hash) = (self.world, pod_hash_of(pod));
        let belongs =
            self.active_hash() == Some(pod_hash) || self.lingering.contains(&pod.name_any());
        let due = world.promoted_on(pod_hash).map(policy_id_in);
        let select = |policy: Option<&str>| Action::Select {
            pod: pod.name_any(),
            policy: policy.map(Into::into),
        };
        match world.policy_of(pod).filter(|_| belongs) {
            None => is_selected(pod).then(|| select(None)),
            held if is_selected(pod) => (recorded_policy(pod) != held).then(|| select(held)),
            held => (held == due).then(|| select(held)),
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
        let current = world.deployment_of(pod_hash).and_then(|it| it.spec.as_ref()?.replicas);
        let kept = self.pods_to_keep(pod_hash);
        let shrunk = kept.min(current.unwrap_or(0) as usize);
        if viable == Some(pod_hash) {
            return Some(shrunk.max(on_trial));
        }
        let is_wanted = revisions.wanted.as_ref().is_some_and(|it| it.pod_hash() == pod_hash);
        (kept > 0 || is_wanted).then_some(shrunk)
    }

    /// Under `Replace`, all Deployments together stay within the declared count.
    fn active_replicas(&self, viable: Option<&str>) -> usize {
        let world = self.world;
        if !self.replaces {
            return world.replicas;
        }
        let has_a_pod = |pod_hash| {
            world.servers_of(pod_hash).any(|pod| self.lingering.contains(&pod.name_any()))
        };
        let yields_one = viable.is_some_and(|pod_hash| !has_a_pod(pod_hash))
            && (world.replicas > 1 || self.may_stop_last);
        let left = world.replicas.saturating_sub(self.lingering.len());
        if yields_one { left.saturating_sub(1) } else { left.max(world.replicas.min(1)) }
    }
}

/// A pod that has loaded its model counts as serving even while it is briefly unready.
fn has_started(pod: &Pod) -> bool {
    is_ready(pod) || container(pod, labels::SERVER).is_some_and(|it| it.started == Some(true))
}
