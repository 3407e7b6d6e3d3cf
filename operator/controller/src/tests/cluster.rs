//! The simulated cluster's side: its controllers, and the words that make its programs fail.

use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::ResourceExt;
use penstock_api::labels;
use serde_json::{Value, json};

use super::sim::Sim;
use crate::objects::{is_admitted, is_ready, label, pod_hash_of};

/// A server whose model this is exits at once.
pub const CUT_MODEL: &str = "pvc://models/cut.gguf";
pub const CUT_MODEL_ERROR: &str = "error: cut.gguf ends in the middle of a tensor";
/// A download of this model fails for good.
pub const GATED_MODEL: &str = "hf://owner/gated";
pub const GATED_MODEL_ERROR: &str = "accept its licence first";
/// A server refuses a policy that holds this word.
pub const UNRUNNABLE: &str = "Atlantis";
/// A gate fails if its policy or its checks hold this word.
pub const WRONG: &str = "London";
pub const WRONG_SUMMARY: &str = "expected London, but got Paris";
pub const OVERWRITTEN: &str = "has the digest sha256:2, not the pinned one; its bytes have changed";
/// No server knows this flag.
pub const BAD_FLAG: &str = "--treads";
/// A Secret of this name does not exist.
pub const NO_SECRET: &str = "kesy";

pub fn set_status(pod: &mut Pod, status: Value) {
    pod.status = serde_json::from_value(status).unwrap();
}

pub fn container_status(name: &str, state: &Value, last_state: &Value) -> Value {
    json!({"containerStatuses": [{"name": name, "state": state, "lastState": last_state}]})
}

pub fn is_gate(pod: &Pod) -> bool {
    label(pod, labels::COMPONENT) == Some(labels::GATE)
}

pub fn is_fetch(pod: &Pod) -> bool {
    label(pod, labels::COMPONENT) == Some(labels::FETCH)
}

pub fn is_server(pod: &Pod) -> bool {
    label(pod, labels::COMPONENT) == Some(labels::SERVER)
}

pub fn is_prefill(pod: &Pod) -> bool {
    label(pod, labels::COMPONENT) == Some(labels::PREFILL)
}

/// Every pod has an address of its own.
pub fn address(pod: &Pod) -> String {
    let serial: u16 = pod.uid().unwrap().parse().unwrap();
    format!("10.0.{}.{}", serial / 256, serial % 256)
}

pub fn variable<'a>(pod: &'a Pod, name: &str) -> Option<&'a str> {
    let mut all = pod.spec.as_ref()?.containers[0].env.iter().flatten();
    all.find(|it| it.name == name)?.value.as_deref()
}

pub fn arguments(pod: &Pod) -> &[String] {
    pod.spec.as_ref().unwrap().containers[0].args.as_ref().unwrap()
}

pub fn is_placed(pod: &Pod) -> bool {
    pod.spec.as_ref().unwrap().node_name.is_some()
}

impl Sim {
    /// One step of everything. It returns whether anything changed.
    pub fn run_cluster(&mut self) -> bool {
        let (pods, jobs) = (self.world.pods.clone(), self.world.jobs.clone());
        self.world.pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
        self.run_servers();
        self.run_gates();
        self.run_fetches();
        self.run_controllers();
        self.run_prefill_controller();
        self.run_gateways();
        self.answer_the_operator();
        pods != self.world.pods || jobs != self.world.jobs
    }

    fn run_controllers(&mut self) {
        let mut doomed = Vec::new();
        for deployment in self.world.deployments.clone() {
            let spec = deployment.spec.as_ref().unwrap();
            let replicas = spec.replicas.unwrap() as usize;
            let mut pods: Vec<_> = self.world.servers_of(pod_hash_of(&deployment)).collect();
            // As a replica set ranks them. The label stands for the deletion cost that goes with it.
            pods.sort_by_key(|pod| (is_placed(pod), is_ready(pod), is_admitted(pod)));
            doomed.extend(pods.iter().rev().skip(replicas).map(|pod| pod.name_any()));
            for _ in pods.len()..replicas {
                self.create_pod(&spec.template, deployment.uid().unwrap());
            }
        }
        for job in self.world.jobs.clone().iter().filter(|job| job.status.is_none()) {
            self.create_pod(&job.spec.as_ref().unwrap().template, job.uid().unwrap());
            let is_gate = label(job, labels::COMPONENT) == Some(labels::GATE);
            *if is_gate { &mut self.gates_run } else { &mut self.fetches_run } += 1;
        }
        let world = &mut self.world;
        for job in &mut world.jobs {
            let has_pod = world
                .pods
                .iter()
                .any(|pod| Some(&pod.owner_references()[0].uid) == job.metadata.uid.as_ref());
            let lost =
                json!([{"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded"}]);
            job.status =
                serde_json::from_value(json!({"conditions": (!has_pod).then_some(lost)})).unwrap();
        }
        for pod in &mut world.pods {
            let owned =
                if label(pod, labels::COMPONENT) == Some(labels::GATEWAY) || is_prefill(pod) {
                    true
                } else if is_gate(pod) || is_fetch(pod) {
                    world.jobs.iter().any(|job| {
                        job.metadata.uid.as_ref() == Some(&pod.owner_references()[0].uid)
                    })
                } else {
                    world.deployments.iter().any(|it| pod_hash_of(it) == pod_hash_of(pod))
                };
            if !owned || doomed.contains(&pod.name_any()) {
                pod.metadata.deletion_timestamp = Some(Time(world.now));
            }
        }
    }

    pub fn create_pod(&mut self, template: &PodTemplateSpec, owner: String) {
        let mut metadata = template.metadata.clone().unwrap();
        let id = self.next_id();
        (metadata.name, metadata.uid) = (Some(format!("pod-{id}")), Some(id));
        metadata.owner_references = Some(vec![OwnerReference { uid: owner, ..Default::default() }]);
        self.world.pods.push(Pod { metadata, spec: template.spec.clone(), status: None });
    }

    pub fn fetch_pod(&mut self) -> Option<&mut Pod> {
        self.world.pods.iter_mut().rfind(|pod| is_fetch(pod))
    }

    pub fn has_a_server(&self) -> bool {
        self.world.servers().next().is_some()
    }

    pub fn last_server(&mut self) -> &mut Pod {
        self.world.pods.iter_mut().rfind(|pod| is_server(pod)).unwrap()
    }

    pub fn gate_is_running(&self) -> bool {
        self.world.status.gate.as_ref().is_some_and(|run| run.job.is_some())
            && self.world.pods.iter().any(|pod| is_gate(pod) && pod.status.is_none())
    }

    pub fn gate_pod(&mut self) -> &mut Pod {
        self.world.pods.iter_mut().rfind(|pod| is_gate(pod)).unwrap()
    }

    /// Lets time pass until the operator has asked to be woken. It returns how many seconds did.
    pub fn wait(&mut self) -> Option<i64> {
        let (now, then) = (self.world.now, self.plan().wake_at?);
        self.world.now = then;
        Some(now.duration_until(then).as_secs())
    }
}
