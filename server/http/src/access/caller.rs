//! Who makes a request, and all that follows from it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use penstock_budget::Share;
use penstock_engine::{Stats, Tenancy, TenantId};
use penstock_policy::{Effective, KeyId};
use serde_json::{Value, json};
use tokio::sync::OwnedMutexGuard;

use super::account::{Account, Pass};
use super::rate::RecentCallers;
use super::recent_pictures::RecentPictures;
use crate::error::ApiError;
use crate::threads::WorkQueues;

#[derive(Clone)]
pub struct Caller {
    pub effective: Arc<Effective>,
    pub(super) policy: PolicyLabel,
    pub(super) role: Role,
    pub(super) account: Arc<Account>,
    /// For the gate in a tenant's role: how many keys admit that tenant.
    pub(super) keys: Option<usize>,
}

/// The policy that a caller came under.
#[derive(Clone, Default)]
pub(super) struct PolicyLabel {
    pub id: Arc<str>,
    /// False for the empty policy of a server that was given none.
    pub is_declared: bool,
}

/// Whose settings a caller has. The gate takes the role of the service or of a tenant.
#[derive(Clone)]
pub(super) enum Role {
    Service,
    Key { id: KeyId, is_only: bool },
    Tenant(Arc<str>),
}

/// What one caller starts, only a caller with an equal identity can see or stop.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Identity(TenantId);

impl Caller {
    pub fn identity(&self) -> Identity {
        Identity(self.account.id)
    }

    pub fn tenant(&self) -> Option<&str> {
        match &self.role {
            Role::Tenant(name) => Some(name),
            Role::Service | Role::Key { .. } => None,
        }
    }

    /// Its share of the server's memory, which outlives policies.
    pub fn share(&self) -> &Share {
        &self.account.share
    }

    /// What the engine needs to know. Choices and batches run within the concurrent limit too.
    pub fn tenancy(&self) -> Tenancy {
        let mut tenancy = Tenancy::new(self.account.id);
        let limit = self.effective.limits.concurrent_requests.filter(|_| !self.is_gate());
        tenancy.max_running = limit.map(|limit| limit as usize);
        tenancy
    }

    /// Lets in a request for this many sequences, or refuses it with 429.
    pub fn admit(&self, prompt_tokens: usize, sequences: usize) -> Result<Pass, ApiError> {
        self.account.admit(prompt_tokens, sequences)
    }

    /// Counts a request that was let in elsewhere, and has paid for its prompt there.
    pub fn readmit(&self, sequences: usize) -> Pass {
        self.account.readmit(sequences)
    }

    /// As [`Self::admit`], for inputs to embed or score, which run all or not at all.
    pub fn admit_batch(
        &self,
        tokens: usize,
        inputs: usize,
        context_size: usize,
    ) -> Result<Pass, ApiError> {
        self.account.check_batch(tokens, context_size)?;
        self.admit(tokens, inputs)
    }

    /// Waits until a request with a body this long may be taken up, if only to be refused.
    pub async fn wait_for_turn(&self, recent: &RecentCallers, body_bytes: u64) {
        if !self.is_gate() && recent.note(self.account.id, Instant::now()) {
            self.account.rate.wait(body_bytes).await;
        }
    }

    pub fn work_queues(&self) -> &WorkQueues {
        &self.account.work_queues
    }

    pub fn recent_pictures(&self) -> &RecentPictures {
        &self.account.recent_pictures
    }

    /// A caller saves one slot at a time.
    pub async fn turn_to_save(&self) -> OwnedMutexGuard<()> {
        self.account.saving.clone().lock_owned().await
    }

    /// The folder that the caller saves slots in, and another that it may restore from. A server's
    /// only key keeps the top folder, so that its files outlive a change of that key.
    pub fn slot_folders(&self, root: &Path) -> (PathBuf, Option<PathBuf>) {
        let root = if self.is_gate() { root.join(".gate") } else { root.into() };
        match &self.role {
            Role::Service => (root, None),
            Role::Tenant(name) => (root.join(".tenants").join(&**name), None),
            Role::Key { id, is_only } => {
                let own = root.join(".keys").join(id.to_string());
                if *is_only { (root, Some(own)) } else { (own, Some(root)) }
            }
        }
    }

    /// Whether it is told where the server's files are, as the clients of a llama-server with no
    /// key expect.
    pub fn sees_paths(&self) -> bool {
        matches!(self.role, Role::Service) && !self.is_gate()
    }

    /// A tenant's own part of the server's figures. Other callers may see them all.
    pub fn own_stats(&self, all: &Stats) -> Option<Stats> {
        let counts = self.account.metrics()?;
        let load = all.tenants.get(&self.account.id).copied().unwrap_or_default();
        Some(Stats {
            running: load.running,
            waiting: load.waiting,
            generated_tokens: counts.generated_tokens.get(),
            ..Stats::default()
        })
    }

    /// Refuses a change to the server's adapter scales, unless nothing is declared that it could undo.
    pub fn may_set_adapters(&self) -> Result<(), ApiError> {
        if self.policy.is_declared || self.is_gate() {
            let advice = "The adapters' scales cannot be changed on a server with a policy; declare \
                          sampling.lora there, or send lora with each request";
            return Err(ApiError::Forbidden(advice.into()));
        }
        Ok(())
    }

    /// The caller's keys of `/props`.
    pub fn props(&self) -> impl Iterator<Item = (&'static str, Value)> {
        let all = [
            ("tenant", json!(self.tenant())),
            ("policy_id", json!(*self.policy.id)),
            ("limits", json!(self.effective.limits)),
            ("effective_settings", self.effective.props().into()),
        ];
        all.into_iter().chain(self.keys.map(|count| ("keys", count.into())))
    }

    fn is_gate(&self) -> bool {
        Account::is_gate(self.account.id)
    }
}
