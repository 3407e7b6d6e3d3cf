//! From what was observed to what should change. Nothing here reads a clock or a cluster.
//!
//! The status is written first, and then any subset of the actions is safe to apply. Above all,
//! traffic and active policies follow the status that was read, never the one about to be written.

mod canary;
mod clock;
mod diagnosis;
mod drift;
mod events;
mod fetch;
mod gate;
mod gateway;
mod history;
mod jobs;
mod notices;
mod output;
mod pods;
mod policies;
mod report;
mod revisions;
mod state;
mod storage;
mod target;
mod text;
mod verdict;

use k8s_openapi::jiff::SignedDuration;
use penstock_api::{Verdict, annotations};

pub use self::events::ROLLOUT_REASONS;
pub use self::output::{Action, Event, Evidence, Plan, RecordSource};
use self::revisions::Revisions;
use self::state::Health;
pub use self::text::printable;
use crate::defaults::Defaults;
use crate::render;
use crate::revision::{Declared, Revision};
use crate::world::{World, is_ready, is_selected, named};

/// No watch sees a Service that is not ours go away.
const FOREIGN_SERVICE_POLL: SignedDuration = SignedDuration::from_secs(15);

pub fn plan(world: &World, defaults: &Defaults) -> Plan {
    let declared = history::has_room_for(&world.spec).and_then(|()| Declared::read(&world.spec));
    let mut plan = Plan { status: world.status.clone(), ..Plan::default() };
    plan.status.canary = None;
    let traffic = pods::Traffic::new(world, declared.as_ref().ok());
    plan.status.retiring_revisions.retain(|revision| traffic.keeps(revision));

    let mut service_is_current = false;
    let wanted = declared.as_ref().ok().and_then(|declared| {
        service_is_current = expose(world, declared, &mut plan);
        advance(world, declared, defaults, &mut plan)
    });
    if wanted.is_none() {
        plan.status.gate = None;
    }
    if declared.is_err() {
        (plan.status.fetch, plan.status.rollout) = (None, None);
    }
    history::prune(declared.as_ref().ok(), wanted.as_ref(), &mut plan.status);

    let failed = plan.status.gate.as_ref().is_some_and(|run| run.verdict == Verdict::Failed);
    let revisions = Revisions {
        promoted: world
            .promoted()
            .filter_map(|it| Revision::promoted(&world.status, it, defaults))
            .collect(),
        is_viable: wanted.is_some() && !failed && !plan.is_halted(),
        wanted,
    };
    storage::arrange(world, declared.as_ref().ok(), &revisions, &mut plan);
    jobs::prune(world, &mut plan);
    traffic.arrange(&revisions, defaults, &mut plan);
    policies::distribute(world, &revisions, &mut plan);
    gateway::arrange(world, declared.as_ref().ok(), &revisions, defaults, &mut plan);

    let selected = || world.servers().filter(|pod| is_selected(pod));
    plan.status.observed_generation = world.generation;
    plan.status.replicas = selected().count() as i32;
    plan.status.ready_replicas = selected().filter(|pod| is_ready(pod)).count() as i32;
    plan.status.desired_replicas = world.is_autoscaled.then_some(world.replicas as i32);
    plan.status.selector = Some(render::selector(&world.owner));
    let state = report::state(world, &declared, &plan.status, service_is_current);
    let delay = declared.as_ref().ok().and_then(|declared| match state.health {
        Health::Ready => gateway::delay(world, declared, &plan),
        Health::Progressing => gateway::delay_of_gate(world, declared, &plan),
        Health::Blocked | Health::Stalled => None,
    });
    let state = delay.unwrap_or(state);
    plan.status.conditions = report::conditions(world, &state, plan.status.gate.as_ref());
    notices::add(world, &revisions, defaults, &mut plan);
    plan.events = events::between(&world.status, &plan.status, &state);
    plan
}

/// The children that belong to no revision. It returns whether the Service is as declared.
fn expose(world: &World, declared: &Declared, plan: &mut Plan) -> bool {
    let (owner, spec) = (&world.owner, &declared.spec);
    plan.status.url = Some(render::url(owner, &spec.service));
    let budget = render::budget(owner, &spec.disruption_budget);
    plan.actions.extend(drift::repair(budget, named(&world.budgets, &owner.budget_name())));
    if world.service_is_foreign() {
        plan.wake(world.now + FOREIGN_SERVICE_POLL);
        return false;
    }
    let service =
        render::service(owner, &spec.service, gateway::takes_the_service(world, declared));
    let repair = drift::repair(service, world.service.as_ref());
    let is_current = repair.is_none();
    plan.actions.extend(repair);
    is_current
}

/// Takes the spec one step on: pin, gate, promote. It returns the revision once there is a pin.
fn advance(
    world: &World,
    declared: &Declared,
    defaults: &Defaults,
    plan: &mut Plan,
) -> Option<Revision> {
    let asked = world.annotations.get(annotations::RERUN_GATE);
    let rerun = asked.is_some() && asked != plan.status.handled_rerun.as_ref();
    clock::forget_other_targets(declared, &mut plan.status);
    if rerun {
        plan.status.handled_rerun = asked.cloned();
        history::start_over(world, declared, &mut plan.status);
    }
    let pin = fetch::advance(world, declared, defaults, plan);
    let wanted = pin.map(|pin| Revision::new(declared.clone(), &pin, defaults));
    if let Some(wanted) = &wanted {
        gate::advance(world, wanted, rerun, plan);
        canary::advance(world, wanted, plan);
        if !plan.is_halted() {
            history::record(world, wanted, &mut plan.status);
        }
    }
    clock::tick(world, declared, wanted.as_ref(), plan);
    wanted
}
