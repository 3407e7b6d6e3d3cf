//! The simulated cluster's scheduler and servers. `OLD_IMAGE` is of the first
//! release: it checks nothing ahead, reads no policy from a mount, and lists no keys.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use penstock_api::labels;
use penstock_policy::Policy;
use penstock_wire::status::{PodStatus, TenantStatus};
use serde_json::{Value, json};

use super::cluster::{
    BAD_FLAG, CUT_MODEL_ERROR, NO_SECRET, OVERWRITTEN, address, arguments, container_status,
    is_placed, is_prefill, is_server, set_status,
};
use super::sim::Sim;
use crate::names::whole_policy_id;
use crate::objects::{container, gates_itself, is_ready, named, pod_hash_of, tenant_keys_of};
use crate::revision::PolicyFile;
use crate::world::ProbeError;

/// The entries of every Secret that exists.
const KEY_FILES: [&str; 8] = ["a", "b", "c", "d", "e", "few", "sales", "support"];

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

impl Server {
    pub fn activate(&mut self, pod: &Pod, policy: Option<PolicyFile>) {
        self.revision =
            policy.as_ref().map(|it| format!("{}-{}", pod_hash_of(pod), whole_policy_id(&it.id)));
        self.active = policy;
    }
}

pub fn tenants_of(policy: &str) -> Vec<String> {
    let policy = policy.contains("tenants").then(|| Policy::from_yaml(policy).unwrap());
    policy.into_iter().flat_map(|it| it.tenants).map(|it| it.name).collect()
}

impl Sim {
    pub fn has_key(&self, secret: Option<&str>, tenant: &str) -> bool {
        let exists = secret.is_some_and(|it| it != NO_SECRET);
        exists && KEY_FILES.contains(&tenant) && !self.keyless.contains(tenant)
    }

    /// What a pod that holds these policies says of its keys.
    pub fn keys_report<'a>(
        &self,
        pod: &Pod,
        policies: impl Iterator<Item = &'a String>,
    ) -> PodStatus {
        let secret = tenant_keys_of(pod);
        let tenants = policies.flat_map(|text| tenants_of(text));
        let files = KEY_FILES.into_iter().filter(|it| self.has_key(secret, it)).map(Into::into);
        PodStatus {
            tenants: tenants
                .map(|name| TenantStatus { keys: self.has_key(secret, &name).into(), name })
                .collect(),
            key_files: secret.map(|_| files.collect()),
            shared_keys: self.shared_keys.clone(),
            ..PodStatus::default()
        }
    }

    pub fn run_servers(&mut self) {
        let mut pods = std::mem::take(&mut self.world.pods);
        let mut free = self.room.saturating_sub(pods.iter().filter(|it| is_placed(it)).count());
        for pod in pods.iter_mut().filter(|pod| is_server(pod) || is_prefill(pod)) {
            // Prefill pods have nodes of their own.
            let status = if is_placed(pod) || is_prefill(pod) {
                self.run_server(pod)
            } else if free == 0 {
                let message = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu.";
                json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]})
            } else {
                free -= 1;
                pod.spec.as_mut().unwrap().node_name = Some("node".into());
                json!({})
            };
            set_status(pod, status);
        }
        self.world.pods = pods;
    }

    fn has_other_bytes(&self, pod: &Pod) -> bool {
        self.is_overwritten && !arguments(pod)[2].ends_with(&format!("#sha256={}", self.upstream))
    }

    fn run_server(&mut self, pod: &Pod) -> Value {
        let has = |word| arguments(pod).iter().any(|it| it.contains(word));
        let error = if has("/cut.gguf") || has(BAD_FLAG) {
            Some(CUT_MODEL_ERROR.into())
        } else {
            (self.has_other_bytes(pod) && !is_ready(pod)).then(|| format!("error: {OVERWRITTEN}"))
        };
        if let Some(error) = error {
            let mut status = container_status(
                labels::SERVER,
                &json!({"waiting": {"reason": "CrashLoopBackOff"}}),
                &json!({"terminated": {"exitCode": 1, "message": format!("12:00:01 loading\n{error}\n")}}),
            );
            let restarts =
                container(pod, labels::SERVER).map_or(0, |it| (it.restart_count + 1).min(5));
            status["containerStatuses"][0]["restartCount"] = restarts.into();
            return status;
        }
        let server = self.servers.entry(pod.name_any()).or_default();
        let mounted =
            named(&self.world.config_maps, &self.world.owner.policy_name(pod_hash_of(pod)));
        if let Some(map) = mounted.filter(|_| gates_itself(pod) && server.active.is_none()) {
            let file: Value =
                serde_json::from_str(&map.data.as_ref().unwrap()["policy.json"]).unwrap();
            let [id, text] = ["id", "policy"].map(|key| file[key].as_str().unwrap().to_owned());
            server.activate(pod, Some(PolicyFile { id, text }));
        }
        let is_healthy = server.active.is_some() || server.candidate.is_some();
        let is_ready = if gates_itself(pod) { server.active.is_some() } else { is_healthy };
        let running = json!({"running": {"startedAt": "1970-01-01T00:00:00Z"}});
        let mut status = container_status(labels::SERVER, &running, &Value::Null);
        status["containerStatuses"][0]["started"] = is_healthy.into();
        status["podIP"] = address(pod).into();
        status["conditions"] =
            json!(is_ready.then_some([json!({"type": "Ready", "status": "True"})]));
        status
    }

    /// What the servers' admin ports say.
    pub fn answer_the_operator(&mut self) {
        let runs = |pod: &&Pod| pod.status.as_ref().is_some_and(|it| it.pod_ip.is_some());
        let pods = self.world.servers().chain(self.world.prefill_pods());
        let answers: Vec<_> =
            pods.filter(runs).map(|pod| (pod.name_any(), self.answer(pod))).collect();
        self.world.reports.clear();
        self.world.probe_errors.clear();
        for (name, answer) in answers {
            match answer {
                Ok(report) => _ = self.world.reports.insert(name, report),
                Err(error) => _ = self.world.probe_errors.insert(name, error),
            }
        }
        self.answer_as_gateways();
    }

    fn answer(&self, pod: &Pod) -> Result<PodStatus, ProbeError> {
        let Server { active, candidate, is_cut_off, .. } = &self.servers[&pod.name_any()];
        if *is_cut_off {
            return Err(ProbeError::Unreachable("no route".into()));
        }
        if self.keys_match != Some(true) {
            return Err(ProbeError::Unauthorized);
        }
        let mut report = self.keys_report(pod, active.iter().chain(candidate).map(|it| &it.text));
        [report.active, report.candidate] =
            [active, candidate].map(|it| Some(it.as_ref()?.id.clone()));
        if gates_itself(pod) {
            report.changed_source = self.has_other_bytes(pod).then(|| "the model".into());
        } else {
            (report.key_files, report.shared_keys) = Default::default();
        }
        Ok(report)
    }
}
