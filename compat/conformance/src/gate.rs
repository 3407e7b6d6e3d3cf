//! A server, and what it must show.

use std::time::Duration;

use penstock_policy::{OwnerCheck, Policy};

use crate::client::Target;
use crate::compare::Comparison;
use crate::profile::Profile;

/// Leaves a large model on a CPU the time to read the longest prompt that the gate sends.
const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub struct Gate {
    pub target: Target,
    /// The defaults that the server is meant to have.
    pub policy: Policy,
    /// The class of device that the server is meant to run on.
    pub device: Option<String>,
    pub owner_checks: Vec<OwnerCheck>,
    /// The tenants that can call today, and so must have a key.
    pub tenants_with_keys: Vec<String>,
    pub comparison: Option<Comparison>,
    /// Whether the report should bring the server's own record.
    pub records: bool,
    pub profile: Profile,
    /// Runs only the checks with these names, or under them. When empty, all.
    pub only: Vec<String>,
    /// An unproved check fails the run.
    pub require_proof: bool,
}

impl Gate {
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            target: Target {
                url: url.into(),
                api_key: None,
                policy_id: None,
                timeout: DEFAULT_TIMEOUT,
            },
            policy: Policy::default(),
            device: None,
            owner_checks: Vec::new(),
            tenants_with_keys: Vec::new(),
            comparison: None,
            records: false,
            profile: Profile::default(),
            only: Vec::new(),
            require_proof: false,
        }
    }
}
