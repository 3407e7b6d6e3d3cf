//! What the gateway and the operator decide about traffic, and what they tell each other. No I/O
//! and no clock, so a simulation runs the same code.

mod control;
mod hash;
mod pictures;
mod prefix;
mod prompt;
mod quarantine;
mod router;
mod scaling;

pub use control::{Assignment, Canary, Destination, GateRoute, Pool, STATUS_WAIT};
pub use hash::stable_hash;
pub use prefix::{Outline, Prefix};
pub use quarantine::{Break, Company, Digest, Quarantine, Stage, Verdict};
pub use router::{Pick, Router};
pub use scaling::{Reading, Rule, Scaler};
