//! The switches that end the reasoning of answers in progress.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// The switches of running answers, by id. An id is random, so only its own client knows it.
#[derive(Default)]
pub struct Controls(Mutex<HashMap<String, Weak<AtomicBool>>>);

impl Controls {
    pub fn register(&self, id: &str, switch: &Arc<AtomicBool>) {
        let mut switches = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        switches.retain(|_, switch| switch.strong_count() > 0);
        switches.insert(id.into(), Arc::downgrade(switch));
    }

    pub fn find(&self, id: &str) -> Option<Arc<AtomicBool>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(id)?.upgrade()
    }
}
