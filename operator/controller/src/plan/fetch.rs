//! The Job that turns a model's reference into a pin, once for each set of pod settings. It also finds
//! the errors that need no weights, before any server is started or stopped for them.

use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use penstock_api::{Fetch, Pin, Strategy, labels};
use penstock_wire::estimate::{Needs, Rejection};
use serde::Deserialize;

use super::jobs::{self, End};
use super::output::{Action, Plan};
use super::text::excerpt;
use super::{advice, tenants};
use crate::defaults::Defaults;
use crate::objects::{container, named, running_at};
use crate::render::{self, FetchJob};
use crate::revision::{Declared, Revision, check_of, is_current};
use crate::world::{Progress, World};
use crate::{images, sizing};

const PROGRESS_POLL: SignedDuration = SignedDuration::from_secs(2);
/// Each write of the status brings another plan, so progress is written only in steps.
const PROGRESS_STEPS: i64 = 20;
const STEP_OF_UNKNOWN_TOTAL: i64 = 256 << 20;

/// What `penstock pull` leaves on success.
#[derive(Deserialize)]
struct Summary {
    uri: String,
    digest: String,
    bytes: i64,
    #[serde(default)]
    pins: Vec<String>,
    #[serde(default)]
    side_bytes: u64,
    needs: Option<Needs>,
}

/// The pin for the declared settings, once there is one and the spec may go on with it. While
/// `is_held`, no Job is started.
pub fn advance(
    world: &World,
    declared: &Declared,
    defaults: &Defaults,
    is_held: bool,
    plan: &mut Plan,
) -> Option<Pin> {
    // A corrected default image, and this operator's checks, reach settings that have never served.
    let default = defaults.image_for(&declared.spec);
    plan.status.pins.retain(|pin| {
        let is_right = pin.pulled_image.as_ref().is_none_or(|it| images::is_pin_of(it, default));
        !is_current(pin, declared) || pin.image.is_some() || (is_right && pin.checked.is_some())
    });
    let pin = plan.status.pins.iter().find(|pin| is_current(pin, declared)).cloned();
    let pinned = pin.as_ref().map(|pin| Revision::new(declared.clone(), pin, defaults));
    let (model, image) =
        pinned.as_ref().map_or((&declared.spec.model.uri, default), |it| (&it.model, &it.image));
    let check = Some(check_of(declared, &world.status));
    // A download goes on through an edit of the policy. What was wrong may have been put right by it.
    let recorded = plan.status.fetch.take().filter(|it| {
        let is_running = it.job.is_some() && it.error.is_none() && it.keyless.is_none();
        let blames_the_spec = it.rejected || it.keyless.is_some() || it.error.is_none();
        (it.settings == declared.settings && it.image.as_ref() == Some(image))
            && (it.check == check || is_running || !blames_the_spec)
    });
    if let Some((pin, revision)) = pin.as_ref().zip(pinned.as_ref())
        && (pin.checked == check || !would_stop_a_pod(world, revision))
    {
        return Some(pin.clone());
    }
    if plan.is_halted() || (recorded.is_none() && (world.is_dormant() || is_held)) {
        return None;
    }

    let attempt = |attempt, keyless| Fetch {
        settings: declared.settings.clone(),
        image: Some(image.clone()),
        generation: world.generation,
        attempt,
        check: check.clone(),
        keyless,
        ..Fetch::default()
    };
    let mut fetch = match recorded {
        Some(due) if due.retry_at.as_ref().is_some_and(|time| time.0 <= world.now) => {
            attempt(due.attempt + 1, due.keyless)
        }
        Some(recorded) => recorded,
        None => attempt(1, None),
    };
    if fetch.error.is_none() {
        let name = &jobs::fetch_name(world, &plan.status, &fetch);
        let tenants_with_keys = tenants::needing_keys(world, &plan.status);
        let job = FetchJob { name, declared, model, image, tenants_with_keys };
        let end = run(world, &job, defaults, &mut fetch, plan);
        if let Some(made) = end.and_then(|end| conclude(world, declared, end, &mut fetch)) {
            let kept = Pin { checked: fetch.check, ..pin.unwrap_or(made) };
            match plan.status.pins.iter_mut().find(|pin| is_current(pin, declared)) {
                Some(place) => place.clone_from(&kept),
                None => plan.status.pins.insert(0, kept.clone()),
            }
            let revision = Revision::new(declared.clone(), &kept, defaults);
            return (kept.checked == check || !would_stop_a_pod(world, &revision)).then_some(kept);
        }
    }
    if let Some(time) = &fetch.retry_at {
        plan.wake(time.0);
    }
    plan.status.fetch = Some(fetch);
    None
}

/// Whether a serving pod is about to make room for this revision's first. Otherwise that pod, or the
/// ones that run already, can do the checking.
fn would_stop_a_pod(world: &World, revision: &Revision) -> bool {
    revision.declared.spec.rollout.strategy == Strategy::Replace
        && world.status.active_revision.is_some()
        && world.promoted_on(revision.pod_hash()).is_none()
        && world.replicas_of(revision.pod_hash()) == 0
        && world.status.gate.as_ref().is_none_or(|run| run.revision != revision.name)
}

/// Starts the Job or follows it. `None` until it has ended.
fn run(
    world: &World,
    wanted: &FetchJob,
    defaults: &Defaults,
    fetch: &mut Fetch,
    plan: &mut Plan,
) -> Option<End> {
    let job = named(&world.jobs, wanted.name);
    if job.is_none() && fetch.job.is_some() {
        return Some(End::Undecided("The download's Job was deleted before it ended.".into()));
    }
    let end = job.and_then(|job| jobs::end_of(world, job, labels::FETCH, "download"));
    if end.is_none() && named(&world.config_maps, wanted.name).is_none() {
        plan.actions.push(Action::Apply(wanted.files(&world.owner)));
    }
    let Some(job) = job else {
        plan.actions.push(Action::Apply(wanted.job(&world.owner, defaults)));
        return None;
    };
    fetch.job = Some(wanted.name.into());
    // A pod that waits has no progress, and a watch sees it start.
    if let Some(pod) = world.pod_of(job).filter(|it| running_at(it, labels::FETCH).is_some()) {
        plan.wake(world.now + PROGRESS_POLL);
        if let Some(progress) = world.downloads.get(&pod.name_any()) {
            note(*progress, fetch);
            // The download comes after the look at the keys.
            fetch.keyless = None;
        }
    }
    end
}

/// Gives the pin, or notes why there is none.
fn conclude(world: &World, declared: &Declared, end: End, fetch: &mut Fetch) -> Option<Pin> {
    fetch.keyless = None;
    let (cause, may_pass) = match end {
        End::Succeeded(summary) => match serde_json::from_str(&summary) {
            Ok(summary) => return Some(pin_of(world, declared, fetch, summary)),
            Err(_) => (format!("The download ended with no pin: {summary}"), false),
        },
        End::Failed(said) => match serde_json::from_str(&said) {
            Ok(Rejection::Invalid(cause)) => {
                fetch.rejected = true;
                (cause, false)
            }
            Ok(ref rejection @ Rejection::Keyless(ref names)) => {
                fetch.keyless = Some(excerpt(names));
                (rejection.to_string(), true)
            }
            Err(_) => (said, false),
        },
        End::Undecided(cause) | End::Crashed(cause) => (cause, true),
    };
    fetch.error = Some(advice::reword(&excerpt(&cause)));
    fetch.retry_at = may_pass.then(|| jobs::retry_time(world, fetch.attempt));
    None
}

/// The download ran the servers' image, so all of them and their gate can run that very one.
fn pulled_image(world: &World, fetch: &Fetch) -> Option<String> {
    let declared = fetch.image.as_ref()?;
    let pod = world.pod_of(named(&world.jobs, fetch.job.as_ref()?)?)?;
    let own = pod.spec.as_ref()?.containers.iter().find(|it| it.name == labels::FETCH)?;
    images::pinned(declared, own.image.as_ref()?, &container(pod, labels::FETCH)?.image_id)
}

fn note(Progress { done, total }: Progress, fetch: &mut Fetch) {
    let step = total.map_or(STEP_OF_UNKNOWN_TOTAL, |total| (total / PROGRESS_STEPS).max(1));
    if fetch.total_bytes != total || fetch.done_bytes.map(|it| it / step) != Some(done / step) {
        (fetch.done_bytes, fetch.total_bytes) = (Some(done), total);
    }
}

fn pin_of(world: &World, declared: &Declared, fetch: &Fetch, summary: Summary) -> Pin {
    let (spec, sizes) = (&declared.spec, (summary.bytes as u64, summary.side_bytes));
    Pin {
        settings: declared.settings.clone(),
        uri: render::declared_form(&spec.model, &summary.uri),
        digest: summary.digest,
        bytes: summary.bytes,
        side_files: summary.pins,
        pulled_image: pulled_image(world, fetch),
        estimate: summary.needs.map(|needs| sizing::estimate(spec, &needs, sizes)),
        ..Pin::default()
    }
}
