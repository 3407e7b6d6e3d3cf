//! What a server pod needs, as worked out from its pinned model.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What one server pod needs. It requests each of these that spec.pod.resources leaves unsaid.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Estimate {
    /// For the weights, the KV cache and the requests in flight. With GPUs, the host's share.
    pub memory: String,
    /// Cores. On the CPU, the server has one thread for each.
    pub cpu: i32,
    /// For what the pod downloads, converts and logs.
    pub ephemeral_storage: String,
    /// The least that its GPUs must have together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_memory: Option<String>,
    /// Requests at once.
    pub slots: i32,
    /// The most tokens in one request. On GPUs it may grow into free memory.
    pub context_size: i32,
    /// The tokens in the KV cache. On GPUs it may grow into free memory.
    pub kv_tokens: i32,
}
