//! The download that turns a model's reference into a pin, once for each set of pod settings.

use k8s_openapi::jiff::SignedDuration;
use kube::ResourceExt;
use penstock_api::{Fetch, Pin, labels};
use serde::Deserialize;

use super::jobs::{self, End};
use super::output::{Action, Plan};
use super::text::excerpt;
use crate::defaults::Defaults;
use crate::revision::Declared;
use crate::world::{Progress, World, container, named, running_at};
use crate::{images, render};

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
}

/// The pin for the declared settings, once there is one.
pub fn advance(
    world: &World,
    declared: &Declared,
    defaults: &Defaults,
    plan: &mut Plan,
) -> Option<Pin> {
    let image = defaults.image_for(&declared.spec);
    let recorded = (plan.status.fetch.take())
        .filter(|it| it.settings == declared.settings && it.image.as_ref() == Some(image));
    // A corrected default image reaches settings that have never served.
    plan.status.pins.retain(|pin| {
        pin.settings != declared.settings
            || pin.image.is_some()
            || pin.pulled_image.as_ref().is_none_or(|pulled| images::is_pin_of(pulled, image))
    });
    if let Some(pin) = plan.status.pins.iter().find(|pin| pin.settings == declared.settings) {
        return Some(pin.clone());
    }
    if plan.is_halted() || (world.is_dormant() && recorded.is_none()) {
        return None;
    }
    let mut fetch = match recorded {
        Some(due) if due.retry_at.as_ref().is_some_and(|time| time.0 <= world.now) => {
            attempt(world, declared, image, due.attempt + 1)
        }
        Some(recorded) => recorded,
        None => attempt(world, declared, image, 1),
    };
    if fetch.error.is_none() {
        match run(world, declared, defaults, &mut fetch, plan) {
            Some(End::Succeeded(summary)) => match read_pin(declared, &summary) {
                Ok(mut pin) => {
                    pin.pulled_image = pulled_image(world, &fetch, image);
                    plan.status.pins.insert(0, pin.clone());
                    return Some(pin);
                }
                Err(error) => fetch.error = Some(error),
            },
            Some(End::Failed(cause)) => fetch.error = Some(excerpt(&cause)),
            Some(End::Undecided(cause) | End::Crashed(cause)) => {
                fetch.error = Some(excerpt(&cause));
                fetch.retry_at = Some(jobs::retry_time(world, fetch.attempt));
            }
            None => {}
        }
    }
    if let Some(time) = &fetch.retry_at {
        plan.wake(time.0);
    }
    plan.status.fetch = Some(fetch);
    None
}

fn attempt(world: &World, declared: &Declared, image: &str, number: i32) -> Fetch {
    let mut fetch = Fetch::default();
    fetch.settings.clone_from(&declared.settings);
    fetch.image = Some(image.into());
    fetch.generation = world.generation;
    fetch.attempt = number;
    fetch
}

/// Starts the Job or follows it. `None` until it has ended.
fn run(
    world: &World,
    declared: &Declared,
    defaults: &Defaults,
    fetch: &mut Fetch,
    plan: &mut Plan,
) -> Option<End> {
    let name = jobs::fetch_name(world, &plan.status, fetch);
    let Some(job) = named(&world.jobs, &name) else {
        if fetch.job.is_some() {
            return Some(End::Undecided("The download's Job was deleted before it ended.".into()));
        }
        let spec = &declared.spec;
        let image = defaults.image_for(spec);
        let job = render::fetch_job(&world.owner, spec, &name, image, defaults.listen);
        plan.actions.push(Action::Apply(job));
        return None;
    };
    fetch.job = Some(name);
    let end = jobs::end_of(world, job, labels::FETCH, "download");
    // A pod that waits has no progress, and a watch sees it start.
    if let Some(pod) = jobs::pod_of(world, job).filter(|it| running_at(it, labels::FETCH).is_some())
    {
        plan.wake(world.now + PROGRESS_POLL);
        if let Some(progress) = world.downloads.get(&pod.name_any()) {
            note(*progress, fetch);
        }
    }
    end
}

/// The download ran the servers' image, so all of them and their gate can run that very one.
fn pulled_image(world: &World, fetch: &Fetch, declared: &str) -> Option<String> {
    let pod = jobs::pod_of(world, named(&world.jobs, fetch.job.as_ref()?)?)?;
    let own = pod.spec.as_ref()?.containers.iter().find(|it| it.name == labels::FETCH)?;
    images::pinned(declared, own.image.as_ref()?, &container(pod, labels::FETCH)?.image_id)
}

fn note(Progress { done, total }: Progress, fetch: &mut Fetch) {
    let step = total.map_or(STEP_OF_UNKNOWN_TOTAL, |total| (total / PROGRESS_STEPS).max(1));
    if fetch.total_bytes != total || fetch.done_bytes.map(|it| it / step) != Some(done / step) {
        (fetch.done_bytes, fetch.total_bytes) = (Some(done), total);
    }
}

fn read_pin(declared: &Declared, summary: &str) -> Result<Pin, String> {
    let Summary { uri, digest, bytes, pins } = serde_json::from_str(summary)
        .map_err(|_| excerpt(&format!("The download ended with no pin: {summary}")))?;
    let mut pin = Pin::default();
    pin.settings.clone_from(&declared.settings);
    pin.uri = render::declared_form(&declared.spec.model, &uri);
    (pin.digest, pin.bytes, pin.side_files) = (digest, bytes, pins);
    Ok(pin)
}
