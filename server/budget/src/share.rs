//! The budget, its shares, and what is reserved from them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use crate::heap;

/// The heap is trimmed each time that this much has been given back.
const TRIM_BYTES: usize = 32 << 20;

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
        Self { total: 1 << 30, share: 192 << 20, floor: 16 << 20 }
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
    /// Floors included.
    reserved: AtomicUsize,
    freed: Notify,
    /// What has been given back since the heap was last trimmed.
    untrimmed: AtomicUsize,
    trim_is_due: Notify,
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

impl Default for Budget {
    fn default() -> Self {
        Self::new(Limits::default())
    }
}

impl Budget {
    pub fn new(limits: Limits) -> Self {
        Self(Arc::new(Pool {
            limits,
            held: Mutex::default(),
            reserved: AtomicUsize::new(0),
            freed: Notify::new(),
            untrimmed: AtomicUsize::new(0),
            trim_is_due: Notify::new(),
        }))
    }

    /// For work that no caller asked for, such as a command's own.
    pub fn unlimited() -> Self {
        let plenty = usize::MAX / 4;
        Self::new(Limits { total: plenty, share: plenty, floor: 0 })
    }

    /// Keeps the process's resident memory close to what is reserved. It never ends, so spawn it.
    pub async fn return_freed_memory(self) {
        heap::keep_arenas_small();
        loop {
            self.0.trim_is_due.notified().await;
            if self.0.untrimmed.load(Ordering::Relaxed) >= TRIM_BYTES {
                self.0.untrimmed.store(0, Ordering::Relaxed);
                let _ = tokio::task::spawn_blocking(heap::trim).await;
            }
        }
    }

    /// What all callers hold. It takes no lock.
    pub fn reserved(&self) -> usize {
        self.0.reserved.load(Ordering::Relaxed)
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
    fn replace(&self, old: usize, new: usize, spare: usize) -> Result<(), Refusal> {
        let Account { pool, held, .. } = &*self.0;
        let Limits { total, share, floor } = pool.limits;
        if new > share && new > old {
            return Err(Refusal::TooLarge { bytes: new, share });
        }
        let (mut own, mut all) = (lock(held), lock(&pool.held));
        let own_after = *own - old + new;
        let all_after = *all - own.saturating_sub(floor) + own_after.saturating_sub(floor);
        if own_after > share.saturating_sub(spare) || all_after > total {
            return Err(Refusal::Busy);
        }
        (*own, *all) = (own_after, all_after);
        pool.reserved.fetch_add(new.wrapping_sub(old), Ordering::Relaxed);
        if new < old {
            pool.freed.notify_waiters();
            if pool.untrimmed.fetch_add(old - new, Ordering::Relaxed) + old - new >= TRIM_BYTES {
                pool.trim_is_due.notify_one();
            }
        }
        Ok(())
    }
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The most that its caller may hold.
    pub fn limit(&self) -> usize {
        self.share.0.pool.limits.share
    }

    /// Holds `bytes` more, if they are free now.
    pub fn try_grow(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.try_grow_leaving(bytes, 0)
    }

    /// Holds at least `bytes`, if what it lacks is free now.
    pub fn try_grow_to(&mut self, bytes: usize) -> Result<(), Refusal> {
        if bytes > self.bytes { self.try_grow(bytes - self.bytes) } else { Ok(()) }
    }

    /// For new work: it must leave `spare` bytes of the share, so that work in progress can finish.
    pub fn try_grow_leaving(&mut self, bytes: usize, spare: usize) -> Result<(), Refusal> {
        let after = self.bytes.saturating_add(bytes);
        self.share.replace(self.bytes, after, spare).map(|()| self.bytes = after)
    }

    /// Waits until `bytes` more are free. Two that each hold something could wait for one another, so
    /// the wait needs a deadline.
    pub async fn grow(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.grow_leaving(bytes, 0).await
    }

    pub async fn grow_leaving(&mut self, bytes: usize, spare: usize) -> Result<(), Refusal> {
        let account = self.share.0.clone();
        let _turn = account.line.lock().await;
        loop {
            let freed = account.pool.freed.notified();
            match self.try_grow_leaving(bytes, spare) {
                Err(Refusal::Busy) => freed.await,
                outcome => return outcome,
            }
        }
    }

    /// Takes over another of the same caller's.
    pub fn join(&mut self, mut other: Self) {
        assert!(Arc::ptr_eq(&self.share.0, &other.share.0), "they are of two callers");
        self.bytes += std::mem::take(&mut other.bytes);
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
        self.share.replace(self.bytes, 0, 0).expect("less always fits");
    }
}
