//! What the status remembers: passes, pins, promotions and the last failure.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use penstock_api::{
    Failure, GateRun, InferenceServiceStatus, Pass, Promotion, Verdict, revision_fields,
};
use serde_json::Value;

use super::output::{Evidence, Plan};
use super::text::excerpt;
use crate::names::pod_hash_in;
use crate::revision::{Declared, Revision};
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
    activate(promotion, status);
    if let Some(pin) = status.pins.iter_mut().find(|it| it.settings == wanted.declared.settings) {
        pin.image = Some(wanted.image.clone());
    }
}

/// Makes a revision the active one. The last one retires, unless the same pods carry on.
pub fn activate(promotion: Promotion, status: &mut InferenceServiceStatus) {
    let revision = promotion.revision.clone();
    let retiring = &mut status.retiring_revisions;
    retiring.splice(0..0, status.active_revision.replace(revision.clone()));
    retiring.retain(|other| pod_hash_in(other) != pod_hash_in(&revision));
    status.promotions.retain(|other| other.revision != revision);
    if let Some(settings) = settings_of(&promotion)
        && let Some(at) = status.pins.iter().position(|pin| pin.settings == settings)
    {
        status.pins[..=at].rotate_right(1);
    }
    status.promotions.insert(0, promotion);
}

fn settings_of(promotion: &Promotion) -> Option<String> {
    Some(Declared::read(&promotion.spec).ok()?.settings)
}

/// Forgets how the download and the rollout went, for the rerun annotation.
pub fn start_over(world: &World, declared: &Declared, status: &mut InferenceServiceStatus) {
    status.fetch = None;
    // An image or an adapter may be why the gate failed, and may have been put right since.
    if status.gate.as_ref().is_some_and(|run| run.verdict == Verdict::Failed) {
        status.pins.retain(|pin| pin.settings != declared.settings || pin.image.is_some());
    }
    // The bytes may be why the pod crashed, and may have been put right since.
    if status.rollout.take().is_some_and(|clock| clock.crashed.is_some()) {
        let serves = |it: &&Promotion| world.promoted().any(|revision| revision == it.revision);
        let in_use: Vec<_> =
            status.promotions.iter().filter(serves).filter_map(settings_of).collect();
        status
            .pins
            .retain(|pin| pin.settings != declared.settings || in_use.contains(&pin.settings));
    }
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
    let promoted: Vec<_> = status.promotions.iter().map(settings_of).collect();
    // A record that this version cannot read may need any of them.
    if promoted.iter().all(Option::is_some) {
        let mut served = 0..;
        status.pins.retain(|pin| {
            (pin.image.is_some() && served.next() < Some(REMEMBERED_PINS))
                || promoted.iter().flatten().any(|settings| *settings == pin.settings)
                || declared.is_some_and(|declared| declared.settings == pin.settings)
        });
    }
    let active = promoted.first().and_then(Option::as_ref);
    if let Some(pin) = status.pins.iter().find(|pin| Some(&pin.settings) == active) {
        status.active_image.clone_from(&pin.image);
        status.active_model = Some(pin.uri.clone());
    }
    status.candidate_revision =
        wanted.map(|it| it.name.clone()).filter(|it| Some(it) != status.active_revision.as_ref());
}
