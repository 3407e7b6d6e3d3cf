//! The Service and the servers' disruption budget, which belong to no revision.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use penstock_api::{ServiceSettings, labels};

use super::output::{Action, Plan};
use super::{drift, exposure};
use crate::names::pod_hash_in;
use crate::objects::{
    claims_of, condition_of, is_admitted, is_ready, is_selected, label, named, node_of,
};
use crate::render;
use crate::revision::Declared;
use crate::world::World;

/// No watch sees a Service that is not ours go away.
const FOREIGN_SERVICE_POLL: SignedDuration = SignedDuration::from_secs(15);
/// How long gateways and servers share the Service, for load balancers to register the newcomers.
const REGISTRATION: SignedDuration = SignedDuration::from_secs(30);

/// It returns whether the Service is as declared.
pub fn arrange(world: &World, declared: &Declared, needs_gateway: bool, plan: &mut Plan) -> bool {
    let (owner, spec) = (&world.owner, &declared.spec);
    plan.status.url = Some(render::url(owner, &spec.service));
    let pod_hashes: BTreeSet<_> = world.promoted().map(pod_hash_in).collect();
    let pod_hashes = Vec::from_iter(pod_hashes);
    let budget = render::budget(owner, &spec.disruption_budget, &pod_hashes, go_together(world));
    plan.actions.extend(drift::repair(budget, named(&world.budgets, &owner.budget_name())));
    if world.service_is_foreign() {
        plan.wake(world.now + FOREIGN_SERVICE_POLL);
        return false;
    }

    let via_gateway =
        if needs_gateway { move_to_gateway(world, plan) } else { !leave_gateway(world, plan) };
    let stops_at = match &world.status.gateway_stops_at {
        _ if via_gateway || needs_gateway || !has_servers(world) => None,
        None if selects_the_gateway(world) => Some(world.now + REGISTRATION),
        planned => planned.as_ref().map(|it| it.0).filter(|&time| time > world.now),
    };
    stops_at.inspect(|&time| plan.wake(time));
    plan.status.gateway_stops_at = stops_at.map(Time);
    let settings =
        ServiceSettings { r#type: exposure::service_type(world, spec), ..spec.service.clone() };
    let repair =
        drift::repair(render::service(owner, &settings, via_gateway), world.service.as_ref());
    // The type may wait for a revision with keys, and none is gated while nothing runs.
    let has_its_type = settings == spec.service || world.is_dormant();
    let is_current = repair.is_none() && via_gateway == needs_gateway && has_its_type;
    plan.actions.extend(repair);
    is_current
}

/// Whether a claim keeps the servers on one node. An evicted one could then start only once the
/// others have left, so a budget that held them would never let a drain end.
fn go_together(world: &World) -> bool {
    let is_tied = |pod: &Pod| {
        label(pod, labels::CACHE).is_some()
            || claims_of(pod).any(|it| world.single_node_claims.contains(it))
    };
    let nodes: BTreeSet<_> =
        world.servers().filter(|pod| is_admitted(pod)).filter_map(node_of).collect();
    nodes.len() <= 1 && world.servers().any(is_tied)
}

pub fn selects_the_gateway(world: &World) -> bool {
    let selector = world.service.as_ref().and_then(|it| it.spec.as_ref()?.selector.as_ref());
    selector.and_then(|it| it.get(labels::COMPONENT)).is_some_and(|it| it == labels::GATEWAY)
}

fn has_servers(world: &World) -> bool {
    world.servers().any(|pod| is_admitted(pod) && is_ready(pod))
}

/// Whether the Service should select the gateway alone.
fn move_to_gateway(world: &World, plan: &mut Plan) -> bool {
    if selects_the_gateway(world) || world.service.is_none() {
        select_gateways(world, false, plan);
        return true;
    }
    let ready = || world.live(labels::GATEWAY).filter(|pod| is_ready(pod));
    if !has_servers(world) {
        return ready().next().is_some();
    }
    select_gateways(world, true, plan);
    let since = |pod| condition_of(pod, "Ready")?.last_transition_time.clone();
    let registered = ready()
        .filter(|pod| is_selected(pod))
        .map(|pod| since(pod).map_or(world.now, |it| it.0 + REGISTRATION));
    let Some(at) = registered.min() else { return false };
    if at > world.now {
        plan.wake(at);
    }
    at <= world.now
}

/// Whether the Service should select the servers. The gateways stay endpoints while they drain.
fn leave_gateway(world: &World, plan: &mut Plan) -> bool {
    if !selects_the_gateway(world) {
        return true;
    }
    let awaits_servers =
        world.replicas > 0 && world.promoted().next().is_some() && !has_servers(world);
    !awaits_servers && select_gateways(world, true, plan)
}

/// Says whether they all were so already.
fn select_gateways(world: &World, wanted: bool, plan: &mut Plan) -> bool {
    let others = world.live(labels::GATEWAY).filter(|pod| is_selected(pod) != wanted);
    let before = plan.actions.len();
    plan.actions.extend(
        others.map(|pod| Action::SelectGateway { pod: pod.name_any(), is_selected: wanted }),
    );
    plan.actions.len() == before
}
