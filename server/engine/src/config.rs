use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use penstock_backend::{
    Backend, Device, DeviceMemory, Graph, KV_BLOCK_TOKENS, KvCapacity, KvType, StepLimits, Threaded,
};
use penstock_cpu::{CpuOptions, Isa};
use penstock_model::Model;

use crate::scheduler::SCORED_ROWS;
use crate::{EngineError, Speculation};

/// Hears of each time that a sleeping engine loads its model again, on the engine's thread.
pub trait WakeHook: std::fmt::Debug + Send + Sync {
    fn before(&self);
    fn after(&self);
}

/// How an engine runs. Only the device and the KV types can change the tokens that a request gets.
#[derive(Debug, Clone)]
pub struct EngineConfig {
    /// When absent, the CPU, as the next four fields describe it. A draft model runs there too.
    pub device: Option<Arc<dyn Device>>,
    /// When absent, as many as the process's CPU quota and affinity allow.
    pub threads: Option<NonZeroUsize>,
    /// For steps of more than one token. When absent, the same threads.
    pub batch_threads: Option<NonZeroUsize>,
    /// When absent, the widest that this CPU has.
    pub isa: Option<Isa>,
    /// Whether the CPU back end has a thread of its own, so that steps are submitted ahead.
    pub asynchronous: bool,
    /// The most tokens in one sequence. It is capped at the model's training context, which is also
    /// the default.
    pub context_size: Option<NonZeroUsize>,
    /// Positions in the KV cache that all sequences share. It is never less than one context, which
    /// is also the default.
    pub kv_tokens: Option<NonZeroUsize>,
    pub key_type: KvType,
    pub value_type: KvType,
    /// The most sequences that run at once. Others wait.
    pub slots: NonZeroUsize,
    /// Whether requests may start while others generate.
    pub continuous_batching: bool,
    /// The most tokens in one step.
    pub batch_tokens: NonZeroUsize,
    pub speculation: Speculation,
    /// After this long without a request, the weights and the KV cache go until the next one.
    pub sleep_after: Option<Duration>,
    pub wake_hook: Option<Arc<dyn WakeHook>>,
    /// The engine fails once a step has taken this much longer than its work could explain.
    pub stuck_after: Duration,
}

impl Default for EngineConfig {
    fn default() -> Self {
        Self {
            device: None,
            threads: None,
            batch_threads: None,
            isa: None,
            asynchronous: false,
            context_size: None,
            kv_tokens: None,
            key_type: KvType::default(),
            value_type: KvType::default(),
            slots: const { NonZeroUsize::new(4).unwrap() },
            continuous_batching: true,
            batch_tokens: const { NonZeroUsize::new(512).unwrap() },
            speculation: Speculation::default(),
            sleep_after: None,
            wake_hook: None,
            stuck_after: Duration::from_mins(1),
        }
    }
}

/// What an engine needs of one memory, a draft model's share included.
#[derive(Debug, Clone, Default)]
pub struct Footprint {
    /// Absent for the host's.
    pub memory: Option<DeviceMemory>,
    pub weights: usize,
    /// The activations of the largest step.
    pub work: usize,
    /// In the KV cache.
    pub bytes_per_token: usize,
}

impl Footprint {
    /// The bytes that are free, in a device's own memory.
    pub fn free(&self) -> Option<usize> {
        self.memory.as_ref().map(|memory| memory.free)
    }
}

impl EngineConfig {
    /// One for each memory of the device.
    pub fn footprints(&self, model: &Model) -> Result<Vec<Footprint>, EngineError> {
        let draft = self.speculation.draft_model.as_ref();
        let draft = draft.map(|draft| (&draft.model, draft.key_type, draft.value_type));
        let (mut needs, context) = (Vec::<Footprint>::new(), self.context_for(model));
        for (model, keys, values) in
            [(model, self.key_type, self.value_type)].into_iter().chain(draft)
        {
            let block = KvCapacity::new(KV_BLOCK_TOKENS, keys, values);
            let graph = model.graph();
            let demands = self.device().demands(&graph, block, self.limits(&graph, context))?;
            needs.resize_with(demands.len(), Footprint::default);
            for (needs, demand) in needs.iter_mut().zip(demands) {
                needs.memory = demand.memory;
                needs.weights += demand.weights;
                needs.work += demand.work;
                needs.bytes_per_token += demand.cache / KV_BLOCK_TOKENS;
            }
        }
        Ok(needs)
    }

    fn device(&self) -> Arc<dyn Device> {
        let mut cpu = CpuOptions::default();
        (cpu.threads, cpu.batch_threads, cpu.isa) = (self.threads, self.batch_threads, self.isa);
        self.device.clone().unwrap_or_else(|| Arc::new(cpu))
    }

    /// What the scheduler keeps within.
    fn limits(&self, graph: &Graph, context: usize) -> StepLimits {
        let budget = self.batch_tokens.get();
        let sequences = self.slots.get().min(budget);
        let (rows, logits) = if graph.is_encoder() {
            // The last sequence to join a step is not cut at the budget.
            let rows = (budget + context).min(sequences.saturating_mul(context));
            (rows, rows)
        } else {
            let drawn = sequences.saturating_mul(1 + self.speculation.longest_draft());
            (budget, drawn.saturating_add(SCORED_ROWS).min(budget))
        };
        StepLimits { rows, sequences, logits, context }
    }

    pub(crate) fn context_for(&self, model: &Model) -> usize {
        let trained = model.info().training_context;
        self.context_size.map_or(trained, |size| size.get().min(trained))
    }

    pub(crate) fn load(
        &self,
        model: &Model,
        context: usize,
    ) -> Result<Box<dyn Backend>, EngineError> {
        let tokens = self.kv_tokens.map_or(0, NonZeroUsize::get).max(context);
        let kv = KvCapacity::new(tokens, self.key_type, self.value_type);
        let graph = model.graph_for(context);
        let load = || self.device().load(&graph, kv, self.limits(&graph, context));
        let backend = model.read_weights(load)??;
        let needs_thread = self.asynchronous && !backend.info().asynchronous;
        Ok(if needs_thread { Box::new(Threaded::new(backend)?) } else { backend })
    }
}
