//! What the engine has done, for `/metrics` and `/health`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;

use crate::{CacheUse, RequestError, TenantId, TenantLoad};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Stats {
    pub running: usize,
    pub waiting: usize,
    /// KV blocks that running requests hold. Blocks that only cache a prefix do not count.
    pub kv_blocks_held: usize,
    pub kv_blocks: usize,
    pub cache: CacheUse,
    /// The tenants that have a request running or waiting.
    pub tenants: BTreeMap<TenantId, TenantLoad>,
    /// The longest sequence so far, in tokens.
    pub longest_sequence: usize,
    pub is_sleeping: bool,
    /// Why the engine has stopped, if it has.
    pub failure: Option<String>,

    /// Requests that have started.
    pub requests: u64,
    pub steps: u64,
    /// The sum over steps of the sequences in each.
    pub sequence_steps: u64,
    /// Steps that were submitted before the one before them was read.
    pub steps_ahead: u64,
    /// Tokens that the device should have drawn as the host did, and did not. The host's stand.
    pub draw_mismatches: u64,
    /// Times that a running request gave up its blocks, to be recomputed later.
    pub preemptions: u64,
    /// Prompt tokens that were not cached.
    pub prompt_tokens: u64,
    pub cached_tokens: u64,
    /// Summed over requests, as is `generation_time`.
    pub prompt_time: Duration,
    pub generated_tokens: u64,
    pub generation_time: Duration,
    /// Pictures that the tower has run on, in whole or in part.
    pub pictures_encoded: u64,
    /// Pictures of prompts that needed no encoding, thanks to the prefix cache or that of embeddings.
    pub pictures_cached: u64,
    /// What the tower has run for.
    pub encoding_time: Duration,
    pub drafts: u64,
    pub drafted_tokens: u64,
    pub accepted_draft_tokens: u64,
    /// The same, by their position in the draft.
    pub accepted_by_position: Vec<u64>,
}

/// The published figures. The lock is held only to copy them, never during a step.
#[derive(Debug, Clone, Default)]
pub struct SharedStats {
    published: Arc<Mutex<Published>>,
    failure: watch::Sender<Option<String>>,
}

#[derive(Debug, Default)]
struct Published {
    stats: Stats,
    /// Answers that the step thread has not yet counted.
    in_transit: BTreeMap<TenantId, usize>,
}

impl SharedStats {
    pub fn read(&self) -> Stats {
        let published = self.lock();
        let mut stats = Stats { failure: self.failure.borrow().clone(), ..published.stats.clone() };
        for (&tenant, count) in &published.in_transit {
            stats.waiting += count;
            stats.tenants.entry(tenant).or_default().waiting += count;
        }
        stats
    }

    pub fn count_submitted(&self, tenant: TenantId, answers: usize) {
        *self.lock().in_transit.entry(tenant).or_default() += answers;
    }

    /// `arrived` has the answers that `stats` counts for the first time.
    pub fn publish(&self, stats: &Stats, arrived: Vec<(TenantId, usize)>) {
        let mut published = self.lock();
        published.stats.clone_from(stats);
        for (tenant, answers) in arrived {
            published.in_transit.entry(tenant).and_modify(|count| *count -= answers);
        }
        published.in_transit.retain(|_, count| *count > 0);
    }

    /// The first cause stands.
    pub fn fail(&self, cause: String) {
        self.failure.send_modify(|failure| _ = failure.get_or_insert(cause));
    }

    /// Waits until the engine has failed.
    pub async fn failed(&self) {
        let _ = self.failure.subscribe().wait_for(Option::is_some).await;
    }

    pub fn stopped(&self) -> RequestError {
        RequestError::Stopped(self.failure.borrow().clone().unwrap_or_default())
    }

    fn lock(&self) -> MutexGuard<'_, Published> {
        self.published.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
