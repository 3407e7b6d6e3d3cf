//! What `penstock pull --serve-args` tells the operator of a server that has yet to start.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Needs {
    pub weight_bytes: u64,
    /// What `--quantize` writes to the cache.
    pub converted_bytes: u64,
    /// On the host, requests in flight included.
    pub memory_bytes: u64,
    pub gpu_bytes: Option<u64>,
    pub context_size: u32,
    pub kv_tokens: u32,
    pub slots: u32,
    /// If its flags state them.
    pub threads: Option<u32>,
}

/// Why that server would not start, or would serve nobody.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Rejection {
    #[error("{0}")]
    Invalid(String),
    #[error("these tenants would have no key: {0}")]
    Keyless(String),
}
