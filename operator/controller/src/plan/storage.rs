//! The claims that the operator makes for caches.

use kube::ResourceExt;

use super::output::{Action, Plan, delete};
use super::revisions::Revisions;
use crate::render::{self, Kind};
use crate::revision::Declared;
use crate::world::{World, named};

pub fn arrange(world: &World, declared: Option<&Declared>, revisions: &Revisions, plan: &mut Plan) {
    let specs = declared.into_iter().chain(revisions.promoted.iter().map(|it| &it.declared));
    let mut needed = Vec::new();
    for claim in specs.filter_map(|it| render::cache_claim(&world.owner, &it.spec.model)) {
        if !needed.contains(&claim.name) {
            needed.push(claim.name.clone());
            // A claim cannot be changed, so there is no drift to repair.
            if !world.is_dormant() && named(&world.claims, &claim.name).is_none() {
                plan.actions.push(Action::Apply(claim));
            }
        }
    }
    let templates =
        world.deployments.iter().filter_map(|it| it.spec.as_ref()?.template.spec.as_ref());
    let pods = templates.chain(world.pods.iter().filter_map(|pod| pod.spec.as_ref()));
    let volumes = pods.flat_map(|pod| pod.volumes.iter().flatten());
    needed.extend(
        volumes.filter_map(|it| Some(it.persistent_volume_claim.as_ref()?.claim_name.clone())),
    );
    // The owner's own claim may carry our label, but is not controlled by the resource.
    let unused = world.claims.iter().filter(|claim| {
        claim.owner_references().iter().any(|it| it.uid == world.owner.uid)
            && !needed.contains(&claim.name_any())
    });
    plan.actions.extend(unused.filter_map(|claim| delete(Kind::PersistentVolumeClaim, claim)));
}
