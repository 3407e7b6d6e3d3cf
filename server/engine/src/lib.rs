//! Continuous batching over a paged KV cache.
//!
//! [`Engine::submit`] queues a request, and one thread runs steps: schedule, run, record. The
//! server, the offline commands and speculation all go through that one step.

mod adapters;
mod blocks;
mod config;
mod drawer;
mod embedding;
mod engine;
mod error;
mod handoff;
mod indentation;
mod request;
mod scheduler;
mod shift;
mod sleep;
mod slots;
mod speculation;
mod stats;
mod stepper;
mod task;
mod tenancy;

pub use adapters::Adapters;
pub use config::{EngineConfig, Footprint};
pub use embedding::{Embed, Normalization};
pub use engine::{Engine, EngineInfo};
pub use error::{EngineError, RequestError};
pub use penstock_backend::{BackendInfo, Device, DeviceMemory, KvType};
pub use penstock_cpu::Isa;
pub use penstock_model::Pooling;
pub use penstock_sampling::{Probabilities, ProbabilityScale, SamplingError};
pub use request::{Event, FinishReason, Finished, Generation, Request, Timings, Token};
pub use shift::ContextShift;
pub use sleep::WakeHook;
pub use slots::{SavedSlot, SlotUse};
pub use speculation::{DraftModel, PromptLookup, Speculation};
pub use stats::Stats;
pub use tenancy::{Tenancy, TenantId, TenantLoad};
