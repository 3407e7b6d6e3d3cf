//! The memory that requests may take, and each caller's share of it. Work reserves its cost before
//! it spends it, and gives it back by dropping the [`Reservation`].

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

/// In bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// For all callers together, beyond their floors.
    pub total: usize,
    /// The most that one caller holds.
    pub share: usize,
    /// What a caller can have however much the others hold.
    pub floor: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { total: 1 << 30, share: 192 << 20, floor: 4 << 20 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// It would not fit even if the caller held nothing else.
    #[error(
        "The request needs {} MiB of memory, and one caller may have {} MiB; send it in parts",
        .bytes.div_ceil(1 << 20), .share >> 20
    )]
    TooLarge { bytes: usize, share: usize },
    #[error("Too much memory is held by requests in progress; try again when some have ended")]
    Busy,
}

#[derive(Debug, Clone)]
pub struct Budget(Arc<Pool>);

#[derive(Debug)]
struct Pool {
    limits: Limits,
    /// What callers hold beyond their floors.
    held: Mutex<usize>,
    freed: Notify,
}

/// One caller's. Clones count together.
#[derive(Debug, Clone)]
pub struct Share(Arc<Account>);

#[derive(Debug)]
struct Account {
    pool: Arc<Pool>,
    held: Mutex<usize>,
    /// Those that wait go in turn, so that small ones cannot pass a large one for ever.
    line: tokio::sync::Mutex<()>,
}

#[derive(Debug)]
#[must_use = "dropping it gives the memory back"]
pub struct Reservation {
    share: Share,
    bytes: usize,
}

fn lock(count: &Mutex<usize>) -> MutexGuard<'_, usize> {
    count.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Budget {
    pub fn new(limits: Limits) -> Self {
        Self(Arc::new(Pool { limits, held: Mutex::default(), freed: Notify::new() }))
    }

    /// For a new caller.
    pub fn share(&self) -> Share {
        let (pool, line) = (self.0.clone(), tokio::sync::Mutex::default());
        Share(Arc::new(Account { pool, held: Mutex::default(), line }))
    }
}

impl Share {
    pub fn held(&self) -> usize {
        *lock(&self.0.held)
    }

    /// One that holds nothing yet.
    pub fn reservation(&self) -> Reservation {
        Reservation { share: self.clone(), bytes: 0 }
    }

    /// Changes what the caller holds from `old` to `new` bytes, for one reservation.
    fn replace(&self, old: usize, new: usize) -> Result<(), Refusal> {
        let Account { pool, held, .. } = &*self.0;
        let Limits { total, share, floor } = pool.limits;
        if new > share {
            return Err(Refusal::TooLarge { bytes: new, share });
        }
        let (mut own, mut all) = (lock(held), lock(&pool.held));
        let own_after = *own - old + new;
        let all_after = *all - own.saturating_sub(floor) + own_after.saturating_sub(floor);
        if own_after > share || all_after > total {
            return Err(Refusal::Busy);
        }
        (*own, *all) = (own_after, all_after);
        if new < old {
            pool.freed.notify_waiters();
        }
        Ok(())
    }
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Holds `bytes` more, if they are free now.
    pub fn try_grow(&mut self, bytes: usize) -> Result<(), Refusal> {
        let after = self.bytes.saturating_add(bytes);
        self.share.replace(self.bytes, after).map(|()| self.bytes = after)
    }

    /// Waits until `bytes` more are free. Two that each hold something could wait for one another, so
    /// the wait needs a deadline.
    pub async fn grow(&mut self, bytes: usize) -> Result<(), Refusal> {
        let account = self.share.0.clone();
        let _turn = account.line.lock().await;
        loop {
            let freed = account.pool.freed.notified();
            match self.try_grow(bytes) {
                Err(Refusal::Busy) => freed.await,
                outcome => return outcome,
            }
        }
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        drop(self.split_off(self.bytes.saturating_sub(bytes)));
    }

    /// Moves up to `bytes` into a reservation of their own, for something with another lifetime.
    pub fn split_off(&mut self, bytes: usize) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Self { share: self.share.clone(), bytes }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.share.replace(self.bytes, 0).expect("less always fits");
    }
}
