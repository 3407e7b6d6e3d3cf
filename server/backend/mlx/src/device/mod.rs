//! Turns each step into a graph of MLX's own operations, which MLX runs while the next is built.
//!
//! MLX picks its kernels by shape, so a row's last bits depend on its company.

mod affine;
mod arrays;
mod attention;
mod cache;
mod experts;
mod matrix;
mod pass;
mod step;
mod support;
mod weights;

use std::collections::VecDeque;

use mlx_rs::error::Exception;
use mlx_rs::{Array, DeviceType, memory};
use penstock_backend::{
    Backend, BackendInfo, Batch, Demand, Device, Error, Graph, KvCapacity, Outputs, StepLimits,
    Want,
};

use self::cache::Cache;
use self::step::Step;
use self::weights::Weights;

/// Raised whenever a change here alters the bits that a step gives.
const KERNEL_VERSION: u32 = 1;
/// MLX keeps freed buffers for reuse, by default until memory is full.
const SPARE_BUFFER_BYTES: usize = 512 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Mlx {
    /// What MLX computes on.
    processor: &'static str,
}

impl Mlx {
    pub fn open() -> Result<Self, Error> {
        let kind = mlx_rs::Device::try_default().and_then(|device| device.get_type());
        match kind.map_err(failed)? {
            DeviceType::Gpu => Ok(Self { processor: "Metal" }),
            DeviceType::Cpu if cfg!(target_os = "macos") => {
                Err(Error::Device("MLX finds no Metal device on this Mac".into()))
            }
            DeviceType::Cpu => Ok(Self { processor: "CPU" }),
        }
    }

    pub fn description(self) -> String {
        format!("MLX ({})", self.processor)
    }
}

impl Device for Mlx {
    fn load(
        &self,
        graph: &Graph,
        kv: KvCapacity,
        _: StepLimits,
    ) -> Result<Box<dyn Backend>, Error> {
        support::check(graph)?;
        weights::check(graph)?;
        let cache = Cache::new(graph, kv)?;
        memory::set_cache_limit(SPARE_BUFFER_BYTES).map_err(failed)?;
        let mut info = BackendInfo::new("mlx", KERNEL_VERSION, graph, kv);
        info.description = self.description();
        info.numerics_id = format!("{}-{}", info.numerics_id, self.processor.to_lowercase());
        info.asynchronous = true;
        info.kv_bytes_per_token = cache::bytes_per_token(graph, kv);
        Ok(Box::new(MlxBackend {
            info,
            graph: graph.clone(),
            weights: Weights::load(graph).map_err(failed)?,
            cache,
            queue: VecDeque::new(),
            last_wants: Vec::new(),
            last_best: None,
            _spare: SpareBuffers,
        }))
    }

    /// The GPU has no memory but the host's.
    fn demands(&self, graph: &Graph, kv: KvCapacity, _: StepLimits) -> Result<Vec<Demand>, Error> {
        support::check(graph)?;
        let cache = cache::bytes_per_token(graph, kv).saturating_mul(cache::slots(kv.blocks));
        let (weights, work) = (weights::bytes(graph), SPARE_BUFFER_BYTES);
        Ok(vec![Demand { memory: None, weights, cache, work }])
    }

    fn has_window_pool(&self) -> bool {
        false
    }
}

struct MlxBackend {
    info: BackendInfo,
    graph: Graph,
    weights: Weights,
    cache: Cache,
    queue: VecDeque<Step>,
    /// What the newest step wants, and the best token in each of its rows of logits.
    last_wants: Vec<Want>,
    last_best: Option<Array>,
    /// Last, so that it is dropped after every array.
    _spare: SpareBuffers,
}

impl MlxBackend {
    fn start(&mut self, batch: &Batch) -> Result<Step, Exception> {
        let tokens = step::tokens(batch, &self.last_wants, self.last_best.as_ref())?;
        self.cache.prepare(batch)?;
        let ends = pass::run(&self.graph, &self.weights, &mut self.cache, batch, &tokens)?;
        self.last_wants = batch.wants().collect();
        self.last_best = ends.best()?;
        Step::start(batch, ends, self.last_best.as_ref(), &self.cache)
    }
}

impl Backend for MlxBackend {
    fn info(&self) -> &BackendInfo {
        &self.info
    }

    fn submit(&mut self, batch: Batch) -> Result<(), Error> {
        batch.validate(&self.info, &self.last_wants)?;
        let step = self.start(&batch).map_err(failed)?;
        self.queue.push_back(step);
        Ok(())
    }

    fn wait(&mut self, outputs: &mut Outputs) -> Result<(), Error> {
        let step = self.queue.pop_front().ok_or_else(Error::nothing_queued)?;
        step.finish(outputs).map_err(failed)
    }
}

/// Hands MLX's spare buffers back to the system when it is dropped, as a sleeping server must.
struct SpareBuffers;

impl Drop for SpareBuffers {
    fn drop(&mut self) {
        let _ = memory::clear_cache();
    }
}

#[allow(clippy::needless_pass_by_value, reason = "it is handed to `map_err`")]
fn failed(exception: Exception) -> Error {
    Error::Device(format!("MLX failed: {}", exception.what()))
}
