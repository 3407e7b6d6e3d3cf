//! Persistent threads for parallel loops that last microseconds.
//!
//! A token takes hundreds of loops, so workers spin between them and sleep only when the server
//! is idle. A loop ends when its tasks are done, not when every thread has arrived, so a worker
//! that has lost its core holds nobody up unless it is inside a task.
//!
//! Each thread starts on a run of tasks of its own, so that it reads memory in one long stream, and
//! then takes from the far end of the others' runs.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::shared::SharedSlice;
use super::spread::Spread;
use penstock_backend::Error;

/// Spins between two looks at the clock.
const SPINS: u32 = 64;
/// How long a waiting thread keeps its core. Linux gives a yielded core away for a whole slice, even to
/// a thread of low priority, so the usual gaps within and between steps must pass without that.
const HOLD: Duration = Duration::from_micros(300);
/// How long a worker stays awake without work. It outlasts the sampling between two steps.
const AWAKE: Duration = Duration::from_millis(2);

/// Counts the calls to [`Pool::rest_idle_workers`].
static RESTS: AtomicUsize = AtomicUsize::new(0);

pub struct Pool {
    board: Arc<Board>,
    workers: Vec<JoinHandle<()>>,
}

/// A lone row is bound by memory and a batch by arithmetic, so each may have a count of its own.
pub struct Pools {
    pub main: Pool,
    pub for_batches: Option<Pool>,
}

impl Pools {
    pub fn for_rows(&mut self, rows: usize) -> &mut Pool {
        self.for_batches.as_mut().filter(|_| rows > 1).unwrap_or(&mut self.main)
    }

    pub fn most_threads(&self) -> usize {
        self.for_batches.as_ref().map_or(0, Pool::threads).max(self.main.threads())
    }
}

type Job<'a> = &'a (dyn Fn(usize, Range<usize>) + Sync);

/// Keeps the writes to one value from slowing the reads of its neighbours.
#[derive(Default)]
#[repr(align(128))]
struct OwnLine<T>(T);

/// Unclaimed tasks: the first in the high half, and the end in the low.
#[derive(Default)]
struct Run(OwnLine<AtomicU64>);

impl Run {
    fn bounds(packed: u64) -> Range<usize> {
        (packed >> 32) as usize..packed as u32 as usize
    }

    fn pack(tasks: Range<usize>) -> u64 {
        (tasks.start as u64) << 32 | tasks.end as u64
    }

    fn is_empty(&self) -> bool {
        Self::bounds(self.0.0.load(SeqCst)).is_empty()
    }

    /// Claims shrink as the run does, which evens out the finish.
    fn claim(&self, from_front: bool) -> Option<Range<usize>> {
        let split = |packed| {
            let Range { start, end } = Self::bounds(packed);
            let count = (end - start).div_ceil(3);
            if from_front {
                (start..start + count, start + count..end)
            } else {
                (end - count..end, start..end - count)
            }
        };
        let rest = |packed| (!Self::bounds(packed).is_empty()).then(|| Self::pack(split(packed).1));
        self.0.0.fetch_update(AcqRel, Relaxed, rest).ok().map(|packed| split(packed).0)
    }
}

#[derive(Default)]
struct Board {
    /// One for each thread.
    runs: Vec<Run>,
    /// Valid from the moment a task is claimed until that task is counted as finished.
    job: AtomicPtr<()>,
    unfinished: OwnLine<AtomicUsize>,
    spread: Spread,
    sleepers: AtomicUsize,
    panicked: AtomicBool,
    closed: AtomicBool,
}

impl Pool {
    pub fn new(threads: NonZeroUsize) -> Result<Self, Error> {
        let runs = (0..threads.get()).map(|_| Run::default()).collect();
        let board =
            Arc::new(Board { runs, spread: Spread::new(threads.get()), ..Board::default() });
        let mut pool = Self { board, workers: Vec::new() };
        for index in 1..threads.get() {
            let board = Arc::clone(&pool.board);
            let worker = thread::Builder::new()
                .name(format!("cpu-{index}"))
                .spawn(move || board.serve(index))
                .map_err(|cause| Error::Device(format!("cannot start {threads} threads: {cause}")));
            pool.workers.push(worker?);
        }
        Ok(pool)
    }

    /// Call it before each step. Until the first, the threads stay where they are, to be pinned.
    pub fn note_caller(&self) {
        self.board.spread.note(0);
    }

    /// Has the idle workers of every pool sleep now. A tower's pool and a decoder's take turns on the
    /// same cores, and neither should spin through the start of the other's turn.
    pub fn rest_idle_workers() {
        RESTS.fetch_add(1, Relaxed);
    }

    pub fn threads(&self) -> usize {
        self.board.runs.len()
    }

    /// Calls `body` once for each task in `0..tasks`.
    pub fn each(&mut self, tasks: usize, body: impl Fn(usize) + Sync) {
        self.run(tasks, &|_, tasks| tasks.for_each(&body));
    }

    /// Likewise, with the calling thread's item of `locals`.
    pub fn each_with<L: Send>(
        &mut self,
        tasks: usize,
        locals: &mut [L],
        body: impl Fn(&mut L, usize) + Sync,
    ) {
        let locals = SharedSlice::new(locals);
        self.run(tasks, &|thread, tasks| {
            // SAFETY: no two threads have the same index.
            let local = unsafe { &mut locals.part(thread, 1)[0] };
            tasks.for_each(|task| body(local, task));
        });
    }

    /// Calls `body` with the index and the contents of each run of `size` items.
    pub fn each_part<T: Send>(
        &mut self,
        items: &mut [T],
        size: usize,
        body: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let parts = items.len() / size;
        let items = SharedSlice::new(items);
        self.run(parts, &|_, parts| {
            // SAFETY: each index is given out once.
            parts.for_each(|part| body(part, unsafe { items.part(part * size, size) }));
        });
    }

    fn run(&mut self, tasks: usize, body: Job) {
        if tasks <= 1 || self.workers.is_empty() {
            return body(0, 0..tasks);
        }
        assert!(u32::try_from(tasks).is_ok());
        let board = &self.board;
        board.job.store((&raw const body).cast_mut().cast(), Relaxed);
        board.unfinished.0.store(tasks, Relaxed);
        let bound = |thread: usize| (tasks * thread).div_ceil(board.runs.len());
        for (thread, run) in board.runs.iter().enumerate().rev() {
            run.0.0.store(Run::pack(bound(thread)..bound(thread + 1)), Release);
        }
        fence(SeqCst);
        if board.sleepers.load(SeqCst) > 0 {
            self.wake_workers();
        }
        board.work(0);
        let mut wait = Wait::default();
        while board.unfinished.0.load(Acquire) > 0 {
            wait.pause();
        }
        assert!(!board.panicked.swap(false, Relaxed), "a task of the CPU back end panicked");
    }

    fn wake_workers(&self) {
        self.workers.iter().for_each(|worker| worker.thread().unpark());
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.closed.store(true, SeqCst);
        self.wake_workers();
        for worker in self.workers.drain(..) {
            let _ = worker.join();
        }
    }
}

impl Board {
    fn serve(&self, thread: usize) {
        while !self.closed.load(SeqCst) {
            let rests = RESTS.load(Relaxed);
            self.work(thread);
            let (mut wait, mut has_looked) = (Wait::default(), false);
            while self.runs[thread].is_empty() && !self.closed.load(Relaxed) {
                let waited = wait.pause();
                if waited > AWAKE || RESTS.load(Relaxed) != rests {
                    self.sleep(thread);
                    self.spread.step_aside(thread);
                    break;
                }
                // It may be keeping the next loop's caller from its core.
                if waited > HOLD && !std::mem::replace(&mut has_looked, true) {
                    self.spread.step_aside(thread);
                }
            }
        }
    }

    fn sleep(&self, thread: usize) {
        self.sleepers.fetch_add(1, SeqCst);
        if self.runs[thread].is_empty() {
            thread::park();
        }
        self.sleepers.fetch_sub(1, SeqCst);
    }

    fn work(&self, thread: usize) {
        let mut finished = 0;
        for owner in (thread..self.runs.len()).chain(0..thread) {
            while let Some(tasks) = self.runs[owner].claim(owner == thread) {
                // SAFETY: `run` published the job before the tasks, and keeps it alive until they
                // are all counted as finished, this claim included.
                let (job, count) = (unsafe { *self.job.load(Relaxed).cast::<Job>() }, tasks.len());
                if catch_unwind(AssertUnwindSafe(|| job(thread, tasks))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
                finished += count;
            }
        }
        if finished > 0 {
            self.unfinished.0.fetch_sub(finished, Release);
        }
    }
}

#[derive(Default)]
struct Wait {
    spins: u32,
    since: Option<Instant>,
    waited: Duration,
}

impl Wait {
    /// Returns about how long the wait has lasted.
    fn pause(&mut self) -> Duration {
        if self.waited > HOLD {
            thread::yield_now();
        } else {
            std::hint::spin_loop();
            self.spins += 1;
        }
        if self.spins.is_multiple_of(SPINS) {
            self.waited = self.since.get_or_insert_with(Instant::now).elapsed();
        }
        self.waited
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(threads: usize) -> Pool {
        Pool::new(NonZeroUsize::new(threads).unwrap()).unwrap()
    }

    #[test]
    fn every_task_runs_once() {
        let mut pool = pool(5);
        for tasks in 0..300 {
            let mut runs = vec![0; tasks];
            pool.each_part(&mut runs, 1, |task, runs| runs[0] += task + 1);
            assert!(runs.into_iter().eq(1..=tasks));
        }
    }

    #[test]
    fn only_a_batch_takes_the_pool_for_batches() {
        let mut pools = Pools { main: pool(1), for_batches: Some(pool(3)) };
        assert_eq!([1, 2].map(|rows| pools.for_rows(rows).threads()), [1, 3]);
    }

    #[test]
    fn a_sleeping_worker_wakes_for_the_next_loop() {
        let mut pool = pool(2);
        while pool.board.sleepers.load(SeqCst) == 0 {
            thread::sleep(AWAKE);
        }
        let both_inside = std::sync::Barrier::new(2);
        let mut tasks_run = [0, 0];
        pool.each_with(2, &mut tasks_run, |count, _| {
            both_inside.wait();
            *count += 1;
        });
        assert_eq!(tasks_run, [1, 1]);
    }

    #[test]
    #[should_panic(expected = "a task of the CPU back end panicked")]
    fn a_panic_in_a_task_reaches_the_caller() {
        pool(3).each_part(&mut [0; 50], 1, |task, _| assert_ne!(task, 40));
    }
}
