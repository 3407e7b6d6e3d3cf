//! Continuous batching over a paged KV cache.
//!
//! [`Engine::submit`] queues a request, and one thread runs steps: schedule, run, record. The
//! server, the offline commands and speculation all go through that one step.

mod adapters;
mod cache;
mod channel;
mod config;
mod embedding;
mod engine;
mod error;
mod event;
mod footprint;
mod generation;
mod indentation;
mod jobs;
mod pictures;
mod pool;
mod prepare;
mod request;
mod sampling;
mod saved_slot;
mod scheduler;
mod scoring;
mod shift;
mod sleep;
mod slots;
mod speculation;
mod state;
mod stats;
mod stepper;
mod task;
mod tenancy;
mod tiles;
mod timing;
mod vocabulary;
mod watchdog;

pub use adapters::Adapters;
pub use cache::{CachePlan, CacheUse, Checkpointing};
pub use channel::Events;
pub use config::{EngineConfig, TowerConfig, TowerDevice, WakeHook};
pub use embedding::Normalization;
pub use engine::Engine;
pub use error::{EngineError, RequestError};
pub use event::{Event, FinishReason, Finished, Timings, Token};
pub use footprint::{CacheCost, Footprint};
pub use penstock_backend::{BackendInfo, Device, DeviceMemory, KvType};
pub use penstock_cpu::Isa;
pub use penstock_model::Pooling;
pub use penstock_sampling::{
    CompiledSettings, Probabilities, ProbabilityScale, Sampler, SamplerFrame, SamplingError, Score,
    Vocabulary,
};
pub use pictures::{PictureCost, WorkspaceClaim};
pub use prepare::EngineInfo;
pub use request::{Generate, Meter, PlacedPicture, Prompt, Request, Work};
pub use saved_slot::{SavedPictures, SavedSlot, Snapshots};
pub use scoring::Scoring;
pub use shift::ContextShift;
pub use speculation::{DraftModel, PromptLookup, Speculation};
pub use stats::Stats;
pub use task::SlotUse;
pub use tenancy::{CacheSalt, Tenancy, TenantId, TenantLoad};
pub use tiles::{PlacedTile, TileId};
pub use vocabulary::vocabulary;
