//! The proof of a lock: overrides that would change the answer change nothing.

use penstock_policy::{Kind, Parameter};
use serde_json::{Map, Value, json};

use super::comparison::{Comparison, Evidence};
use super::rivals::far_from_default;
use super::{forced, mirror, stops};
use crate::fields::{Fields, is_random_seed_of};
use crate::outcome::{CheckError, Outcome};
use crate::profile::Profile;
use crate::route::Route;
use crate::subject::Subject;

/// `held` are the other settings through which a request could undo the lock.
pub(super) fn prove(
    subject: &Subject,
    route: Route,
    parameter: &'static Parameter,
    held: &[&'static Parameter],
) -> Outcome {
    if parameter.field == "stop" {
        return stops::lock(subject, route);
    }
    let (parameter, value) = in_force(subject, parameter);
    if is_random_seed_of(parameter, &value) {
        forced::random_seed(subject, route, &json!({"seed": 1}))?;
        return Ok("stating a seed changes nothing".into());
    }
    let (evidence, gap) = match super::evidence(subject, route, parameter, &value) {
        Ok(evidence) => (evidence, None),
        Err(CheckError::Unproved(gap)) => {
            (unproved_evidence(subject, route, parameter)?, Some(gap))
        }
        Err(error) => return Err(error),
    };
    let (mut witness, comparison) = (None, Comparison { subject, route, prompt: &evidence.prompt });
    let needs_text = !subject.text_only_routes(route).is_empty();
    if needs_text && gap.is_none() {
        witness = comparison.in_text(&evidence)?;
    }
    let lacks_text = needs_text && witness.is_none();
    let evidence = witness.as_ref().unwrap_or(&evidence);
    let Evidence { fields, rival: (field, rival), .. } = evidence;

    let aliases = Parameter::by_field(field).map_or(&[][..], |row| row.field_aliases);
    let names = [field].into_iter().chain(aliases);
    let mut attempts: Vec<_> = names.map(|name| object([(*name, rival.clone())])).collect();
    let dodges = dodges(subject, parameter, held, evidence);
    if subject.profile == Profile::Full {
        attempts.extend(dodges.into_iter().map(|dodge| object([dodge])));
    } else if !dodges.is_empty() {
        attempts.push(object(dodges));
    }

    let mut tried: Vec<_> = Vec::new();
    for attempt in attempts {
        tried.extend(attempt.keys().cloned());
        let attempt = Value::Object(attempt);
        let answer = comparison.require_equal(
            || comparison.ask(fields),
            || {
                Ok(comparison
                    .ask_overriding(fields, &attempt)?
                    .described(format!("stating {attempt}")))
            },
            "as when the request keeps to the lock",
        )?;
        comparison.require_in_text(&answer)?;
    }
    let shown = format!("stating {} changes nothing", tried.join(", "));
    match gap {
        None if lacks_text => Err(mirror::not_in_text()),
        None => Ok(shown),
        Some(gap) => {
            Err(CheckError::Unproved(format!("{shown}, but might not without the lock: {gap}")))
        }
    }
}

/// A grammar and a schema are one constraint, so a lock on either holds whichever is set.
fn in_force(subject: &Subject, locked: &'static Parameter) -> (&'static Parameter, Value) {
    let is_constraint = |row: &Parameter| matches!(row.kind(), Kind::Grammar | Kind::JsonSchema);
    let set = penstock_policy::PARAMETERS.iter().find(|row| {
        is_constraint(locked) && is_constraint(row) && super::is_set(&subject.default_of(row))
    });
    let parameter = set.unwrap_or(locked);
    (parameter, subject.default_of(parameter))
}

/// The model's own distribution. An override may well show there, though nothing proves it would.
fn unproved_evidence(subject: &Subject, route: Route, parameter: &Parameter) -> Outcome<Evidence> {
    let comparison = Comparison { subject, route, prompt: &subject.short_prompt(route)? };
    comparison.require_repeatable(parameter.field)?;
    let fields = Fields::default().reporting(64).with(json!({"n_predict": 4, "seed": 1}));
    Ok(comparison.evidence(fields, far_from_default(subject, parameter), ""))
}

fn dodges(
    subject: &Subject,
    locked: &Parameter,
    held: &[&'static Parameter],
    evidence: &Evidence,
) -> Vec<(&'static str, Value)> {
    let others = held.iter().map(|other| far_from_default(subject, other));
    let mut dodges: Vec<_> = others.filter(|(field, _)| *field != evidence.rival.0).collect();
    match locked.kind() {
        Kind::Grammar | Kind::JsonSchema => {
            dodges.push(("response_format", json!({"type": "json_object"})));
            dodges.push(("json_schema", json!({"const": 7})));
            dodges.push(("structured_outputs", json!({"json": {"const": 7}})));
            dodges.push(("grammar_lazy", json!(true)));
        }
        // The scenario favours the end token first. Banning it would be `ignore_eos` by another name.
        _ if locked.field == "ignore_eos" && !subject.holds("logit_bias") => {
            let biases = evidence.fields.biases();
            let ban = biases.last().map(|(end, _)| json!([end, false]));
            let kept = biases.iter().map(|bias| json!(bias));
            dodges.extend(ban.map(|ban| ("logit_bias", kept.chain([ban]).collect())));
        }
        _ => {}
    }
    dodges
}

fn object(members: impl IntoIterator<Item = (&'static str, Value)>) -> Map<String, Value> {
    members.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}
