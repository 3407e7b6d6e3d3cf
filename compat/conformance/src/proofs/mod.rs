//! Proofs that the server samples as its policy declares.

mod adapters;
mod chain;
mod compared;
mod comparison;
mod forced;
mod inert;
mod limit;
mod list;
mod lock;
mod measure;
mod mirror;
mod request_only;
mod rivals;
mod routes;
mod shaped;
mod stops;
mod witness;

use penstock_policy::{Kind, Parameter};
use serde_json::{Value, json};

use self::comparison::{Comparison, Evidence};
pub(crate) use self::forced::end_token_reply;
pub(crate) use self::list::{of_service, of_tenant};
pub(crate) use self::request_only::checks as of_request_only_fields;
pub(crate) use self::routes::on_every_route;
use crate::fields::is_random_seed_of;
use crate::outcome::{CheckError, Outcome};
use crate::probes::Probe;
use crate::profile::Profile;
use crate::route::Route;
use crate::subject::Subject;

/// Shows that a request that omits a setting gets the caller's default.
fn setting(subject: &Subject, route: Route, parameter: &Parameter) -> Outcome {
    let value = &subject.default_of(parameter);
    if is_random_seed_of(parameter, value) {
        forced::random_seed(subject, route, &json!({}))
    } else if subject.locks.is_some() || sees_model(parameter) {
        let evidence = evidence(subject, route, parameter, value)?;
        if !subject.text_only_routes(route).is_empty() {
            let comparison = Comparison { subject, route, prompt: &evidence.prompt };
            let witness = comparison.in_text(&evidence)?.ok_or_else(mirror::not_in_text)?;
            let omitting = format!("omitting {}", parameter.field);
            subject.mirror(&comparison.ask(&witness.fields)?.described(omitting))?;
        }
        Ok(evidence.detail)
    } else if parameter.field == "ignore_eos" {
        forced::ignore_eos(subject, route, value == true)
    } else {
        predicted(subject, route, parameter, value)
    }
}

/// Whether the setting keeps a request from erasing the model's logits.
fn sees_model(parameter: &Parameter) -> bool {
    matches!(
        parameter.kind(),
        Kind::Adapters | Kind::Chain | Kind::LogitBias | Kind::Grammar | Kind::JsonSchema
    )
}

/// The proofs that compare answers with each other, where none can be predicted.
fn evidence(
    subject: &Subject,
    route: Route,
    parameter: &Parameter,
    value: &Value,
) -> Outcome<Evidence> {
    match parameter.kind() {
        Kind::Adapters => adapters::prove(subject, route, value),
        Kind::Chain => chain::prove(subject, route, value),
        Kind::LogitBias => compared::logit_bias(subject, route, value),
        Kind::Grammar | Kind::JsonSchema if !is_set(value) => compared::freedom(subject, route),
        Kind::Grammar | Kind::JsonSchema => {
            compared::constraint(subject, route, parameter.field, value)
        }
        _ if parameter.field == "ignore_eos" => compared::ignore_eos(subject, route, value == true),
        _ => shaped::prove(subject, route, parameter, value),
    }
}

/// No grammar is spelled as empty text, and no schema as null.
fn is_set(constraint: &Value) -> bool {
    !constraint.is_null() && *constraint != ""
}

fn predicted(subject: &Subject, route: Route, parameter: &Parameter, value: &Value) -> Outcome {
    let probe = Probe::new(subject, route, parameter.field, value)?;
    let mut rivals = Vec::new();
    for trial in probe.trials(subject)? {
        // The prediction alone tells the value from its rival, so the other arms only confirm it.
        if subject.profile == Profile::Full || route == Route::Native {
            trial.run_stated(subject, route)?;
        }
        subject.mirror_in((route, true), &trial.run_omitted(subject, route)?, false)?;
        rivals.push(trial.rival().to_string());
    }
    if !subject.text_only_routes(route).is_empty() {
        let lost = rivals::value_if_lost(subject, parameter, value);
        let trials = probe.trials_in_text(subject, lost.as_ref());
        if trials.is_empty() {
            return Err(probe.gap.map_or_else(mirror::not_in_text, CheckError::Unproved));
        }
        trials.iter().try_for_each(|trial| subject.mirror(&trial.run_omitted(subject, route)?))?;
    }
    match probe.gap {
        Some(gap) => Err(CheckError::Unproved(gap)),
        None => Ok(format!("acts as {value}, not as {}", rivals.join(" or "))),
    }
}
