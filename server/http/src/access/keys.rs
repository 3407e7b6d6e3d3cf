//! Keys that follow their files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use penstock_policy::KeyRing;
use tokio::sync::watch;

/// A change counts once the file has stood still for this long, so that half a write is not used.
pub const SETTLE_TIME: Duration = Duration::from_millis(100);

pub struct LiveKeys {
    read: Box<dyn Fn() -> KeyRing + Send + Sync>,
    ring: watch::Sender<Arc<KeyRing>>,
}

impl LiveKeys {
    pub fn new(read: impl Fn() -> KeyRing + Send + Sync + 'static) -> Self {
        let ring = read();
        complain(&ring, &KeyRing::default());
        Self { read: Box::new(read), ring: watch::Sender::new(Arc::new(ring)) }
    }

    /// With no file, they admit nobody.
    pub fn of_file(path: Option<PathBuf>) -> Self {
        Self::new(move || path.as_deref().map(KeyRing::read_file).unwrap_or_default())
    }

    pub fn ring(&self) -> Arc<KeyRing> {
        self.ring.borrow().clone()
    }

    pub fn refresh(&self) {
        let before = self.ring();
        if (self.read)() == *before {
            return;
        }
        // The second reading stands even if it differs, so that churn cannot delay a revocation.
        std::thread::sleep(SETTLE_TIME);
        let ring = (self.read)();
        complain(&ring, &before);
        self.ring.send_replace(Arc::new(ring));
    }
}

fn complain(ring: &KeyRing, before: &KeyRing) {
    for problem in ring.problems().iter().filter(|it| !before.problems().contains(it)) {
        tracing::warn!("keys: {problem}");
    }
}
