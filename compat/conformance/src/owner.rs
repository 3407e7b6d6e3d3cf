//! The checks that a service's owner wrote.

use penstock_policy::{OwnerCheck, Policy, Stage};
use serde_json::json;

use crate::callers::Caller;
use crate::fields::Fields;
use crate::outcome::{CheckError, Outcome, excerpt};
use crate::owner_input::{input, last_text};
use crate::plan::Check;
use crate::subject::Subject;

const DEFAULT_MAX_TOKENS: u32 = 32;

pub(crate) fn check<'a>(index: usize, check: &'a OwnerCheck, policy: &Policy) -> Check<'a> {
    let name = format!("checks[{index}]");
    let place = |name: &'a String| {
        policy.tenants.iter().position(|tenant| tenant.name == *name).ok_or(name)
    };
    let caller = match check.tenant.as_ref().map(place) {
        None => Caller::Any,
        Some(Ok(place)) => Caller::Tenant(place),
        Some(Err(unknown)) => {
            let came = format!("{unknown:?}");
            let error = CheckError::failure("it cannot apply", "a tenant of the policy", came);
            return Check::new(name, move |_| Err(error.clone())).by(Caller::Any);
        }
    };
    Check { alone: true, ..Check::new(name, |subject| run(subject, check)).by(caller) }
}

/// Greedy, under the caller's own penalties, biases, grammar, reverse prompts and locks.
fn run(subject: &Subject, check: &OwnerCheck) -> Outcome {
    let penalties = subject
        .defaults
        .samplers
        .iter()
        .filter(|stage| matches!(stage, Stage::Penalties | Stage::Dry));
    let chain: Vec<_> = penalties.chain([&Stage::Temperature]).map(|stage| stage.name()).collect();
    let fields = Fields::default().with(json!({
        "n_predict": check.max_tokens.unwrap_or(DEFAULT_MAX_TOKENS),
        "samplers": chain, "temperature": 0, "dynatemp_range": 0, "seed": 0,
    }));
    let ((route, input), asked) = (input(check), excerpt(format!("{:?}", last_text(check)), 80));
    let answer = route.send(&subject.client, &input, fields)?.described(format!("with {asked}"));
    if answer.text.contains(&check.contains) {
        return Ok(format!("{asked} gives {:?}", check.contains));
    }
    let is_thinking = answer.text.is_empty() && !answer.reasoning().is_empty();
    let advice =
        if is_thinking { ", as the model was still reasoning; raise maxTokens" } else { "" };
    let expected = format!("text that contains {:?}", check.contains);
    Err(answer.exchange.fail(expected, format!("{:?}{advice}", answer.text)))
}
