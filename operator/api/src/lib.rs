//! The `InferenceService` resource: its types, its schema, and the labels on what it owns.
//!
//! Doc comments on the types are the descriptions that `kubectl explain` shows.
#![allow(clippy::doc_markdown, reason = "kubectl explain prints backticks as they are")]

pub mod annotations;
mod compare;
mod crd;
mod defaults;
pub mod gate_log;
pub mod labels;
mod model;
mod pictures;
mod pod;
mod reference;
mod reserved;
mod rollback;
mod rollout;
mod sizing;
mod spec;
mod status;
mod traffic;

pub use compare::{Compare, Comparison, Expect};
pub use crd::crd;
pub use model::{AccessMode, CaBundle, Cache, Model, ModelSource, Proxy, Quantization, SecretKey};
pub use pictures::Pictures;
pub use pod::{EnvVar, PodSettings, Resources};
pub use reference::reference;
pub use reserved::{SLOT_FLAGS, SLOT_VARIABLE, reserved_advice};
pub use rollback::{REVISION_FIELDS, revision_fields};
pub use rollout::{GateProfile, Rollout, Strategy};
pub use sizing::Estimate;
pub use spec::{
    Accelerator, AcceleratorType, DisruptionBudget, InferenceService, InferenceServiceSpec, Server,
    ServiceSettings, ServiceType,
};
pub use status::{
    Failure, Fetch, GateRun, InferenceServiceStatus, Pass, Pin, Promotion, Rename, RolloutClock,
    Verdict, conditions,
};
pub use traffic::{Autoscaling, Canary, CanaryRun, CanaryStep, Gateway, Prefill};
