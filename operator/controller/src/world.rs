//! All that a plan may depend on: one resource, its children, and the time.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use penstock_api::{InferenceServiceStatus, labels};
use penstock_wire::status::PodStatus;
use serde::Deserialize;
use serde_json::Value;

use crate::names::{Owner, pod_hash_in, policy_id_in};
use crate::objects::{
    has_ended, has_started, is_admitted, is_owned_by, is_ready, label, named, node_of, pod_hash_of,
    recorded_policy, replicas_of,
};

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
    /// Whether the owner is known to have written `spec.replicas`, which otherwise defaults to 1.
    pub states_replicas: bool,
    pub status: InferenceServiceStatus,
    /// Whatever has the Service's name, ours or not.
    pub service: Option<Service>,
    pub discovery: Option<Service>,
    pub budgets: Vec<PodDisruptionBudget>,
    pub claims: Vec<PersistentVolumeClaim>,
    pub deployments: Vec<Deployment>,
    /// Those of Jobs and records have their metadata alone, since a record is large.
    pub config_maps: Vec<ConfigMap>,
    /// The mounted claims that attach to one node at a time. They are looked up only for several pods.
    pub single_node_claims: BTreeSet<String>,
    /// The latest warning about each object of [`Self::unexplained`], by its uid.
    pub warnings: BTreeMap<String, String>,
    pub jobs: Vec<Job>,
    pub pods: Vec<Pod>,
    /// Those of gateways and prefill pods, apart from the servers', which rollouts count.
    pub auxiliary_deployments: Vec<Deployment>,
    /// By which a gateway knows the gate key.
    pub gate_key_id: String,
    pub metrics_key: String,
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
            label(*pod, labels::COMPONENT) == Some(component)
                && pod.metadata.deletion_timestamp.is_none()
                && !has_ended(pod)
        })
    }

    pub fn servers_of(&self, pod_hash: &str) -> impl Iterator<Item = &Pod> {
        self.servers().filter(move |pod| pod_hash_of(*pod) == pod_hash)
    }

    /// How many pods of a Deployment take requests, under whichever policy, and are to stay.
    pub fn capacity_of(&self, pod_hash: &str) -> usize {
        let serving = self.servers_of(pod_hash).filter(|pod| is_admitted(pod) && is_ready(pod));
        serving.count().min(self.replicas_of(pod_hash))
    }

    pub fn deployment_of(&self, pod_hash: &str) -> Option<&Deployment> {
        named(&self.deployments, &self.owner.deployment_name(pod_hash))
    }

    /// How many pods a Deployment is asked for.
    pub fn replicas_of(&self, pod_hash: &str) -> usize {
        self.deployment_of(pod_hash).map_or(0, replicas_of)
    }

    pub fn pod_of(&self, job: &Job) -> Option<&Pod> {
        let uid = job.metadata.uid.as_ref()?;
        self.pods.iter().find(|pod| is_owned_by(*pod, uid))
    }

    /// The Jobs with no pod and the placed pods that have not begun. Only their events can say why.
    pub fn unexplained(&self) -> impl Iterator<Item = &ObjectMeta> {
        let is_bare = |job: &&Job| {
            let is_over = job
                .status
                .as_ref()
                .is_some_and(|it| it.conditions.iter().flatten().next().is_some());
            !is_over && self.pod_of(job).is_none()
        };
        let has_not_begun = |pod: &&Pod| {
            let mut containers =
                pod.status.iter().flat_map(|it| it.container_statuses.iter().flatten());
            node_of(pod).is_some()
                && containers.any(|it| {
                    let waiting =
                        it.state.as_ref().and_then(|it| it.waiting.as_ref()?.reason.as_deref());
                    matches!(waiting, Some("ContainerCreating" | "PodInitializing"))
                })
        };
        let jobs = self.jobs.iter().filter(is_bare).map(|job| &job.metadata);
        let pods = self.pods.iter().filter(has_not_begun).map(|pod| &pod.metadata);
        jobs.chain(pods).filter(|it| it.deletion_timestamp.is_none())
    }

    pub fn warning_about(&self, object: &impl ResourceExt) -> Option<&String> {
        self.warnings.get(object.meta().uid.as_ref()?)
    }

    /// Whether the status that was read has this condition, with the status `True`.
    pub fn holds(&self, condition: &str) -> bool {
        self.status.conditions.iter().any(|it| it.type_ == condition && it.status == "True")
    }

    /// The count that autoscaling left, for as long as nobody has chosen another.
    pub fn held_replicas(&self) -> Option<usize> {
        let is_unsaid = !self.is_autoscaled && !self.states_replicas && self.spec["replicas"] == 1;
        self.status.desired_replicas.filter(|&count| is_unsaid && count > 1).map(|it| it as usize)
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

    /// The pods on which a revision can be tested, or promoted.
    pub fn hosts_of(&self, revision: &str) -> impl Iterator<Item = &Pod> {
        self.servers_of(pod_hash_in(revision)).filter(move |pod| {
            let report = self.reports.get(&pod.name_any());
            let mut held = report.into_iter().flat_map(|it| it.active.iter().chain(&it.candidate));
            has_started(pod) && held.any(|id| id == policy_id_in(revision))
        })
    }

    /// How many pods take requests under a revision's policy, and have that on record.
    pub fn pods_serving(&self, revision: &str) -> usize {
        let policy = Some(policy_id_in(revision));
        (self.servers_of(pod_hash_in(revision)))
            .filter(|pod| is_admitted(pod) && is_ready(pod))
            .filter(|pod| self.policy_of(pod) == policy && recorded_policy(pod) == policy)
            .count()
    }

    /// Whether a revision serves on every replica, and no other does.
    pub fn has_taken_over(&self, revision: &str) -> bool {
        self.status.active_revision.as_deref() == Some(revision)
            && self.pods_serving(revision) == self.replicas
            && self.servers().filter(|pod| is_admitted(pod)).count() == self.replicas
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
