//! The simulated cluster's gateways and prefill pods.

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use penstock_api::labels;
use penstock_traffic::{Assignment, Destination, Pool};
use penstock_wire::status::{CanaryCounts, PodStatus};
use serde_json::{Value, json};

use super::cluster::{address, container_status, set_status};
use super::sim::Sim;
use crate::objects::{is_ready, label, named, pod_hash_of};
use crate::world::World;

pub fn selects_the_gateway(world: &World) -> bool {
    json!(world.service)["spec"]["selector"][labels::COMPONENT] == labels::GATEWAY
}

fn is_gateway(pod: &Pod) -> bool {
    label(pod, labels::COMPONENT) == Some(labels::GATEWAY)
}

impl Sim {
    /// A gateway's Deployment has one pod here, which is ready once it is assigned.
    pub fn run_gateways(&mut self) {
        match named(&self.world.auxiliary_deployments, &self.world.owner.gateway_name()).cloned() {
            None => self.world.pods.retain(|pod| !is_gateway(pod)),
            Some(found) => {
                let template = found.spec.unwrap().template;
                let is_current = |pod: &Pod| pod.spec == template.spec;
                if self.world.gateways().any(|pod| is_current(pod) && is_ready(pod)) {
                    self.world.pods.retain(|pod| !is_gateway(pod) || is_current(pod));
                } else if !self.world.gateways().any(is_current) {
                    self.create_pod(&template, labels::GATEWAY.into());
                }
            }
        }
        let World { pods, gateway_reports, .. } = &mut self.world;
        self.assignments.retain(|name, _| named(pods, name).is_some());
        gateway_reports.retain(|name, answer| answer.is_err() || named(pods, name).is_some());
        for pod in pods.iter_mut().filter(|pod| is_gateway(pod)) {
            let mut status =
                container_status(labels::GATEWAY, &json!({"running": {}}), &Value::Null);
            status["podIP"] = address(pod).into();
            if self.assignments.contains_key(&pod.name_any()) {
                status["conditions"] = json!([{"type": "Ready", "status": "True"}]);
            }
            set_status(pod, status);
            gateway_reports.entry(pod.name_any()).or_insert(Ok(PodStatus::default()));
        }
    }

    pub fn answer_as_gateways(&mut self) {
        for pod in self.world.gateways().cloned().collect::<Vec<_>>() {
            let policy = self.assignments.get(&pod.name_any()).and_then(|it| it.policy.as_ref());
            let keys = self.keys_report(&pod, policy.into_iter());
            if let Some(Ok(status)) = self.world.gateway_reports.get_mut(&pod.name_any()) {
                (status.tenants, status.key_files) = (keys.tenants, keys.key_files);
            }
        }
    }

    pub fn run_prefill_controller(&mut self) {
        let mut spare: Vec<_> = self.world.prefill_pods().cloned().collect();
        for deployment in self.world.auxiliary_deployments.clone() {
            if label(&deployment, labels::COMPONENT) != Some(labels::PREFILL) {
                continue;
            }
            let spec = deployment.spec.unwrap();
            let pod_hash = &spec.selector.match_labels.unwrap()[labels::POD_HASH];
            for _ in 0..spec.replicas.unwrap() {
                match spare.iter().position(|pod| pod_hash_of(pod) == pod_hash) {
                    Some(at) => drop(spare.remove(at)),
                    None => self.create_pod(&spec.template, labels::PREFILL.into()),
                }
            }
        }
        for pod in self.world.pods.iter_mut().filter(|pod| spare.contains(pod)) {
            pod.metadata.deletion_timestamp = Some(Time(self.world.now));
        }
    }

    pub fn assign(&mut self, pod: &str, assignment: &Assignment) {
        for upstream in assignment.upstreams.iter().filter(|it| it.pool == Pool::Stable) {
            assert!(self.revision_at(upstream).is_some(), "{upstream:?} has no policy");
        }
        let status = self.world.gateway_reports.get_mut(pod).unwrap().as_mut().unwrap();
        status.assignment = Some(assignment.id.clone());
        status.gate_target.clone_from(&assignment.gate.as_ref().unwrap().target);
        self.assignments.insert(pod.into(), assignment.clone());
    }

    /// What a request that is sent there would be served by.
    pub fn revision_at(&self, upstream: &Destination) -> Option<&String> {
        let is_there = |pod: &&Pod| upstream.url == format!("http://{}:8080", address(pod));
        self.servers.get(&self.world.pods.iter().find(is_there)?.name_any())?.revision.as_ref()
    }

    pub fn assignment(&self) -> &Assignment {
        self.assignments.values().next_back().unwrap()
    }

    pub fn assigned_to(&self, pool: Pool) -> usize {
        self.assignment().upstreams.iter().filter(|it| it.pool == pool).count()
    }

    /// Clients send enough for a canary's step to be judged, if a gateway has one.
    pub fn try_canary(&mut self, errors: u64) {
        for (name, assignment) in &self.assignments {
            if let Some(canary) = &assignment.canary
                && assignment.upstreams.iter().any(|it| it.pool == Pool::Canary)
                && let Some(Ok(status)) = self.world.gateway_reports.get_mut(name)
            {
                status.canary =
                    CanaryCounts { step: canary.step.clone(), requests: 20, errors, slow: 0 };
            }
        }
    }
}
