//! Which tenants are served. A removal acts at once, and an edit that would lock callers out waits.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use penstock_api::conditions::STALLED;
use penstock_api::{InferenceServiceStatus, Pin, Promotion, Rename};

use super::keys::{Keys, secret_in, tenants_in};
use super::state::{BLOCKED, State, WOULD_LOCK_OUT};
use super::text::excerpt;
use crate::names::pod_hash_in;
use crate::objects::is_admitted;
use crate::revision::{Declared, check_of, is_current};
use crate::world::World;

type Names<'a> = BTreeSet<&'a str>;

fn owned(names: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}

fn borrowed(names: &[String]) -> Names<'_> {
    names.iter().map(String::as_str).collect()
}

pub fn keys_of<'a>(world: &'a World, active: &'a Promotion) -> Keys<'a> {
    Keys::of_revision(world, &active.spec, pod_hash_in(&active.revision))
}

/// Brings the status's lists of tenants up to date with the spec and the pods.
pub fn follow(world: &World, spec: Option<&Declared>, status: &mut InferenceServiceStatus) {
    let Some(active) = world.status.promotions.first() else { return };
    let (declared, keys): (Names, _) = (tenants_in(&world.spec).collect(), keys_of(world, active));
    // While no pod can tell, the last answer stands.
    let were_keyless = borrowed(&world.status.tenants_without_keys);
    let lacks_key = |name: &&str| keys.admit(name).map_or(were_keyless.contains(name), |it| !it);
    let keyless: Names = tenants_in(&active.spec).filter(lacks_key).collect();
    let added = &declared - &tenants_in(&active.spec).collect();
    let just_added = &added - &borrowed(&world.status.added_tenants);

    let promotions = || world.status.promotions.iter();
    let gone = &promotions().flat_map(|it| tenants_in(&it.spec)).collect::<Names>() - &declared;
    let serving =
        promotions().filter(|it| world.promoted().any(|revision| revision == it.revision));
    let served = &serving.flat_map(|it| tenants_in(&it.spec)).collect::<Names>() - &keyless;
    let were_removed = &borrowed(&world.status.removed_tenants) & &gone;
    let waiting = rename(world, &(&(&gone & &served) - &were_removed), &just_added)
        .filter(|it| !spec.is_some_and(|spec| download_found_keys(world, spec, it)));
    // Whoever is about to let anyone in has shut nobody out.
    let is_opening = declared.is_empty() && world.spec["allowAnonymous"] == true;
    let held = waiting.iter().flat_map(|it| &it.from).map(String::as_str).collect();
    let removed = if is_opening { were_removed } else { &gone - &held };

    status.tenants_without_keys = owned(&keyless - &removed);
    (status.added_tenants, status.removed_tenants) = (owned(added), owned(removed));
    status.rename = waiting;
}

/// `dropped` are the tenants that the spec lacks and that are still served.
fn rename(world: &World, dropped: &Names, just_added: &Names) -> Option<Rename> {
    let keys = Keys::of_spec(world);
    let (declared, earlier): (Names, _) =
        (tenants_in(&world.spec).collect(), world.status.rename.as_ref());
    let secret = secret_in(&world.spec);
    let download_said_so = world.status.observed_generation == world.generation
        && world.status.fetch.as_ref().is_some_and(|it| it.keyless.is_some());
    let was_seen_keyless = download_said_so
        || earlier.and_then(|it| it.keyless_in.as_deref()).is_some_and(|it| Some(it) == secret);
    // With no pod that has told and a rollout that will bring none, access fails closed.
    let if_unknown = was_seen_keyless || !is_stuck(world);
    let awaits = |name: &&str| keys.admit(name).map_or(if_unknown, |has_key| !has_key);
    let just_added: Names = just_added.iter().copied().filter(awaits).collect();

    let (from, to) = earlier.map(|it| (borrowed(&it.from), borrowed(&it.to))).unwrap_or_default();
    let still_keyless: Names = (&to & &declared).into_iter().filter(awaits).collect();
    // A second try at the new name is the same rename.
    let is_retyped = !to.is_subset(&declared) && !just_added.is_empty();
    let goes_on = is_retyped || !still_keyless.is_empty();
    let held_before = if goes_on { dropped & &from } else { Names::new() };
    let held_now = if just_added.is_empty() { Names::new() } else { dropped - &from };
    let to = if is_retyped || !held_now.is_empty() {
        &still_keyless | &just_added
    } else {
        still_keyless
    };
    let held = &held_before | &held_now;
    let keyless =
        (was_seen_keyless && !is_retyped) || to.iter().any(|it| keys.admit(it) == Some(false));
    let keyless_in = secret.filter(|_| keyless).map(Into::into);
    (!held.is_empty()).then(|| Rename { from: owned(held), to: owned(to), keyless_in })
}

/// Whether the download's Job has seen the new names' keys, where no pod can tell.
fn download_found_keys(world: &World, declared: &Declared, rename: &Rename) -> bool {
    let (status, keys) = (&world.status, Keys::of_spec(world));
    let check = Some(check_of(declared, status));
    let has_passed =
        |pin: &Pin| is_current(pin, declared) && pin.estimate.is_some() && pin.checked == check;
    rename.to.iter().all(|name| keys.admit(name).is_none()) && status.pins.iter().any(has_passed)
}

fn is_stuck(world: &World) -> bool {
    let waits = |it: &Condition| {
        BLOCKED.contains(&&*it.reason)
            || (it.type_ == STALLED && it.status == "True" && it.reason != WOULD_LOCK_OUT)
    };
    world.status.observed_generation == world.generation
        && world.status.conditions.iter().any(waits)
}

/// The spec's tenants who must have a key before it serves. At least one of all must too. `None` if
/// there is nobody to lock out.
pub fn needing_keys(world: &World, status: &InferenceServiceStatus) -> Option<Vec<String>> {
    secret_in(&world.spec)?;
    let Some(Promotion { spec: active, .. }) = world.status.promotions.first() else {
        // Pods that were adopted with no record say whom they serve.
        let admitted = world.servers().filter(|pod| is_admitted(pod));
        let told = admitted
            .filter_map(|pod| world.reports.get(&pod.name_any()))
            .flat_map(|it| &it.tenants);
        let served: Names = told.filter(|it| it.keys > 0).map(|it| &*it.name).collect();
        return (!served.is_empty()).then(|| owned(&served & &tenants_in(&world.spec).collect()));
    };
    let unserved = &borrowed(&status.tenants_without_keys) | &borrowed(&status.removed_tenants);
    let served = &tenants_in(active).collect::<Names>() - &unserved;
    let renamed = status.rename.iter().flat_map(|it| &it.to).map(String::as_str);
    let needing = tenants_in(&world.spec).filter(|name| served.contains(name)).chain(renamed);
    (secret_in(active).is_none() || !served.is_empty()).then(|| owned(needing))
}

/// The tenants whom the spec would lock out, as far as these pods can tell.
pub fn locked_out(world: &World, status: &InferenceServiceStatus, keys: &Keys) -> Option<String> {
    let (needing, all) = (needing_keys(world, status)?, tenants_in(&world.spec));
    let keyless: Vec<_> = all.clone().filter(|name| keys.admit(name) == Some(false)).collect();
    let is_everyone = keyless.len() == all.count();
    let shut_out =
        keyless.into_iter().filter(|name| is_everyone || needing.iter().any(|it| it == name));
    Some(shut_out.collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty())
}

pub fn describe_lockout(world: &World, status: &InferenceServiceStatus, names: &str) -> State {
    let keys = Keys::of_spec(world);
    let cause = keys.describe_shared().unwrap_or_else(|| keys.describe_missing(names));
    let held = status.rename.as_ref().map(|it| {
        format!(" Until then, these removed tenants are still served: {}.", it.from.join(", "))
    });
    let message = format!(
        "This edit would lock callers out, so the active revision serves on. {cause} It goes on once the keys are there, or the names are put right.{}",
        held.unwrap_or_default()
    );
    State::stalled(WOULD_LOCK_OUT, excerpt(&message))
}

/// What is wrong with the active revision's keys: a reason, a message, and whether it keeps the
/// resource from being ready. One tenant with no key may well be meant.
pub fn key_fault(
    world: &World,
    status: &InferenceServiceStatus,
) -> Option<(&'static str, String, bool)> {
    let active = status.promotions.first()?;
    let keys = keys_of(world, active);
    if let Some(shared) = keys.describe_shared() {
        return Some(("KeysShared", excerpt(&shared), true));
    }
    let missing = &status.tenants_without_keys;
    let is_everyone = tenants_in(&active.spec).all(|name| missing.iter().any(|it| it == name));
    (!missing.is_empty())
        .then(|| ("KeysMissing", excerpt(&keys.describe_missing(&missing.join(", "))), is_everyone))
}
