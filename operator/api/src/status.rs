//! What the operator reports, and all that it remembers across a restart.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::CanaryRun;
use crate::compare::Comparison;
use crate::defaults::is_default;
use crate::sizing::Estimate;

/// The types of `status.conditions`.
pub mod conditions {
    /// The current spec serves, on every replica, and no other revision does.
    pub const READY: &str = "Ready";
    /// The operator is working towards the current spec.
    pub const RECONCILING: &str = "Reconciling";
    /// The current spec needs its owner's attention. An older revision may still serve.
    pub const STALLED: &str = "Stalled";
    /// The gate's verdict on the current spec, with its summary as the message.
    pub const GATE_PASSED: &str = "GatePassed";
    /// Every tenant has a key. Present only where the active revision has tenants.
    pub const TENANTS_HAVE_KEYS: &str = "TenantsHaveKeys";
    /// The active revision keeps an earlier default image. Present only while it does.
    pub const IMAGE_OUTDATED: &str = "ImageOutdated";
    /// The Service is exposed with neither keys nor `allowAnonymous`. Present only while it is.
    pub const OPEN_TO_ANYONE: &str = "OpenToAnyone";
    /// A pinned file was overwritten, so no new pod could start. Present only while it is.
    pub const SOURCE_CHANGED: &str = "SourceChanged";
    /// The pods that autoscaling left are kept. Present only while they are.
    pub const REPLICAS_HELD: &str = "ReplicasHeld";
}

/// What the operator observed and decided.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InferenceServiceStatus {
    /// The generation of the spec that this status describes. -1 until the operator has seen one.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,

    /// Ready, Reconciling, Stalled and GatePassed, and where they apply TenantsHaveKeys,
    /// ImageOutdated, OpenToAnyone, SourceChanged and ReplicasHeld.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,

    /// Pods that have been given traffic.
    #[serde(default)]
    pub replicas: i32,

    /// Those of them that are ready.
    #[serde(default)]
    pub ready_replicas: i32,

    /// The number of pods that spec.autoscaling has chosen, or that it left.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub desired_replicas: Option<i32>,

    /// The canary step that is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<CanaryRun>,

    /// The label selector of those pods, for autoscalers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,

    /// The Service's address inside the cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,

    /// The revision that was promoted last: a hash of the pod settings, then one of the policy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub active_revision: Option<String>,

    /// The image that the active revision runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub active_image: Option<String>,

    /// The model that the active revision runs, as a reference that cannot move.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub active_model: Option<String>,

    /// Tenants of the active revision for whom the pods hold no key. They get 401.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tenants_without_keys: Vec<String>,

    /// Tenants that the spec has and the active revision has not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub added_tenants: Vec<String>,

    /// Tenants of remembered revisions that the spec has dropped. No revision serves them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed_tenants: Vec<String>,

    /// Removals that wait, since the same edit added a tenant who is not known to have a key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rename: Option<Rename>,

    /// What a server pod needs, for the current spec once its model is pinned, and until then for
    /// the active revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimate: Option<Estimate>,

    /// Caches that nothing uses, and that a rollback would. You may delete them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_claims: Vec<String>,

    /// When a gateway that is no longer needed stops. Until then, load balancers register the servers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway_stops_at: Option<Time>,

    /// The revision that the spec asks for, while it is not the active one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub candidate_revision: Option<String>,

    /// Revisions that were active, and serve until the active one has replaced their pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retiring_revisions: Vec<String>,

    /// The gate's run for the current spec.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<GateRun>,

    /// The latest passes, newest first. A return to one of them needs no second gate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passes: Vec<Pass>,

    /// The download for the current spec, until its model is pinned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fetch: Option<Fetch>,

    /// What the model's reference and the default image stood for, for the current pod settings
    /// and the latest that served. A return to one of them runs the same bytes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pins: Vec<Pin>,

    /// The active revision, the one before it, and any that are retiring, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub promotions: Vec<Promotion>,

    /// How often the active revision has changed. It tells a restored status from a current one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub promotion_count: i64,

    /// The rollout that is under way, or that was given up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutClock>,

    /// The latest candidate that failed. It stays after the spec is reverted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_failure: Option<Failure>,

    /// The value of the annotation penstock.dev/rerun-gate that was last acted on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handled_rerun: Option<String>,
}

fn unobserved() -> i64 {
    -1
}

/// What may be a mistyped change of a tenant's name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rename {
    /// The tenants that were removed, and are still served.
    pub from: Vec<String>,
    /// The tenants that were added. Once each has a key or is gone, the removals act.
    pub to: Vec<String>,
    /// The Secret in which one of those was seen to have no key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keyless_in: Option<String>,
}

/// One run of the gate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GateRun {
    /// The revision under test.
    pub revision: String,
    /// A hash of the checks, profile, requireProof and compare of spec.rollout.
    pub checks: String,
    /// The generation of the spec that first asked for this run.
    #[serde(default)]
    pub generation: i64,
    /// Counts from 1. An inconclusive run is followed by another.
    pub attempt: i32,
    /// Pending, Passed, Failed, Inconclusive or Overridden.
    pub verdict: Verdict,
    /// Why the latest run ended as it did, or the reason for an override.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// The checks that found nothing wrong, and could not show that their setting acts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unproved: Vec<String>,
    /// How its output differs from that of the revision that was active.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
    /// How often the gate itself has crashed. The third time ends the run as Failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crashes: i32,
    /// The Job, whose log is the full report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// When an inconclusive run is tried again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Verdict {
    #[default]
    Pending,
    Passed,
    Failed,
    Inconclusive,
    Overridden,
}

impl Verdict {
    /// Whether the revision may get traffic.
    pub fn admits(self) -> bool {
        matches!(self, Self::Passed | Self::Overridden)
    }
}

/// A revision that passed the gate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pass {
    /// The revision.
    pub revision: String,
    /// A hash of the checks that it passed.
    pub checks: String,
    /// The checks that ended unproved.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unproved: Vec<String>,
}

impl Pass {
    pub fn is_of(&self, run: &GateRun) -> bool {
        self.revision == run.revision && self.checks == run.checks
    }
}

/// The Job that downloads a model, pins its reference, and checks the spec against it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fetch {
    /// A hash of the declared pod settings that it is for.
    pub settings: String,
    /// The image that it runs, which is the servers'.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The generation of the spec that first asked for it.
    pub generation: i64,
    /// Counts from 1. A passing error is followed by another attempt.
    pub attempt: i32,
    /// The Job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// How many bytes have arrived.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub done_bytes: Option<i64>,
    /// How many there are, if the source says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total_bytes: Option<i64>,
    /// Why the attempt failed. With no retryAt, the cause is permanent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// When it is tried again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Time>,
    /// A hash of the policy that it checks, and of the revision that it would replace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// The error is in the flags, the policy, the template or the model, and not in the download.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rejected: bool,
    /// The tenants for whom its last attempt found no key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keyless: Option<String>,
}

/// The exact model and image of some pod settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pin {
    /// A hash of the declared pod settings.
    pub settings: String,
    /// A reference to the model that cannot move.
    pub uri: String,
    /// The digest of its bytes.
    pub digest: String,
    /// Its size.
    pub bytes: i64,
    /// References that cannot move for the draft model, the adapters, the control vectors and the
    /// projector.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub side_files: Vec<String>,
    /// The image, by the digest that the download ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pulled_image: Option<String>,
    /// The image, once these settings have served.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// What its pods need. Absent for an image that is too old to tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimate: Option<Estimate>,
    /// As status.fetch.check, for the latest check that it passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checked: Option<String>,
    /// The claim that the operator made for its cache.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
    /// These settings were pinned again, and it stays for the revisions that ran it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub superseded: bool,
}

/// A revision that was given traffic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Promotion {
    /// The revision.
    pub revision: String,
    /// The reason that was given, if an override promoted it and it has not passed since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub override_reason: Option<String>,
    /// The fields of the spec that declared it, and its rollout settings.
    #[schemars(schema_with = "any_object")]
    pub spec: Value,
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
        "x-kubernetes-map-type": "atomic",
    })
}

/// The time that a rollout has taken.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutClock {
    /// A hash of what is being rolled out. Another one starts the clock again.
    pub target: String,
    /// When it began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    /// The revision that was active then, which the deadline restores.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// With no deadline, how far it has come, as a number that only grows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub progress: i64,
    /// Since when it has come no further. Absent while that clock is stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle_since: Option<Time>,
    /// How long it had come no further before that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub idle_seconds: i64,
    /// What the rollout was waiting for when its deadline passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expired: Option<String>,
    /// Why the candidate's pod kept exiting, if it was given up for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crashed: Option<String>,
    /// Which limit the canary passed, if it was given up for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary_failed: Option<String>,
}

impl RolloutClock {
    /// Whether the rollout was given up.
    pub fn is_halted(&self) -> bool {
        self.expired.is_some() || self.crashed.is_some() || self.canary_failed.is_some()
    }
}

/// What is kept of a candidate that failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    /// The revision.
    pub revision: String,
    /// GateFailed, GateCrashed, PolicyRefused, PodCrashing, CanaryFailed, WouldLockOut or
    /// DeadlineExceeded.
    pub reason: String,
    /// The cause, in short.
    pub summary: String,
    /// When it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    /// The gate's Job, which is kept. Its log is the full report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// The gate's report without the checks that were proved, up to 8 kB.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub report: Option<String>,
    /// The last lines of the server's log, up to 4 kB.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_log: Option<String>,
}
