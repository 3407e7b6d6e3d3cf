//! Work on a body, which stays off the threads that answer sockets if the body is large.

use tokio::task::spawn_blocking;

use crate::caller::Account;
use crate::error::Refusal;

/// A body up to this size takes less time to read than to hand to another thread.
const INLINE_BYTES: usize = 8 << 10;

/// `work` reads `length` bytes, and takes `cost` bytes that it does not reserve itself.
pub async fn run<T: Send + 'static>(
    account: &Account,
    length: usize,
    cost: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Refusal> {
    if length <= INLINE_BYTES {
        return Ok(work());
    }
    let turn = account.parsers.clone().acquire_owned().await;
    let mut memory = account.share.reservation();
    memory.try_grow(cost)?;
    // Both move to the thread, which goes on even if the client leaves.
    let parsing = spawn_blocking(move || (work(), drop((turn, memory))).0);
    parsing.await.map_err(|cause| Refusal::Busy(cause.to_string()))
}
