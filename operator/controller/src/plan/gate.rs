//! The gate: start a run, read its outcome, retry one that decided nothing, and obey an override.

use kube::ResourceExt;
use penstock_api::{GateRun, Pass, Verdict, annotations, labels, revision_fields};

use super::jobs::{self, End};
use super::output::{Action, Evidence, Plan};
use super::state::{GATE_FAILED, POLICY_REFUSED};
use super::text::excerpt;
use super::{diagnosis, history};
use crate::render;
use crate::revision::Revision;
use crate::world::{World, address_of, named};

/// Takes the run for the wanted revision and checks one step on, into the status.
pub fn advance(world: &World, wanted: &Revision, rerun: bool, plan: &mut Plan) {
    let recorded = (plan.status.gate.take())
        .filter(|run| run.revision == wanted.name && run.checks == wanted.declared.checks);
    let mut run = if rerun {
        plan.status.passes.retain(|pass| pass.revision != wanted.name);
        new_run(world, wanted)
    } else {
        recorded.unwrap_or_else(|| remembered(world, wanted))
    };
    obey_override(world, &mut run, plan);

    // With no time to retry at, it was waiting for a node, which is judged afresh below.
    if run.verdict == Verdict::Inconclusive && run.retry_at.is_none() {
        (run.verdict, run.summary) = (Verdict::Pending, None);
    }
    if plan.is_halted() && matches!(run.verdict, Verdict::Pending | Verdict::Inconclusive) {
        (run.verdict, run.job, run.retry_at) = (Verdict::Pending, None, None);
    } else {
        if run.retry_at.take_if(|time| time.0 <= world.now).is_some() {
            (run.verdict, run.job) = (Verdict::Pending, None);
            run.attempt += 1;
        }
        if run.verdict == Verdict::Pending {
            judge(world, wanted, &mut run, plan);
        }
    }
    if let Some(time) = &run.retry_at {
        plan.wake(time.0);
    }
    plan.status.gate = Some(run);
}

fn new_run(world: &World, wanted: &Revision) -> GateRun {
    let mut run = GateRun::default();
    run.revision.clone_from(&wanted.name);
    run.checks.clone_from(&wanted.declared.checks);
    run.generation = world.generation;
    run.attempt = 1;
    run
}

/// A new run, already decided if the revision has passed, or serves by an override.
fn remembered(world: &World, wanted: &Revision) -> GateRun {
    let mut run = new_run(world, wanted);
    let active = (world.status.promotions.first())
        .filter(|it| it.revision == wanted.name && it.spec == revision_fields(&world.spec));
    if world.status.passes.contains(&Pass::new(&run.revision, &run.checks)) {
        run.verdict = Verdict::Passed;
        run.summary = Some("It passed these checks earlier.".into());
    } else if let Some(reason) = active.and_then(|it| it.override_reason.clone()) {
        (run.verdict, run.summary) = (Verdict::Overridden, Some(reason));
    }
    run
}

fn obey_override(world: &World, run: &mut GateRun, plan: &mut Plan) {
    let reason = (world.annotations.get(annotations::OVERRIDE_GATE))
        .and_then(|value| annotations::read_override(value))
        .and_then(|(revision, reason)| (revision == run.revision).then_some(reason));
    let is_active = world.status.active_revision.as_ref() == Some(&run.revision);
    match reason {
        Some(reason) if !run.verdict.admits() => {
            (run.verdict, run.summary) = (Verdict::Overridden, Some(excerpt(reason)));
            (run.job, run.retry_at) = (None, None);
            // A rollout that was given up gets its time again.
            plan.status.rollout = None;
        }
        None if run.verdict == Verdict::Overridden && !is_active => {
            (run.verdict, run.summary) = (Verdict::Pending, None);
            run.attempt += 1;
        }
        _ => {}
    }
}

fn judge(world: &World, wanted: &Revision, run: &mut GateRun, plan: &mut Plan) {
    let refusal = world.refusal.as_ref().filter(|it| it.revision.as_ref() == Some(&wanted.name));
    if let Some(refusal) = refusal {
        (run.verdict, run.summary) = (Verdict::Failed, Some(excerpt(&refusal.message)));
        let server_pod = world.servers_of(wanted.pod_hash()).next().map(ResourceExt::name_any);
        let evidence = Evidence { server_pod, ..Evidence::default() };
        history::fail(world, wanted, POLICY_REFUSED, &refusal.message, evidence, plan);
        return;
    }

    let name = jobs::gate_name(world, &plan.status, run);
    let files = (named(&world.config_maps, &name).is_none())
        .then(|| Action::Apply(render::gate_files(&world.owner, wanted, &name)));
    let mut evidence = Evidence::default();
    let end = if let Some(job) = named(&world.jobs, &name) {
        run.job = Some(name);
        plan.actions.extend(files);
        // The Job knows only an address, and a pod that has gone may have left it to another.
        let uid = job.annotations().get(render::TARGET);
        let target = world.servers().find(|pod| pod.metadata.uid.as_ref() == uid);
        evidence.server_pod = target.map(ResourceExt::name_any);
        evidence.gate_pod = jobs::pod_of(world, job).map(ResourceExt::name_any);
        match target {
            Some(_) => jobs::end_of(world, job, labels::GATE, "gate"),
            None => Some(End::Undecided("The pod under test went away during the gate.".into())),
        }
    } else if run.job.is_some() {
        Some(End::Undecided("The gate's Job was deleted before it ended.".into()))
    } else {
        if let Some(job) = start(world, wanted, &name) {
            plan.actions.extend(files.into_iter().chain([job]));
        } else if let Some(why) = diagnosis::why_unschedulable(world, wanted) {
            (run.verdict, run.summary) = (Verdict::Inconclusive, Some(why));
        }
        None
    };
    let (verdict, summary) = match end {
        None => return,
        Some(End::Succeeded(summary)) => (Verdict::Passed, excerpt(&summary)),
        Some(End::Failed(summary)) => {
            history::fail(world, wanted, GATE_FAILED, &summary, evidence, plan)
                .job
                .clone_from(&run.job);
            (Verdict::Failed, summary)
        }
        Some(End::Undecided(summary)) => {
            run.retry_at = Some(jobs::retry_time(world, run.attempt));
            (Verdict::Inconclusive, summary)
        }
    };
    (run.verdict, run.summary) = (verdict, Some(summary));
}

/// The Job, once a ready pod holds the policy.
fn start(world: &World, wanted: &Revision, name: &str) -> Option<Action> {
    if world.is_dormant() {
        return None;
    }
    world.hosts_of(&wanted.name).find_map(|pod| {
        let job = render::gate_job(&world.owner, wanted, name, &pod.uid()?, address_of(pod)?);
        Some(Action::Apply(job))
    })
}
