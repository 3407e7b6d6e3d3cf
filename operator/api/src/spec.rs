//! What the owner declares.
#![expect(clippy::duplicated_attributes, reason = "each printer column states its own type")]

use std::collections::BTreeMap;

use kube::CustomResource;
use penstock_policy::{Policy, SamplingLayer, Tenant};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::defaults::is_default;
use crate::model::OBJECT_NAME;
use crate::{
    Autoscaling, Gateway, InferenceServiceStatus, Model, Pictures, PodSettings, Prefill, Rollout,
    pod, reserved,
};

/// The model, how it samples, and how it rolls out.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "penstock.dev",
    version = "v1alpha1",
    kind = "InferenceService",
    shortname = "psvc",
    namespaced,
    status = "InferenceServiceStatus",
    doc = "A model behind a Service. A revision gets traffic only after the gate has proved, on a running pod, that it samples as declared.",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Gate", type_ = "string", json_path = ".status.gate.verdict"),
    printcolumn(name = "Serving", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Revision", type_ = "string", json_path = ".status.activeRevision"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Model", type_ = "string", json_path = ".spec.model.uri", priority = 1),
    printcolumn(name = "URL", type_ = "string", json_path = ".status.url", priority = 1)
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = rules()))]
pub struct InferenceServiceSpec {
    /// The model to serve.
    pub model: Model,

    /// The device that runs the model. The CPU when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accelerator: Option<Accelerator>,

    /// Settings for pictures in requests. A change makes a new revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pictures: Pictures,

    /// Sampler defaults for every request. A setting that is absent comes from the model's
    /// metadata, or else from the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sampling: Option<SamplingLayer>,

    /// Generation stops at any of these texts, unless a request brings its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "penstock_policy::reverse_prompts_schema")]
    pub reverse_prompts: Vec<String>,

    /// Callers with keys, settings and limits of their own. Once there are any, a request with no
    /// key gets 401.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "penstock_policy::tenants_schema")]
    pub tenants: Vec<Tenant>,

    /// The Secret with the tenants' keys: one entry for each, named as the tenant, with one key a
    /// line. Pods reread it as it changes; the operator does not read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub api_keys_secret: Option<String>,

    /// Needed to take a service's keys away, or to expose one with none outside the cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_anonymous: bool,

    /// How the server runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub server: Server,

    /// How many pods serve. A change makes no new revision and needs no gate.
    #[serde(default = "one")]
    #[schemars(range(min = 0, max = 1000))]
    pub replicas: i32,

    /// Lets the operator choose the number of pods. It then ignores replicas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub autoscaling: Option<Autoscaling>,

    /// Puts a gateway behind the Service. Autoscaling, prefill, a canary and tenants' quotas bring
    /// one without it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<Gateway>,

    /// Adds pods that only read prompts, and hand them to the others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefill: Option<Prefill>,

    /// How a new revision takes over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: Rollout,

    /// Settings for the server's pods. A change makes a new revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod: PodSettings,

    /// Settings for the Service. A change applies at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service: ServiceSettings,

    /// Settings for the PodDisruptionBudget. A change applies at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disruption_budget: DisruptionBudget,
}

impl InferenceServiceSpec {
    /// The gateway's settings, if it is asked for or anything in the spec needs it.
    pub fn needed_gateway(&self) -> Option<Gateway> {
        let has_quotas = self.tenants.iter().any(|tenant| tenant.limits.has_quota());
        let is_needed = has_quotas
            || self.autoscaling.is_some()
            || self.prefill.is_some()
            || self.rollout.canary.is_some();
        self.gateway.clone().or(is_needed.then(Gateway::default))
    }

    /// The part that changes with no restart.
    pub fn policy(&self) -> Policy {
        let sampling = self.sampling.clone().unwrap_or_default();
        let mut policy = Policy::new(sampling, self.reverse_prompts.clone());
        policy.tenants.clone_from(&self.tenants);
        policy
    }
}

/// The rules that span several fields.
fn rules() -> Value {
    let has_tenants = "has(self.tenants) && size(self.tenants) > 0";
    let mut rules = reserved::gpu_rules();
    rules.extend(reserved::source_rules());
    rules.extend([
        json!({
            "rule": format!("has(self.apiKeysSecret) || !({has_tenants})"),
            "fieldPath": ".apiKeysSecret",
            "message": "is required with tenants",
        }),
        json!({
            "rule": format!("!has(self.apiKeysSecret) || ({has_tenants})"),
            "fieldPath": ".tenants",
            "message": "is required with apiKeysSecret; with no tenant no key would admit anyone",
        }),
        json!({
            "rule": "!self.?server.?kvTokens.hasValue() || self.model.?contextSize.orValue(0) <= self.server.kvTokens",
            "fieldPath": ".server.kvTokens",
            "message": "must hold one request of spec.model.contextSize",
        }),
        json!({
            "rule": "!has(self.model.projector) || self.?pictures.?enabled.orValue(true)",
            "fieldPath": ".model.projector",
            "message": "is of no use while spec.pictures.enabled is false",
        }),
    ]);
    rules.extend(reserved::slot_rules());
    rules.extend(reserved::picture_rules());
    rules.extend(anonymous_rules());
    rules.into()
}

/// They judge edits alone, so that a backup can be restored. The operator judges new resources.
fn anonymous_rules() -> [Value; 2] {
    let is_closed =
        |spec| format!("(has({spec}.apiKeysSecret) || {spec}.?allowAnonymous.orValue(false))");
    let kind = |spec| format!("{spec}.?service.?type.orValue('ClusterIP')");
    let (new, old) = (kind("self"), kind("oldSelf"));
    let (closed, was_closed) = (is_closed("self"), is_closed("oldSelf"));
    // The API server cannot bound the cost of comparing the two with each other.
    let same = format!("{old} != 'ClusterIP' && ({new} == 'NodePort') == ({old} == 'NodePort')");
    [
        json!({
            "rule": format!("{closed} || !has(oldSelf.apiKeysSecret)"),
            "fieldPath": ".allowAnonymous",
            "message": "must be true to take the keys away, since anyone could then call",
        }),
        json!({
            "rule": format!("{closed} || {new} == 'ClusterIP' || (!{was_closed} && {same})"),
            "fieldPath": ".allowAnonymous",
            "message": "must be true to expose a service with no tenants outside the cluster",
        }),
    ]
}

fn one() -> i32 {
    1
}

/// The device that runs the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.type != 'cpu' || !(has(self.count) || has(self.resourceName) || has(self.runtimeClassName) || has(self.resourceClaimTemplateName))",
    "message": "its other fields are for GPUs; ask for cores in spec.pod.resources",
}, {
    "rule": "!has(self.resourceClaimTemplateName) || !(has(self.count) || has(self.resourceName))",
    "fieldPath": ".resourceClaimTemplateName",
    "message": "says which GPUs and how many, so give neither count nor resourceName",
}]))]
pub struct Accelerator {
    /// cpu or cuda. The server never falls back from one to the other.
    pub r#type: AcceleratorType,
    /// GPUs for each pod. 1 when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 16))]
    pub count: Option<i32>,
    /// The extended resource to ask for, and the taint to tolerate. nvidia.com/gpu when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern("^[-.a-z0-9]+/[-._a-zA-Z0-9]+$"))]
    pub resource_name: Option<String>,
    /// A ResourceClaimTemplate that gives each pod its GPUs, in place of an extended resource.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub resource_claim_template_name: Option<String>,
    /// The RuntimeClass of the server pods, where the default runtime of the nodes gives no GPUs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(OBJECT_NAME))]
    pub runtime_class_name: Option<String>,
}

impl InferenceServiceSpec {
    /// As [`Accelerator::gpus`].
    pub fn gpus(&self) -> Option<(&str, i32)> {
        self.accelerator.as_ref()?.gpus()
    }
}

impl Accelerator {
    /// The resource that each pod asks for, unless it has a claim, and how many. `None` for the CPU.
    pub fn gpus(&self) -> Option<(&str, i32)> {
        let name = self.resource_name.as_deref().unwrap_or(reserved::DEFAULT_GPU);
        (self.r#type == AcceleratorType::Cuda).then(|| (name, self.count.unwrap_or(1)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AcceleratorType {
    Cpu,
    Cuda,
}

/// How the server runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Server {
    /// How many requests run at once. 4 when absent, unless args has -np.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1024))]
    pub slots: Option<i32>,
    /// The tokens in the KV cache, which those requests share. One context when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 16_777_216))]
    pub kv_tokens: Option<i32>,
    /// More llama-server flags, one word an item, passed as written. Sampler flags and the flags
    /// that the operator sets are refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "reserved::args")]
    pub args: Vec<String>,
    /// How long a pod may take to download and load the model before it is restarted. 1800 when
    /// absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 86_400))]
    pub startup_seconds: Option<i32>,
    /// How long a stopping pod may take to finish its requests. 120 when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 86_400))]
    pub drain_seconds: Option<i32>,
}

/// How many pods a node drain may take at once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DisruptionBudget {
    /// How many serving pods may be evicted at once. 0 blocks every drain. 1 when absent. Pods that
    /// share a ReadWriteOnce claim go together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 1000))]
    pub max_unavailable: Option<i32>,
}

/// Settings for the Service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServiceSettings {
    /// The Service's type. Any but ClusterIP needs tenants or allowAnonymous.
    #[serde(default)]
    pub r#type: ServiceType,
    /// The Service's port. 8080 when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 65_535))]
    pub port: Option<i32>,
    /// More labels for the Service.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "pod::labels")]
    pub labels: BTreeMap<String, String>,
    /// Annotations for the Service.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "pod::annotations")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    #[default]
    #[serde(rename = "ClusterIP")]
    ClusterIp,
    NodePort,
    LoadBalancer,
}
