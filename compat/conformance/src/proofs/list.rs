//! The checks that a policy calls for.

use penstock_policy::{Lock, Parameter, Policy, SamplingLayer, ServerLayers, Tenant};

use super::{compared, inert, limit, lock, on_every_route, stops};
use crate::callers::Caller;
use crate::gate::Gate;
use crate::outcome::{CheckError, Outcome};
use crate::plan::Check;
use crate::profile::Profile;
use crate::route::Route;
use crate::subject::Subject;

pub(crate) fn of_service(policy: &Policy) -> Vec<Check<'static>> {
    let checks = of_layer(policy.layer()).into_iter();
    checks.map(|check| check.by(Caller::Service)).collect()
}

/// What a tenant inherits is proved again, since it reaches the tenant by another path.
pub(crate) fn of_tenant(gate: &Gate, index: usize) -> Vec<Check<'_>> {
    let (policy, tenant) = (&gate.policy, &gate.policy.tenants[index]);
    let mut checks = of_layer(policy.layer_of(tenant));
    checks.extend(replaced_stops(policy, tenant));
    checks.extend(tenant.locked.iter().map(|locked| of_lock(policy, tenant, locked)));
    checks.extend(tenant.limits.cap(None).map(|most| of_limit(gate, most)));
    let of_tenant = |check: Check<'static>| Check {
        alone: check.alone || !tenant.locked.is_empty(),
        ..check.of_tenant(index, &tenant.name)
    };
    checks.into_iter().map(of_tenant).collect()
}

/// One check for each thing that is declared, and one for all of them together.
fn of_layer(declared: SamplingLayer) -> Vec<Check<'static>> {
    let mut checks = Vec::new();
    let parameters = declared.request_values().into_iter().map(|(parameter, _)| parameter);
    for parameter in parameters.filter(|parameter| parameter.field != "stop") {
        let name = parameter.path().unwrap_or_else(|| parameter.field.into());
        let check = Check::new(name, move |subject| {
            let outcome =
                on_every_route(subject, |route| super::setting(subject, route, parameter));
            match (outcome, inert::reason(parameter.field, &subject.defaults)) {
                (Ok(_), Some(why)) => Err(CheckError::Inert(format!("applied, but {why}"))),
                // Only a request that changed the locked settings could show it.
                (Err(CheckError::Unproved(_)), Some(why)) if subject.locks.is_some() => {
                    Err(CheckError::Inert(why))
                }
                (outcome, _) => outcome,
            }
        });
        checks.push(Check { alone: super::sees_model(parameter), ..check });
    }
    for (index, stop) in declared.stop.clone().into_iter().flatten().enumerate() {
        let prove = move |subject: &Subject, route| stops::reverse_prompt(subject, route, &stop);
        checks.push(on_routes(format!("reversePrompts[{index}]"), prove));
    }
    if !checks.is_empty() {
        let prove =
            move |subject: &Subject, route| compared::whole_policy(subject, route, &declared);
        checks.push(Check { alone: true, ..on_routes("policy", prove) });
    }
    checks
}

fn replaced_stops(policy: &Policy, tenant: &Tenant) -> Option<Check<'static>> {
    let own = tenant.reverse_prompts.as_ref()?;
    let mut dropped = policy.reverse_prompts.clone();
    dropped.retain(|stop| !own.contains(stop));
    (!dropped.is_empty()).then(|| {
        on_routes("reversePrompts", move |subject, route| stops::replaced(subject, route, &dropped))
    })
}

fn of_lock(policy: &Policy, tenant: &Tenant, locked: &'static Parameter) -> Check<'static> {
    let mut with_one_lock = tenant.clone();
    with_one_lock.locked = vec![locked];
    let effective = policy.effective(Some(&with_one_lock), &ServerLayers::default());
    let entries = effective.iter().flat_map(penstock_policy::Effective::entries);
    let held = entries.filter(|entry| matches!(entry.lock, Lock::HeldBy(_)));
    let held: Vec<_> = held.map(|entry| entry.parameter).collect();
    Check::new(format!("locked.{}", locked.name.unwrap_or(locked.field)), move |subject| {
        let outcome = on_every_route(subject, |route| lock::prove(subject, route, locked, &held));
        match (outcome, inert::reason(locked.field, &subject.defaults)) {
            (Err(CheckError::Unproved(_)), Some(why)) => Err(CheckError::Inert(why)),
            (outcome, _) => outcome,
        }
    })
}

fn of_limit(gate: &Gate, most: usize) -> Check<'static> {
    let has_time = gate.profile == Profile::Full || gate.require_proof;
    on_routes("limits.maxTokens", move |subject, route| {
        if most > limit::LONGEST_IN_SHORT && most < subject.context && !has_time {
            let advice = format!(
                "it takes answers of {most} tokens; use the full profile, or require proof"
            );
            return Err(CheckError::Unproved(advice));
        }
        limit::max_tokens(subject, route, most)
    })
}

fn on_routes(
    name: impl Into<String>,
    prove: impl Fn(&Subject, Route) -> Outcome + Sync + 'static,
) -> Check<'static> {
    Check::new(name, move |subject| on_every_route(subject, |route| prove(subject, route)))
}
