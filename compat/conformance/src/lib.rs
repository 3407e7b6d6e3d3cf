//! The gate: it asks a running server, over its public HTTP API alone, to show that it behaves as
//! the compatibility manifest and its policy say, and what it does to the answers of another.
//!
//! [`Gate::run`] and [`Gate::compare`] are the entry points.

mod callers;
mod checks;
mod client;
mod compare;
mod device;
mod draw;
mod fields;
mod gate;
mod locks;
pub mod manifest;
mod markers;
mod outcome;
mod owner;
mod owner_input;
mod plan;
mod pooled;
mod probes;
mod profile;
mod prompt;
mod prompts;
mod proofs;
mod reference;
mod report;
mod route;
mod run;
mod subject;
mod usable;

pub use crate::checks::script;
pub use crate::client::{API_KEY_VARIABLE, Target};
pub use crate::compare::{Baseline, Comparison, Expect, Record, Replica, Scores};
pub use crate::gate::Gate;
pub use crate::profile::Profile;
pub use crate::report::{Finding, Report, Status, Verdict};
