//! What the owner should know of the active revision, though it keeps nothing from being ready.

use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use penstock_api::conditions::{
    IMAGE_OUTDATED, OPEN_TO_ANYONE, REPLICAS_HELD, SOURCE_CHANGED, TENANTS_HAVE_KEYS,
};
use penstock_api::labels;

use super::output::Plan;
use super::report::condition;
use super::revisions::Revisions;
use super::text::excerpt;
use super::{advice, diagnosis, exposure, tenants};
use crate::defaults::Defaults;
use crate::images;
use crate::names::pod_hash_in;
use crate::objects::lacking_gpu;
use crate::revision::{Declared, Revision};
use crate::world::World;

/// The operator watches neither the pods of others nor events.
const HOLDERS_POLL: SignedDuration = SignedDuration::from_secs(30);
const EVENTS_POLL: SignedDuration = SignedDuration::from_secs(5);

pub fn add(
    world: &World,
    declared: Option<&Declared>,
    revisions: &Revisions,
    defaults: &Defaults,
    plan: &mut Plan,
) {
    if world.servers().any(|pod| lacking_gpu(pod).is_some()) {
        plan.wake(world.now + HOLDERS_POLL);
    }
    if world.unexplained().next().is_some() {
        plan.wake(world.now + if world.warnings.is_empty() { EVENTS_POLL } else { HOLDERS_POLL });
    }
    keys(world, plan);
    let active = revisions.all().find(|it| Some(&it.name) == plan.status.active_revision.as_ref());
    let is_open = declared
        .map_or(world.holds(OPEN_TO_ANYONE), |it| exposure::is_open_to_anyone(world, &it.spec));
    let open = "Anyone who reaches the Service from outside the cluster can call it. Declare tenants, or set spec.allowAnonymous.";
    let notices = [
        (IMAGE_OUTDATED, "DefaultChanged", active.and_then(|it| outdated_image(it, defaults))),
        (SOURCE_CHANGED, "Overwritten", active.and_then(|it| changed_source(world, it))),
        (OPEN_TO_ANYONE, "NoKeys", is_open.then(|| open.into())),
        (REPLICAS_HELD, "AutoscalingRemoved", world.held_replicas().map(held_replicas)),
    ];
    for (kind, reason, message) in notices {
        plan.status.conditions.extend(message.map(|it| condition(world, kind, "True", reason, it)));
    }
}

fn outdated_image(active: &Revision, defaults: &Defaults) -> Option<String> {
    let (Revision { name, image, .. }, default) =
        (active, defaults.image_for(&active.declared.spec));
    (!images::is_pin_of(image, default)).then(|| {
        format!(
            "Revision {name} keeps the image {image}. The default is now {default}, which comes with \
             the next change to the pod's settings, such as a new entry in spec.pod.annotations."
        )
    })
}

fn changed_source(world: &World, active: &Revision) -> Option<String> {
    let pods = || world.servers_of(active.pod_hash());
    let reports: Vec<_> = pods()
        .filter_map(|pod| world.reports.get(&pod.name_any()))
        .filter(|it| it.active.is_some())
        .collect();
    let has_crashed = pods()
        .filter_map(|pod| diagnosis::crash(pod, labels::SERVER))
        .any(|it| advice::is_overwritten(&it));
    // While no pod answers, the last answer stands.
    let was_told = world.holds(SOURCE_CHANGED)
        && world.status.active_revision.as_deref().map(pod_hash_in) == Some(active.pod_hash());
    let seen = reports.iter().find_map(|it| it.changed_source.as_deref());
    (seen.is_some() || has_crashed || (was_told && reports.is_empty())).then(|| {
        let source = excerpt(seen.unwrap_or(&active.model));
        format!(
            "{source} no longer holds the pinned bytes, so a new pod may be unable to start. {}",
            advice::pin_again()
        )
    })
}

fn held_replicas(count: usize) -> String {
    format!(
        "spec.autoscaling was removed and spec.replicas is at its default, so {count} pods stay. \
         Apply a spec with replicas, or scale to any count but 1."
    )
}

fn keys(world: &World, plan: &mut Plan) {
    let Some(active) =
        plan.status.promotions.first().filter(|it| it.spec.get("apiKeysSecret").is_some())
    else {
        return;
    };
    let was_told = world.status.conditions.iter().any(|it| it.type_ == TENANTS_HAVE_KEYS);
    if !was_told && !tenants::keys_of(world, active).are_known() {
        return;
    }
    plan.status.conditions.push(match tenants::key_fault(world, &plan.status) {
        Some((reason, message, _)) => condition(world, TENANTS_HAVE_KEYS, "False", reason, message),
        None => condition(world, TENANTS_HAVE_KEYS, "True", "KeysPresent", String::new()),
    });
}
