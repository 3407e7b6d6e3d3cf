//! The Job that runs `penstock pull`, on no GPU: it pins the model, and checks the spec against it.

use penstock_api::labels;
use serde_json::{Value, json};

use super::child::{Child, Kind, metadata};
use super::pod::{ADMIN_PORT, SUMMARY_FILE, Volumes, job, job_settings, variable};
use super::{server, source};
use crate::defaults::{Defaults, Listen};
use crate::names::Owner;
use crate::quantity::mebibytes;
use crate::revision::Declared;
use crate::sizing::{self, SCRATCH_BYTES};

const FILES: &str = "/etc/penstock/check";
const POLICY_FILE: &str = "policy.yaml";

pub struct FetchJob<'a> {
    pub name: &'a str,
    pub declared: &'a Declared,
    /// The declared reference, or its pin.
    pub model: &'a str,
    pub image: &'a str,
    /// Absent while there is nobody to lock out.
    pub tenants_with_keys: Option<Vec<String>>,
}

impl FetchJob<'_> {
    pub fn files(&self, owner: &Owner) -> Child {
        let data = json!({POLICY_FILE: self.declared.policy.text});
        let object =
            json!({"metadata": metadata(owner, labels::FETCH), "immutable": true, "data": data});
        Child::new(Kind::ConfigMap, self.name.into(), owner, object)
    }

    pub fn job(&self, owner: &Owner, defaults: &Defaults) -> Child {
        let (spec, listen) = (&self.declared.spec, defaults.listen);
        let address = match listen {
            Listen::AllIpv6 => format!("[{}]:{ADMIN_PORT}", listen.host()),
            Listen::AllIpv4 | Listen::PodIp => format!("{}:{ADMIN_PORT}", listen.host()),
        };
        let model = source::argument(self.model);
        let mut args =
            vec!["pull", &model, "--summary-file", SUMMARY_FILE, "--progress-address", &address];
        match (&spec.model.cache, spec.model.quantize) {
            // With no shared cache, whatever it downloaded would go with its pod.
            (None, _) => args.push("--pin-only"),
            (Some(_), Some(quantization)) => args.extend(["--quantize", quantization.name()]),
            (Some(_), None) => {}
        }
        // A conversion holds whole tensors, so it may use what a server may.
        let limits = spec.pod.resources.as_ref().map(|it| &it.limits);
        let memory = if args.contains(&"--quantize") {
            json!(limits.and_then(|it| it.get("memory")))
        } else {
            json!("1Gi")
        };
        let mut volumes = Volumes::default();
        let container = json!({
            "name": labels::FETCH,
            "image": self.image,
            "command": ["penstock"],
            "args": args,
            "env": self.checks(&mut volumes),
            "resources": {
                "requests": {"cpu": "100m", "memory": "128Mi", "ephemeral-storage": mebibytes(SCRATCH_BYTES)},
                "limits": {"cpu": "2", "memory": memory},
            },
        });

        let mut template =
            source::reading_pod(owner, spec, &job_settings(spec), (container, volumes), defaults);
        // A claim binds where its first pod runs, and may attach to one node only. So the Job goes
        // beside the servers that there are.
        let servers = json!({labels::SERVICE: owner.label(), labels::COMPONENT: labels::SERVER});
        let beside =
            json!({"labelSelector": {"matchLabels": servers}, "topologyKey": source::SAME_NODE});
        template["spec"]["affinity"]["podAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"] =
            json!([{"weight": 100, "podAffinityTerm": beside}]);
        job(owner, self.name, &metadata(owner, labels::FETCH), template)
    }

    /// As variables, since an image that is older than the operator would refuse the flags.
    fn checks(&self, volumes: &mut Volumes) -> Vec<Value> {
        let spec = &self.declared.spec;
        volumes.add("check", FILES, true, json!({"configMap": {"name": self.name}}));
        let mut args = vec!["--policy".into(), format!("{FILES}/{POLICY_FILE}")];
        args.extend(server::declared_args(spec, volumes));
        let variables = [
            ("PENSTOCK_SERVE_ARGS", Some(json!(args).to_string())),
            (
                "PENSTOCK_SERVE_MEMORY",
                sizing::stated(spec, "memory").map(|it| (it as u64).to_string()),
            ),
            ("PENSTOCK_TENANTS_WITH_KEYS", self.tenants_with_keys.as_ref().map(|it| it.join(","))),
        ];
        variables.into_iter().filter_map(|(name, value)| Some(variable(name, &value?))).collect()
    }
}
