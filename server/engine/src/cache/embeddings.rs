//! What the tower gave for recent tiles.
//!
//! A sequence holds the ones that it is about to read, and those never go. So a request needs room
//! for one tile at a time, however many it has.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::tiles::TileId;
use crate::{CacheSalt, TenantId};

/// Scoped as a prefix is, but for the adapters, which leave the tower alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EmbeddingKey {
    pub tenant: TenantId,
    pub salt: Option<CacheSalt>,
    pub tile: TileId,
}

/// A request, and whether it may reuse the work of others.
#[derive(Debug, Clone, Copy)]
pub struct Asker {
    pub request: u64,
    pub reuses_cache: bool,
}

impl Asker {
    pub fn may_reuse(self, maker: u64) -> bool {
        self.reuses_cache || self.request == maker
    }
}

struct Entry {
    numbers: Arc<[f32]>,
    /// The request that it was last encoded for.
    maker: u64,
    used: u64,
}

impl Entry {
    fn is_held(&self) -> bool {
        Arc::strong_count(&self.numbers) > 1
    }
}

pub struct EmbeddingCache {
    /// In rows. The newest entry and those that are held stay beyond it.
    capacity: usize,
    entries: BTreeMap<EmbeddingKey, Entry>,
    clock: u64,
}

impl EmbeddingCache {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, entries: BTreeMap::new(), clock: 0 }
    }

    pub fn has(&self, key: &EmbeddingKey, asker: Asker) -> bool {
        self.entries.get(key).is_some_and(|entry| asker.may_reuse(entry.maker))
    }

    pub fn get(&mut self, key: &EmbeddingKey, asker: Asker) -> Option<Arc<[f32]>> {
        let entry = self.entries.get_mut(key).filter(|entry| asker.may_reuse(entry.maker))?;
        self.clock += 1;
        entry.used = self.clock;
        Some(entry.numbers.clone())
    }

    /// Whether sequences hold so little that another tile may be encoded.
    pub fn has_room(&self) -> bool {
        let held = self.entries.iter().filter(|(_, entry)| entry.is_held());
        held.map(|(key, _)| key.tile.rows).sum::<usize>() <= self.capacity
    }

    pub fn insert(&mut self, key: EmbeddingKey, maker: u64, numbers: Arc<[f32]>) {
        self.clock += 1;
        let entry = self.entries.entry(key).or_insert(Entry { numbers, maker, used: 0 });
        (entry.maker, entry.used) = (maker, self.clock);
        self.evict();
    }

    pub fn remove(&mut self, key: &EmbeddingKey) {
        self.entries.remove(key);
    }

    /// Takes the oldest entries of the tenant that has most.
    fn evict(&mut self) {
        let mut tenants = BTreeMap::<_, (usize, BTreeMap<u64, EmbeddingKey>)>::new();
        for (key, entry) in &self.entries {
            let (rows, idle) = tenants.entry(key.tenant).or_default();
            *rows += key.tile.rows;
            idle.extend(
                (!entry.is_held() && entry.used < self.clock).then_some((entry.used, *key)),
            );
        }
        let mut total: usize = tenants.values().map(|(rows, _)| rows).sum();
        while total > self.capacity
            && let Some((rows, idle)) =
                tenants.values_mut().filter(|(_, idle)| !idle.is_empty()).max_by_key(|it| it.0)
            && let Some((_, oldest)) = idle.pop_first()
        {
            (*rows, total) = (*rows - oldest.tile.rows, total - oldest.tile.rows);
            self.entries.remove(&oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tiles::tests::tile;

    const ANYONE: Asker = Asker { request: 0, reuses_cache: true };

    fn key(tenant: u64, picture: u8) -> EmbeddingKey {
        EmbeddingKey { tenant: TenantId(tenant), salt: None, tile: *tile(picture, 1, 10).id }
    }

    fn add(cache: &mut EmbeddingCache, tenant: u64, picture: u8) -> Vec<u8> {
        cache.insert(key(tenant, picture), 0, [0.0].into());
        cache.entries.keys().map(|key| key.tile.picture.0[31]).collect()
    }

    #[test]
    fn the_tenant_with_most_loses_the_tile_that_it_used_longest_ago() {
        let mut cache = EmbeddingCache::new(30);
        for (tenant, picture) in [(0, 1), (1, 2), (1, 3)] {
            add(&mut cache, tenant, picture);
        }
        cache.get(&key(1, 2), ANYONE);
        assert_eq!(add(&mut cache, 1, 4), [1, 2, 4]);
    }

    #[test]
    fn held_tiles_stay_and_leave_no_room_for_more() {
        let mut cache = EmbeddingCache::new(5);
        add(&mut cache, 0, 1);
        let held = cache.get(&key(0, 1), ANYONE);
        assert_eq!((add(&mut cache, 0, 2), cache.has_room()), (vec![1, 2], false));
        drop(held);
        assert_eq!((add(&mut cache, 0, 3), cache.has_room()), (vec![3], true));
    }
}
