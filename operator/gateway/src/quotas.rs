//! Tenants' quotas over all servers. Gateways never talk to each other: each reads every server's
//! meter, and so sees what the others let in.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use penstock_policy::{OverQuota, Quota};
use penstock_wire::relay::Meter;
use tokio::sync::watch;

use crate::access::Access;
use crate::caller::Tenant;
use crate::error::Refusal;
use crate::sync::lock;

type Accounts = Arc<Mutex<HashMap<String, Account>>>;

#[derive(Default)]
pub struct Quotas {
    accounts: Accounts,
    /// When the newest finished reading began.
    read: watch::Sender<Option<Instant>>,
}

#[derive(Default)]
struct Account {
    quota: Quota,
    /// This gateway's requests that were running at some moment of the reading in progress.
    overlapping: u32,
    /// The requests that came another way, as of the last reading.
    elsewhere: u32,
}

/// A request's share of its tenant's concurrency, until it is dropped.
pub struct Ticket {
    accounts: Accounts,
    tenant: Arc<Tenant>,
}

impl Quotas {
    pub async fn admit(&self, tenant: &Arc<Tenant>) -> Result<Ticket, Refusal> {
        let arrived = Instant::now();
        let mut outcome = self.try_admit(tenant);
        // What was running elsewhere may have ended, and a client in turn must not be refused.
        if matches!(outcome, Err((OverQuota::Requests { .. }, 1..))) {
            let mut read = self.read.subscribe();
            let _ = read.wait_for(|began| began.is_some_and(|began| began >= arrived)).await;
            outcome = self.try_admit(tenant);
        }
        outcome.map_err(|(over, _)| Refusal::OverQuota(tenant.name.clone(), over))?;
        Ok(Ticket { accounts: self.accounts.clone(), tenant: tenant.clone() })
    }

    /// A refusal comes with the count of requests elsewhere.
    fn try_admit(&self, tenant: &Tenant) -> Result<(), (OverQuota, u32)> {
        let mut accounts = lock(&self.accounts);
        let Account { quota, overlapping, elsewhere } =
            accounts.entry(tenant.name.clone()).or_default();
        let running = quota.requests() + *elsewhere;
        if let Some(limit) = tenant.limits.concurrent_requests.filter(|&limit| running >= limit) {
            return Err((OverQuota::Requests { limit }, *elsewhere));
        }
        quota.admit(&tenant.limits, 0, Instant::now()).map_err(|over| (over, *elsewhere))?;
        *overlapping += 1;
        Ok(())
    }

    pub fn begin_reading(&self) {
        for account in lock(&self.accounts).values_mut() {
            account.overlapping = account.quota.requests();
        }
    }

    /// Each meter holds only the tokens that are new.
    pub fn finish_reading(&self, access: &Access, meters: &[Meter], began: Instant) {
        let mut accounts = lock(&self.accounts);
        accounts.values_mut().for_each(|account| account.elsewhere = 0);
        for Tenant { name, limits } in access.limited() {
            let used = || meters.iter().filter_map(|meter| meter.tenants.get(name));
            let account = accounts.entry(name.clone()).or_default();
            let requests: u32 = used().map(|used| used.requests).sum();
            account.elsewhere = requests.saturating_sub(account.overlapping);
            let tokens: u64 = used().map(|used| used.tokens).sum();
            account.quota.spend(limits, tokens as usize, Instant::now());
        }
        drop(accounts);
        self.read.send_replace(Some(began));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(account) = lock(&self.accounts).get_mut(&self.tenant.name) {
            account.quota.finish();
        }
    }
}
