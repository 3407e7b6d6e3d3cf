//! The claims that the operator makes for caches.

use kube::ResourceExt;
use penstock_api::InferenceServiceSpec;

use super::output::{Action, Plan, delete};
use super::revisions::Revisions;
use crate::objects::{claims_of, is_owned_by, named};
use crate::render::{self, Kind};
use crate::revision::{Declared, read_spec};
use crate::world::World;

/// The active pod settings and the ones before, however many policies have come between.
const SETTINGS_WITH_CACHES: usize = 2;

pub fn arrange(world: &World, declared: Option<&Declared>, revisions: &Revisions, plan: &mut Plan) {
    let claim_of = |spec: &InferenceServiceSpec| render::cache_claim(&world.owner, &spec.model);
    let specs = declared.into_iter().chain(revisions.promoted.iter().map(|it| &it.declared));
    let mut needed = Vec::new();
    for claim in specs.filter_map(|it| claim_of(&it.spec)) {
        if !needed.contains(&claim.name) {
            needed.push(claim.name.clone());
            // A claim cannot be changed, so there is no drift to repair.
            if !world.is_dormant() && named(&world.claims, &claim.name).is_none() {
                plan.actions.push(Action::Apply(claim));
            }
        }
    }
    // A spec that cannot be read may need any of them.
    if declared.is_none() {
        return;
    }

    let status = &mut plan.status;
    let served = status.pins.iter().filter(|pin| pin.image.is_some()).take(SETTINGS_WITH_CACHES);
    let of_promotions =
        status.promotions.iter().filter_map(|it| claim_of(&read_spec(&it.spec).ok()?));
    let for_rollback: Vec<_> =
        served.filter_map(|pin| pin.claim.clone()).chain(of_promotions.map(|it| it.name)).collect();
    // The owner's own claim may carry our label, but is not controlled by the resource.
    let ours = world.claims.iter().filter(|claim| is_owned_by(*claim, &world.owner.uid));
    let (kept, unused): (Vec<_>, Vec<_>) = ours
        .filter(|it| !needed.contains(&it.name_any()))
        .partition(|it| for_rollback.contains(&it.name_any()));
    status.kept_claims = kept.into_iter().map(ResourceExt::name_any).collect();

    let templates =
        world.deployments.iter().filter_map(|it| it.spec.as_ref()?.template.spec.as_ref());
    let of_templates = (templates.flat_map(|pod| pod.volumes.iter().flatten()))
        .filter_map(|it| Some(&*it.persistent_volume_claim.as_ref()?.claim_name));
    let mounted: Vec<_> = world.pods.iter().flat_map(claims_of).chain(of_templates).collect();
    let unused = unused.into_iter().filter(|claim| !mounted.contains(&&*claim.name_any()));
    plan.actions.extend(unused.filter_map(|claim| delete(Kind::PersistentVolumeClaim, claim)));
}
