//! The gateway and the prefill pool: whether there are any, and what a gateway is told.

use std::net::SocketAddr;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use penstock_api::{Gateway, labels};
use penstock_traffic::{Assignment, Destination, GateRoute, Pool};

use super::output::{Action, Plan, delete};
use super::revisions::Revisions;
use super::state::State;
use super::{canary, diagnosis, drift, service, target};
use crate::defaults::Defaults;
use crate::names::hash;
use crate::objects::{
    address_of, container, is_admitted, is_ready, label, named, pod_hash_of, replicas_of,
    tenant_keys_of,
};
use crate::render::{self, Child, Kind};
use crate::revision::{Declared, Revision, read_spec};
use crate::world::{ProbeError, World};

const UPDATING: &str = "UpdatingGateway";
/// No watch sees a gateway's port open.
const POLL: SignedDuration = SignedDuration::from_secs(1);
/// While requests wait, a starting server is asked this often, for as long as it is young.
const WAKING_POLL: SignedDuration = SignedDuration::from_millis(50);
const YOUNG: SignedDuration = SignedDuration::from_secs(10);

/// The active revision's quotas need their gateway until a spec without them has passed its gate.
pub fn needed(world: &World, declared: &Declared) -> Option<Gateway> {
    let of_active = || read_spec(&world.status.promotions.first()?.spec).ok()?.needed_gateway();
    declared.spec.needed_gateway().or_else(of_active)
}

fn any_is_ready(world: &World) -> bool {
    world.live(labels::GATEWAY).any(is_ready)
}

pub fn arrange(
    world: &World,
    declared: Option<&Declared>,
    revisions: &Revisions,
    defaults: &Defaults,
    plan: &mut Plan,
) {
    let active = revisions
        .promoted
        .iter()
        .find(|it| Some(&it.name) == world.status.active_revision.as_ref());
    let serving = active.map(|it| &it.declared).or(declared);
    // Under a spec that cannot be read, what exists stays.
    if let Some((declared, serving)) = declared.zip(serving) {
        deploy(world, declared, serving, active, defaults, plan);
    }
    let policy = serving.map(|it| it.policy_without(&plan.status.removed_tenants).text);
    let standing = Assignment { policy, discovery: discovery_url(world), ..Assignment::default() };
    // A new gateway that could find no server had better stay unready.
    let is_of_use = standing.discovery.is_some() && active.is_some_and(|it| it.estimate.is_some());
    let file = render::assignment(&world.owner, &standing);
    let found = named(&world.config_maps, &file.name);
    plan.actions.extend(keep_if(is_of_use, file, found));

    let assignment = Assignment {
        upstreams: upstreams(world),
        canary: declared.and_then(|it| canary::share(world, it)),
        gate: Some(GateRoute {
            key_id: world.gate_key_id.clone(),
            target: target::of_run(world, &plan.status).and_then(target::url_of),
        }),
        ..standing
    };
    let secret = serving.and_then(|it| it.spec.api_keys_secret.as_deref());
    // With no record of the servers that run, the spec's Secret may be a typo.
    let is_unproven = active.is_none()
        && world.servers().any(|pod| is_admitted(pod) && tenant_keys_of(pod) != secret);
    for pod in world.gateways() {
        // A gateway that is about to be replaced for other keys leaves keys to the servers.
        let has_the_keys = tenant_keys_of(pod) == secret && !is_unproven;
        let policy = assignment.policy.clone().filter(|_| has_the_keys);
        assign(world, pod, Assignment { policy, ..assignment.clone() }, plan);
    }

    let is_waking = world.gateway_reports.values().flatten().any(|status| status.held > 0);
    let is_young = |pod: &Pod| {
        let state = container(pod, labels::SERVER).and_then(|it| it.state.as_ref());
        let started = state.and_then(|it| it.running.as_ref()?.started_at.as_ref());
        started.is_some_and(|time| time.0.duration_until(world.now) < YOUNG)
    };
    if is_waking && world.servers().any(|pod| is_young(pod) && !is_admitted(pod)) {
        plan.wake(world.now + WAKING_POLL);
    }
}

fn deploy(
    world: &World,
    declared: &Declared,
    serving: &Declared,
    active: Option<&Revision>,
    defaults: &Defaults,
    plan: &mut Plan,
) {
    let (owner, spec) = (&world.owner, &declared.spec);
    let gateway = needed(world, declared)
        .map(|it| render::gateway(owner, &it, &serving.spec, &world.metrics_key, defaults));
    let budget = render::gateway_budget(owner, &spec.disruption_budget);
    let found = named(&world.budgets, &budget.name);
    plan.actions.extend(keep_if(gateway.is_some(), budget, found));
    plan.actions.extend(keep_if(
        gateway.is_some(),
        render::discovery(owner),
        world.discovery.as_ref(),
    ));
    let prefill = spec.prefill.as_ref().zip(active).and_then(|(prefill, active)| {
        let template = render::stored_template(world.deployment_of(active.pod_hash())?)?;
        let replicas = if world.replicas == 0 { 0 } else { prefill.replicas.unwrap_or(1) };
        Some(render::prefill(owner, active.pod_hash(), template, replicas))
    });
    let wanted: Vec<_> = gateway.into_iter().chain(prefill).collect();
    for found in &world.auxiliary_deployments {
        let is_in_use = label(found, labels::COMPONENT) == Some(labels::GATEWAY)
            && (service::selects_the_gateway(world) || plan.status.gateway_stops_at.is_some());
        if !is_in_use && wanted.iter().all(|it| it.name != found.name_any()) {
            plan.actions.extend(delete(Kind::Deployment, found));
        }
    }
    for child in wanted {
        let found = named(&world.auxiliary_deployments, &child.name);
        plan.actions.extend(found.is_none().then_some(Action::WriteKeys { replace: false }));
        plan.actions.extend(drift::repair(child, found));
    }
}

fn keep_if<K: ResourceExt + serde::Serialize>(
    is_needed: bool,
    child: Child,
    found: Option<&K>,
) -> Option<Action> {
    if is_needed { drift::repair(child, found) } else { delete(child.kind, found?) }
}

fn discovery_url(world: &World) -> Option<String> {
    let ip = world.discovery.as_ref()?.spec.as_ref()?.cluster_ip.as_ref()?.parse().ok()?;
    Some(format!("http://{}", SocketAddr::new(ip, render::ADMIN_PORT)))
}

/// A gateway tells by itself which are ready, and sooner than a kubelet.
fn upstreams(world: &World) -> Vec<Destination> {
    let stable = world.servers().filter(|pod| is_admitted(pod)).map(|pod| (pod, Pool::Stable));
    let canary = canary::pods(world).map(|pod| (pod, Pool::Canary));
    let prefill = world.prefill_pods().map(|pod| (pod, Pool::Prefill));
    let destinations = stable.chain(canary).chain(prefill).filter_map(|(pod, pool)| {
        Some(Destination { url: target::url_of(pod)?, pool, revision: pod_hash_of(pod).into() })
    });
    let mut destinations: Vec<_> = destinations.collect();
    // A gateway refuses a list that has a server twice, as when a lost pod's address is reused.
    destinations.sort_by(|one, other| one.url.cmp(&other.url));
    destinations.dedup_by(|one, other| (&one.url, &one.revision) == (&other.url, &other.revision));
    destinations
}

fn assign(world: &World, pod: &Pod, mut assignment: Assignment, plan: &mut Plan) {
    let status = match world.gateway_reports.get(&pod.name_any()) {
        None | Some(Err(ProbeError::Unauthorized)) => return,
        Some(Ok(status)) => status,
        Some(Err(ProbeError::Unreachable(_))) => return plan.wake(world.now + POLL),
    };
    assignment.id = hash(&assignment);
    if let Some(ip) = address_of(pod).filter(|_| status.assignment.as_ref() != Some(&assignment.id))
    {
        plan.actions.push(Action::Assign { pod: pod.name_any(), ip, assignment });
        plan.wake(world.now + POLL);
    }
}

/// What keeps a gate from starting, though its pod is ready.
pub fn delay_of_gate(world: &World, declared: &Declared, plan: &Plan) -> Option<State> {
    declared.spec.needed_gateway()?;
    plan.status.gate.as_ref().filter(|run| run.job.is_none())?;
    target::of_run(world, &plan.status)?;
    let mut state = absence(world)?;
    state.message = format!("The gate goes through the gateway. {}", state.message);
    Some(state)
}

fn trouble(world: &World) -> Option<State> {
    let deployment = named(&world.auxiliary_deployments, &world.owner.gateway_name());
    diagnosis::of_helpers(world, world.live(labels::GATEWAY), deployment, labels::GATEWAY)
}

fn absence(world: &World) -> Option<State> {
    if any_is_ready(world) {
        return None;
    }
    let silence = world.gateway_reports.iter().find_map(|(pod, answer)| {
        Some(format!(" Pod {pod} is silent: {}.", answer.as_ref().err()?))
    });
    let message = format!("No gateway pod is ready.{}", silence.unwrap_or_default());
    Some(trouble(world).unwrap_or_else(|| State::progressing(UPDATING, message)))
}

/// Whether the gateway runs as declared, on every replica.
fn has_rolled_out(world: &World, plan: &Plan) -> bool {
    let name = world.owner.gateway_name();
    let Some(deployment) = named(&world.auxiliary_deployments, &name) else { return false };
    let wanted = Some(replicas_of(deployment) as i32);
    let is_current = deployment.status.as_ref().is_none_or(|status| {
        status.observed_generation >= deployment.metadata.generation
            && [status.replicas, status.updated_replicas] == [wanted; 2]
    });
    let is_edited =
        plan.actions.iter().any(|it| matches!(it, Action::Apply(child) if child.name == name));
    is_current && !is_edited && world.live(labels::GATEWAY).all(is_ready)
}

/// What keeps a resource whose servers are ready from being so.
pub fn delay(world: &World, declared: &Declared, plan: &Plan) -> Option<State> {
    let telling = (plan.actions.iter().any(|action| matches!(action, Action::Assign { .. })))
        .then(|| State::progressing(UPDATING, "The gateway is being told its servers.".into()));
    if needed(world, declared).is_none() {
        // One that was dropped takes requests for as long as it shares the Service.
        return telling.filter(|_| plan.status.gateway_stops_at.is_some());
    }
    if let Some(state) = absence(world).or_else(|| trouble(world)) {
        return Some(state);
    }
    if !has_rolled_out(world, plan) {
        return Some(State::progressing(UPDATING, "The gateway's pods are being replaced.".into()));
    }
    if telling.is_some() {
        return telling;
    }
    let wanted =
        declared.spec.prefill.as_ref().filter(|_| world.replicas > 0)?.replicas.unwrap_or(1);
    let ready = world.prefill_pods().filter(|pod| is_ready(pod)).count() as i32;
    (ready < wanted).then(|| {
        let mut deployments = world.auxiliary_deployments.iter();
        let deployment =
            deployments.find(|it| label(*it, labels::COMPONENT) == Some(labels::PREFILL));
        let message = format!("{ready} of {wanted} prefill pods are ready.");
        diagnosis::of_helpers(world, world.prefill_pods(), deployment, labels::SERVER)
            .unwrap_or_else(|| State::progressing("Scaling", message))
    })
}
