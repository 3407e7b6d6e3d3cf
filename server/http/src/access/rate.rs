//! Even a request that is refused takes the socket threads' time, and so the step's cores. While
//! several callers are about, each one's requests are therefore taken up at a bounded rate.

use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use penstock_engine::TenantId;

/// A small request takes some 0.2 ms, so this is a twentieth of the machine.
const REQUESTS_PER_CORE_SECOND: u32 = 250;
/// Receiving this much of a body takes about as long as a small request does.
const BYTES_PER_REQUEST: u64 = 256 << 10;
/// A caller that has been quiet may send this long's worth at once.
const BURST: Duration = Duration::from_secs(1);
/// How long a caller is about after its last request.
const PRESENCE: Duration = Duration::from_mins(1);

static INTERVAL: LazyLock<Duration> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Duration::from_secs(1) / (REQUESTS_PER_CORE_SECOND * cores as u32)
});

/// The two callers that have sent a request most recently, the latest first.
#[derive(Default)]
pub struct RecentCallers(Mutex<[Option<(TenantId, Instant)>; 2]>);

impl RecentCallers {
    /// Notes a request of `caller`'s, and says whether another caller is about.
    pub(super) fn note(&self, caller: TenantId, now: Instant) -> bool {
        let [latest, other] = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *other = latest.replace((caller, now)).filter(|it| it.0 != caller).or(*other);
        other.is_some_and(|(_, seen)| now - seen < PRESENCE)
    }
}

/// One caller's.
#[derive(Default)]
pub struct RateLimiter(tokio::sync::Mutex<Debt>);

impl RateLimiter {
    /// Requests go in their order, and one that leaves the line owes nothing.
    pub(super) async fn wait(&self, body_bytes: u64) {
        let mut debt = self.0.lock().await;
        if let Some(delay) = debt.delay(Instant::now()) {
            tokio::time::sleep(delay).await;
        }
        debt.add(body_bytes, Instant::now());
    }
}

/// The time by which all requests so far are paid for.
#[derive(Default)]
struct Debt(Option<Instant>);

impl Debt {
    fn delay(&self, now: Instant) -> Option<Duration> {
        self.0?.checked_duration_since(now + BURST)
    }

    fn add(&mut self, body_bytes: u64, now: Instant) {
        let cost = *INTERVAL * (1 + body_bytes / BYTES_PER_REQUEST) as u32;
        self.0 = Some(self.0.unwrap_or(now).max(now) + cost);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_is_alone_until_another_comes_and_again_once_that_has_left() {
        let (callers, now) = (RecentCallers::default(), Instant::now());
        let notes = [0, 0, 1, 1, 0, 0].map(|caller| callers.note(TenantId(caller), now));
        assert_eq!(notes, [false, false, true, true, true, true]);
        assert!(!callers.note(TenantId(0), now + PRESENCE));
    }

    #[test]
    fn a_burst_passes_at_once_and_what_follows_waits_by_its_size() {
        let (mut debt, now) = (Debt::default(), Instant::now());
        let mut burst = 0;
        while debt.delay(now).is_none() {
            debt.add(0, now);
            burst += 1;
        }
        assert!(burst >= REQUESTS_PER_CORE_SECOND);
        let before = debt.delay(now).unwrap();
        debt.add(9 * BYTES_PER_REQUEST, now);
        assert_eq!(debt.delay(now), Some(before + 10 * *INTERVAL));
        assert_eq!(debt.delay(now + BURST), None);
    }
}
