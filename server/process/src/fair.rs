//! A count of places that callers share by max-min fairness.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

/// One caller may take every permit while no other wants one. When none is left, a caller gets the
/// newest permit of whoever has the most, as long as that evens them out.
#[derive(Clone)]
pub struct FairSemaphore(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    free: usize,
    issued: u64,
    hasher: RandomState,
    /// Each caller's permits, oldest first.
    callers: HashMap<u64, BTreeMap<u64, Arc<Notify>>>,
}

pub struct FairPermit {
    semaphore: FairSemaphore,
    caller: u64,
    number: u64,
}

impl FairSemaphore {
    pub fn new(permits: usize) -> Self {
        Self(Arc::new(Mutex::new(State { free: permits, ..State::default() })))
    }

    /// `revoked` is notified if the permit goes to another caller.
    pub fn try_acquire(&self, caller: impl Hash, revoked: Arc<Notify>) -> Option<FairPermit> {
        let mut state = self.state();
        let caller = state.hasher.hash_one(caller);
        if state.free == 0 {
            let own = state.callers.get(&caller).map_or(0, BTreeMap::len);
            let most = state.callers.values_mut().max_by_key(|permits| permits.len());
            most.filter(|permits| permits.len() > own + 1)?.pop_last()?.1.notify_one();
        } else {
            state.free -= 1;
        }
        state.issued += 1;
        let number = state.issued;
        state.callers.entry(caller).or_default().insert(number, revoked);
        Some(FairPermit { semaphore: self.clone(), caller, number })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for FairPermit {
    fn drop(&mut self) {
        let State { free, callers, .. } = &mut *self.semaphore.state();
        let Some(permits) = callers.get_mut(&self.caller) else { return };
        *free += usize::from(permits.remove(&self.number).is_some());
        if permits.is_empty() {
            callers.remove(&self.caller);
        }
    }
}
