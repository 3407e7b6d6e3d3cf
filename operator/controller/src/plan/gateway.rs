//! The gateway: whether there is one, when the Service moves to it, and what it is told.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use penstock_api::{Gateway, labels};
use penstock_traffic::{Assignment, Destination, GateRoute, Pool};

use super::output::{Action, Plan, delete};
use super::revisions::Revisions;
use super::state::State;
use super::{canary, diagnosis, drift, target};
use crate::defaults::Defaults;
use crate::names::hash;
use crate::render::{self, Kind};
use crate::revision::{Declared, Revision, read_spec};
use crate::world::{
    ProbeError, World, address_of, container, is_ready, is_selected, label, named, pod_hash_of,
};

const UPDATING: &str = "UpdatingGateway";
/// No watch sees a gateway's port open.
const POLL: SignedDuration = SignedDuration::from_secs(1);
/// While requests wait, a starting server is asked this often, for as long as it is young.
const WAKING_POLL: SignedDuration = SignedDuration::from_millis(50);
const YOUNG: SignedDuration = SignedDuration::from_secs(10);

/// The active revision's quotas need their gateway until a spec without them has passed its gate.
fn needed(world: &World, declared: &Declared) -> Option<Gateway> {
    let of_active = || read_spec(&world.status.promotions.first()?.spec).ok()?.needed_gateway();
    declared.spec.needed_gateway().or_else(of_active)
}

/// Whether the Service should select the gateway. One that has servers waits for a ready gateway.
pub fn takes_the_service(world: &World, declared: &Declared) -> bool {
    needed(world, declared).is_some()
        && (has_the_service(world) || world.service.is_none() || any_is_ready(world))
}

fn has_the_service(world: &World) -> bool {
    let selector = world.service.as_ref().and_then(|it| it.spec.as_ref()?.selector.as_ref());
    selector.and_then(|it| it.get(labels::COMPONENT)).is_some_and(|it| it == labels::GATEWAY)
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
    let upstreams = upstreams(world);
    for pod in world.gateways() {
        assign(world, pod, &upstreams, declared, serving, plan);
    }

    let is_waking = world.gateway_reports.values().flatten().any(|status| status.held > 0);
    let is_young = |pod: &Pod| {
        let state = container(pod, labels::SERVER).and_then(|it| it.state.as_ref());
        let started = state.and_then(|it| it.running.as_ref()?.started_at.as_ref());
        started.is_some_and(|time| time.0.duration_until(world.now) < YOUNG)
    };
    if is_waking && world.servers().any(|pod| is_young(pod) && !is_selected(pod)) {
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
    let gateway =
        needed(world, declared).map(|it| render::gateway(owner, &it, &serving.spec, defaults));
    let budget = render::gateway_budget(owner, &spec.disruption_budget);
    let found = named(&world.budgets, &budget.name);
    plan.actions.extend(match gateway {
        Some(_) => drift::repair(budget, found),
        None => found.and_then(|it| delete(Kind::PodDisruptionBudget, it)),
    });
    let prefill = spec.prefill.as_ref().zip(active).and_then(|(prefill, active)| {
        let template = render::stored_template(world.deployment_of(active.pod_hash())?)?;
        let replicas = if world.replicas == 0 { 0 } else { prefill.replicas.unwrap_or(1) };
        Some(render::prefill(owner, active.pod_hash(), template, replicas))
    });
    let wanted: Vec<_> = gateway.into_iter().chain(prefill).collect();
    for found in &world.auxiliary_deployments {
        let is_in_use =
            label(found, labels::COMPONENT) == Some(labels::GATEWAY) && has_the_service(world);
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

/// A gateway tells by itself which are ready, and sooner than a kubelet.
fn upstreams(world: &World) -> Vec<Destination> {
    let stable = world.servers().filter(|pod| is_selected(pod)).map(|pod| (pod, Pool::Stable));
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

fn assign(
    world: &World,
    pod: &Pod,
    upstreams: &[Destination],
    declared: Option<&Declared>,
    serving: Option<&Declared>,
    plan: &mut Plan,
) {
    let status = match world.gateway_reports.get(&pod.name_any()) {
        None | Some(Err(ProbeError::Unauthorized)) => return,
        Some(Ok(status)) => status,
        Some(Err(ProbeError::Unreachable(_))) => return plan.wake(world.now + POLL),
    };
    // A gateway that is about to be replaced for other keys leaves keys to the servers.
    let has_keys =
        |it: &&Declared| it.spec.api_keys_secret.as_deref() == render::tenant_keys_of(pod);
    let mut assignment = Assignment {
        id: String::new(),
        upstreams: upstreams.into(),
        policy: serving.filter(has_keys).map(|it| it.policy.text.clone()),
        canary: declared.and_then(|it| canary::share(world, it)),
        gate: Some(GateRoute {
            key_id: world.gate_key_id.clone(),
            target: target::of_run(world, &plan.status).and_then(target::url_of),
        }),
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

fn absence(world: &World) -> Option<State> {
    if any_is_ready(world) {
        return None;
    }
    let obstacle = world.gateways().find_map(|pod| diagnosis::obstacle(pod, labels::GATEWAY));
    let silence = world.gateway_reports.iter().find_map(|(pod, answer)| {
        Some(format!(" Pod {pod} is silent: {}.", answer.as_ref().err()?))
    });
    let message = format!("No gateway pod is ready.{}", silence.unwrap_or_default());
    Some(obstacle.unwrap_or_else(|| State::progressing(UPDATING, message)))
}

/// What keeps a resource whose servers are ready from being so.
pub fn delay(world: &World, declared: &Declared, plan: &Plan) -> Option<State> {
    needed(world, declared)?;
    if let Some(state) = absence(world) {
        return Some(state);
    }
    if plan.actions.iter().any(|action| matches!(action, Action::Assign { .. })) {
        return Some(State::progressing(UPDATING, "The gateway is being told its servers.".into()));
    }
    let wanted =
        declared.spec.prefill.as_ref().filter(|_| world.replicas > 0)?.replicas.unwrap_or(1);
    let ready = world.prefill_pods().filter(|pod| is_ready(pod)).count() as i32;
    (ready < wanted).then(|| {
        let obstacle =
            world.prefill_pods().find_map(|pod| diagnosis::obstacle(pod, labels::SERVER));
        let message = format!("{ready} of {wanted} prefill pods are ready.");
        obstacle.unwrap_or_else(|| State::progressing("Scaling", message))
    })
}
