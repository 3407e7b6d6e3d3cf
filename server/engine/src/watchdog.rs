//! Finds out an engine whose step never ends.
//!
//! The time allowed follows the step's work and what work has taken so far, so neither a long prompt
//! nor a slow machine is mistaken for a fault.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, thread};

use crate::stats::SharedStats;

/// A step may take this many times what is expected of it, beyond the configured time.
const MARGIN: f64 = 50.0;
const LONGEST_TICK: Duration = Duration::from_secs(1);

/// Its thread ends soon after it is dropped.
pub struct Watchdog {
    watch: Arc<Mutex<Watch>>,
    patience: Duration,
}

#[derive(Default)]
struct Watch {
    /// Absent while the engine waits for work.
    allowed: Option<Duration>,
    /// Counted in ticks, so time for which the whole process was stopped does not count.
    elapsed: Duration,
}

impl Watchdog {
    /// It fails `stats` once the engine is stuck.
    pub fn start(patience: Duration, stats: SharedStats) -> io::Result<Self> {
        let watch = Arc::<Mutex<Watch>>::default();
        let (watched, tick) = (Arc::downgrade(&watch), LONGEST_TICK.min(patience / 4));
        thread::Builder::new().name("watchdog".into()).spawn(move || {
            loop {
                thread::sleep(tick);
                let Some(watch) = watched.upgrade() else { return };
                let mut watch = lock(&watch);
                watch.elapsed += tick;
                if watch.allowed.is_some_and(|allowed| watch.elapsed > allowed) {
                    let seconds = watch.elapsed.as_secs();
                    return stats.fail(format!("a step has made no progress for {seconds} s"));
                }
            }
        })?;
        Ok(Self { watch, patience })
    }

    /// The engine begins something that should take about `seconds`.
    pub fn expect(&self, seconds: f64) {
        let margin = Duration::try_from_secs_f64(MARGIN * seconds).unwrap_or(Duration::MAX);
        let allowed = Some(self.patience.saturating_add(margin));
        *lock(&self.watch) = Watch { allowed, elapsed: Duration::ZERO };
    }

    /// The engine waits for work.
    pub fn rest(&self) {
        *lock(&self.watch) = Watch::default();
    }
}

fn lock(watch: &Mutex<Watch>) -> MutexGuard<'_, Watch> {
    watch.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_rest_nor_a_long_step_is_a_fault_and_a_late_one_is() {
        let (stats, patience) = (SharedStats::default(), Duration::from_millis(20));
        let watchdog = Watchdog::start(patience, stats.clone()).unwrap();
        thread::sleep(5 * patience);
        watchdog.expect(3600.0);
        thread::sleep(5 * patience);
        assert_eq!(stats.read().failure, None);

        watchdog.expect(0.0);
        pollster::block_on(stats.failed());
    }
}
