//! Why a pod is not running, in words for its owner.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, Pod};
use kube::ResourceExt;
use penstock_api::{InferenceServiceSpec, Strategy, labels};

use super::advice;
use super::state::{POD_CRASHING, State};
use super::text::excerpt;
use crate::objects::{
    condition_of, container, has_started, is_admitted, is_ready, label, lacking_gpu, pod_hash_of,
    replicas_of, why_unplaced,
};
use crate::revision::Revision;
use crate::world::World;

const HOLDERS_NAMED: usize = 8;
const UNSCHEDULABLE: &str = "Unschedulable";
/// How long a server that has just started may take to open its admin port.
const OPENING_SECONDS: i64 = 15;

/// The worst thing that keeps a Deployment's pods from being ready.
pub fn of_pods(world: &World, pod_hash: &str, spec: &InferenceServiceSpec) -> Option<State> {
    let unready = || world.servers_of(pod_hash).filter(|pod| !is_ready(pod));
    (unready()
        .find_map(|pod| crash(pod, labels::SERVER))
        .map(|cause| State::stalled(POD_CRASHING, cause)))
    .or_else(|| unready().find_map(|pod| unschedulable(world, pod, spec)))
    .or_else(|| unready().find_map(|pod| obstacle(world, pod, labels::SERVER)))
    .or_else(|| refusal(world.deployment_of(pod_hash)?, labels::SERVER))
    .or_else(|| eviction(world, pod_hash))
    .or_else(|| unreachable_pod(world, pod_hash))
    .or_else(|| unready().find_map(unregistered))
}

/// The same for gateways and prefill pods, whose container has this name.
pub fn of_helpers<'a>(
    world: &World,
    pods: impl Iterator<Item = &'a Pod>,
    deployment: Option<&Deployment>,
    name: &str,
) -> Option<State> {
    let unready: Vec<_> = pods.filter(|pod| !is_ready(pod)).collect();
    (unready
        .iter()
        .find_map(|pod| crash(pod, name))
        .map(|cause| State::stalled(POD_CRASHING, cause)))
    .or_else(|| unready.iter().find_map(|pod| obstacle(world, pod, name)))
    .or_else(|| refusal(deployment?, name))
    .or_else(|| unready.into_iter().find_map(unregistered))
}

/// The same for a Job.
pub fn of_job(world: &World, job: &Job, name: &str) -> Option<State> {
    match world.pod_of(job) {
        Some(pod) => obstacle(world, pod, name),
        None => Some(refused(world.warning_about(job)?, name)),
    }
}

/// The field with the settings of the pods whose container has this name.
fn field_of(name: &str) -> &'static str {
    if name == labels::GATEWAY { "spec.gateway" } else { "spec.pod" }
}

/// A pod that would be ready, but for a readiness gate such as a load balancer's.
fn unregistered(pod: &Pod) -> Option<State> {
    condition_of(pod, "ContainersReady").filter(|it| it.status == "True")?;
    let mut gates =
        pod.spec.as_ref()?.readiness_gates.iter().flatten().map(|it| &it.condition_type);
    let gate = gates.find(|it| condition_of(pod, it).is_none_or(|it| it.status != "True"))?;
    let message = format!("Pod {} waits for its readiness gate {gate}.", pod.name_any());
    Some(State::progressing("Registering", message))
}

/// Why no pod of a revision can be placed, if that is what its gate waits for.
pub fn why_unschedulable(world: &World, revision: &Revision) -> Option<String> {
    let state = of_pods(world, revision.pod_hash(), &revision.declared.spec)?;
    (state.reason == UNSCHEDULABLE).then_some(state.message)
}

/// A server that fits on no node, with who is in its way and what the owner can do.
fn unschedulable(world: &World, pod: &Pod, spec: &InferenceServiceSpec) -> Option<State> {
    let mut state = obstacle(world, pod, labels::SERVER).filter(|it| it.reason == UNSCHEDULABLE)?;
    if let Some(passing) = making_room(world, pod) {
        return Some(passing);
    }
    let holders = &world.gpu_holders;
    if let Some(gpu) = lacking_gpu(pod).filter(|_| !holders.is_empty()) {
        let first = holders.iter().take(HOLDERS_NAMED);
        let first: Vec<_> = first.map(|pod| format!("{}/{pod}", world.owner.namespace)).collect();
        let mut names = first.join(", ");
        if holders.len() > HOLDERS_NAMED {
            names = format!("{names} and {} more", holders.len() - HOLDERS_NAMED);
        }
        state.message = format!("{} These pods hold {gpu}: {names}.", state.message);
    }
    let rollout = &spec.rollout;
    if world.servers().any(|old| is_admitted(old) && pod_hash_of(old) != pod_hash_of(pod)) {
        let guards_last = world.replicas == 1 && !rollout.allow_downtime;
        state.message.push_str(match (rollout.strategy == Strategy::Replace, guards_last) {
            (false, false) => " With no room to spare, set spec.rollout.strategy to Replace.",
            (false, true) => {
                " With no room to spare, set spec.rollout.strategy to Replace, with allowDowntime."
            }
            (true, true) => {
                " The last serving pod is stopped only under spec.rollout.allowDowntime."
            }
            (true, false) => "",
        });
    }
    Some(state)
}

/// A wait that the rollout itself will end.
fn making_room(world: &World, pod: &Pod) -> Option<State> {
    let name = pod.name_any();
    let is_leaving = |other: &Pod| {
        let pod_hash = pod_hash_of(other);
        let allowed = world.deployment_of(pod_hash).map(replicas_of);
        label(other, labels::COMPONENT) == Some(labels::SERVER)
            && (other.metadata.deletion_timestamp.is_some()
                || allowed.is_some_and(|it| world.servers_of(pod_hash).count() > it))
    };
    if world.pods.iter().any(is_leaving) {
        return Some(State::progressing(
            "Draining",
            format!("Pod {name} waits for another to drain."),
        ));
    }
    let placed = world.servers().filter(|other| why_unplaced(other).is_none()).count();
    (placed > world.replicas && !world.status.retiring_revisions.is_empty()).then(|| {
        State::progressing("RollingOut", format!("Pod {name} waits for an old pod's place."))
    })
}

/// A server that should answer by now and does not, and so cannot be given a policy.
fn unreachable_pod(world: &World, pod_hash: &str) -> Option<State> {
    let is_overdue = |pod: &Pod| {
        let state = container(pod, labels::SERVER)?.state.as_ref()?;
        let since = state.running.as_ref()?.started_at.as_ref()?;
        Some(since.0.duration_until(world.now).as_secs() >= OPENING_SECONDS)
    };
    // A serving pod that misses one question is no fault, as long as another can be asked.
    let all_silent =
        world.servers_of(pod_hash).all(|it| !world.reports.contains_key(&it.name_any()));
    let awaited = all_silent && world.status.candidate_revision.is_some();
    world.servers_of(pod_hash).filter(|pod| awaited || !is_admitted(pod)).find_map(|pod| {
        let name = pod.name_any();
        let why = world.probe_errors.get(&name).filter(|_| is_overdue(pod) == Some(true))?;
        let message = format!("The operator cannot give pod {name} a policy: {why}.");
        Some(State::blocked("PodUnreachable", message))
    })
}

pub fn crash(pod: &Pod, name: &str) -> Option<String> {
    let server = container(pod, name)?;
    // A server that has loaded since its last crash is unready for some other reason.
    if server.started == Some(true) {
        return None;
    }
    let mut states = [&server.state, &server.last_state].into_iter().flatten();
    let exit = states.find_map(|state| state.terminated.as_ref())?;
    Some(format!(
        "Pod {} exited with code {}: {}",
        pod.name_any(),
        exit.exit_code,
        cause(exit, name)
    ))
}

/// The server's own last word if it had one, since the rest of a log differs on every restart.
fn cause(exit: &ContainerStateTerminated, name: &str) -> String {
    let log = exit.message.as_deref().unwrap_or_default().trim();
    let last = serde_json::from_str::<serde_json::Value>(log.lines().last().unwrap_or_default());
    let fatal = last.ok().filter(|line| line["fatal"] == true);
    let as_text = fatal.and_then(|line| Some(format!("error: {}", line["message"].as_str()?)));
    let log = as_text.as_deref().unwrap_or(log);
    let error =
        log.rmatch_indices("error: ").find(|(at, _)| *at == 0 || log[..*at].ends_with('\n'));
    match (exit.reason.as_deref(), error) {
        (Some("OOMKilled"), _) => {
            format!("it ran out of memory; raise {}.resources", field_of(name))
        }
        (_, Some((at, _))) => advice::reword(&excerpt(&log[at..])),
        _ if matches!(exit.exit_code, 0 | 137 | 143) => {
            "it was stopped; if it was still loading, raise spec.server.startupSeconds".into()
        }
        (reason, None) => excerpt(log.lines().last().or(reason).unwrap_or("it gave no reason")),
    }
}

/// What keeps a pod from starting at all. The cluster may yet put it right, so it stalls nothing.
fn obstacle(world: &World, pod: &Pod, container_name: &str) -> Option<State> {
    let name = pod.name_any();
    if let Some(why) = why_unplaced(pod) {
        // What follows is the scheduler's try at preemption, which repeats it at length.
        let why = excerpt(why.split(" no new claims").next()?.split(" preemption: ").next()?);
        let field = field_of(container_name);
        let advice = format!(" Its resources, tolerations and nodeSelector are in {field}.");
        let advice = if lacking_gpu(pod).is_some() { "" } else { &advice };
        let message = format!("Pod {name} fits on no node: {why}{advice}");
        return Some(State::blocked(UNSCHEDULABLE, message));
    }
    if let Some(why) = world.warning_about(pod) {
        return Some(State::blocked(
            "PodCannotStart",
            format!("Pod {name} cannot start: {}", excerpt(why)),
        ));
    }
    let waiting = container(pod, container_name)?.state.as_ref()?.waiting.as_ref()?;
    let reason = waiting.reason.as_deref()?;
    let why = excerpt(waiting.message.as_deref().unwrap_or_default());
    (!matches!(reason, "ContainerCreating" | "PodInitializing")).then(|| {
        State::blocked("PodCannotStart", format!("Pod {name} cannot start ({reason}): {why}"))
    })
}

/// A quota or an admission rule that lets no pod be made.
fn refusal(deployment: &Deployment, name: &str) -> Option<State> {
    let conditions = deployment.status.as_ref()?.conditions.as_ref()?;
    let failure =
        conditions.iter().find(|it| it.type_ == "ReplicaFailure" && it.status == "True")?;
    Some(refused(failure.message.as_deref()?, name))
}

fn refused(why: &str, name: &str) -> State {
    let (why, field) = (excerpt(why), field_of(name));
    let message = format!(
        "A {name} pod is refused: {why}. Its labels, annotations and securityContext are in {field}."
    );
    State::blocked("PodRefused", message)
}

/// A node may evict or turn away each pod in turn, as when a download outgrows its disk. Such a pod
/// is replaced and not restarted, so only what is left of it says why none becomes ready.
fn eviction(world: &World, pod_hash: &str) -> Option<State> {
    if world.servers_of(pod_hash).any(has_started) {
        return None;
    }
    let (pod, status) = (world.pods.iter())
        .filter(|pod| label(*pod, labels::COMPONENT) == Some(labels::SERVER))
        .filter(|pod| pod_hash_of(*pod) == pod_hash)
        .filter_map(|pod| Some((pod, pod.status.as_ref()?)))
        .filter(|(_, status)| status.phase.as_deref() == Some("Failed") && status.reason.is_some())
        .max_by_key(|(pod, _)| pod.creation_timestamp())?;
    let [reason, why] =
        [&status.reason, &status.message].map(|text| excerpt(text.as_deref().unwrap_or_default()));
    let message = format!("Pod {} was ended by its node ({reason}): {why}", pod.name_any());
    Some(State::blocked("PodEvicted", message))
}
