//! Autoscaling, the gateway, the prefill pool and canary steps.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Resources;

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
    /// Running plus waiting requests for each pod. 4 when absent, as a server has 4 slots.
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
