//! All that a plan may depend on: one resource, its children, and the time.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, ContainerStatus, PersistentVolumeClaim, Pod, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use penstock_api::{InferenceServiceStatus, annotations, labels};
use penstock_wire::status::PodStatus;
use serde::Deserialize;
use serde_json::Value;

use crate::names::{Owner, pod_hash_in, policy_id_in};

#[derive(Clone, Debug, Default)]
pub struct World {
    pub owner: Owner,
    pub generation: i64,
    /// As the API server stores it, which this version may be unable to read.
    pub spec: Value,
    pub annotations: BTreeMap<String, String>,
    /// Read on its own, so that the active revision stays in care under an unreadable spec.
    pub replicas: usize,
    /// Whether `replicas` is the autoscaler's count, and not the spec's.
    pub is_autoscaled: bool,
    pub status: InferenceServiceStatus,
    /// Whatever has the Service's name, ours or not.
    pub service: Option<Service>,
    pub budgets: Vec<PodDisruptionBudget>,
    pub claims: Vec<PersistentVolumeClaim>,
    pub deployments: Vec<Deployment>,
    /// Their metadata alone, since a record is large.
    pub config_maps: Vec<ConfigMap>,
    pub jobs: Vec<Job>,
    pub pods: Vec<Pod>,
    /// Those of gateways and prefill pods, apart from the servers', which rollouts count.
    pub auxiliary_deployments: Vec<Deployment>,
    /// By which a gateway knows the gate key.
    pub gate_key_id: String,
    /// What each running gateway said, by the pod's name.
    pub gateway_reports: BTreeMap<String, Result<PodStatus, ProbeError>>,
    /// What each running server's admin port said, by the pod's name.
    pub reports: BTreeMap<String, PodStatus>,
    /// The running servers that gave no report, by the pod's name.
    pub probe_errors: BTreeMap<String, ProbeError>,
    /// How far each running download is, by the pod's name.
    pub downloads: BTreeMap<String, Progress>,
    /// The pods of this namespace that have the GPUs that one of ours waits for.
    pub gpu_holders: Vec<String>,
    /// A write of the last plan for this generation that was refused.
    pub refusal: Option<Refusal>,
    pub now: Timestamp,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ProbeError {
    #[error("it does not have the operator's key yet")]
    Unauthorized,
    #[error("{0}")]
    Unreachable(String),
}

/// The answer to `GET /progress`, in bytes.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Progress {
    pub done: i64,
    pub total: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct Refusal {
    pub message: String,
    /// Set where a server, and not the API server, refused: the revision whose policy it cannot run.
    pub revision: Option<String>,
}

impl World {
    /// The server pods that run or will, of every revision.
    pub fn servers(&self) -> impl Iterator<Item = &Pod> {
        self.live(labels::SERVER)
    }

    /// A pod that has ended may still show an address that another now has.
    pub fn live(&self, component: &'static str) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(move |pod| {
            let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
            label(*pod, labels::COMPONENT) == Some(component)
                && pod.metadata.deletion_timestamp.is_none()
                && !matches!(phase, Some("Failed" | "Succeeded"))
        })
    }

    pub fn servers_of(&self, pod_hash: &str) -> impl Iterator<Item = &Pod> {
        self.servers().filter(move |pod| pod_hash_of(*pod) == pod_hash)
    }

    /// How many pods of a Deployment take requests, under whichever policy.
    pub fn capacity_of(&self, pod_hash: &str) -> usize {
        self.servers_of(pod_hash).filter(|pod| is_selected(pod) && is_ready(pod)).count()
    }

    pub fn deployment_of(&self, pod_hash: &str) -> Option<&Deployment> {
        named(&self.deployments, &self.owner.deployment_name(pod_hash))
    }

    /// The revisions that may serve: the active one, then those that retire.
    pub fn promoted(&self) -> impl Iterator<Item = &str> {
        let status = &self.status;
        status.active_revision.iter().chain(&status.retiring_revisions).map(String::as_str)
    }

    /// The revision that a Deployment's pods may serve. No two promoted ones share a Deployment.
    pub fn promoted_on(&self, pod_hash: &str) -> Option<&str> {
        self.promoted().find(|revision| pod_hash_in(revision) == pod_hash)
    }

    /// The policy that a pod serves. A pod stores it, so one that is silent has what it last had.
    pub fn policy_of<'a>(&'a self, pod: &'a Pod) -> Option<&'a str> {
        match self.reports.get(&pod.name_any()) {
            Some(report) => report.active.as_deref(),
            None => recorded_policy(pod),
        }
    }

    /// The ready pods on which a revision can be tested, or promoted.
    pub fn hosts_of(&self, revision: &str) -> impl Iterator<Item = &Pod> {
        self.servers_of(pod_hash_in(revision)).filter(move |pod| {
            let report = self.reports.get(&pod.name_any());
            let mut held = report.into_iter().flat_map(|it| it.active.iter().chain(&it.candidate));
            is_ready(pod) && held.any(|id| id == policy_id_in(revision))
        })
    }

    /// How many pods take requests under a revision's policy, and have that on record.
    pub fn pods_serving(&self, revision: &str) -> usize {
        let policy = Some(policy_id_in(revision));
        (self.servers_of(pod_hash_in(revision)))
            .filter(|pod| is_selected(pod) && is_ready(pod))
            .filter(|pod| self.policy_of(pod) == policy && recorded_policy(pod) == policy)
            .count()
    }

    /// Whether a revision serves on every replica, and no other does.
    pub fn has_taken_over(&self, revision: &str) -> bool {
        self.status.active_revision.as_deref() == Some(revision)
            && self.pods_serving(revision) == self.replicas
            && self.servers().filter(|pod| is_selected(pod)).count() == self.replicas
    }

    /// Those that are stopping too: they still hold requests, and resume streams.
    pub fn gateways(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(|pod| label(*pod, labels::COMPONENT) == Some(labels::GATEWAY))
    }

    pub fn prefill_pods(&self) -> impl Iterator<Item = &Pod> {
        self.live(labels::PREFILL)
    }

    /// Whether it is to run nothing at all. Behind a gateway a request may come at any moment, so
    /// a new revision is fetched and gated even at zero.
    pub fn is_dormant(&self) -> bool {
        let has_gateway = |it: &Deployment| label(it, labels::COMPONENT) == Some(labels::GATEWAY);
        self.replicas == 0 && !self.auxiliary_deployments.iter().any(has_gateway)
    }

    /// Moves the Deployments of gateways and prefill pods out of `deployments`.
    pub fn separate_auxiliary(&mut self) {
        let is_auxiliary = |it: &mut Deployment| {
            matches!(label(it, labels::COMPONENT), Some(labels::GATEWAY | labels::PREFILL))
        };
        self.auxiliary_deployments.extend(self.deployments.extract_if(.., is_auxiliary));
    }

    pub fn service_is_foreign(&self) -> bool {
        let ours = self.owner.label();
        self.service.as_ref().is_some_and(|it| label(it, labels::SERVICE) != Some(&ours))
    }
}

pub fn named<'a, K: ResourceExt>(objects: &'a [K], name: &str) -> Option<&'a K> {
    objects.iter().find(|object| object.meta().name.as_deref() == Some(name))
}

pub fn label<'a>(object: &'a impl ResourceExt, key: &str) -> Option<&'a str> {
    object.labels().get(key).map(String::as_str)
}

pub fn pod_hash_of(object: &impl ResourceExt) -> &str {
    label(object, labels::POD_HASH).unwrap_or_default()
}

pub fn recorded_policy(pod: &Pod) -> Option<&str> {
    pod.annotations().get(annotations::POLICY).map(String::as_str)
}

pub fn address_of(pod: &Pod) -> Option<IpAddr> {
    pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
}

/// The pod's address, while this container of it runs.
pub fn running_at(pod: &Pod, name: &str) -> Option<IpAddr> {
    container(pod, name)?.state.as_ref()?.running.as_ref()?;
    address_of(pod)
}

/// The scheduler's words, if it found no node for the pod.
pub fn why_unplaced(pod: &Pod) -> Option<&str> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    let unplaced = conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False")?;
    Some(unplaced.message.as_deref().unwrap_or_default())
}

/// The extended resource, such as a GPU, for want of which a pod has no node.
pub fn lacking_gpu(pod: &Pod) -> Option<&str> {
    let why = why_unplaced(pod)?;
    let mut asked = extended_resources(pod);
    asked.find(|name| why.contains(&format!("Insufficient {name}")))
}

pub fn extended_resources(pod: &Pod) -> impl Iterator<Item = &str> {
    (pod.spec.iter().flat_map(|spec| &spec.containers))
        .filter_map(|container| container.resources.as_ref()?.limits.as_ref())
        .flatten()
        .filter(|(name, amount)| name.contains('/') && amount.0 != "0")
        .map(|(name, _)| name.as_str())
}

/// Whether the Service selects the pod.
pub fn is_selected(pod: &Pod) -> bool {
    label(pod, labels::SERVING) == Some("true")
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

/// Our container's status. A mesh may have added others.
pub fn container<'a>(pod: &'a Pod, name: &str) -> Option<&'a ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.iter().find(|it| it.name == name)
}
