//! What the operator's pods have in common: ports, keys, security and placement.

use penstock_api::{InferenceServiceSpec, PodSettings};
use serde_json::{Value, json};

use super::child::{Child, Kind};
use crate::names::Owner;

pub const PORT: i32 = 8080;
/// A server's admin port, and a download's progress.
pub const ADMIN_PORT: u16 = 8081;
/// The entries of the keys' Secret.
pub const ADMIN_KEY: &str = "admin";
pub const GATE_KEY: &str = "gate";
pub const GATEWAY_KEY: &str = "gateway";
pub const GATEWAY_ADMIN_KEY: &str = "gateway-admin";
pub const SUMMARY_FILE: &str = "/dev/termination-log";

/// What all pods share, which is enough for Pod Security `restricted`.
pub fn pod_spec(settings: &PodSettings, mut container: Value) -> Value {
    container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    container["securityContext"] = json!({
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
    });
    json!({
        "containers": [container],
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "imagePullSecrets": settings.image_pull_secrets,
        "nodeSelector": settings.node_selector,
        "priorityClassName": settings.priority_class_name,
        "serviceAccountName": settings.service_account_name,
        "tolerations": settings.tolerations,
    })
}

/// For a server, and the Jobs that go where it may. GPU nodes are usually tainted with the
/// resource's name, to keep other pods away.
pub fn placed_pod_spec(spec: &InferenceServiceSpec, container: Value) -> Value {
    let mut pod = pod_spec(&spec.pod, container);
    if let Some((name, _)) = spec.gpus() {
        let own = spec.pod.tolerations.iter().flatten().map(|toleration| json!(toleration));
        let gpus = json!({"key": name, "operator": "Exists", "effect": "NoSchedule"});
        pod["tolerations"] = own.filter(|it| *it != gpus).chain([gpus.clone()]).collect();
    }
    pod
}

/// A Job of one pod, whose container leaves its summary in [`SUMMARY_FILE`].
pub fn job(owner: &Owner, name: &str, metadata: &Value, mut template: Value) -> Child {
    template["spec"]["restartPolicy"] = "Never".into();
    template["spec"]["containers"][0]["terminationMessagePath"] = SUMMARY_FILE.into();
    // The operator retries, since only it can tell a failure from bad luck.
    let object = json!({"metadata": metadata, "spec": {"backoffLimit": 0, "template": template}});
    Child::new(Kind::Job, name.into(), owner, object)
}

/// Keeps the kubelet from expanding `$(VAR)`, which could put a token on a command line.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

pub fn variable(name: &str, value: &str) -> Value {
    json!({"name": name, "value": literal(value)})
}

/// A pod's volumes, each with its mount.
#[derive(Default)]
pub struct Volumes {
    volumes: Vec<Value>,
    mounts: Vec<Value>,
}

impl Volumes {
    pub fn add(&mut self, name: &str, path: &str, read_only: bool, mut volume: Value) {
        volume["name"] = name.into();
        self.volumes.push(volume);
        self.mounts.push(json!({"name": name, "mountPath": path, "readOnly": read_only}));
    }

    pub fn attach(self, pod: &mut Value) {
        pod["volumes"] = self.volumes.into();
        pod["containers"][0]["volumeMounts"] = self.mounts.into();
    }
}
