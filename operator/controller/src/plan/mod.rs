//! From what was observed to what should change. Nothing here reads a clock or a cluster.
//!
//! The status is written first, and then any subset of the actions is safe to apply. Above all,
//! traffic and active policies follow the status that was read, never the one about to be written.

mod adoption;
mod advice;
mod canary;
mod clock;
mod diagnosis;
mod drift;
mod events;
mod exposure;
mod fetch;
mod gate;
mod gateway;
mod history;
mod jobs;
mod keys;
mod notices;
mod output;
mod pods;
mod policies;
mod report;
mod rescheduling;
mod revisions;
mod service;
mod state;
mod storage;
mod target;
mod tenants;
mod text;
mod verdict;

use penstock_api::{Verdict, annotations};

pub use self::events::ROLLOUT_REASONS;
use self::keys::Keys;
pub use self::output::{Action, Event, Evidence, Plan, RecordSource};
use self::revisions::Revisions;
use self::state::{Health, State, WOULD_LOCK_OUT};
pub use self::text::printable;
use crate::defaults::Defaults;
use crate::objects::{is_admitted, is_ready};
use crate::render;
use crate::revision::{Declared, Revision};
use crate::world::World;

pub fn plan(world: &World, defaults: &Defaults) -> Plan {
    if let Some(plan) = adoption::recover(world) {
        return plan;
    }
    let read = history::has_room_for(&world.spec).and_then(|()| Declared::read(&world.spec));
    let declared = read.as_ref().ok();
    let mut plan = Plan { status: world.status.clone(), ..Plan::default() };
    plan.status.canary = None;
    tenants::follow(world, declared, &mut plan.status);
    let traffic = pods::Traffic::new(world, declared);
    plan.status.retiring_revisions.retain(|revision| pods::still_retires(world, revision));
    let service_is_current = declared.is_some_and(|declared| {
        service::arrange(world, declared, gateway::needed(world, declared).is_some(), &mut plan)
    });

    let (wanted, hold) = match declared.map(|it| (it, exposure::would_open(world, &it.spec))) {
        Some((declared, None)) => advance(world, declared, defaults, &mut plan),
        refused => {
            (plan.status.fetch, plan.status.rollout) = (None, None);
            (None, refused.and_then(|(_, state)| state))
        }
    };
    if wanted.is_none() {
        plan.status.gate = None;
    }
    history::prune(declared, wanted.as_ref(), &mut plan.status);

    let failed = plan.status.gate.as_ref().is_some_and(|run| run.verdict == Verdict::Failed);
    // A revision that waits for keys keeps the pods that can see them come, and gets no others.
    let may_run = |it: &Revision| hold.is_none() || world.replicas_of(it.pod_hash()) > 0;
    let revisions = Revisions {
        promoted: world
            .promoted()
            .filter_map(|it| Revision::promoted(&world.status, it, defaults))
            .collect(),
        is_viable: wanted.as_ref().is_some_and(may_run) && !failed && !plan.is_halted(),
        wanted,
    };
    adoption::arrange(world, &mut plan);
    storage::arrange(world, declared, &revisions, &mut plan);
    jobs::prune(world, &mut plan);
    policies::publish(world, &revisions, &mut plan);
    traffic.arrange(&revisions, defaults, &mut plan);
    rescheduling::arrange(world, &mut plan);
    policies::distribute(world, &revisions, &mut plan);
    gateway::arrange(world, declared, &revisions, defaults, &mut plan);

    let admitted = || world.servers().filter(|pod| is_admitted(pod));
    plan.status.observed_generation = world.generation;
    plan.status.replicas = admitted().count() as i32;
    plan.status.ready_replicas = admitted().filter(|pod| is_ready(pod)).count() as i32;
    let is_chosen = world.is_autoscaled || world.held_replicas().is_some();
    plan.status.desired_replicas = is_chosen.then_some(world.replicas as i32);
    plan.status.selector = Some(render::selector(&world.owner));
    let state = report::state(world, &read, &plan.status, hold);
    let delay = declared.and_then(|declared| match state.health {
        Health::Ready => delay_of_callers(world, declared, service_is_current, &plan),
        Health::Progressing => gateway::delay_of_gate(world, declared, &plan),
        Health::Blocked | Health::Stalled => None,
    });
    let state = delay.unwrap_or(state);
    plan.status.conditions = report::conditions(world, &state, plan.status.gate.as_ref());
    notices::add(world, declared, &revisions, defaults, &mut plan);
    plan.events = events::between(&world.status, &plan.status, &state);
    plan
}

/// What stands between callers and servers that are ready.
fn delay_of_callers(
    world: &World,
    declared: &Declared,
    service_is_current: bool,
    plan: &Plan,
) -> Option<State> {
    let keys = tenants::key_fault(world, &plan.status)
        .filter(|(.., is_grave)| *is_grave && !world.is_dormant());
    let updating = || State::progressing("UpdatingService", "The Service is being updated.".into());
    (keys.map(|(reason, message, _)| State::stalled(reason, message)))
        .or_else(|| gateway::delay(world, declared, plan))
        .or_else(|| (!service_is_current).then(updating))
}

/// Takes the spec one step on: pin, gate, promote. It returns the revision once there is a pin, and
/// why it is held back, if it is.
fn advance(
    world: &World,
    declared: &Declared,
    defaults: &Defaults,
    plan: &mut Plan,
) -> (Option<Revision>, Option<State>) {
    let asked = world.annotations.get(annotations::RERUN_GATE);
    let rerun = asked.is_some() && asked != plan.status.handled_rerun.as_ref();
    clock::forget_other_targets(declared, &mut plan.status);
    if rerun {
        plan.status.handled_rerun = asked.cloned();
        history::start_over(world, declared, &mut plan.status);
    }
    let locked_out = tenants::locked_out(world, &plan.status, &Keys::of_spec(world));
    let mut hold = locked_out.map(|names| tenants::describe_lockout(world, &plan.status, &names));
    let pin = fetch::advance(world, declared, defaults, hold.is_some(), plan);
    let wanted = pin.map(|pin| Revision::new(declared.clone(), &pin, defaults));
    if let Some(wanted) = &wanted {
        hold.take_if(|_| world.status.active_revision.as_ref() == Some(&wanted.name));
        gate::advance(world, wanted, rerun, hold.is_some(), plan);
        hold.take_if(|_| {
            plan.status
                .gate
                .as_ref()
                .is_some_and(|run| matches!(run.verdict, Verdict::Overridden | Verdict::Failed))
        });
        if let Some(State { message, .. }) = &hold {
            let last = world.status.last_failure.as_ref();
            if last.is_none_or(|it| it.revision != wanted.name) {
                history::fail(world, wanted, WOULD_LOCK_OUT, message, Evidence::default(), plan);
            }
        } else {
            canary::advance(world, wanted, plan);
            if !plan.is_halted() {
                history::record(world, wanted, &mut plan.status);
            }
        }
    }
    let awaits_keys =
        hold.is_some() || plan.status.fetch.as_ref().is_some_and(|it| it.keyless.is_some());
    clock::tick(world, declared, wanted.as_ref(), awaits_keys, plan);
    (wanted, hold)
}
