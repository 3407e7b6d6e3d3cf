//! A fixed number of threads for work that must not hold up a step. Tenants take turns, and none can
//! have more than half of the threads.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Once, PoisonError};
use std::{io, thread};

use crate::TenantId;

type Work = Box<dyn FnOnce() + Send>;

/// Its threads end when it is dropped.
pub struct Pool(Arc<Shared>);

struct Shared {
    queues: Mutex<Queues>,
    changed: Condvar,
    threads_per_tenant: usize,
}

#[derive(Default)]
struct Queues {
    tenants: BTreeMap<TenantId, Queue>,
    clock: u64,
    is_closed: bool,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Work>,
    running: usize,
    /// When its latest work started.
    served: u64,
}

impl Pool {
    /// One tenant gets at most half of the `cores`.
    pub fn new(cores: usize) -> io::Result<Self> {
        let threads_per_tenant = (cores / 2).clamp(1, 8);
        Self::named("sampler", (2 * threads_per_tenant).max(4), threads_per_tenant)
    }

    pub fn named(name: &str, threads: usize, threads_per_tenant: usize) -> io::Result<Self> {
        let (queues, changed) = (Mutex::default(), Condvar::new());
        let pool = Self(Arc::new(Shared { queues, changed, threads_per_tenant }));
        for _ in 0..threads {
            let shared = pool.0.clone();
            thread::Builder::new().name(name.into()).spawn(move || shared.serve())?;
        }
        Ok(pool)
    }

    /// `work` must not panic.
    pub fn run(&self, tenant: TenantId, work: impl FnOnce() + Send + 'static) {
        self.0.lock().tenants.entry(tenant).or_default().waiting.push_back(Box::new(work));
        self.0.changed.notify_one();
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.0.lock().is_closed = true;
        self.0.changed.notify_all();
    }
}

impl Shared {
    fn serve(&self) {
        let (mut queues, first_work) = (self.lock(), Once::new());
        while !queues.is_closed {
            let Some((tenant, work)) = queues.start_next(self.threads_per_tenant) else {
                queues = self.changed.wait(queues).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            drop(queues);
            first_work.call_once(give_way);
            work();
            queues = self.lock();
            queues.end(tenant);
            // This thread may take another tenant's work, and so leave this one's to a sleeper.
            if queues.tenants.len() > 1 {
                self.changed.notify_one();
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, Queues> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The step's threads come first where cores are few. Only Linux has a priority for each thread.
fn give_way() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(5);
}

impl Queues {
    fn start_next(&mut self, most: usize) -> Option<(TenantId, Work)> {
        let may_start = |queue: &Queue| queue.running < most && !queue.waiting.is_empty();
        let ready = self.tenants.iter_mut().filter(|(_, queue)| may_start(queue));
        let (&tenant, queue) = ready.min_by_key(|(_, queue)| (queue.running, queue.served))?;
        self.clock += 1;
        (queue.running, queue.served) = (queue.running + 1, self.clock);
        Some((tenant, queue.waiting.pop_front()?))
    }

    fn end(&mut self, tenant: TenantId) {
        self.tenants.entry(tenant).and_modify(|queue| queue.running -= 1);
        self.tenants.retain(|_, queue| queue.running > 0 || !queue.waiting.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    fn a_tenant_whose_work_never_ends_leaves_threads_for_the_others() {
        let (pool, gate) = (Pool::new(2).unwrap(), Arc::new(Mutex::new(())));
        let (closed, (started, starts)) = (gate.lock().unwrap(), channel());
        for tenant in [0; 20].into_iter().chain([1]) {
            let (gate, started) = (gate.clone(), started.clone());
            pool.run(TenantId(tenant), move || {
                let _ = started.send(tenant);
                drop(gate.lock());
            });
        }
        assert_eq!(starts.iter().take(2).sum::<u64>(), 1);
        drop(closed);
        assert_eq!(starts.iter().take(19).sum::<u64>(), 0);
    }

    #[test]
    fn tenants_take_turns_however_much_each_has_queued() {
        let mut queues = Queues::default();
        for tenant in [0, 0, 0, 0, 1, 1, 2] {
            queues.tenants.entry(TenantId(tenant)).or_default().waiting.push_back(Box::new(|| {}));
        }
        let order = std::iter::from_fn(|| {
            let (tenant, _) = queues.start_next(1)?;
            queues.end(tenant);
            Some(tenant.0)
        });
        assert_eq!(order.collect::<Vec<_>>(), [0, 1, 2, 0, 1, 0, 0]);
    }
}
