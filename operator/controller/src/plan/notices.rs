//! What the owner should know of the active revision, though it keeps nothing from being ready.

use std::collections::BTreeSet;

use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use penstock_api::conditions::{IMAGE_OUTDATED, TENANTS_HAVE_KEYS};

use super::output::Plan;
use super::report::condition;
use super::revisions::Revisions;
use super::text::excerpt;
use crate::defaults::Defaults;
use crate::images;
use crate::revision::Revision;
use crate::world::{World, is_ready, lacking_gpu};

/// The operator watches no Secret, so it asks the pods.
const KEYS_POLL: SignedDuration = SignedDuration::from_mins(1);
const MISSING_KEYS_POLL: SignedDuration = SignedDuration::from_secs(5);
/// Nor does it watch the pods of others.
const HOLDERS_POLL: SignedDuration = SignedDuration::from_secs(30);

pub fn add(world: &World, revisions: &Revisions, defaults: &Defaults, plan: &mut Plan) {
    if world.servers().any(|pod| lacking_gpu(pod).is_some()) {
        plan.wake(world.now + HOLDERS_POLL);
    }
    let Some(active) =
        revisions.all().find(|it| Some(&it.name) == plan.status.active_revision.as_ref())
    else {
        return;
    };
    keys(world, active, plan);
    let default = defaults.image_for(&active.declared.spec);
    if !images::is_pin_of(&active.image, default) {
        let message = format!(
            "Revision {} keeps the image {}. The default is now {}, which comes with the next \
             change to the pod's settings, such as a new entry in spec.pod.annotations.",
            active.name, active.image, default
        );
        plan.status.conditions.push(condition(
            world,
            IMAGE_OUTDATED,
            "True",
            "DefaultChanged",
            message,
        ));
    }
}

fn keys(world: &World, active: &Revision, plan: &mut Plan) {
    let tenants = &active.declared.spec.tenants;
    let reports: Vec<_> = (world.servers_of(active.pod_hash()).filter(|pod| is_ready(pod)))
        .filter_map(|pod| world.reports.get(&pod.name_any()))
        .filter(|report| report.active.as_ref() == Some(&active.declared.policy.id))
        .collect();
    // While no pod answers, the last answer stands.
    let missing = &mut plan.status.tenants_without_keys;
    if !reports.is_empty() {
        let bare = reports.iter().flat_map(|it| &it.tenants).filter(|tenant| tenant.keys == 0);
        *missing = bare.map(|it| it.name.clone()).collect::<BTreeSet<_>>().into_iter().collect();
    }
    missing.retain(|name| tenants.iter().any(|tenant| tenant.name == *name));
    let was_told = world.status.conditions.iter().any(|it| it.type_ == TENANTS_HAVE_KEYS);
    if tenants.is_empty() || (reports.is_empty() && !was_told) {
        return;
    }

    let (told, poll) = if missing.is_empty() {
        (condition(world, TENANTS_HAVE_KEYS, "True", "KeysPresent", String::new()), KEYS_POLL)
    } else {
        let secret = active.declared.spec.api_keys_secret.as_deref().unwrap_or_default();
        let message =
            excerpt(&format!("The Secret {secret} has no key for: {}.", missing.join(", ")));
        (condition(world, TENANTS_HAVE_KEYS, "False", "KeysMissing", message), MISSING_KEYS_POLL)
    };
    plan.status.conditions.push(told);
    if world.replicas > 0 {
        plan.wake(world.now + poll);
    }
}
