//! Nothing is opened to callers with no key, unless the spec says `allowAnonymous`.

use penstock_api::conditions::OPEN_TO_ANYONE;
use penstock_api::{InferenceServiceSpec, ServiceType};
use serde::Deserialize;
use serde_json::json;

use super::keys::secret_in;
use super::state::{ANONYMOUS_NOT_ALLOWED, State};
use crate::objects::{is_admitted, tenant_keys_of};
use crate::world::World;

fn is_unguarded(spec: &InferenceServiceSpec) -> bool {
    spec.api_keys_secret.is_none() && !spec.allow_anonymous
}

/// Whether each revision and pod that serves needs a key. The active revision comes first.
fn serving_with_keys(world: &World) -> impl Iterator<Item = bool> {
    let promotions = world.status.promotions.iter();
    let promoted = promotions.filter(|it| world.promoted().any(|revision| revision == it.revision));
    let pods = world.servers().filter(|pod| is_admitted(pod));
    promoted
        .map(|it| secret_in(&it.spec).is_some())
        .chain(pods.map(|pod| tenant_keys_of(pod).is_some()))
}

/// The API server refuses this as an edit, and cannot for a resource that is made again.
pub fn would_open(world: &World, spec: &InferenceServiceSpec) -> Option<State> {
    (is_unguarded(spec) && serving_with_keys(world).next() == Some(true)).then(|| {
        let message = "This spec has no tenants and does not let anyone call, so every caller is \
                       refused. Declare tenants, or set spec.allowAnonymous.";
        State::stalled(ANONYMOUS_NOT_ALLOWED, message.into())
    })
}

/// The declared type, once that opens nothing that was closed.
pub fn service_type(world: &World, spec: &InferenceServiceSpec) -> ServiceType {
    let declared = spec.service.r#type;
    let is_guarded = spec.api_keys_secret.is_some() && serving_with_keys(world).all(|keyed| keyed);
    if declared == ServiceType::ClusterIp || spec.allow_anonymous || is_guarded {
        return declared;
    }
    let Some(service) = &world.service else {
        return if world.holds(OPEN_TO_ANYONE) { declared } else { ServiceType::ClusterIp };
    };
    let present = ServiceType::deserialize(&json!(service)["spec"]["type"]).ok();
    present.filter(|_| serving_with_keys(world).next().is_some()).unwrap_or_default()
}

pub fn withheld(world: &World, spec: &InferenceServiceSpec) -> Option<State> {
    (is_unguarded(spec) && service_type(world, spec) != spec.service.r#type).then(|| {
        let message = "spec.service.type would let anyone outside the cluster call, so it is not \
                       applied. Declare tenants, or set spec.allowAnonymous.";
        State::stalled(ANONYMOUS_NOT_ALLOWED, message.into())
    })
}

/// Whether it was exposed with no keys before that took `allowAnonymous`, and still is.
pub fn is_open_to_anyone(world: &World, spec: &InferenceServiceSpec) -> bool {
    !spec.allow_anonymous
        && service_type(world, spec) != ServiceType::ClusterIp
        && serving_with_keys(world).any(|keyed| !keyed)
}
