//! The proof of a number, window or seed for a tenant with locks.
//!
//! The request that omits the setting must equal one that states it, on a scenario where stating
//! another value is seen to change the answer.

use penstock_policy::Parameter;
use serde_json::{Value, json};

use super::comparison::{Comparison, Evidence};
use super::rivals::value_if_lost;
use crate::fields::Fields;
use crate::outcome::{CheckError, Outcome};
use crate::probes::Probe;
use crate::route::Route;
use crate::subject::Subject;

pub(super) fn prove(
    subject: &Subject,
    route: Route,
    parameter: &Parameter,
    value: &Value,
) -> Outcome<Evidence> {
    let field = parameter.field;
    let probe = Probe::new(subject, route, field, value)?.softened(subject);
    let comparison = Comparison { subject, route, prompt: &probe.prompt };
    comparison.require_repeatable(field)?;

    let trials = probe.trials(subject).unwrap_or_default();
    let guided = trials.iter().map(|trial| {
        let mut sides = probe.rivals.iter();
        let side = sides.find(|side| side.contains(trial.rival())).into_iter().flatten();
        (trial.fields().clone(), side.skip_while(|rival| *rival != trial.rival()).collect())
    });
    let all_rivals = || probe.rivals.iter().flatten().collect::<Vec<_>>();
    let unguided = probe.last_resorts(subject).into_iter().map(|scenario| (scenario, all_rivals()));

    let mut lost = value_if_lost(subject, parameter, value);
    let mut told: Vec<(Fields, Value)> = Vec::new();
    for (index, (scenario, rivals)) in guided.chain(unguided).enumerate() {
        if index >= trials.len() && !told.is_empty() && lost.is_none() {
            break;
        }
        let fields = cancelling_the_model(&comparison, scenario, field)?;
        let answer = comparison.agree(&fields, field, value)?;
        let differs = |rival: &Value| comparison.differs(&answer, &fields, (field, rival));
        for rival in rivals {
            if differs(rival)? {
                lost.take_if(|lost| field != "seed" && lies_between(value, rival, lost));
                told.push((fields.clone(), rival.clone()));
                break;
            }
        }
        if let Some(rival) = &lost
            && differs(rival)?
        {
            told.extend(lost.take().map(|rival| (fields, rival)));
        }
    }

    if let Some(lost) = lost {
        return Err(CheckError::Unproved(format!(
            "under the locks, it could not be told from {lost}"
        )));
    }
    let mut rivals: Vec<_> = told.iter().map(|(_, rival)| rival.to_string()).collect();
    rivals.dedup();
    let detail = format!("acts as {value}, not as {}", rivals.join(" or "));
    match (probe.gap.clone(), told.into_iter().next()) {
        (Some(gap), _) => Err(CheckError::Unproved(gap)),
        (_, None) => {
            Err(CheckError::Unproved("under the locks, no other value acted differently".into()))
        }
        (_, Some((fields, rival))) => Ok(comparison.evidence(fields, (field, rival), &detail)),
    }
}

fn lies_between(from: &Value, middle: &Value, to: &Value) -> bool {
    let [Some(from), Some(middle), Some(to)] = [from, middle, to].map(Value::as_f64) else {
        return middle == to;
    };
    (middle - from) * (to - middle) >= 0.0
}

/// Turns a scenario's logits into the biases that give them on this model.
fn cancelling_the_model(comparison: &Comparison, scenario: Fields, field: &str) -> Outcome<Fields> {
    let (tokens, wanted): (Vec<_>, Vec<_>) = scenario.biases().into_iter().unzip();
    if tokens.is_empty() || comparison.subject.holds("logit_bias") {
        return Ok(scenario);
    }
    let own = comparison.measure(&tokens)?;
    let scales = field == "repeat_penalty" || scenario.get("repeat_penalty").as_f64() != Some(1.0);
    let seen = tokens.iter().position(|token| comparison.prompt.history.contains(token));
    let offset = match seen.filter(|_| scales) {
        Some(place) => comparison.measure_offset(tokens[place], own[place])?,
        None => 0.0,
    };
    let biases = wanted.iter().zip(own).map(|(wanted, own)| wanted - own - offset);
    Ok(scenario.set("logit_bias", json!(tokens.iter().zip(biases).collect::<Vec<_>>())))
}
