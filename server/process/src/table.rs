//! A port's open connections, and who pays for each.
//!
//! A connection is anonymous until a request on it is admitted, and again after the answer. The
//! anonymous ones share a fixed amount of memory, and the one that has waited longest is closed when
//! memory or descriptors run out. An admitted request claims its connection for its caller.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use penstock_budget::{Refusal, Reservation, Share};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::fair::{FairPermit, FairSemaphore};

const ANONYMOUS_BYTES: usize = 32 << 20;
/// The most connections beyond the limit. Nobody can claim them, so a newcomer is always heard.
const SPARE_CONNECTIONS: usize = 512;
const NEVER_CLOSED: &str = "nothing closes these semaphores";

pub(crate) struct Table {
    limit: usize,
    descriptors: Arc<Semaphore>,
    memory: Arc<Semaphore>,
    claims: FairSemaphore,
    anonymous: Mutex<Anonymous>,
}

/// Both maps are by the turn at which a connection became anonymous.
#[derive(Default)]
struct Anonymous {
    turns: u64,
    closers: BTreeMap<u64, Arc<Notify>>,
    /// Of those that hold any.
    bytes: BTreeMap<u64, usize>,
}

/// One connection's row in the table.
pub(crate) struct Entry {
    table: Arc<Table>,
    closer: Arc<Notify>,
    payer: Mutex<Payer>,
    _descriptor: OwnedSemaphorePermit,
}

enum Payer {
    Nobody { turn: u64, memory: Option<OwnedSemaphorePermit> },
    Caller { _permit: FairPermit, _memory: Reservation },
}

/// Among each request's extensions. Whoever admits the request calls [`Claim::take`].
#[derive(Clone)]
pub struct Claim {
    pub(crate) entry: Arc<Entry>,
    /// The connection's buffers.
    pub(crate) bytes: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum ClaimError {
    #[error("The limit of {0} connections is reached")]
    Full(usize),
    #[error(transparent)]
    Memory(#[from] Refusal),
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Table {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            descriptors: Semaphore::new(limit + SPARE_CONNECTIONS.min(limit.div_ceil(2))).into(),
            memory: Semaphore::new(ANONYMOUS_BYTES).into(),
            claims: FairSemaphore::new(limit),
            anonymous: Mutex::default(),
        })
    }

    /// If the table is full, it first waits for the connection that it closes.
    pub async fn enter(self: &Arc<Self>) -> Arc<Entry> {
        if self.descriptors.available_permits() == 0 {
            let mut anonymous = lock(&self.anonymous);
            if let Some(&oldest) = anonymous.closers.keys().next() {
                anonymous.close(oldest);
            }
        }
        let descriptor = self.descriptors.clone().acquire_owned().await.expect(NEVER_CLOSED);
        let closer = Arc::default();
        let payer = Mutex::new(lock(&self.anonymous).join(&closer));
        Arc::new(Entry { table: self.clone(), closer, payer, _descriptor: descriptor })
    }
}

impl Anonymous {
    fn join(&mut self, closer: &Arc<Notify>) -> Payer {
        self.turns += 1;
        self.closers.insert(self.turns, closer.clone());
        Payer::Nobody { turn: self.turns, memory: None }
    }

    fn leave(&mut self, turn: u64) -> Option<Arc<Notify>> {
        self.bytes.remove(&turn);
        self.closers.remove(&turn)
    }

    fn close(&mut self, turn: u64) {
        self.leave(turn).inspect(|closer| closer.notify_one());
    }

    fn make_room(&mut self, mut wanted: usize) {
        while let Some((&oldest, &bytes)) = self.bytes.first_key_value().filter(|_| wanted > 0) {
            self.close(oldest);
            wanted = wanted.saturating_sub(bytes);
        }
    }
}

impl Entry {
    /// Resolves when the connection must make way for another.
    pub async fn evicted(&self) {
        self.closer.notified().await;
    }

    /// Counts `bytes` more, for a connection that is anonymous.
    pub async fn hold(&self, bytes: usize) {
        let Table { memory, anonymous, .. } = &*self.table;
        let more = if let Ok(more) = memory.clone().try_acquire_many_owned(bytes as u32) {
            more
        } else {
            lock(anonymous).make_room(bytes);
            // Boxed, since every idle connection would otherwise carry room for it.
            Box::pin(memory.clone().acquire_many_owned(bytes as u32)).await.expect(NEVER_CLOSED)
        };
        let Payer::Nobody { turn, memory } = &mut *lock(&self.payer) else { return };
        match memory {
            Some(memory) => memory.merge(more),
            None => *memory = Some(more),
        }
        let mut anonymous = lock(anonymous);
        if anonymous.closers.contains_key(turn) {
            *anonymous.bytes.entry(*turn).or_default() += bytes;
        }
    }

    /// Makes it the newest of the anonymous connections, with no memory.
    pub fn release(&self) {
        let nobody = lock(&self.table.anonymous).join(&self.closer);
        self.pass_to(nobody);
    }

    fn pass_to(&self, payer: Payer) {
        let former = std::mem::replace(&mut *lock(&self.payer), payer);
        if let Payer::Nobody { turn, .. } = former {
            lock(&self.table.anonymous).leave(turn);
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let Payer::Nobody { turn, .. } = *lock(&self.payer) {
            lock(&self.table.anonymous).leave(turn);
        }
    }
}

impl Claim {
    /// Counts the connection as the caller's until the last byte of the answer is written. At the
    /// limit, that may cut the newest request of the caller who has the most.
    pub fn take(self, caller: impl Hash, share: &Share) -> Result<(), ClaimError> {
        let (Entry { table, closer, .. }, mut memory) = (&*self.entry, share.reservation());
        memory.try_grow(self.bytes)?;
        let permit = table.claims.try_acquire(caller, closer.clone());
        let permit = permit.ok_or(ClaimError::Full(table.limit))?;
        self.entry.pass_to(Payer::Caller { _permit: permit, _memory: memory });
        Ok(())
    }
}
