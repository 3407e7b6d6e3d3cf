//! The simulated cluster's gates and downloads.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use penstock_policy::Policy;
use penstock_wire::estimate::{Needs, Rejection};
use serde_json::{Value, json};

use super::cluster::{
    BAD_FLAG, GATED_MODEL, GATED_MODEL_ERROR, OVERWRITTEN, UNRUNNABLE, WRONG, WRONG_SUMMARY,
    arguments, container_status, is_fetch, is_gate, set_status, variable,
};
use super::sim::{OLD_IMAGE, Sim};
use crate::objects::{named, pod_hash_of, tenant_keys_of};
use crate::render::TARGET;

fn end(pod: &mut Pod, code: i32, message: &str) {
    let name = pod.spec.as_ref().unwrap().containers[0].name.clone();
    let state = json!({"terminated": {"exitCode": code, "message": message}});
    set_status(pod, container_status(&name, &state, &Value::Null));
}

impl Sim {
    pub fn run_gates(&mut self) {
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

    pub fn run_fetches(&mut self) {
        let mut pods = std::mem::take(&mut self.world.pods);
        for pod in pods.iter_mut().filter(|pod| is_fetch(pod) && pod.status.is_none()) {
            let owner = Some(pod.owner_references()[0].uid.clone());
            let Some(job) = self.world.jobs.iter().find(|job| job.uid() == owner) else { continue };
            let Some(files) = named(&self.world.config_maps, &job.name_any()) else { continue };
            let policy = files.data.as_ref().unwrap()["policy.yaml"].clone();
            let (code, said) = self.pull(pod, &policy);
            end(pod, code, &said);
            let statuses = pod.status.as_mut().unwrap().container_statuses.as_mut();
            statuses.unwrap()[0].image_id.clone_from(&self.image_id);
        }
        self.world.pods = pods;
    }

    fn pull(&mut self, pod: &Pod, policy: &str) -> (i32, String) {
        let is_old =
            pod.spec.as_ref().unwrap().containers[0].image.as_ref().unwrap().starts_with(OLD_IMAGE);
        if let Some(rejection) = self.check(pod, policy).filter(|_| !is_old) {
            return (1, json!(rejection).to_string());
        }
        let (source, pin) =
            arguments(pod)[1].split_once("#sha256=").unwrap_or((&arguments(pod)[1], ""));
        if self.is_overwritten && !pin.is_empty() && pin != self.upstream.to_string() {
            return (1, OVERWRITTEN.into());
        }
        let (uri, digest) = self.pinned(source);
        let needs = Needs {
            weight_bytes: 3 << 30,
            memory_bytes: 4 << 30,
            context_size: 4096,
            kv_tokens: 4096,
            slots: 4,
            ..Needs::default()
        };
        let needs = (!is_old).then_some(needs);
        let pin = json!({"uri": uri, "digest": digest, "bytes": 3_u64 << 30, "pins": self.side_files, "needs": needs});
        match self.fetch_exits.pop_front().unwrap_or((source == GATED_MODEL).into()) {
            0 => (0, pin.to_string()),
            1 => (1, GATED_MODEL_ERROR.into()),
            code => (code, "the hub is down".into()),
        }
    }

    fn check(&self, pod: &Pod, policy: &str) -> Option<Rejection> {
        if variable(pod, "PENSTOCK_SERVE_ARGS")?.contains(BAD_FLAG) {
            return Some(Rejection::Invalid(format!("unknown option {BAD_FLAG}")));
        }
        if let Some(needed) = variable(pod, "PENSTOCK_TENANTS_WITH_KEYS") {
            let tenants = Policy::from_yaml(policy).unwrap().tenants;
            let mut keyless: Vec<_> = tenants.iter().map(|it| &*it.name).collect();
            keyless.retain(|name| !self.has_key(tenant_keys_of(pod), name));
            let is_everyone = keyless.len() == tenants.len();
            keyless.retain(|name| is_everyone || needed.split(',').any(|it| it == *name));
            if !keyless.is_empty() {
                return Some(Rejection::Keyless(keyless.join(", ")));
            }
        }
        policy
            .contains(UNRUNNABLE)
            .then(|| Rejection::Invalid(format!("no such token: {UNRUNNABLE}")))
    }
}
