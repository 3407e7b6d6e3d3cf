//! Work that must stay off the threads that answer sockets, and from which one caller must not take
//! the cores.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use penstock_budget::{Refusal, Tally};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout_at};

use crate::error::ApiError;
use crate::memory::PATIENCE;

/// Work on more bytes than this gives way to the steps, and to smaller work.
const SMALL_BYTES: usize = 8 << 10;
/// Work on more than this has a queue of its own, so that the caller's other requests pass it.
const LONG_BYTES: usize = 256 << 10;
/// For work whose length its size does not tell, such as compiling a grammar.
pub const UNKNOWN_BYTES: usize = usize::MAX;
/// Each of a caller's two queues gets a thread for this many cores, and at least one.
const CORES_PER_THREAD: usize = 4;
/// How many of a caller's pictures may be on their way at once.
const FETCHES: usize = 8;

/// One caller's.
pub struct WorkQueues {
    short: Arc<Semaphore>,
    long: Arc<Semaphore>,
    decodes: Arc<Semaphore>,
    fetches: Arc<Semaphore>,
    patience: Duration,
}

impl Default for WorkQueues {
    fn default() -> Self {
        static THREADS: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
            (thread::available_parallelism().map_or(1, NonZeroUsize::get) / CORES_PER_THREAD).max(1)
        });
        Self {
            short: Semaphore::new(*THREADS).into(),
            long: Semaphore::new(*THREADS).into(),
            decodes: Semaphore::new(1).into(),
            fetches: Semaphore::new(FETCHES).into(),
            patience: PATIENCE,
        }
    }
}

impl WorkQueues {
    /// Waits for the caller's turn, and runs `work`, which handles about `bytes`. Once it has begun,
    /// it goes on even if the client leaves.
    pub async fn run<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let queue = if bytes > LONG_BYTES { &self.long } else { &self.short };
        // A flood of small work is large work.
        let is_large = bytes > SMALL_BYTES || queue.available_permits() == 0;
        let turn = queue.clone().acquire_owned().await;
        let work = move || {
            let _until_done = turn;
            work()
        };
        if is_large { in_background(work).await? } else { blocking(work).await? }
    }

    /// Runs `work` on a picture, with `bytes` charged for as long as it lasts. A caller's go one at a
    /// time, and take their turn before their memory, so that those which wait hold none. Only the wait
    /// for memory has a deadline: beside busy steps, a line of pictures moves slowly.
    pub async fn decode<T: Send + 'static>(
        &self,
        mut tally: Tally,
        bytes: usize,
        work: impl FnOnce(&Tally) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<(T, Tally), ApiError> {
        let deadline = Instant::now() + self.patience;
        let turn = self.decodes.clone().acquire_owned().await;
        timeout_at(deadline, tally.wait_for_room(bytes)).await.unwrap_or(Err(Refusal::Busy))?;
        tally.charge(bytes)?;
        let work = move || {
            let _until_done = turn;
            let result = work(&tally)?;
            tally.release(bytes);
            tally.trim();
            Ok((result, tally))
        };
        in_background(work).await?
    }

    /// For work that waits for another host or a disk. It holds up none of the caller's other work.
    pub async fn fetch<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let turn = self.fetches.clone().acquire_owned().await;
        let work = move || {
            let _until_done = turn;
            work()
        };
        in_background(work).await
    }
}

/// For work that is small, or that mostly waits.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| ApiError::Internal(cause.to_string()))
}

/// The thread is new, since a thread can lower its priority and never raise it again.
async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ApiError> {
    let (sender, result) = oneshot::channel();
    let run = move || {
        // Elsewhere the call would slow the whole process. At 10, it gets a tenth of a busy core.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(10);
        drop(sender.send(work()));
    };
    let started = thread::Builder::new().name("request".into()).spawn(run);
    started
        .map_err(|cause| ApiError::Busy(format!("The server cannot start a thread: {cause}")))?;
    result.await.map_err(|_| ApiError::Internal("A request's work panicked; see the log".into()))
}

#[cfg(test)]
mod tests {
    use penstock_budget::Budget;

    use super::*;

    #[tokio::test]
    async fn a_picture_is_refused_for_want_of_memory_and_never_for_a_late_turn() {
        let queues = WorkQueues { patience: Duration::ZERO, ..WorkQueues::default() };
        let share = Budget::default().share();
        let decode = || queues.decode(Tally::new(&share), 1 << 20, |_| Ok(()));
        let turn = queues.decodes.acquire().await;
        let earlier = async {
            tokio::time::sleep(Duration::from_millis(20)).await;
            drop(turn);
        };
        assert!(tokio::join!(decode(), earlier).0.is_ok());

        let mut others = share.reservation();
        others.try_grow(others.limit()).unwrap();
        assert!(matches!(decode().await, Err(ApiError::Memory(Refusal::Busy))));
    }
}
