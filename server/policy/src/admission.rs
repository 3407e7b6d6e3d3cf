//! Who may call. A server and a gateway both decide it here.

use std::path::PathBuf;

use crate::error::PolicyError;
use crate::keys::{KeyId, KeyRing};
use crate::policy::Policy;

/// Who a request comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Admitted {
    /// Anyone, on a service that needs no key.
    Anonymous,
    /// One of the service's own keys. Each is a caller of its own.
    Key(KeyId),
    /// By its place in the policy. A tenant's keys are all alike.
    Tenant(usize),
}

/// What the command line says of keys. It holds under every policy.
#[derive(Debug, Clone, Default)]
pub struct Admission {
    /// Stands in for each policy's `apiKeysDir`.
    pub keys_dir: Option<PathBuf>,
    /// The keys under no tenant, if any were asked for. An empty ring still closes the service.
    pub service_keys: Option<KeyRing>,
}

impl Admission {
    /// The policy as this process holds it, which is what the other methods take.
    pub fn complete(&self, mut policy: Policy) -> Result<Policy, PolicyError> {
        policy.api_keys_dir = self.keys_dir.clone().or(policy.api_keys_dir);
        if !policy.tenants.is_empty() && policy.api_keys_dir.is_none() {
            let cause = "tenants need keys; name their folder with apiKeysDir or --api-keys-dir";
            return Err(PolicyError::Declaration(cause.into()));
        }
        Ok(policy)
    }

    pub fn needs_key(&self, policy: &Policy) -> bool {
        self.service_keys.is_some() || policy.api_keys_dir.is_some() || !policy.tenants.is_empty()
    }

    /// Refuses a change that would open the service. A file that was cut short reads as a valid
    /// policy with no keys, so nothing in the new one can be taken as the owner's wish.
    pub fn check_change(&self, from: &Policy, to: &Policy) -> Result<(), PolicyError> {
        if self.needs_key(from) && !self.needs_key(to) {
            let cause = "it has no apiKeysDir, so it would open a service that needs keys; if that \
                         is meant, start anew with it";
            return Err(PolicyError::Declaration(cause.into()));
        }
        Ok(())
    }

    /// `tenant_keys` are from [`Policy::read_keys`], and `key` from [`crate::presented_key`].
    pub fn admit(&self, policy: &Policy, tenant_keys: &KeyRing, key: &[u8]) -> Option<Admitted> {
        let is_own = self.service_keys.as_ref().is_some_and(|keys| keys.holder_of(key).is_some());
        match tenant_keys.holder_of(key) {
            Some(tenant) => Some(Admitted::Tenant(tenant)),
            None if is_own => Some(Admitted::Key(KeyId::of(key))),
            None => (!self.needs_key(policy)).then_some(Admitted::Anonymous),
        }
    }
}
