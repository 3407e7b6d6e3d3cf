//! Events, each the difference between two statuses, so that none repeats.

use penstock_api::conditions::{READY, TENANTS_HAVE_KEYS};
use penstock_api::{InferenceServiceStatus, Verdict};

use super::canary;
use super::output::Event;
use super::state::{
    DEADLINE_EXCEEDED, FETCH_FAILED, GATE_CRASHED, GATE_FAILED, GATE_INCONCLUSIVE, Health, State,
};
use super::text::excerpt;
use super::verdict::{self, describe};

/// Every reason that a step of a rollout has, for counters to start at zero.
pub const ROLLOUT_REASONS: [&str; 10] = [
    MODEL_PINNED,
    FETCH_FAILED,
    GATE_STARTED,
    GATE_PASSED,
    GATE_FAILED,
    GATE_CRASHED,
    GATE_INCONCLUSIVE,
    GATE_OVERRIDDEN,
    PROMOTED,
    DEADLINE_EXCEEDED,
];

const MODEL_PINNED: &str = "ModelPinned";
const GATE_STARTED: &str = "GateStarted";
const GATE_PASSED: &str = "GatePassed";
const GATE_OVERRIDDEN: &str = "GateOverridden";
const PROMOTED: &str = "Promoted";

pub fn between(
    old: &InferenceServiceStatus,
    new: &InferenceServiceStatus,
    state: &State,
) -> Vec<Event> {
    let mut events = Vec::new();
    let mut add = |warning, reason, note| events.push(Event { warning, reason, note });
    for pin in &new.pins {
        if old.pins.iter().all(|other| other.settings != pin.settings) {
            add(false, MODEL_PINNED, format!("The model is {}.", pin.uri));
        }
    }
    if let Some(run) = new.gate.as_ref().filter(|_| old.gate != new.gate) {
        let is_active = old.active_revision.as_ref() == Some(&run.revision);
        let was_decided = old.gate.as_ref().is_none_or(|it| it.revision != run.revision);
        if let Some(comparison) = &run.comparison
            && matches!(run.verdict, Verdict::Passed | Verdict::Failed)
            && run.job.is_some()
        {
            let note = format!("Revision {}: {comparison}", run.revision);
            add(false, "Compared", excerpt(&note));
        }
        match run.verdict {
            Verdict::Failed => add(true, verdict::reason(run), describe(run)),
            // A return to the active revision repeats no override.
            Verdict::Overridden if is_active && was_decided => {}
            Verdict::Overridden => add(true, GATE_OVERRIDDEN, describe(run)),
            _ if run.job.is_none() => {}
            Verdict::Pending => add(false, GATE_STARTED, describe(run)),
            Verdict::Passed => add(false, GATE_PASSED, describe(run)),
            Verdict::Inconclusive => add(true, GATE_INCONCLUSIVE, describe(run)),
        }
    }
    if let Some(run) = new.canary.as_ref().filter(|_| old.canary != new.canary) {
        add(false, canary::STEP, canary::describe(run));
    }
    if let Some(active) = &new.active_revision
        && old.active_revision != new.active_revision
    {
        let reason = if state.reason == DEADLINE_EXCEEDED { "Restored" } else { PROMOTED };
        add(false, reason, format!("Traffic moves to revision {active}."));
    }
    if new.tenants_without_keys.iter().any(|name| !old.tenants_without_keys.contains(name))
        && let Some(told) = new.conditions.iter().find(|it| it.type_ == TENANTS_HAVE_KEYS)
    {
        add(true, "KeysMissing", told.message.clone());
    }

    let before = old.conditions.iter().find(|it| it.type_ == READY).map(|it| it.reason.as_str());
    let is_news = before != Some(state.reason) || old.candidate_revision != new.candidate_revision;
    let told_above = matches!(state.reason, GATE_FAILED | GATE_CRASHED | GATE_INCONCLUSIVE);
    if is_news && !told_above && state.health != Health::Progressing {
        add(state.health != Health::Ready, state.reason, state.message.clone());
    }
    events
}
