//! The gate: start a run, read its outcome, retry one that decided nothing, and obey an override.

use kube::ResourceExt;
use penstock_api::{GateRun, Verdict, annotations, labels, revision_fields};

use super::jobs::{self, End};
use super::keys::Keys;
use super::output::{Action, Evidence, Plan, RecordSource};
use super::state::{POLICY_REFUSED, WOULD_LOCK_OUT};
use super::text::excerpt;
use super::{diagnosis, history, target, tenants, verdict};
use crate::objects::named;
use crate::render::{self, Before};
use crate::revision::{Revision, read_spec};
use crate::world::World;

/// Takes the run for the wanted revision and checks one step on, into the status. While `is_held`, no
/// Job is started.
pub fn advance(world: &World, wanted: &Revision, rerun: bool, is_held: bool, plan: &mut Plan) {
    let recorded = (plan.status.gate.take())
        .filter(|run| run.revision == wanted.name && run.checks == wanted.declared.checks);
    let mut run = if rerun {
        plan.status.passes.retain(|pass| pass.revision != wanted.name);
        new_run(world, wanted)
    } else {
        recorded.unwrap_or_else(|| remembered(world, wanted))
    };
    obey_override(world, &mut run, plan);

    fail_for_keys(world, wanted, &mut run, plan);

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
        let has_job = run.job.is_some()
            || named(&world.jobs, &jobs::gate_name(world, &plan.status, &run)).is_some();
        if run.verdict == Verdict::Pending && (has_job || !is_held) {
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
    if let Some(pass) = world.status.passes.iter().find(|pass| pass.is_of(&run)) {
        (run.verdict, run.unproved) = (Verdict::Passed, pass.unproved.clone());
        let unproved = format!(" Unproved: {}.", pass.unproved.join(", "));
        let unproved = if pass.unproved.is_empty() { "" } else { &unproved };
        run.summary = Some(excerpt(&format!("It passed these checks earlier.{unproved}")));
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
            keep_record(world, run, plan);
            (run.verdict, run.summary) = (Verdict::Overridden, Some(excerpt(reason)));
            (run.job, run.retry_at) = (None, None);
            // A rollout that was given up gets its time again.
            plan.status.rollout = None;
        }
        None if run.verdict == Verdict::Overridden && !is_active => {
            (run.verdict, run.summary, run.crashes) = (Verdict::Pending, None, 0);
            run.attempt += 1;
        }
        _ => {}
    }
}

/// A new pod that finds keys missing gives its place back, and does not wait for them.
fn fail_for_keys(world: &World, wanted: &Revision, run: &mut GateRun, plan: &mut Plan) {
    let is_open = !matches!(run.verdict, Verdict::Failed | Verdict::Overridden);
    let keys = Keys::of_candidate(world, wanted.pod_hash());
    if is_open
        && world.promoted_on(wanted.pod_hash()).is_none()
        && let Some(names) = tenants::locked_out(world, &plan.status, &keys)
    {
        let (cause, rerun) = (keys.describe_missing(&names), annotations::RERUN_GATE);
        let summary = excerpt(&format!(
            "It would lock callers out. {cause} Then give the annotation {rerun} a new value."
        ));
        history::fail(world, wanted, WOULD_LOCK_OUT, &summary, Evidence::default(), plan);
        (run.verdict, run.summary, run.retry_at) = (Verdict::Failed, Some(summary), None);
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
        let target = target::of_job(world, job);
        evidence.server_pod = target.map(ResourceExt::name_any);
        evidence.gate_pod = world.pod_of(job).map(ResourceExt::name_any);
        match target {
            Some(_) => jobs::end_of(world, job, labels::GATE, "gate"),
            None => Some(End::Undecided("The pod under test went away during the gate.".into())),
        }
    } else if run.job.is_some() {
        Some(End::Undecided("The gate's Job was deleted before it ended.".into()))
    } else {
        if let Some(job) = start(world, wanted, &name, plan) {
            plan.actions.extend(files.into_iter().chain([job]));
        } else if let Some(why) = diagnosis::why_unschedulable(world, wanted) {
            (run.verdict, run.summary) = (Verdict::Inconclusive, Some(why));
        }
        None
    };
    if let Some(end) = end {
        conclude(world, wanted, (end, evidence), run, plan);
    }
}

fn conclude(
    world: &World,
    wanted: &Revision,
    (end, evidence): (End, Evidence),
    run: &mut GateRun,
    plan: &mut Plan,
) {
    run.crashes += i32::from(matches!(end, End::Crashed(_)));
    let (verdict, last_words) = match end {
        End::Succeeded(said) => (Verdict::Passed, said),
        End::Failed(said) => (Verdict::Failed, said),
        End::Crashed(said) if run.crashes >= verdict::CRASHES_ALLOWED => (Verdict::Failed, said),
        End::Crashed(said) | End::Undecided(said) => (Verdict::Inconclusive, said),
    };
    let summary = verdict::read(&last_words, run);
    match verdict {
        Verdict::Passed => keep_record(world, run, plan),
        Verdict::Failed => {
            let failure =
                history::fail(world, wanted, verdict::reason(run), &summary, evidence, plan);
            failure.job.clone_from(&run.job);
        }
        _ => {
            run.retry_at = Some(jobs::retry_time(world, run.attempt));
            // What an obstacle left unproved says nothing of the revision.
            run.unproved.clear();
        }
    }
    (run.verdict, run.summary) = (verdict, Some(summary));
}

/// Only once it is admitted, or the record of a faulty pod would keep a sound one from starting.
fn keep_record(world: &World, run: &GateRun, plan: &mut Plan) {
    let job = run.job.as_ref().and_then(|name| named(&world.jobs, name));
    plan.record = job
        .and_then(|job| world.pod_of(job))
        .map(|pod| RecordSource { gate_pod: pod.name_any(), revision: run.revision.clone() });
}

/// The Job, once a pod holds the policy and can be reached.
fn start(world: &World, wanted: &Revision, name: &str, plan: &Plan) -> Option<Action> {
    let (pod, url) = target::for_new_job(world, wanted).filter(|_| !world.is_dormant())?;
    let active = world.status.promotions.first();
    let spec = active.and_then(|it| read_spec(&it.spec).ok());
    let before = active.zip(spec.as_ref()).map(|(active, spec)| {
        let repository = spec.model.repository();
        Before {
            revision: &active.revision,
            has_record: named(&world.config_maps, &world.owner.record_name(&active.revision))
                .is_some(),
            is_one_model: repository.is_some()
                && repository == wanted.declared.spec.model.repository(),
            tenants_with_keys: tenants::needing_keys(world, &plan.status).unwrap_or_default(),
        }
    });
    let target = (&*pod.uid()?, &*url);
    Some(Action::Apply(render::gate_job(&world.owner, wanted, name, target, before.as_ref())))
}
