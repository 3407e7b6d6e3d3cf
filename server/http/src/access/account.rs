//! What a caller has used. An account outlives the policies that declare its tenant.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use penstock_budget::Share;
use penstock_engine::{Meter, TenantId};
use penstock_policy::{OverQuota, Quota, TenantLimits};

use super::metrics::{Refusal, TenantMetrics};
use super::rate::RateLimiter;
use super::recent_pictures::RecentPictures;
use crate::error::ApiError;
use crate::threads::WorkQueues;

/// One account's sequences, running and waiting. It is not shared, so a flood fills only its own.
const MAX_SEQUENCES: usize = 4096;

pub struct Account {
    pub id: TenantId,
    /// Absent for the service's own callers and for the gate.
    metrics: Option<TenantMetrics>,
    ledger: Mutex<Ledger>,
    pub work_queues: WorkQueues,
    pub recent_pictures: RecentPictures,
    pub rate: RateLimiter,
    pub share: Share,
    pub saving: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct Ledger {
    limits: TenantLimits,
    quota: Quota,
    sequences: usize,
}

impl Account {
    pub fn new(metrics: Option<TenantMetrics>, share: Share) -> Arc<Self> {
        Self::numbered(0, metrics, share)
    }

    /// One for the gate, whose traffic must not look like demand.
    pub fn for_gate(share: Share) -> Arc<Self> {
        Self::numbered(1, None, share)
    }

    /// The number says so, as the engine may still run a request whose policy is gone.
    pub fn is_gate(id: TenantId) -> bool {
        id.0 % 2 == 1
    }

    fn numbered(parity: u64, metrics: Option<TenantMetrics>, share: Share) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = TenantId(NEXT.fetch_add(2, Ordering::Relaxed) + parity);
        Arc::new(Self {
            id,
            metrics,
            ledger: Mutex::default(),
            work_queues: WorkQueues::default(),
            recent_pictures: RecentPictures::default(),
            rate: RateLimiter::default(),
            share,
            saving: Arc::default(),
        })
    }

    pub fn metrics(&self) -> Option<&TenantMetrics> {
        self.metrics.as_ref()
    }

    /// What has been used so far counts against the new limits.
    pub fn set_limits(&self, limits: TenantLimits) {
        let mut ledger = self.ledger();
        ledger.spend(0);
        ledger.limits = limits;
    }

    pub fn admit(self: &Arc<Self>, tokens: usize, sequences: usize) -> Result<Pass, ApiError> {
        let refuse = |reason, cause: String, retry_after| {
            self.metrics.iter().for_each(|metrics| metrics.refusals(reason).inc());
            ApiError::TooManyRequests { cause, retry_after }
        };
        let Ledger { limits, quota, sequences: queued } = &mut *self.ledger();
        if *queued + sequences > MAX_SEQUENCES {
            let cause = format!("the limit of {MAX_SEQUENCES} queued answers is reached");
            return Err(refuse(Refusal::QueueFull, cause, 1));
        }
        quota.admit(limits, tokens, Instant::now()).map_err(|over| {
            let reason = match over {
                OverQuota::Requests { .. } => Refusal::ConcurrentRequests,
                OverQuota::Tokens { .. } => Refusal::TokensPerMinute,
            };
            refuse(reason, over.to_string(), over.retry_after())
        })?;
        let sequences = sequences.max(1);
        *queued += sequences;
        let (account, unfinished) = (self.clone(), sequences.into());
        Ok(Pass { account, held: tokens.into(), unfinished, was_admitted_here: true })
    }

    /// Refuses work that cannot stop halfway, if it would pass even a full bucket by more than
    /// `longest_answer` tokens.
    pub fn check_batch(&self, tokens: usize, longest_answer: usize) -> Result<(), ApiError> {
        let limit = self.ledger().limits.tokens_per_minute;
        let Some(limit) = limit.filter(|&limit| tokens > limit as usize + longest_answer) else {
            return Ok(());
        };
        self.metrics.iter().for_each(|metrics| metrics.refusals(Refusal::TokensPerMinute).inc());
        let cause = format!(
            "the inputs have {tokens} tokens, and the limit is {limit} tokens a minute; send them \
             in parts"
        );
        Err(ApiError::TooManyRequests { cause, retry_after: 60 })
    }

    pub fn readmit(self: &Arc<Self>, sequences: usize) -> Pass {
        let (mut ledger, sequences) = (self.ledger(), sequences.max(1));
        ledger.quota.force_in();
        ledger.sequences += sequences;
        let (account, unfinished) = (self.clone(), sequences.into());
        Pass { account, held: 0.into(), unfinished, was_admitted_here: false }
    }

    pub fn requests(&self) -> u32 {
        self.ledger().quota.requests()
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Ledger {
    fn spend(&mut self, tokens: usize) {
        self.quota.spend(&self.limits, tokens, Instant::now());
    }
}

/// A request that its quota has let in. It counts until its last sequence ends or this is dropped.
pub struct Pass {
    account: Arc<Account>,
    /// Prompt tokens that admission took from the bucket, and that the engine has yet to read.
    held: AtomicUsize,
    unfinished: AtomicUsize,
    /// If not, another server has charged for its prompts, and no quota may end it.
    was_admitted_here: bool,
}

impl Pass {
    /// The engine has taken the request.
    pub fn begin(&self) {
        self.account.metrics.iter().for_each(|metrics| metrics.requests.inc());
    }

    pub fn observe_first_token(&self, wait: Duration) {
        if let Some(metrics) = &self.account.metrics {
            metrics.first_token.observe(wait.as_secs_f64());
        }
    }

    /// The counters change only under the ledger's lock.
    fn end(&self, sequences: usize) {
        let mut ledger = self.account.ledger();
        ledger.sequences -= sequences;
        if sequences > 0 && self.unfinished.fetch_sub(sequences, Ordering::Relaxed) == sequences {
            ledger.quota.finish();
            ledger.quota.refund(self.held.swap(0, Ordering::Relaxed));
        }
    }
}

impl Meter for Pass {
    fn charge(&self, prompt_tokens: usize, generated_tokens: usize) {
        let prompt_tokens = if self.was_admitted_here { prompt_tokens } else { 0 };
        let mut ledger = self.account.ledger();
        let paid = prompt_tokens.min(self.held.load(Ordering::Relaxed));
        self.held.fetch_sub(paid, Ordering::Relaxed);
        ledger.spend(prompt_tokens - paid + generated_tokens);
        if let Some(metrics) = &self.account.metrics {
            metrics.prompt_tokens.inc_by(prompt_tokens as u64);
            metrics.generated_tokens.inc_by(generated_tokens as u64);
        }
    }

    fn balance(&self) -> Option<usize> {
        let Ledger { limits, quota, .. } = &mut *self.account.ledger();
        let balance = quota.balance(limits, Instant::now()).filter(|_| self.was_admitted_here)?;
        Some((balance + self.held.load(Ordering::Relaxed) as f64).max(0.0) as usize)
    }

    fn end_answer(&self) {
        self.end(1);
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.end(self.unfinished.load(Ordering::Relaxed));
    }
}

impl std::fmt::Debug for Pass {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Pass").field("tenant", &self.account.id).finish_non_exhaustive()
    }
}
