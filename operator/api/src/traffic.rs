//! Autoscaling, the gateway, the prefill pool and canary steps.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, LocalObjectReference, PodSecurityContext, Toleration, TopologySpreadConstraint,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{PodSettings, Resources, pod};

/// Scales on running plus waiting requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.?minReplicas.orValue(1) <= self.maxReplicas",
    "fieldPath": ".minReplicas",
    "message": "must not be above maxReplicas",
}]))]
pub struct Autoscaling {
    /// With 0, an idle service has no model pod, and the gateway holds a request while one starts.
    /// 1 when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 1000))]
    pub min_replicas: Option<i32>,
    /// The most pods that serve.
    #[schemars(range(min = 1, max = 1000))]
    pub max_replicas: i32,
    /// Running plus waiting requests for each pod. A server's slots when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100_000))]
    pub target_requests: Option<i32>,
    /// How long the load must stay low before pods are stopped. 120 when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 86_400))]
    pub scale_down_delay_seconds: Option<i32>,
}

/// The proxy that holds, routes, limits and resumes requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Gateway {
    /// How many gateway pods run. 2 when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 64))]
    pub replicas: Option<i32>,
    /// The most requests that each holds while no server is ready. 1024 when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1_000_000))]
    pub max_held_requests: Option<i32>,
    /// How long a request may be held. 300 when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 86_400))]
    pub hold_seconds: Option<i32>,
    /// Compute resources for each. Requests of 50m and 64Mi when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// Secrets for pulling its image. Those of spec.pod when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
    /// Labels that its nodes must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "pod::node_labels")]
    pub node_selector: BTreeMap<String, String>,
    /// Taints that it tolerates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub tolerations: Option<Vec<Toleration>>,
    /// Node and pod affinity, as in a pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "pod::open_object")]
    pub affinity: Option<Affinity>,
    /// How its pods spread, as in a pod. Over nodes, where there is room, when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 8))]
    pub topology_spread_constraints: Option<Vec<TopologySpreadConstraint>>,
    /// Its PriorityClass. That of spec.pod when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub priority_class_name: Option<String>,
    /// Its ServiceAccount, whose token is not mounted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub service_account_name: Option<String>,
    /// As spec.pod.securityContext.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub security_context: Option<PodSecurityContext>,
    /// More labels for its pods.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "pod::labels")]
    pub labels: BTreeMap<String, String>,
    /// Annotations for its pods.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "pod::annotations")]
    pub annotations: BTreeMap<String, String>,
}

impl Gateway {
    /// It does not take the placement of its `servers`, or it would keep a GPU node alive at zero.
    pub fn pod_settings(&self, servers: &PodSettings) -> PodSettings {
        let own = self.clone();
        PodSettings {
            image_pull_secrets: own.image_pull_secrets.or(servers.image_pull_secrets.clone()),
            priority_class_name: own.priority_class_name.or(servers.priority_class_name.clone()),
            node_selector: own.node_selector,
            tolerations: own.tolerations,
            affinity: own.affinity,
            topology_spread_constraints: own.topology_spread_constraints,
            service_account_name: own.service_account_name,
            security_context: own.security_context,
            labels: own.labels,
            annotations: own.annotations,
            ..PodSettings::default()
        }
    }
}

/// Pods that only read prompts, and hand them to the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Prefill {
    /// How many run while any other pod does. They are in all else like those. 1 when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1000))]
    pub replicas: Option<i32>,
}

/// Shares of real traffic that new pods must serve well, after the gate and before they take over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Canary {
    /// They are taken in order.
    #[schemars(length(min = 1, max = 16))]
    pub steps: Vec<CanaryStep>,
    /// How many requests the new pods must have had before a step is judged. 10 when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1_000_000))]
    pub min_requests: Option<i32>,
    /// The share of them that may get a server error or a broken connection. 5 when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub max_error_percent: Option<i32>,
    /// 95% of their answers must begin within this time. No limit when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 86_400_000))]
    pub max_latency_milliseconds: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CanaryStep {
    /// The share of requests that go to the new pods.
    #[schemars(range(min = 1, max = 100))]
    pub percent: i32,
    /// The least time that the step lasts.
    #[schemars(range(min = 0, max = 86_400))]
    pub seconds: i32,
}

/// The canary step that is under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CanaryRun {
    /// The revision on trial.
    pub revision: String,
    /// Counts from 1.
    pub step: i32,
    /// Its share of the requests.
    pub percent: i32,
    /// When the step began.
    pub started_at: Time,
}
