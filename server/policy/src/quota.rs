//! A tenant's use, against its limits. It has no clock and no lock: the caller brings both.

use std::time::Instant;

use crate::TenantLimits;

const MINUTE: f64 = 60.0;

/// Tokens are a bucket that holds one minute's worth and refills evenly. An answer is never cut
/// short for it: what goes beyond is a debt, which later requests wait out.
#[derive(Debug, Clone, Default)]
pub struct Quota {
    requests: u32,
    /// The tokens that the bucket lacked at `updated`.
    spent: f64,
    updated: Option<Instant>,
}

/// Why a request must come back later. Each holds the limit that it met.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum OverQuota {
    #[error("the limit of {limit} concurrent requests is reached")]
    Requests { limit: u32 },
    #[error("the limit of {limit} tokens a minute is reached; try again in {seconds} s")]
    Tokens { limit: u32, seconds: u64 },
}

impl OverQuota {
    /// The value of `Retry-After`, in seconds.
    pub fn retry_after(self) -> u64 {
        match self {
            Self::Requests { .. } => 1,
            Self::Tokens { seconds, .. } => seconds,
        }
    }
}

impl Quota {
    /// Lets a request in and charges its prompt, or refuses it and charges nothing. Call
    /// [`Self::finish`] once for each that is let in.
    pub fn admit(
        &mut self,
        limits: &TenantLimits,
        prompt_tokens: usize,
        now: Instant,
    ) -> Result<(), OverQuota> {
        self.spend(limits, 0, now);
        if let Some(limit) = limits.tokens_per_minute {
            // A prompt that is larger than the bucket needs only a full one.
            let needed = (prompt_tokens as f64).clamp(1.0, limit.into());
            let lacking = self.spent + needed - f64::from(limit);
            if lacking > 0.0 {
                let seconds = (lacking * MINUTE / f64::from(limit)).ceil() as u64;
                return Err(OverQuota::Tokens { limit, seconds });
            }
        }
        if let Some(limit) = limits.concurrent_requests.filter(|&limit| self.requests >= limit) {
            return Err(OverQuota::Requests { limit });
        }
        self.requests += 1;
        self.spend(limits, prompt_tokens, now);
        Ok(())
    }

    /// Lets a request in whatever the limits.
    pub fn force_in(&mut self) {
        self.requests += 1;
    }

    /// Charges tokens to a request that is already in.
    pub fn spend(&mut self, limits: &TenantLimits, tokens: usize, now: Instant) {
        let then = self.updated.unwrap_or(now);
        self.updated = Some(now.max(then));
        let minutes = now.saturating_duration_since(then).as_secs_f64() / MINUTE;
        self.spent = limits.tokens_per_minute.map_or(0.0, |limit| {
            (self.spent - minutes * f64::from(limit)).max(0.0) + tokens as f64
        });
    }

    /// What the bucket has now, if there is one. A debt is negative.
    pub fn balance(&mut self, limits: &TenantLimits, now: Instant) -> Option<f64> {
        self.spend(limits, 0, now);
        limits.tokens_per_minute.map(|limit| f64::from(limit) - self.spent)
    }

    /// Gives back tokens that were charged for work that was never done.
    pub fn refund(&mut self, tokens: usize) {
        self.spent = (self.spent - tokens as f64).max(0.0);
    }

    pub fn finish(&mut self) {
        self.requests = self.requests.saturating_sub(1);
    }

    /// The requests that are in and have not finished.
    pub fn requests(&self) -> u32 {
        self.requests
    }
}
