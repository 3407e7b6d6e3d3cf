//! What a pod tells of itself to the operator, to probes and to gateways.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// With this query, `/health` of the admin port passes only while the server has an active policy.
/// It passes through a drain, since some proxies cut the streams of an endpoint that is not serving.
pub const SERVING_QUERY: &str = "serving";

/// A server's or a gateway's. Each leaves empty what only the other has. Unknown fields are ignored
/// and missing ones have defaults, so programs of different versions understand each other.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodStatus {
    /// The ids of a server's policies.
    pub active: Option<String>,
    pub candidate: Option<String>,
    pub tenants: Vec<TenantStatus>,
    /// The files of `--api-keys-dir` that hold a key, be they a tenant's or not.
    pub key_files: Option<Vec<String>>,
    /// Each set of tenants that have a key in common.
    pub shared_keys: Vec<Vec<String>>,
    /// A pinned source that no longer holds the server's bytes.
    pub changed_source: Option<String>,
    /// A server's answers. Gate traffic is in neither count.
    pub running: u32,
    pub waiting: u32,
    pub numerics_id: Option<String>,
    pub device: Option<String>,

    /// The id of a gateway's assignment.
    pub assignment: Option<String>,
    /// Where it sends the gate's requests.
    pub gate_target: Option<String>,
    /// A gateway's admitted requests that have not ended, held ones included.
    pub requests: u32,
    pub held: u32,
    /// Since the last of them ended. Absent before the first.
    pub idle_ms: Option<u64>,
    pub canary: CanaryCounts,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TenantStatus {
    pub name: String,
    pub keys: usize,
}

/// What the canary pool did with the requests of one step.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CanaryCounts {
    pub step: String,
    pub requests: u64,
    pub errors: u64,
    pub slow: u64,
}

/// What a server says of itself at `/health` of its admin port, by which a gateway finds it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Advertisement {
    pub address: SocketAddr,
    pub revision: String,
}

impl PodStatus {
    /// What the autoscaler counts.
    pub fn load(&self) -> u32 {
        self.requests.max(self.running.saturating_add(self.waiting))
    }
}
