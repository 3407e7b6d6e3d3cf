//! Opens accounts on the server's one budget, and keeps those that no policy declares.

use std::collections::HashMap;
use std::sync::Arc;

use penstock_budget::Budget;
use penstock_engine::TenantId;
use penstock_policy::KeyId;

use super::account::Account;
use super::metrics::TenantMetrics;

pub struct Accounts {
    budget: Budget,
    /// For all callers with no key, who cannot be told apart.
    pub anonymous: Arc<Account>,
    pub of_keys: HashMap<KeyId, Arc<Account>>,
}

impl Accounts {
    pub fn new(keys: &[String], budget: Budget) -> Self {
        let open = || Account::new(None, budget.share());
        let of_keys = keys.iter().map(|key| (KeyId::of(key.as_bytes()), open())).collect();
        Self { anonymous: open(), of_keys, budget }
    }

    pub fn open_for_tenant(&self, name: &str) -> Arc<Account> {
        Account::new(Some(TenantMetrics::new(name)), self.budget.share())
    }

    pub fn open_for_gate(&self) -> Arc<Account> {
        Account::for_gate(self.budget.share())
    }

    pub fn ids(&self) -> impl Iterator<Item = TenantId> {
        self.of_keys.values().chain([&self.anonymous]).map(|account| account.id)
    }
}
