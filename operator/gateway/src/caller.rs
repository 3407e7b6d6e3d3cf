//! Who makes a request, and what is counted for each.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use penstock_budget::{Budget, Share};
use penstock_policy::{KeyId, TenantLimits};
use penstock_traffic::stable_hash;
use tokio::sync::Semaphore;

use crate::demand::Load;
use crate::sync::lock;

/// The large bodies of one caller that are parsed at once.
const PARSERS: usize = 2;

pub struct Tenant {
    pub name: String,
    pub limits: TenantLimits,
}

pub enum Identity {
    Anonymous,
    Key(KeyId),
    Tenant(Arc<Tenant>),
}

pub struct Caller {
    pub identity: Identity,
    pub account: Arc<Account>,
}

/// It outlives policies.
pub struct Account {
    /// The same in every gateway. No tenant's name has a colon.
    pub name: String,
    pub id: u64,
    pub share: Share,
    pub parsers: Arc<Semaphore>,
    pub load: Load,
}

pub struct Callers {
    budget: Budget,
    accounts: Mutex<HashMap<String, Arc<Account>>>,
}

impl Callers {
    pub fn new(budget: Budget) -> Self {
        Self { budget, accounts: Mutex::default() }
    }

    pub fn get(&self, identity: Identity) -> Caller {
        let name = match &identity {
            Identity::Anonymous => String::new(),
            Identity::Key(id) => format!("key:{id}"),
            Identity::Tenant(tenant) => tenant.name.clone(),
        };
        let open = |name: &String| {
            Arc::new(Account {
                name: name.clone(),
                id: stable_hash(name.as_bytes()),
                share: self.budget.share(),
                parsers: Semaphore::new(PARSERS).into(),
                load: Load::new(),
            })
        };
        let account = lock(&self.accounts).entry(name).or_insert_with_key(open).clone();
        Caller { identity, account }
    }
}
