//! A policy that has been checked against the model, ready to serve.

use std::collections::HashMap;
use std::sync::Arc;

use penstock_engine::TenantId;
use penstock_policy::{Admitted, KeyOwners, Policy, Tenant};

use super::account::Account;
use super::accounts::Accounts;
use super::caller::{Caller, PolicyLabel, Role};
use super::config::PolicyRefusal;
use super::keys::LiveKeys;
use super::runnable::PolicyCheck;
use crate::error::ApiError;
use crate::service::Service;

pub struct LoadedPolicy {
    pub(super) policy: Policy,
    service: Profile,
    /// In the policy's order, as the holders of `keys` are.
    tenants: Vec<Profile>,
    pub(super) keys: LiveKeys,
}

/// One set of settings, for its callers and for the gate that acts as them.
struct Profile {
    caller: Caller,
    gate: Arc<Account>,
}

impl LoadedPolicy {
    /// A tenant that is in `known` keeps that account.
    pub(super) fn new(
        label: &PolicyLabel,
        policy: Policy,
        service: &Service,
        accounts: &Accounts,
        known: &HashMap<&str, &Arc<Account>>,
        owners: KeyOwners,
    ) -> Result<Self, PolicyRefusal> {
        if policy.tenants.is_empty() && policy.api_keys_dir.is_some() {
            let id = &label.id;
            tracing::warn!(
                "the policy {id} has a folder of keys and no tenants to admit with them"
            );
        }
        let (layers, engine) = (&service.config.layers, &service.engine);
        let check =
            PolicyCheck { layers, vocabulary: engine.vocabulary(), adapters: engine.adapters() };
        let profile = |tenant: Option<&Tenant>| {
            let name = tenant.map(|tenant| tenant.name.as_str());
            let effective = check.effective(&policy, tenant)?;
            let account = match name.map(|name| known.get(name).ok_or(name)) {
                None => accounts.anonymous.clone(),
                Some(Ok(&account)) => account.clone(),
                Some(Err(name)) => accounts.open_for_tenant(name),
            };
            let role = name.map_or(Role::Service, |name| Role::Tenant(name.into()));
            let caller = Caller {
                effective: effective.into(),
                policy: label.clone(),
                role,
                account,
                keys: None,
            };
            Ok::<_, PolicyRefusal>(Profile { caller, gate: accounts.open_for_gate() })
        };
        let service = profile(None)?;
        let tenants = policy.tenants.iter().map(Some).map(profile).collect::<Result<_, _>>()?;
        let copy = policy.clone();
        Ok(Self { policy, service, tenants, keys: LiveKeys::new(move || copy.read_keys(&owners)) })
    }

    pub(super) fn id(&self) -> &str {
        &self.service.caller.policy.id
    }

    /// Every number that the engine knows its callers by, the gate's included.
    pub(super) fn tenant_ids(&self) -> impl Iterator<Item = TenantId> {
        self.profiles().flat_map(|profile| [profile.caller.account.id, profile.gate.id])
    }

    pub(super) fn tenant_callers(&self) -> impl Iterator<Item = &Caller> {
        self.tenants.iter().map(|profile| &profile.caller)
    }

    pub(super) fn caller(&self, admitted: Admitted, accounts: &Accounts) -> Caller {
        match admitted {
            Admitted::Anonymous => self.service.caller.clone(),
            Admitted::Tenant(index) => self.tenants[index].caller.clone(),
            Admitted::Key(id) => Caller {
                role: Role::Key { id, is_only: accounts.of_keys.len() == 1 },
                account: accounts.of_keys[&id].clone(),
                ..self.service.caller.clone()
            },
        }
    }

    /// The gate has a tenant's settings and locks, and none of its quota, cache or slots.
    pub(super) fn gate_caller(&self, tenant: Option<&str>) -> Result<Caller, ApiError> {
        let found = self.profiles().enumerate().find(|(_, it)| it.caller.tenant() == tenant);
        let (holder, profile) = found.ok_or_else(|| {
            let (id, name) = (self.id(), tenant.unwrap_or_default());
            ApiError::Invalid(format!("The policy {id:?} has no tenant {name:?}"))
        })?;
        let keys = tenant.map(|_| self.keys.ring().count(holder));
        Ok(Caller { account: profile.gate.clone(), keys, ..profile.caller.clone() })
    }

    fn profiles(&self) -> impl Iterator<Item = &Profile> {
        self.tenants.iter().chain([&self.service])
    }
}
