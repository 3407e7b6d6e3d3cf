//! The conditions: one state of the resource, told in the three ways that kstatus reads.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::ResourceExt;
use penstock_api::conditions::{GATE_PASSED, READY, RECONCILING, STALLED};
use penstock_api::{Fetch, GateRun, InferenceServiceStatus, Verdict, annotations, labels};

use super::state::{
    CHECK_FAILED, DEADLINE_EXCEEDED, FETCH_FAILED, GATE_INCONCLUSIVE, Health, POD_CRASHING,
    POLICY_REFUSED, State,
};
use super::text::excerpt;
use super::verdict::{self, describe};
use super::{canary, diagnosis, exposure, tenants};
use crate::names::{pod_hash_in, policy_id_in};
use crate::objects::{is_admitted, named, pod_hash_of};
use crate::revision::Declared;
use crate::world::World;

/// `hold` is why the spec is kept from going on, if it is.
pub fn state(
    world: &World,
    declared: &Result<Declared, String>,
    status: &InferenceServiceStatus,
    hold: Option<State>,
) -> State {
    let declared = match declared {
        Ok(declared) => declared,
        Err(error) => return State::stalled("InvalidSpec", excerpt(error)),
    };
    let fault = of_fault(world, declared, status)
        .or(hold)
        .or_else(|| exposure::withheld(world, &declared.spec));
    fault.unwrap_or_else(|| match &status.gate {
        _ if world.is_dormant() => of_zero(world),
        Some(run)
            if world.replicas == 0
                && run.verdict.admits()
                && status.candidate_revision.is_none() =>
        {
            of_zero(world)
        }
        Some(run) => (diagnosis::of_pods(world, pod_hash_in(&run.revision), &declared.spec))
            .or_else(|| of_gate(world, run))
            .or_else(|| {
                status
                    .canary
                    .as_ref()
                    .map(|it| State::progressing(canary::STEP, canary::describe(it)))
            })
            .unwrap_or_else(|| of_traffic(world, &run.revision)),
        None => of_fetch(world, declared, &status.fetch.clone().unwrap_or_default()),
    })
}

fn of_fault(world: &World, declared: &Declared, status: &InferenceServiceStatus) -> Option<State> {
    let clock = status.rollout.clone().unwrap_or_default();
    let fetch = status.fetch.as_ref().filter(|it| it.retry_at.is_none());
    if world.service_is_foreign() {
        let name = world.owner.service_name();
        let message = format!(
            "A Service named {name} exists and is not this resource's; delete it, or use another name."
        );
        Some(State::stalled("NameTaken", message))
    } else if let Some(run) = status.gate.as_ref().filter(|it| it.verdict == Verdict::Failed) {
        Some(State::stalled(verdict::reason(run), describe(run)))
    } else if let Some(cause) = clock.crashed {
        Some(State::stalled(POD_CRASHING, format!("The candidate was given up. {cause}")))
    } else if let Some(cause) = clock.canary_failed {
        Some(State::stalled(canary::CANARY_FAILED, format!("The canary was rolled back. {cause}")))
    } else if let Some(last_message) = clock.expired {
        let cause = match declared.spec.rollout.deadline {
            Some(_) => "ran past spec.rollout.deadline",
            None => "was given up after an hour without progress",
        };
        let rerun = annotations::RERUN_GATE;
        let message = format!(
            "The rollout {cause}. {last_message} To try again, give the annotation {rerun} a new value."
        );
        Some(State::stalled(DEADLINE_EXCEEDED, message))
    } else if let Some(names) = status.fetch.as_ref().and_then(|it| it.keyless.as_ref()) {
        Some(tenants::describe_lockout(world, status, names))
    } else if let Some(error) = fetch.filter(|it| it.rejected).and_then(|it| it.error.as_ref()) {
        Some(State::stalled(
            CHECK_FAILED,
            format!("A server with this spec would not start, so no pod was touched: {error}"),
        ))
    } else if let Some(error) = fetch.and_then(|it| it.error.as_ref()) {
        Some(State::stalled(FETCH_FAILED, format!("The model cannot be fetched: {error}")))
    } else {
        let refusal = world.refusal.as_ref()?;
        let reason = if refusal.revision.is_some() { POLICY_REFUSED } else { "WriteRefused" };
        Some(State::stalled(reason, excerpt(&refusal.message)))
    }
}

fn of_zero(world: &World) -> State {
    if world.servers().any(is_admitted) {
        State::progressing("Scaling", "The last pods are being stopped.".into())
    } else {
        State::ready("ScaledToZero", "No pod runs, as no replica is asked for.".into())
    }
}

fn of_fetch(world: &World, declared: &Declared, fetch: &Fetch) -> State {
    if let Some(error) = &fetch.error {
        let message = format!("Attempt {} will be repeated: {error}", fetch.attempt);
        return State::blocked("FetchRetrying", message);
    }
    let megabytes = |bytes: i64| bytes as f64 / 1e6;
    let progress = match (fetch.done_bytes.map(megabytes), fetch.total_bytes.map(megabytes)) {
        (Some(done), Some(total)) => format!(": {done:.1} of {total:.1} MB"),
        (Some(done), None) => format!(": {done:.1} MB so far"),
        (None, _) => String::new(),
    };
    let message = format!("Fetching {}{progress}.", declared.spec.model.uri);
    of_job(world, fetch.job.as_deref(), labels::FETCH, "Fetching", message)
}

fn of_gate(world: &World, run: &GateRun) -> Option<State> {
    Some(match run.verdict {
        verdict if verdict.admits() => return None,
        Verdict::Inconclusive => State::blocked(GATE_INCONCLUSIVE, describe(run)),
        _ if run.job.is_none() => State::progressing("Starting", describe(run)),
        _ => of_job(world, run.job.as_deref(), labels::GATE, "Gating", describe(run)),
    })
}

fn of_job(
    world: &World,
    name: Option<&str>,
    component: &str,
    reason: &'static str,
    message: String,
) -> State {
    let job = name.and_then(|name| named(&world.jobs, name));
    let trouble = job.and_then(|job| diagnosis::of_job(world, job, component));
    trouble.unwrap_or_else(|| State::progressing(reason, message))
}

fn of_traffic(world: &World, revision: &str) -> State {
    let (serving, replicas) = (world.pods_serving(revision), world.replicas);
    let count = format!("Revision {revision} serves on {serving} of {replicas} pods.");
    let selected = || world.servers().filter(|pod| is_admitted(pod));
    let is_behind = |pod: &&_| world.policy_of(pod) != Some(policy_id_in(revision));
    let mut behind = selected().filter(is_behind).map(ResourceExt::name_any);
    if world.has_taken_over(revision) {
        State::ready("Serving", count)
    } else if selected().any(|pod| pod_hash_of(pod) != pod_hash_in(revision)) {
        State::progressing("RollingOut", count)
    } else if let Some(pod) = behind.next() {
        let why = world.probe_errors.get(&pod).map(|it| format!(" Pod {pod} is silent: {it}."));
        State::progressing("UpdatingPolicy", count + &why.unwrap_or_default())
    } else {
        State::progressing("Scaling", count)
    }
}

pub fn condition(
    world: &World,
    type_: &str,
    status: &str,
    reason: &str,
    message: String,
) -> Condition {
    let unchanged =
        (world.status.conditions.iter()).find(|it| it.type_ == type_ && it.status == status);
    Condition {
        type_: type_.into(),
        status: status.into(),
        reason: reason.into(),
        message,
        observed_generation: Some(world.generation),
        last_transition_time: unchanged
            .map_or(Time(world.now), |it| it.last_transition_time.clone()),
    }
}

pub fn conditions(world: &World, state: &State, run: Option<&GateRun>) -> Vec<Condition> {
    let flag = |type_, holds: bool| {
        let said = holds || type_ == READY;
        let message = if said { state.message.clone() } else { String::new() };
        condition(world, type_, if holds { "True" } else { "False" }, state.reason, message)
    };
    let verdict = run.map(|run| run.verdict).unwrap_or_default();
    let passed = match verdict {
        Verdict::Passed => "True",
        Verdict::Failed | Verdict::Overridden => "False",
        Verdict::Pending | Verdict::Inconclusive => "Unknown",
    };
    let mut told = run.map(describe).unwrap_or_default();
    if let Some(run) = run.filter(|run| !run.verdict.admits())
        && world.annotations.contains_key(annotations::OVERRIDE_GATE)
    {
        let (key, revision) = (annotations::OVERRIDE_GATE, &run.revision);
        told = format!(
            "{told} The annotation {key} has no effect: it must be \"{revision}: <reason>\"."
        );
    }
    vec![
        flag(READY, state.health == Health::Ready),
        flag(RECONCILING, matches!(state.health, Health::Progressing | Health::Blocked)),
        flag(STALLED, state.health == Health::Stalled),
        condition(world, GATE_PASSED, passed, &format!("{verdict:?}"), told),
    ]
}
