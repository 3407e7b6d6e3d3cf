//! Events, each the difference between two statuses, so that none repeats.

use penstock_api::conditions::{
    OPEN_TO_ANYONE, READY, REPLICAS_HELD, SOURCE_CHANGED, TENANTS_HAVE_KEYS,
};
use penstock_api::{InferenceServiceStatus, Verdict};

use super::canary;
use super::output::Event;
use super::state::{
    CHECK_FAILED, DEADLINE_EXCEEDED, FETCH_FAILED, GATE_CRASHED, GATE_FAILED, GATE_INCONCLUSIVE,
    Health, State, WOULD_LOCK_OUT,
};
use super::text::excerpt;
use super::verdict::{self, describe};

/// Every reason that a step of a rollout has, for counters to start at zero.
pub const ROLLOUT_REASONS: [&str; 12] = [
    MODEL_PINNED,
    FETCH_FAILED,
    CHECK_FAILED,
    WOULD_LOCK_OUT,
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
        if old.pins.iter().all(|other| (&other.settings, &other.uri) != (&pin.settings, &pin.uri)) {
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
        if let Some(limits) = removed_limits(old, new) {
            add(true, "LimitsRemoved", format!("These limits no longer hold: {limits}."));
        }
    }
    if new.tenants_without_keys.iter().any(|name| !old.tenants_without_keys.contains(name))
        && let Some(told) = new.conditions.iter().find(|it| it.type_ == TENANTS_HAVE_KEYS)
        && state.reason != "KeysMissing"
    {
        add(true, "KeysMissing", told.message.clone());
    }
    for kind in [OPEN_TO_ANYONE, SOURCE_CHANGED, REPLICAS_HELD] {
        let find = |status: &'_ InferenceServiceStatus| {
            status.conditions.iter().position(|it| it.type_ == kind)
        };
        if let (None, Some(at)) = (find(old), find(new)) {
            add(true, kind, new.conditions[at].message.clone());
        }
    }
    let added = |old: &[String], new: &[String]| {
        let names: Vec<_> = new.iter().filter(|it| !old.contains(it)).cloned().collect();
        (!names.is_empty()).then(|| excerpt(&names.join(", ")))
    };
    if let Some(names) = added(&old.removed_tenants, &new.removed_tenants) {
        add(false, "TenantsRemoved", format!("These tenants are no longer served: {names}."));
    }
    if let Some(names) = added(&old.kept_claims, &new.kept_claims) {
        add(
            false,
            "CacheKept",
            format!("The claim {names} is kept for a rollback. You may delete it."),
        );
    }

    let before = old.conditions.iter().find(|it| it.type_ == READY).map(|it| it.reason.as_str());
    let is_news = before != Some(state.reason) || old.candidate_revision != new.candidate_revision;
    let told_above = matches!(state.reason, GATE_FAILED | GATE_CRASHED | GATE_INCONCLUSIVE);
    if is_news && !told_above && state.health != Health::Progressing {
        add(state.health != Health::Ready, state.reason, state.message.clone());
    }
    events
}

/// A merge patch drops a blank limit before any rule can see it, so every loss is told.
fn removed_limits(old: &InferenceServiceStatus, new: &InferenceServiceStatus) -> Option<String> {
    let before = old.promotions.first()?.spec["tenants"].as_array()?;
    let mut removed = Vec::new();
    for tenant in new.promotions.first()?.spec["tenants"].as_array()? {
        let name = tenant["name"].as_str()?;
        let had =
            before.iter().find(|it| it["name"] == name).and_then(|it| it["limits"].as_object());
        let gone = had.into_iter().flatten().filter(|(limit, _)| tenant["limits"][limit].is_null());
        removed.extend(gone.map(|(limit, _)| format!("{limit} of {name}")));
    }
    (!removed.is_empty()).then(|| excerpt(&removed.join(", ")))
}
