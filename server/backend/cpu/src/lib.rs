//! The CPU back end. Every instruction set and thread count gives the same bits.
//!
//! Each vector lane computes one output, so an output is summed in the plain order of its inputs
//! whatever the vector width or tile shape. Sums across lanes use a fixed tree.

#![allow(unsafe_code)]
// Kernels must inline into the function that enables their instruction set, and closures would not.
#![allow(clippy::inline_always, clippy::needless_range_loop)]

mod adapters;
mod attention;
mod buffers;
mod embedding;
mod encoder;
mod experts;
mod inputs;
mod kernels;
mod kv;
mod limits;
mod memory;
mod panels;
mod pool;
mod products;
mod program;
mod recurrence;
mod reordered;
mod rope;
mod routing;
mod rowwise;
mod runner;
mod shared;
mod simd;
mod spread;
mod tower;
mod weights;

use std::collections::VecDeque;
use std::num::NonZeroUsize;

pub use limits::Limits;
pub use simd::Isa;

use kernels::KERNEL_VERSION;
use penstock_backend::{
    Backend, BackendInfo, Batch, Demand, Device, Error, Graph, Input, KvCapacity, KvPool, Outputs,
    StepLimits, Tower, TowerBackend, TowerLimits, Want,
};
use pool::{Pool, Pools};
use recurrence::States;
use runner::Runner;
use simd::Cpu;
use tower::CpuTower;

#[derive(Debug, Clone, Copy, Default)]
pub struct CpuOptions {
    /// When absent, as many as the process's CPU quota and affinity allow.
    pub threads: Option<NonZeroUsize>,
    /// For steps of more than one row, and for towers. When absent, the same threads.
    pub batch_threads: Option<NonZeroUsize>,
    /// When absent, the widest that this CPU has.
    pub isa: Option<Isa>,
}

impl CpuOptions {
    fn start(self) -> Result<(Cpu, Pool), Error> {
        let cpu = Cpu::new(self.isa.unwrap_or_else(Isa::best))?;
        Ok((cpu, Pool::new(self.thread_count())?))
    }

    fn thread_count(self) -> NonZeroUsize {
        let threads = self.threads.or_else(|| std::thread::available_parallelism().ok());
        threads.unwrap_or(NonZeroUsize::MIN)
    }

    /// All of a tower's work is on many rows.
    fn for_towers(self) -> Self {
        Self { threads: self.batch_threads.or(self.threads), ..self }
    }
}

impl Device for CpuOptions {
    fn load(
        &self,
        graph: &Graph,
        kv: KvCapacity,
        _: StepLimits,
    ) -> Result<Box<dyn Backend>, Error> {
        Ok(Box::new(CpuBackend::load(graph, kv, *self)?))
    }

    fn demands(
        &self,
        graph: &Graph,
        kv: KvCapacity,
        limits: StepLimits,
    ) -> Result<Vec<Demand>, Error> {
        let (weights, cache) =
            (CpuBackend::weight_bytes(graph), CpuBackend::cache_bytes(graph, kv));
        Ok(vec![Demand {
            memory: None,
            weights,
            cache,
            work: runner::activation_bytes(graph, limits),
        }])
    }

    fn load_tower(
        &self,
        tower: &Tower,
        limits: TowerLimits,
    ) -> Result<Box<dyn TowerBackend>, Error> {
        let (cpu, pool) = self.for_towers().start()?;
        Ok(Box::new(CpuTower::load(tower, limits, cpu, pool)?))
    }

    fn tower_demands(&self, tower: &Tower, limits: TowerLimits) -> Result<Vec<Demand>, Error> {
        Ok(vec![tower::demand(tower, limits, self.for_towers().thread_count().get())])
    }
}

pub struct CpuBackend {
    info: BackendInfo,
    runner: Runner,
    queue: VecDeque<Batch>,
    /// What the newest submitted step wants.
    last_wants: Vec<Want>,
    /// The best token in each output of the newest finished step.
    best: Vec<u32>,
    tokens: Vec<u32>,
}

impl CpuBackend {
    /// The memory that the graph's weights take once they are loaded.
    pub fn weight_bytes(graph: &Graph) -> usize {
        let mut weights = weights::WeightsBuilder::default();
        program::Program::new(graph, &mut weights);
        weights.bytes()
    }

    /// The memory that a KV cache and its recurrent states take when they are full.
    pub fn cache_bytes(graph: &Graph, kv: KvCapacity) -> usize {
        kv::cache_bytes(graph, kv).saturating_add(States::bytes(graph, kv))
    }

    /// Repacks the graph's weights for the kernels, and reserves the KV cache.
    pub fn load(graph: &Graph, kv: KvCapacity, options: CpuOptions) -> Result<Self, Error> {
        let (cpu, pool) = options.start()?;
        let isa = options.isa.unwrap_or_else(Isa::best);
        let description = format!("CPU ({isa}, threads: {})", pool.threads());
        let for_batches = options.batch_threads.filter(|count| count.get() != pool.threads());
        let pools = Pools { main: pool, for_batches: for_batches.map(Pool::new).transpose()? };
        let runner = Runner::new(graph, kv, cpu, pools)?;
        let info = BackendInfo {
            description,
            batch_invariant: true,
            kv_bytes_per_token: runner.cache().bytes_per_token(KvPool::Full),
            window_bytes_per_token: runner.cache().bytes_per_token(KvPool::Window),
            ..BackendInfo::new("cpu", KERNEL_VERSION, graph, kv)
        };
        Ok(Self {
            info,
            runner,
            queue: VecDeque::new(),
            last_wants: Vec::new(),
            best: Vec::new(),
            tokens: Vec::new(),
        })
    }
}

impl Backend for CpuBackend {
    fn info(&self) -> &BackendInfo {
        &self.info
    }

    fn submit(&mut self, batch: Batch) -> Result<(), Error> {
        batch.validate(&self.info, &self.last_wants)?;
        self.last_wants.clear();
        self.last_wants.extend(batch.wants());
        self.queue.push_back(batch);
        Ok(())
    }

    /// The work happens here: the waiting thread is one of the pool's.
    fn wait(&mut self, outputs: &mut Outputs) -> Result<(), Error> {
        let batch = self.queue.pop_front().ok_or_else(Error::nothing_queued)?;
        self.tokens.clear();
        self.tokens.extend(batch.rows().map(|row| match row.input {
            Input::Token(id) => id,
            Input::BestOf { output } => self.best[output],
        }));
        outputs.clear();
        self.best.clear();
        let [mut logits, mut hidden] = self.runner.run(&batch, &self.tokens)?;
        for want in batch.wants() {
            let row = if want == Want::Hidden { hidden.next() } else { logits.next() };
            let row = row.expect("a result for each row that wants one");
            self.best.push(match want {
                Want::Top(count) => outputs.push_top(row, count),
                Want::Logits => {
                    outputs.push_logits(row);
                    u32::MAX
                }
                Want::Draw { .. } => unreachable!("the batch was validated"),
                Want::Hidden => {
                    outputs.push_hidden(row);
                    u32::MAX
                }
            });
        }
        outputs.exports.extend(batch.exports.iter().map(|it| self.runner.cache().export(it)));
        outputs
            .exports
            .extend(batch.state_exports.iter().map(|it| self.runner.states().export(it)));
        Ok(())
    }
}
