//! The gateway's admin API. Unknown fields are ignored and missing ones have defaults, so an
//! operator and a gateway of different versions understand each other.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How long `GET /admin/status?wait` is held while the gateway has no request.
pub const STATUS_WAIT: Duration = Duration::from_secs(20);

/// The body of `PUT /admin/assignment`: all that a gateway needs to know.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Assignment {
    /// Names this content. The status repeats it.
    pub id: String,
    pub upstreams: Vec<Destination>,
    /// The text of the policy file, for its tenants and their limits.
    pub policy: Option<String>,
    pub canary: Option<Canary>,
    pub gate: Option<GateRoute>,
    /// A URL that leads to the admin port of any one serving pod, for those that are not listed.
    pub discovery: Option<String>,
}

/// Where the requests of the gate go.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GateRoute {
    /// A digest of the gate key, so that a gateway keeps no copy.
    pub key_id: String,
    /// The URL of the pod under test, while there is one.
    pub target: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Destination {
    pub url: String,
    pub pool: Pool,
    /// Streams and hand-offs move only within one revision.
    pub revision: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pool {
    #[default]
    Stable,
    Canary,
    Prefill,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Canary {
    /// Names the step. The tally starts again when it changes.
    pub step: String,
    pub percent: u32,
    /// An answer that takes longer than this to begin is slow.
    pub slow_after_ms: Option<u64>,
}
