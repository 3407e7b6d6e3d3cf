//! Takes up what already runs, after a restore from backup or an orphaned deletion.
//!
//! The status is all that the planner remembers, and a backup may lack it or have an old one. So the
//! part that says what runs has a copy among the children, which a backup keeps with them.

use kube::ResourceExt;
use penstock_api::InferenceServiceStatus;

use super::output::{Action, Event, Plan, is_managed};
use super::{drift, pods};
use crate::names::whole_policy_id;
use crate::objects::{is_admitted, named, pod_hash_of, recorded_policy};
use crate::render::{self, Kind};
use crate::world::World;

/// So many of the largest fit in a `ConfigMap`.
const COPIED_PROMOTIONS: usize = 3;

/// A plan that only puts the status right, if it knows less than the cluster does.
pub fn recover(world: &World) -> Option<Plan> {
    let mut status = world.status.clone();
    match newer_checkpoint(world) {
        Some(checkpoint) => {
            copy(&checkpoint, &mut status);
            status.desired_replicas = checkpoint.desired_replicas;
            status.retiring_revisions.retain(|it| pods::still_retires(world, it));
        }
        None => status.retiring_revisions.push(unknown_revision(world)?),
    }
    let running = status.active_revision.iter().chain(&status.retiring_revisions);
    let note =
        format!("These revisions serve on: {}.", running.cloned().collect::<Vec<_>>().join(", "));
    let events = vec![Event { warning: false, reason: "Adopted", note }];
    Some(Plan { status, events, ..Plan::default() })
}

/// One that another resource of this name owns is on its way out, with all that it describes.
fn newer_checkpoint(world: &World) -> Option<InferenceServiceStatus> {
    let map = named(&world.config_maps, &world.owner.checkpoint_name())?;
    let is_ours = map.owner_references().iter().all(|it| it.uid == world.owner.uid);
    let age = |status: &InferenceServiceStatus| {
        (status.active_revision.is_some(), status.promotion_count)
    };
    render::read_checkpoint(map)
        .filter(|checkpoint| is_ours && age(checkpoint) > age(&world.status))
}

/// Pods that were given traffic keep it until others have taken their place, record or no record.
fn unknown_revision(world: &World) -> Option<String> {
    world.servers().filter(|pod| is_admitted(pod)).find_map(|pod| {
        let pod_hash = pod_hash_of(pod);
        let owners = world.deployment_of(pod_hash)?.owner_references();
        let is_unknown = world.promoted_on(pod_hash).is_none()
            && owners.iter().all(|it| it.uid == world.owner.uid);
        let policy = recorded_policy(pod).filter(|_| is_unknown)?;
        Some(format!("{pod_hash}-{}", whole_policy_id(policy)))
    })
}

fn copy(from: &InferenceServiceStatus, to: &mut InferenceServiceStatus) {
    let from = from.clone();
    to.promotions = from.promotions.into_iter().take(COPIED_PROMOTIONS).collect();
    to.promotion_count = from.promotion_count;
    to.active_revision = from.active_revision;
    to.retiring_revisions = from.retiring_revisions;
    (to.pins, to.passes) = (from.pins, from.passes);
    (to.added_tenants, to.removed_tenants) = (from.added_tenants, from.removed_tenants);
    (to.rename, to.handled_rerun) = (from.rename, from.handled_rerun);
}

/// Keeps the copy, and owns the children that no later write would.
pub fn arrange(world: &World, plan: &mut Plan) {
    if plan.status.active_revision.is_some() {
        let mut checkpoint = InferenceServiceStatus::default();
        copy(&plan.status, &mut checkpoint);
        // The autoscaler counts the pods anew, and its count changes often.
        checkpoint.desired_replicas = world.held_replicas().map(|count| count as i32);
        let child = render::checkpoint(&world.owner, &checkpoint);
        let found = named(&world.config_maps, &child.name);
        plan.actions.extend(drift::repair(child, found));
    }
    plan.actions
        .extend(world.claims.iter().filter_map(|it| adopt(Kind::PersistentVolumeClaim, it)));
    plan.actions.extend(world.config_maps.iter().filter_map(|it| adopt(Kind::ConfigMap, it)));
}

fn adopt(kind: Kind, object: &impl ResourceExt) -> Option<Action> {
    (object.owner_references().is_empty() && is_managed(object))
        .then(|| Action::Adopt { kind, name: object.name_any() })
}
