//! What the command line says of keys and policies.

use std::path::PathBuf;

use penstock_budget::Budget;
use penstock_policy::Policy;
use penstock_wire::status::Advertisement;
use tokio::sync::watch;

#[derive(Default)]
pub struct AccessConfig {
    /// The keys of the service itself, under no tenant.
    pub api_keys: Vec<String>,
    pub admin_port: Option<u16>,
    pub admin_key_file: Option<PathBuf>,
    pub metrics_key_file: Option<PathBuf>,
    pub gate_key_file: Option<PathBuf>,
    pub gateway_key_file: Option<PathBuf>,
    /// Stands in for each policy's `apiKeysDir`.
    pub api_keys_dir: Option<PathBuf>,
    pub policy: PolicySource,
    /// Holds the active policy for a server that nobody pushes it to.
    pub promoted_policy: Option<PathBuf>,
    pub advertisement: Option<Advertisement>,
    /// A pinned source, while it holds other bytes.
    pub changed_source: watch::Sender<Option<String>>,
    /// The memory that all callers' requests may take.
    pub budget: Budget,
}

#[derive(Default)]
pub enum PolicySource {
    /// The empty policy.
    #[default]
    None,
    /// A file that is read again as it changes, and what it held at the start.
    File(PathBuf, Box<Policy>),
    /// Policies come through the admin port, and are stored in this file.
    Pushed(PathBuf),
}

/// Why this server cannot run a policy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct PolicyRefusal(pub(super) String);

impl From<penstock_policy::PolicyError> for PolicyRefusal {
    fn from(cause: penstock_policy::PolicyError) -> Self {
        Self(cause.to_string())
    }
}
