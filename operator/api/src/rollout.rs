//! How a new revision takes over.

use k8s_openapi::jiff::SignedDuration;
use penstock_policy::OwnerCheck;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Canary;
use crate::compare::Compare;
use crate::defaults::is_default;

/// How a new revision takes over.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!self.?allowDowntime.orValue(false) || self.strategy == 'Replace'",
    "fieldPath": ".allowDowntime",
    "message": "is only for the strategy Replace; Surge stops no pod early",
}, {
    "rule": "!has(self.canary) || self.strategy == 'Surge'",
    "fieldPath": ".canary",
    "message": "needs the strategy Surge, since old and new pods serve side by side",
}]))]
pub struct Rollout {
    /// Surge starts new pods beside the old, and needs room for one more. Replace stops one old pod
    /// at a time to make that room, and restores it if the gate fails.
    #[serde(default)]
    pub strategy: Strategy,
    /// Lets Replace stop the last serving pod, as it must with one replica and no spare GPU.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_downtime: bool,
    /// How long a rollout may take, download included, such as 30m or 1h30m. After that the old
    /// revision is restored and the resource is Stalled. When absent, that happens after an hour
    /// without progress.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 24), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^([0-9]{1,4}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$') && self.matches('[1-9]')",
        "message": "must be a time above zero in hours, minutes and seconds, such as 30m or 1h30m",
    }]))]
    pub deadline: Option<String>,
    /// short proves the policy and runs the quick built-in checks, and full runs them all. short
    /// when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<GateProfile>,
    /// Fails the gate on a setting whose effect it could not show, and not only on a wrong one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub require_proof: bool,
    /// The owner's own checks, which the gate runs after its built-in ones. A change runs the gate
    /// again and restarts no pod.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub checks: Vec<OwnerCheck>,
    /// What the change may do to the model's output. By default, the same weights and flags must
    /// give identical numbers, another quantization or device similar ones, and anything else is
    /// only reported.
    #[serde(default, skip_serializing_if = "is_default")]
    pub compare: Compare,
    /// Shares of real traffic that new pods must serve well before they take over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<Canary>,
}

impl Rollout {
    /// The error names the field.
    pub fn time_allowed(&self) -> Result<Option<SignedDuration>, String> {
        let parsed = self.deadline.as_deref().map(str::parse).transpose();
        parsed.map_err(|error| format!("spec.rollout.deadline: {error}"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    #[default]
    Surge,
    Replace,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GateProfile {
    #[default]
    Short,
    Full,
}
