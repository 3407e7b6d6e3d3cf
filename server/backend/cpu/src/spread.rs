//! Keeps a pool's threads on different CPUs.
//!
//! Linux balances by the count of threads. With two CPUs, two of ours and one of low priority, it is
//! content to leave ours together, and a step then runs at half speed.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const UNSEEN: usize = usize::MAX;

/// The CPU that each thread was last seen on.
#[derive(Default)]
pub struct Spread(Vec<AtomicUsize>);

impl Spread {
    pub fn new(threads: usize) -> Self {
        Self((0..threads).map(|_| AtomicUsize::new(UNSEEN)).collect())
    }

    pub fn note(&self, thread: usize) {
        // Others read the line, so it is written only for a change.
        if let Some(cpu) = system::current_cpu().filter(|&cpu| cpu != self.0[thread].load(Relaxed))
        {
            self.0[thread].store(cpu, Relaxed);
        }
    }

    /// Moves the calling thread off a CPU that an earlier one has, if it may use one that none has.
    /// Nothing moves until thread 0 has been seen.
    pub fn step_aside(&self, thread: usize) {
        if self.0[0].load(Relaxed) == UNSEEN {
            return;
        }
        self.note(thread);
        let cpus = || self.0.iter().map(|cpu| cpu.load(Relaxed));
        if cpus().take(thread).any(|cpu| cpu == self.0[thread].load(Relaxed)) {
            system::leave(cpus());
            self.note(thread);
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub fn current_cpu() -> Option<usize> {
        None
    }

    pub fn leave(_: impl Iterator<Item = usize>) {}
}

#[cfg(target_os = "linux")]
mod system {
    use nix::sched::{sched_getaffinity, sched_getcpu, sched_setaffinity};
    use nix::unistd::Pid;

    pub const THIS_THREAD: Pid = Pid::from_raw(0);

    pub fn current_cpu() -> Option<usize> {
        sched_getcpu().ok()
    }

    /// The thread is not pinned: it gets back the CPUs that it had.
    pub fn leave(taken: impl Iterator<Item = usize>) {
        let Ok(allowed) = sched_getaffinity(THIS_THREAD) else { return };
        let mut free = allowed;
        taken.for_each(|cpu| _ = free.unset(cpu));
        if sched_setaffinity(THIS_THREAD, &free).is_ok() {
            let _ = sched_setaffinity(THIS_THREAD, &allowed);
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use nix::sched::{CpuSet, sched_getaffinity};

    use super::system::THIS_THREAD;
    use super::*;

    #[test]
    fn a_thread_leaves_a_cpu_that_is_taken_and_may_still_use_them_all() {
        let allowed = sched_getaffinity(THIS_THREAD).unwrap();
        let cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true)).count();
        let spread = Spread::new(2);
        // The system may move it too, but seldom.
        let moves = (0..100).filter(|_| {
            spread.note(0);
            spread.step_aside(1);
            spread.0[0].load(Relaxed) != spread.0[1].load(Relaxed)
        });
        assert_eq!(moves.count() > 50, cpus > 1);
        assert_eq!(sched_getaffinity(THIS_THREAD).unwrap(), allowed);
    }
}
