//! A policy that has been checked against the model, ready to serve.

use std::sync::Arc;

use penstock_engine::TenantId;
use penstock_policy::{Policy, Tenant};
use penstock_sampling::Sampler;

use super::Caller;
use super::account::Account;
use super::keys::LiveKeys;
use crate::error::ApiError;
use crate::service::Service;

/// Why this server cannot run a policy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PolicyRefusal(pub(super) String);

pub struct HeldPolicy {
    pub id: String,
    pub(super) policy: Policy,
    own: Seat,
    /// In the policy's order, as the holders of `keys` are.
    tenants: Vec<Seat>,
    pub(super) keys: LiveKeys,
}

/// One set of settings, for its callers and for the gate that acts as them.
struct Seat {
    caller: Caller,
    gate: Arc<Account>,
}

impl HeldPolicy {
    /// Fails if anyone's defaults would fail every request, as a bad grammar does. `account` gives
    /// a tenant's.
    pub(super) fn new(
        id: String,
        policy: Policy,
        service: &Service,
        own_account: &Arc<Account>,
        account: impl Fn(&str) -> Arc<Account>,
    ) -> Result<Self, PolicyRefusal> {
        if !policy.tenants.is_empty() && policy.api_keys_dir.is_none() {
            let cause = "tenants need keys; name their folder with apiKeysDir or --api-keys-dir";
            return Err(PolicyRefusal(cause.into()));
        }
        if policy.tenants.is_empty() && policy.api_keys_dir.is_some() {
            tracing::warn!("the policy {id} has no tenants, so its folder of keys is not in use");
        }
        let policy_id: Arc<str> = id.as_str().into();
        let seat = |tenant: Option<&Tenant>| {
            let name = tenant.map(|tenant| tenant.name.as_str());
            let refuse = |cause: &dyn std::error::Error| {
                let whose = name.map_or("the sampler defaults".into(), |n| format!("tenant {n}"));
                PolicyRefusal(format!("{whose}: {cause}"))
            };
            let effective = policy.effective(tenant, &service.config.layers);
            let effective = Arc::new(effective.map_err(|cause| refuse(&cause))?);
            Sampler::new(&effective.settings, service.engine.vocabulary(), &[])
                .map_err(|cause| refuse(&cause))?;
            service
                .engine
                .adapters()
                .check(&effective.settings.lora)
                .map_err(|cause| refuse(&cause))?;
            let account = name.map_or_else(|| own_account.clone(), &account);
            let (policy_id, tenant) = (policy_id.clone(), name.map(Arc::from));
            let caller = Caller { effective, policy_id, tenant, account, key: 0 };
            Ok(Seat { caller, gate: Account::for_gate() })
        };
        let own = seat(None)?;
        let tenants = policy.tenants.iter().map(Some).map(seat).collect::<Result<_, _>>()?;
        let copy = policy.clone();
        Ok(Self { id, policy, own, tenants, keys: LiveKeys::new(move || copy.read_keys()) })
    }

    pub(super) fn has_tenants(&self) -> bool {
        !self.tenants.is_empty()
    }

    /// Every number that the engine knows its callers by, the gate's included.
    pub(super) fn tenant_ids(&self) -> impl Iterator<Item = TenantId> {
        let seats = self.tenants.iter().chain([&self.own]);
        seats.flat_map(|seat| [seat.caller.account.id, seat.gate.id])
    }

    pub(super) fn tenant_callers(&self) -> impl Iterator<Item = &Caller> {
        self.tenants.iter().map(|seat| &seat.caller)
    }

    pub(super) fn tenant_caller(&self, key: &[u8]) -> Option<Caller> {
        self.keys.ring().holder_of(key).map(|holder| self.tenants[holder].caller.clone())
    }

    pub(super) fn own_caller(&self, key: usize) -> Caller {
        Caller { key, ..self.own.caller.clone() }
    }

    /// The gate has a tenant's settings and locks, and none of its quota, cache or slots.
    pub(super) fn gate_caller(&self, tenant: Option<&str>) -> Result<Caller, ApiError> {
        let mut seats = self.tenants.iter().chain([&self.own]);
        let seat = seats.find(|seat| seat.caller.tenant.as_deref() == tenant).ok_or_else(|| {
            let (id, name) = (&self.id, tenant.unwrap_or_default());
            ApiError::Invalid(format!("The policy {id:?} has no tenant {name:?}"))
        })?;
        Ok(Caller { account: seat.gate.clone(), ..seat.caller.clone() })
    }
}
