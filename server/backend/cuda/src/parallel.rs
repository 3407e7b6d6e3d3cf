//! The work of loading, spread over the cores.

use std::num::NonZeroUsize;
use std::thread;

use penstock_backend::Error;

/// The results are in the order of `tasks`.
pub fn on_every_core<T: Sync, R: Send>(
    tasks: &[T],
    work: impl Fn(&T) -> Result<R, Error> + Sync,
) -> Result<Vec<R>, Error> {
    let threads = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(tasks.len());
    let share = |first: usize| tasks.iter().skip(first).step_by(threads).map(&work).collect();
    let shares: Result<Vec<Vec<R>>, Error> = thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|first| scope.spawn(move || share(first))).collect();
        running.into_iter().map(|share| share.join().expect("loading does not panic")).collect()
    });
    let mut shares: Vec<_> = shares?.into_iter().map(Vec::into_iter).collect();
    Ok((0..tasks.len()).filter_map(|task| shares[task % threads].next()).collect())
}
