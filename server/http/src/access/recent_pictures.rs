//! The files that one caller has seen decode, so that each turn of a conversation checks only its
//! new pictures.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::{Mutex, MutexGuard, PoisonError};

use penstock_engine::CacheSalt;
use penstock_picture::Digest;

use crate::limits::MAX_PICTURES;

/// A hit can be timed, so a salt divides these as it does the caches.
type Key = (Option<CacheSalt>, Digest);

/// The newer generation, and then the older. Each holds as many as one request can have.
#[derive(Default)]
pub struct RecentPictures(Mutex<[BTreeSet<Key>; 2]>);

impl RecentPictures {
    pub fn has(&self, salt: Option<CacheSalt>, digest: Digest) -> bool {
        self.lock().iter().any(|keys| keys.contains(&(salt, digest)))
    }

    pub fn note(&self, salt: Option<CacheSalt>, digest: Digest) {
        let [newer, older] = &mut *self.lock();
        newer.insert((salt, digest));
        if newer.len() >= MAX_PICTURES {
            *older = take(newer);
        }
    }

    fn lock(&self) -> MutexGuard<'_, [BTreeSet<Key>; 2]> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
