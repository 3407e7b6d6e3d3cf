//! Sampler settings as plain data.
//!
//! [`PARAMETERS`] declares each setting once. Flags, requests, model metadata and policies are each
//! read into an all-optional [`SamplingLayer`], and the layers resolve into complete [`Settings`].
//! A policy's tenants add a layer, locks, limits and keys, which the server and the gateway share.

mod adapters;
mod admission;
mod declaration;
mod effective;
mod error;
mod file;
mod flag_reader;
mod flags;
pub mod harmony;
mod keys;
mod kinds;
mod layer;
mod lists;
mod locks;
mod mapping;
mod markup;
mod metrics_access;
pub mod numerals;
mod owner_check;
mod parameter;
mod policy;
mod quota;
mod reference;
#[cfg(feature = "schema")]
mod schema;
mod settings;
mod suggest;
mod table;
mod tenant;

pub use adapters::AllowedAdapters;
pub use admission::{Admission, Admitted};
pub use effective::{Effective, EffectiveSetting, Origin, ServerLayers};
pub use error::PolicyError;
pub use flag_reader::FlagReader;
pub use flags::{Flag, FlagInput, unescape};
pub use keys::{
    KeyId, KeyOwners, KeyRing, POLICY_HEADER, TENANT_HEADER, key_files, keys_in, keys_of,
    presented_key,
};
pub use kinds::{
    AdapterUse, BadWord, BiasTarget, Budget, Gbnf, GrammarTrigger, Kind, LogitBias, Mirostat,
    OutputSchema, Seed, Stage, TokenBias, Tokenize, Window,
};
pub use locks::Lock;
pub use markup::Markup;
pub use metrics_access::MetricsAccess;
pub use owner_check::{CheckMessage, CheckRole, OwnerCheck};
pub use parameter::{Limits, Parameter};
pub use policy::Policy;
pub use quota::{OverQuota, Quota};
pub use reference::reference_tables;
#[cfg(feature = "schema")]
pub use schema::{reverse_prompts_schema, tenants_schema};
pub use settings::Mode;
pub use table::{PARAMETERS, SamplingLayer, Settings};
pub use tenant::{MAX_TENANTS, Tenant, TenantLimits};
