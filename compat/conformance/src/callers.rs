//! Whom the gate calls as: the service itself, and each tenant.

use penstock_policy::{Mode, Policy, SamplingLayer, ServerLayers, Settings, Tenant, keys_in};
use serde_json::Value;

use crate::client::{API_KEY_VARIABLE, Client};
use crate::gate::Gate;
use crate::locks::NO_STAND_IN;
use crate::outcome::{CheckError, Outcome};
use crate::subject::{Locks, Subject};

#[derive(Clone, Copy)]
pub(crate) enum Caller {
    /// Anyone whose requests are taken as they are.
    Unbound,
    /// The service itself, or a tenant if the gate has only their keys.
    Any,
    Service,
    /// By its place in the policy.
    Tenant(usize),
}

/// The server as each caller sees it.
pub(crate) struct Callers {
    service: Option<Subject>,
    tenants: Vec<Outcome<Subject>>,
}

impl Callers {
    pub fn discover(gate: &Gate) -> Outcome<Self> {
        let (client, policy) = (Client::new(&gate.target)?, &gate.policy);
        let has_own_view = acts_as_service(gate);
        let client_of = |tenant: &Tenant| {
            if has_own_view {
                Some(client.naming_tenant(&tenant.name))
            } else {
                with_own_key(&client, policy, tenant)
            }
        };
        let clients: Vec<_> = policy.tenants.iter().map(client_of).collect();
        let first = if has_own_view { Some(&client) } else { clients.iter().flatten().next() };
        let first = first.ok_or_else(|| {
            CheckError::Inconclusive(format!(
                "the gate has no key: set {API_KEY_VARIABLE} to the gate key, \
                 or give the policy an apiKeysDir with the tenants' keys"
            ))
        })?;
        let base = Subject::discover(first.clone(), gate.profile)?;

        let stand_in_for = |tenant| {
            if has_own_view {
                return Some(&client);
            }
            let mut keyed = policy.tenants.iter().zip(&clients);
            keyed.find_map(|(other, client)| {
                client.as_ref().filter(|_| can_stand_in(policy, other, tenant))
            })
        };
        let tenants = policy.tenants.iter().zip(clients.clone()).map(|(tenant, client)| {
            let no_key = || CheckError::Unproved("apiKeysDir holds no key for this tenant".into());
            view_of(&base, policy, tenant, client.ok_or_else(no_key)?, stand_in_for(tenant))
        });
        let tenants = tenants.collect();
        let defaults = defaults(&base.props, &policy.layer());
        Ok(Self { service: has_own_view.then_some(Subject { defaults, ..base }), tenants })
    }

    pub fn subject(&self, caller: Caller) -> Outcome<&Subject> {
        let mut all = self.service.iter().chain(self.tenants.iter().flatten());
        let found = match caller {
            Caller::Unbound => {
                all.find(|subject| subject.locks.is_none() && subject.max_tokens.is_none())
            }
            Caller::Any => all.next(),
            Caller::Service => self.service.as_ref(),
            Caller::Tenant(index) => return self.tenants[index].as_ref().map_err(Clone::clone),
        };
        found.ok_or_else(|| CheckError::Unproved(format!("{NO_STAND_IN} or maxTokens")))
    }
}

/// Once a policy has tenants, only the gate key gets the service's own defaults.
pub(crate) fn acts_as_service(gate: &Gate) -> bool {
    gate.policy.tenants.is_empty() || gate.target.key().is_some()
}

fn with_own_key(client: &Client, policy: &Policy, tenant: &Tenant) -> Option<Client> {
    let file = policy.api_keys_dir.as_ref()?.join(&tenant.name);
    let key = keys_in(&file).into_iter().next()?;
    Some(client.with_key_from(&file, key))
}

/// No request can undo a default grammar without giving one, so a stand-in has none of its own. It
/// also needs the tenant's adapters.
fn can_stand_in(policy: &Policy, stand_in: &Tenant, tenant: &Tenant) -> bool {
    let Tenant { locked, limits, sampling, .. } = stand_in;
    let view = |tenant| policy.effective(Some(tenant), &ServerLayers::default()).ok();
    let has_adapters = view(stand_in).zip(view(tenant)).is_some_and(|(ours, theirs)| {
        // No request can state "as the server's flags say", which a list of adapters also changes.
        let follows_flags = policy.layer_of(tenant).lora.is_none();
        ours.adapters.includes(&theirs.adapters)
            && (!follows_flags
                || ours.settings.lora.is_empty() && stand_in.adapters == tenant.adapters)
    });
    has_adapters
        && locked.is_empty()
        && limits.max_tokens.is_none()
        && sampling.grammar.is_none()
        && sampling.json_schema.is_none()
}

fn view_of(
    base: &Subject,
    policy: &Policy,
    tenant: &Tenant,
    client: Client,
    stand_in: Option<&Client>,
) -> Outcome<Subject> {
    let props = client.get("/props")?.json;
    let effective = |tenant| {
        (policy.effective(tenant, &ServerLayers::default()))
            .map_err(|error| CheckError::Inconclusive(format!("--policy: {error}")))
    };
    let locks = Locks::new(&effective(Some(tenant))?, effective(None)?.settings, stand_in.cloned());
    Ok(Subject {
        client,
        defaults: defaults(&props, &policy.layer_of(tenant)),
        max_tokens: tenant.limits.cap(None),
        locks: (!tenant.locked.is_empty()).then_some(locks),
        props,
        ..base.clone()
    })
}

/// What is declared, over what `/props` says of the rest. That echo never proves anything.
fn defaults(props: &Value, declared: &SamplingLayer) -> Settings {
    let params = props["default_generation_settings"]["params"].as_object();
    let mut echo = params.cloned().unwrap_or_default();
    // Penstock also shows the settings that llama-server leaves out there.
    let all = props["effective_settings"].as_object().into_iter().flatten();
    echo.extend(all.map(|(field, entry)| (field.clone(), entry["value"].clone())));
    let echo = SamplingLayer::from_request(&echo).unwrap_or_default();
    (Settings::resolve(Mode::Server, [&echo, declared]))
        .or_else(|_| Settings::resolve(Mode::Server, [declared]))
        .unwrap_or_default()
}
