//! The switches that end the reasoning of answers in progress.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use penstock_engine::TenantId;

/// The switches of running answers, by caller and id.
#[derive(Default)]
pub struct Controls(Mutex<HashMap<(TenantId, String), Weak<AtomicBool>>>);

impl Controls {
    pub fn register(&self, caller: TenantId, id: &str, switch: &Arc<AtomicBool>) {
        let mut switches = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        switches.retain(|_, switch| switch.strong_count() > 0);
        switches.insert((caller, id.into()), Arc::downgrade(switch));
    }

    pub fn find(&self, caller: TenantId, id: &str) -> Option<Arc<AtomicBool>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(&(caller, id.into()))?.upgrade()
    }
}
