//! What the status remembers: passes, pins, promotions and the last failure.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use penstock_api::conditions::SOURCE_CHANGED;
use penstock_api::{
    Failure, GateRun, InferenceServiceStatus, Pass, Promotion, Verdict, revision_fields,
};
use serde_json::Value;

use super::advice;
use super::output::{Evidence, Plan};
use super::text::excerpt;
use crate::names::pod_hash_in;
use crate::render;
use crate::revision::{Declared, Revision, is_current, ran};
use crate::world::World;

const REMEMBERED_PASSES: usize = 8;
const REMEMBERED_PINS: usize = 5;
/// The active revision and the one before it.
const REMEMBERED_PROMOTIONS: usize = 2;
/// A spec is stored with its copies in the status, and etcd takes 1.5 MiB in all.
const LARGEST_REVISION: usize = 256 << 10;

/// Refuses a spec that the status could not keep. A status that cannot be written would stop the care
/// of the active revision too.
pub fn has_room_for(spec: &Value) -> Result<(), String> {
    let bytes = revision_fields(spec).to_string().len();
    if bytes <= LARGEST_REVISION {
        return Ok(());
    }
    Err(format!(
        "spec: it has {bytes} bytes as JSON, and the status can keep {LARGEST_REVISION}; shorten its \
         grammars and lists, or split its tenants among several resources"
    ))
}

/// Records a pass, and promotes an admitted revision once it has a pod to offer.
pub fn record(world: &World, wanted: &Revision, status: &mut InferenceServiceStatus) {
    let Some(run) = status.gate.clone().filter(|run| run.verdict.admits()) else { return };
    if run.verdict == Verdict::Passed {
        status.passes.retain(|other| !other.is_of(&run));
        let GateRun { revision, checks, unproved, .. } = run.clone();
        status.passes.insert(0, Pass { revision, checks, unproved });
        status.passes.truncate(REMEMBERED_PASSES);
    }
    let is_active = status.active_revision.as_ref() == Some(&wanted.name);
    if status.canary.is_some() || (!is_active && world.hosts_of(&wanted.name).next().is_none()) {
        return;
    }
    let mut promotion = Promotion::default();
    promotion.revision.clone_from(&wanted.name);
    promotion.override_reason = run.summary.filter(|_| run.verdict == Verdict::Overridden);
    promotion.spec = revision_fields(&world.spec);
    if let Some(pin) = status.pins.iter_mut().find(|it| is_current(it, &wanted.declared)) {
        pin.image = Some(wanted.image.clone());
        pin.claim =
            render::cache_claim(&world.owner, &wanted.declared.spec.model).map(|it| it.name);
    }
    activate(promotion, status);
}

/// Makes a revision the active one. The last one retires, unless the same pods carry on.
pub fn activate(promotion: Promotion, status: &mut InferenceServiceStatus) {
    let revision = promotion.revision.clone();
    status.promotion_count += i64::from(status.active_revision.as_ref() != Some(&revision));
    let retiring = &mut status.retiring_revisions;
    retiring.splice(0..0, status.active_revision.replace(revision.clone()));
    retiring.retain(|other| pod_hash_in(other) != pod_hash_in(&revision));
    status.promotions.retain(|other| other.revision != revision);
    if let Some(at) = status.pins.iter().position(|pin| ran(&revision, pin)) {
        status.pins[..=at].rotate_right(1);
    }
    status.promotions.insert(0, promotion);
}

/// Forgets how the download and the rollout went, for the rerun annotation.
pub fn start_over(world: &World, declared: &Declared, status: &mut InferenceServiceStatus) {
    let error = status.fetch.take().and_then(|fetch| fetch.error);
    let has_crashed = status.rollout.take().is_some_and(|clock| clock.crashed.is_some());
    let has_failed = status.gate.as_ref().is_some_and(|run| run.verdict == Verdict::Failed);
    let Some(at) = status.pins.iter().position(|pin| is_current(pin, declared)) else { return };
    let pin = &mut status.pins[at];
    let is_active = world.status.active_revision.as_ref().is_some_and(|it| ran(it, pin));
    // The bytes, an image or an adapter may be why, and may have been put right since.
    pin.superseded = error.is_some_and(|error| advice::is_overwritten(&error))
        || (is_active && world.holds(SOURCE_CHANGED))
        || (has_crashed && !world.promoted().any(|it| ran(it, pin)))
        || (has_failed && pin.image.is_none());
}

pub fn fail<'a>(
    world: &World,
    revision: &Revision,
    reason: &str,
    summary: &str,
    evidence: Evidence,
    plan: &'a mut Plan,
) -> &'a mut Failure {
    plan.evidence = Some(evidence);
    let failure = plan.status.last_failure.insert(Failure::default());
    failure.revision.clone_from(&revision.name);
    failure.reason = reason.into();
    failure.summary = excerpt(summary);
    failure.time = Some(Time(world.now));
    failure
}

/// Drops what nothing can return to, and fills in the fields that follow from the rest.
pub fn prune(
    declared: Option<&Declared>,
    wanted: Option<&Revision>,
    status: &mut InferenceServiceStatus,
) {
    let mut places = 0..;
    status.promotions.retain(|it| {
        places.next() < Some(REMEMBERED_PROMOTIONS)
            || status.retiring_revisions.contains(&it.revision)
    });
    let (mut served, all) = (0.., status.pins.clone());
    status.pins.retain(|pin| {
        let mut runs = status.promotions.iter().map(|it| &it.revision).filter(|it| ran(it, pin));
        if pin.superseded {
            return runs.any(|revision| {
                !all.iter().any(|other| !other.superseded && ran(revision, other))
            });
        }
        (pin.image.is_some() && served.next() < Some(REMEMBERED_PINS))
            || runs.next().is_some()
            || declared.is_some_and(|declared| is_current(pin, declared))
    });
    let active =
        status.active_revision.as_ref().and_then(|it| status.pins.iter().find(|pin| ran(it, pin)));
    if let Some(pin) = active {
        status.active_image.clone_from(&pin.image);
        status.active_model = Some(pin.uri.clone());
    }
    status.estimate =
        wanted.map_or(active.and_then(|pin| pin.estimate.clone()), |it| it.estimate.clone());
    status.candidate_revision =
        wanted.map(|it| it.name.clone()).filter(|it| Some(it) != status.active_revision.as_ref());
}
