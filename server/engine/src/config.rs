use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use penstock_backend::{Backend, BackendInfo, Device, KvCapacity, KvType, StepLimits, Threaded};
use penstock_cpu::{CpuOptions, Isa};
use penstock_model::Model;

use crate::cache::{CachePlan, CacheShape, Checkpointing, KvFormat};
use crate::pictures::overrun;
use crate::scheduler::SCORED_ROWS;
use crate::{EngineError, Speculation};

/// Hears of each time that a sleeping engine loads its model again, on the engine's thread.
pub trait WakeHook: std::fmt::Debug + Send + Sync {
    fn before(&self);
    fn after(&self);
}

/// How a model's vision tower runs.
#[derive(Debug, Clone, Default)]
pub struct TowerConfig {
    pub device: TowerDevice,
    /// The most embeddings' worth of the tower's work in one step. When absent, the step's budget alone
    /// bounds it.
    pub batch_tokens: Option<NonZeroUsize>,
}

#[derive(Debug, Clone, Default)]
pub enum TowerDevice {
    /// Where the decoder is.
    #[default]
    Same,
    Cpu,
    Other(Arc<dyn Device>),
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
    pub checkpoints: Checkpointing,
    pub tower: TowerConfig,
    /// The rows of pictures that the cache of embeddings keeps.
    pub cached_embeddings: usize,
    /// How long an answer that must decode a picture again waits for its caller's memory.
    pub memory_patience: Duration,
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
            tower: TowerConfig::default(),
            cached_embeddings: 1 << 14,
            memory_patience: Duration::from_secs(20),
            threads: None,
            batch_threads: None,
            isa: None,
            asynchronous: false,
            context_size: None,
            kv_tokens: None,
            key_type: KvType::default(),
            value_type: KvType::default(),
            checkpoints: Checkpointing::default(),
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

impl EngineConfig {
    /// The pools that an engine loads for `model`, if a sequence has up to `context` tokens.
    pub fn kv_capacity(&self, model: &Model, context: usize) -> KvCapacity {
        let tokens = self.kv_tokens.map_or(0, NonZeroUsize::get).max(context);
        let (kv, plan) =
            (KvCapacity::new(tokens, self.key_type, self.value_type), self.cache_plan(model));
        KvCapacity {
            window_blocks: plan.window_blocks(context, kv.blocks),
            states: plan.states(kv.blocks),
            ..kv
        }
    }

    pub(crate) fn cache_plan(&self, model: &Model) -> CachePlan {
        let graph = model.graph();
        let has_pool = !self.checkpoints.keeps_whole_windows && self.device().has_window_pool();
        CachePlan {
            window: graph.window().filter(|_| has_pool).map(usize::from),
            state_bytes: graph.state_bytes(),
            slots: self.slots.get(),
            batch_tokens: self.batch_tokens.get() + overrun(model, self.context_for(model)),
            longest_draft: self.speculation.longest_draft(),
            options: self.checkpoints,
        }
    }

    /// That of a back end which [`Self::load`] gave for `model`.
    pub(crate) fn cache_shape(&self, model: &Model, backend: &BackendInfo) -> CacheShape {
        let format = KvFormat::new(backend, &model.graph());
        let shape = CacheShape::new(format, backend.kv, &self.cache_plan(model));
        CacheShape { embedding_rows: self.cached_embeddings, ..shape }
    }

    pub(crate) fn device(&self) -> Arc<dyn Device> {
        self.device.clone().unwrap_or_else(|| Arc::new(self.cpu()))
    }

    pub(crate) fn cpu(&self) -> CpuOptions {
        let mut cpu = CpuOptions::default();
        (cpu.threads, cpu.batch_threads, cpu.isa) = (self.threads, self.batch_threads, self.isa);
        cpu
    }

    /// What the scheduler keeps within.
    pub(crate) fn limits(&self, model: &Model, context: usize) -> StepLimits {
        let budget = self.batch_tokens.get();
        let sequences = self.slots.get().min(budget);
        let (rows, logits) = if model.graph().is_encoder() {
            // The last sequence to join a step is not cut at the budget.
            let rows = (budget + context).min(sequences.saturating_mul(context));
            (rows, rows)
        } else {
            let drawn = sequences.saturating_mul(1 + self.speculation.longest_draft());
            let rows = budget + overrun(model, context);
            (rows, drawn.saturating_add(SCORED_ROWS).min(rows))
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
        let graph = model.graph_for(context);
        let kv = self.kv_capacity(model, context);
        let load = || self.device().load(&graph, kv, self.limits(model, context));
        let backend = model.read_weights(load)??;
        let needs_thread = self.asynchronous && !backend.info().asynchronous;
        Ok(if needs_thread { Box::new(Threaded::new(backend)?) } else { backend })
    }
}
