//! The simulated cluster's side: its controllers, its scheduler and its pods.

use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::ResourceExt;
use penstock_api::labels;
use penstock_policy::Policy;
use penstock_wire::status::{PodStatus, TenantStatus};
use serde_json::{Value, json};

use super::sim::Sim;
use crate::render::TARGET;
use crate::revision::PolicyFile;
use crate::world::{ProbeError, container, is_ready, is_selected, label, named, pod_hash_of};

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

/// The process in a server pod.
#[derive(Default)]
pub struct Server {
    pub active: Option<PolicyFile>,
    pub candidate: Option<PolicyFile>,
    /// Its pod's hash with its active policy's.
    pub revision: Option<String>,
    /// The operator cannot reach it.
    pub is_cut_off: bool,
}

pub fn set_status(pod: &mut Pod, status: Value) {
    pod.status = serde_json::from_value(status).unwrap();
}

pub fn container_status(name: &str, state: &Value, last_state: &Value) -> Value {
    json!({"containerStatuses": [{"name": name, "state": state, "lastState": last_state}]})
}

fn is_gate(pod: &Pod) -> bool {
    label(pod, labels::COMPONENT) == Some(labels::GATE)
}

fn is_fetch(pod: &Pod) -> bool {
    label(pod, labels::COMPONENT) == Some(labels::FETCH)
}

fn is_server(pod: &Pod) -> bool {
    label(pod, labels::COMPONENT) == Some(labels::SERVER)
}

fn is_prefill(pod: &Pod) -> bool {
    label(pod, labels::COMPONENT) == Some(labels::PREFILL)
}

/// Every pod has an address of its own.
pub fn address(pod: &Pod) -> String {
    let serial: u16 = pod.uid().unwrap().parse().unwrap();
    format!("10.0.{}.{}", serial / 256, serial % 256)
}

pub fn arguments(pod: &Pod) -> &[String] {
    pod.spec.as_ref().unwrap().containers[0].args.as_ref().unwrap()
}

fn end(pod: &mut Pod, code: i32, message: &str) {
    let name = pod.spec.as_ref().unwrap().containers[0].name.clone();
    let state = json!({"terminated": {"exitCode": code, "message": message}});
    set_status(pod, container_status(&name, &state, &Value::Null));
}

fn is_placed(pod: &Pod) -> bool {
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
            pods.sort_by_key(|pod| (is_placed(pod), is_ready(pod), is_selected(pod)));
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

    fn run_servers(&mut self) {
        let mut free =
            self.room.saturating_sub(self.world.pods.iter().filter(|it| is_placed(it)).count());
        let runs_the_model = |pod: &&mut Pod| is_server(pod) || is_prefill(pod);
        for pod in self.world.pods.iter_mut().filter(runs_the_model).filter(|pod| !is_ready(pod)) {
            // Prefill pods have nodes of their own.
            let (placed, ip) = (is_placed(pod) || is_prefill(pod), address(pod));
            let crashes = arguments(pod).iter().any(|it| it.contains("/cut.gguf"));
            let (name, restarts) =
                (pod.name_any(), container(pod, labels::SERVER).map(|it| it.restart_count));
            let spec = pod.spec.as_mut().unwrap();
            let status = if !placed && free == 0 {
                let message = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu.";
                json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]})
            } else if !placed {
                free -= 1;
                spec.node_name = Some("node".into());
                json!({})
            } else if crashes {
                let log = format!("12:00:01 loading\n{CUT_MODEL_ERROR}\n");
                let mut status = container_status(
                    labels::SERVER,
                    &json!({"waiting": {"reason": "CrashLoopBackOff"}}),
                    &json!({"terminated": {"exitCode": 1, "message": log}}),
                );
                status["containerStatuses"][0]["restartCount"] =
                    restarts.map_or(0, |it| (it + 1).min(5)).into();
                status
            } else {
                let server = self.servers.entry(name).or_default();
                let is_healthy = server.active.is_some() || server.candidate.is_some();
                let running = json!({"running": {"startedAt": "1970-01-01T00:00:00Z"}});
                let mut status = container_status(labels::SERVER, &running, &Value::Null);
                status["podIP"] = ip.into();
                status["conditions"] =
                    json!(is_healthy.then_some([json!({"type": "Ready", "status": "True"})]));
                status
            };
            set_status(pod, status);
        }
    }

    /// What the servers' admin ports say.
    pub fn answer_the_operator(&mut self) {
        let runs = |pod: &&Pod| pod.status.as_ref().is_some_and(|it| it.pod_ip.is_some());
        let pods = self.world.servers().chain(self.world.prefill_pods());
        let names: Vec<_> = pods.filter(runs).map(Pod::name_any).collect();
        self.world.reports.clear();
        self.world.probe_errors.clear();
        for name in names {
            let Server { active, candidate, is_cut_off, .. } = &self.servers[&name];
            if *is_cut_off {
                self.world.probe_errors.insert(name, ProbeError::Unreachable("no route".into()));
            } else if self.keys_match == Some(true) {
                let policy = active.as_ref().filter(|it| it.text.contains("tenants"));
                let tenants =
                    policy.iter().flat_map(|it| Policy::from_yaml(&it.text).unwrap().tenants);
                let tenants = tenants
                    .map(|it| TenantStatus {
                        keys: (!self.keyless.contains(&*it.name)).into(),
                        name: it.name,
                    })
                    .collect();
                let [active, candidate] =
                    [active, candidate].map(|it| Some(it.as_ref()?.id.clone()));
                self.world
                    .reports
                    .insert(name, PodStatus { active, candidate, tenants, ..<_>::default() });
            } else {
                self.world.probe_errors.insert(name, ProbeError::Unauthorized);
            }
        }
    }

    fn run_gates(&mut self) {
        let world = &mut self.world;
        let live: Vec<_> = world.servers().cloned().collect();
        for pod in world.pods.iter_mut().filter(|pod| is_gate(pod) && pod.status.is_none()) {
            let owner = Some(pod.owner_references()[0].uid.clone());
            let Some(job) = world.jobs.iter().find(|job| job.uid() == owner) else { continue };
            let Some(files) = named(&world.config_maps, &job.name_any()) else { continue };
            let target = live.iter().find(|it| it.uid().as_ref() == job.annotations().get(TARGET));
            let id = &arguments(pod)
                [arguments(pod).iter().position(|it| it == "--policy-id").unwrap() + 1];
            let honest = match target.map(|it| &self.servers[&it.name_any()]) {
                // With its target gone, the gate meets another pod at that address, and passes it.
                None => 0,
                Some(it) if it.active.iter().chain(&it.candidate).all(|held| held.id != *id) => 2,
                Some(_) => files.data.iter().flatten().any(|(_, it)| it.contains(WRONG)).into(),
            };
            let code = self.gate_exits.pop_front().unwrap_or(honest);
            if code == 0 {
                self.admitted.extend(target.map(|it| format!("{}-{id}", pod_hash_of(it))));
            }
            end(pod, code, if code == 1 { WRONG_SUMMARY } else { "a summary" });
        }
    }

    /// The reference and the digest that a download of `source` gives now.
    pub fn pinned(&self, source: &str) -> (String, String) {
        (format!("{source}#sha256={}", self.upstream), format!("sha256:{}", self.upstream))
    }

    fn run_fetches(&mut self) {
        let mut pods = std::mem::take(&mut self.world.pods);
        for pod in pods.iter_mut().filter(|pod| is_fetch(pod) && pod.status.is_none()) {
            let source = &arguments(pod)[1];
            let (uri, digest) = self.pinned(source);
            match self.fetch_exits.pop_front().unwrap_or((source == GATED_MODEL).into()) {
                0 => {
                    let pin =
                        json!({"uri": uri, "digest": digest, "bytes": 9, "pins": self.side_files});
                    end(pod, 0, &pin.to_string());
                    let statuses = pod.status.as_mut().unwrap().container_statuses.as_mut();
                    statuses.unwrap()[0].image_id.clone_from(&self.image_id);
                }
                1 => end(pod, 1, GATED_MODEL_ERROR),
                code => end(pod, code, "the hub is down"),
            }
        }
        self.world.pods = pods;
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
