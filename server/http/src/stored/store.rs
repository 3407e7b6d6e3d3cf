//! The responses that are kept, and the bounds on that.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::time::{Duration, Instant};

use penstock_budget::{Reservation, Share};
use penstock_engine::TenantId;
use serde_json::value::RawValue;
use tokio::time::sleep;

/// A caller's responses take at most one in this many parts of its share, so its requests keep the rest.
const SHARE_PARTS: usize = 6;
/// All callers' together take this many times as much, divided equally among those that have any.
const CALLERS_IN_FULL: usize = 4;
/// For an entry's or an item's places in the tables, which may have doubled for it.
const PLACE_BYTES: usize = 384;
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// What one caller stored, no other can see.
pub struct Store {
    shelves: Arc<Shelves>,
    lifetime: Duration,
    sweeper: Once,
}

type Shelves = Mutex<HashMap<TenantId, Shelf>>;

/// A response, with all of its conversation.
pub struct Stored {
    pub response: Box<RawValue>,
    /// The input and then the output.
    pub items: Vec<Item>,
    pub first_output: usize,
}

/// The JSON of one item. The turns of a conversation share those that they have in common.
#[derive(Clone)]
pub struct Item {
    json: Arc<RawValue>,
    /// Computed once, so that the store is never locked for as long as hashing a conversation takes.
    hash: u64,
}

/// One caller's.
struct Shelf {
    by_id: HashMap<Arc<str>, Arc<Stored>>,
    /// Oldest first, each with the time that it expires.
    order: VecDeque<(Instant, Arc<str>)>,
    /// How often each item is used.
    items: HashMap<Item, usize>,
    bytes: usize,
    memory: Reservation,
}

impl Store {
    /// With a `lifetime` of zero, nothing is kept.
    pub fn new(lifetime: Duration) -> Self {
        Self { shelves: Arc::default(), lifetime, sweeper: Once::new() }
    }

    /// Whether it keeps anything. Call it within the runtime, before [`Self::keep`].
    pub fn open(&self) -> bool {
        if self.lifetime.is_zero() {
            return false;
        }
        let (shelves, interval) =
            (Arc::downgrade(&self.shelves), self.lifetime.min(SWEEP_INTERVAL));
        self.sweeper.call_once(|| drop(tokio::spawn(sweep(shelves, interval))));
        true
    }

    /// The caller's oldest responses make room. Says whether there was enough.
    pub fn keep(&self, caller: TenantId, share: &Share, id: &str, mut stored: Stored) -> bool {
        let mut shelves = lock(&self.shelves);
        let callers = shelves.len() + usize::from(!shelves.contains_key(&caller));
        let most = share.reservation().limit() / SHARE_PARTS * CALLERS_IN_FULL
            / callers.max(CALLERS_IN_FULL);
        if stored.own_bytes() + stored.items.iter().map(Item::bytes).sum::<usize>() > most {
            return false;
        }
        let own = shelves.entry(caller).or_insert_with(|| Shelf::new(share));
        own.remove(id);
        for item in &mut stored.items {
            own.share(item);
        }
        own.bytes += stored.own_bytes();
        own.order.push_back((Instant::now() + self.lifetime, id.into()));
        own.by_id.insert(id.into(), stored.into());
        own.remove_oldest_while(|shelf| {
            shelf.bytes > most || shelf.memory.try_grow_to(shelf.bytes).is_err()
        });
        let is_kept = own.by_id.contains_key(id);
        shelves.retain(|_, shelf| shelf.remove_oldest_while(|shelf| shelf.bytes > most));
        is_kept
    }

    pub fn get(&self, caller: TenantId, id: &str) -> Option<Arc<Stored>> {
        let mut shelves = lock(&self.shelves);
        let own = shelves.get_mut(&caller)?;
        own.remove_expired();
        own.by_id.get(id).cloned()
    }

    /// Says whether it was there.
    pub fn remove(&self, caller: TenantId, id: &str) -> bool {
        let mut shelves = lock(&self.shelves);
        shelves.get_mut(&caller).is_some_and(|shelf| shelf.remove_expired() && shelf.remove(id))
    }
}

fn lock(shelves: &Shelves) -> MutexGuard<'_, HashMap<TenantId, Shelf>> {
    shelves.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Frees what has expired, even if its caller never comes again.
async fn sweep(shelves: Weak<Shelves>, interval: Duration) {
    while shelves
        .upgrade()
        .map(|all| lock(&all).retain(|_, shelf| shelf.remove_expired()))
        .is_some()
    {
        sleep(interval).await;
    }
}

impl Shelf {
    fn new(share: &Share) -> Self {
        let (by_id, order, items) = <_>::default();
        Self { by_id, order, items, bytes: 0, memory: share.reservation() }
    }

    /// Counts a use of `item`, which becomes the shelf's own copy.
    fn share(&mut self, item: &mut Item) {
        let entry = self.items.entry(item.clone());
        *item = entry.key().clone();
        let uses = entry.or_default();
        self.bytes += if *uses == 0 { item.bytes() } else { 0 };
        *uses += 1;
    }

    fn remove(&mut self, id: &str) -> bool {
        let Some(stored) = self.by_id.remove(id) else { return false };
        let place = self.order.iter().position(|(_, other)| **other == *id);
        self.order.remove(place.expect("each response has its place"));
        self.bytes -= stored.own_bytes();
        for item in &stored.items {
            let uses = self.items.get_mut(item).expect("each item is counted");
            *uses -= 1;
            if *uses == 0 {
                self.items.remove(item);
                self.bytes -= item.bytes();
            }
        }
        if self.items.capacity() > 4 * self.items.len() {
            self.items.shrink_to_fit();
            self.by_id.shrink_to_fit();
            self.order.shrink_to_fit();
        }
        self.memory.shrink_to(self.bytes);
        true
    }

    /// Says whether any is left.
    fn remove_expired(&mut self) -> bool {
        let now = Instant::now();
        self.remove_oldest_while(|shelf| shelf.order[0].0 <= now)
    }

    fn remove_oldest_while(&mut self, must_go: impl Fn(&mut Self) -> bool) -> bool {
        while !self.order.is_empty() && must_go(self) {
            self.remove(&self.order[0].1.clone());
        }
        !self.order.is_empty()
    }
}

impl Stored {
    fn own_bytes(&self) -> usize {
        PLACE_BYTES + self.response.get().len() + self.items.capacity() * size_of::<Item>()
    }
}

impl Item {
    pub fn new(json: Box<RawValue>) -> Self {
        static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self { hash: KEYS.hash_one(json.get()), json: json.into() }
    }

    pub fn json(&self) -> &RawValue {
        &self.json
    }

    fn bytes(&self) -> usize {
        PLACE_BYTES + self.json.get().len()
    }
}

impl PartialEq for Item {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.json, &other.json) || self.json.get() == other.json.get()
    }
}

impl Eq for Item {}

impl Hash for Item {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

#[cfg(test)]
mod tests;
