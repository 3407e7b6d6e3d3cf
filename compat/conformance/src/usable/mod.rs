//! The checks that callers get answers of any use, whatever the model's wit.

mod answer;
mod apis;
mod conversation;
mod cuts;
mod encoder;
mod pictures;
mod template;
mod tokens;
mod turns;

use penstock_policy::Policy;

use crate::callers::Caller;
use crate::outcome::{CheckError, Outcome};
use crate::plan::Check;
use crate::route::Route;
use crate::subject::{Subject, Task};

/// Those of the server as a whole. A fault here explains others, so they head the report.
pub(crate) fn of_server() -> Vec<Check<'static>> {
    let of_api = |name, route| Check {
        alone: true,
        ..Check::new(name, move |subject| apis::text_only(subject, route))
    };
    let of_text = [
        Check::new("template.roles", template::roles).by(Caller::Any),
        Check::new("template.tools", template::tools).by(Caller::Any),
        Check::new("template.tokens", tokens::agree).by(Caller::Any),
        Check::new("api.chat", apis::chat),
        Check { alone: true, ..Check::new("api.aliases", apis::aliases) },
        of_api("api.messages", Route::Messages),
        of_api("api.responses", Route::Responses),
        Check { alone: true, ..Check::new("pictures", pictures::reach_the_model) },
    ];
    let of_encoders = [
        Check::new("tasks", encoder::has_a_task).for_any_model().by(Caller::Any),
        Check::new("pooling", encoder::pooling).only_for(Task::Embed).by(Caller::Any),
    ];
    of_text.map(|check| check.only_for(Task::Generate)).into_iter().chain(of_encoders).collect()
}

/// Those of everyone who can call: each tenant, or else the service itself. `with_keys` names the
/// tenants that can call today.
pub(crate) fn of_callers(policy: &Policy, with_keys: &[String]) -> Vec<Check<'static>> {
    let of_one = || {
        [
            Check {
                alone: true,
                ..Check::new("answer", answer::is_usable).only_for(Task::Generate)
            },
            Check::new("embeddings", encoder::embeds).only_for(Task::Embed),
            Check::new("rerank", encoder::ranks).only_for(Task::Rank),
        ]
    };
    if policy.tenants.is_empty() {
        return of_one().map(|check| check.by(Caller::Service)).into();
    }
    let tenants = policy.tenants.iter().enumerate().flat_map(|(index, tenant)| {
        let keys = with_keys.contains(&tenant.name).then(|| Check::new("keys", has_keys));
        let checks = keys.map(Check::for_any_model).into_iter().chain(of_one());
        checks.map(move |check| check.of_tenant(index, &tenant.name))
    });
    tenants.collect()
}

fn has_keys(subject: &Subject) -> Outcome {
    match subject.props["keys"].as_u64() {
        Some(0) => Err(CheckError::failure(
            "the tenant could call before, and would be locked out",
            "a key that admits it",
            "none; check the name in apiKeysSecret, the Secret's entry for this tenant, and that no \
             other tenant has the same key",
        )),
        Some(_) => Ok("it has a key, as before".into()),
        None => Err(CheckError::Unproved("only the gate key is told of a tenant's keys".into())),
    }
}
