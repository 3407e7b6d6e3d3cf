//! What the operator's pods have in common: ports, keys, security and placement.

use k8s_openapi::api::core::v1::{Affinity, SeccompProfile, Toleration};
use penstock_api::{InferenceServiceSpec, PodSettings, annotations};
use serde_json::{Value, json};

use super::child::{Child, Kind, add_missing, metadata};
use crate::names::Owner;
use crate::objects::TENANTS_VOLUME;

pub const PORT: i32 = 8080;
/// A server's admin port, and a download's progress.
pub const ADMIN_PORT: u16 = 8081;
/// The entries of the keys' Secret.
pub const ADMIN_KEY: &str = "admin";
pub const GATE_KEY: &str = "gate";
pub const GATEWAY_KEY: &str = "gateway";
pub const GATEWAY_ADMIN_KEY: &str = "gateway-admin";
pub const SUMMARY_FILE: &str = "/dev/termination-log";
/// The storage of a pod that writes only its log.
pub const LOG_STORAGE: &str = "128Mi";
const TENANT_KEYS: &str = "/etc/penstock/tenants";
const METRICS_KEY_FOLDER: &str = "/etc/penstock/metrics";

/// Pods of any kind may leave a node that the cluster's autoscaler would remove.
const EVICTABLE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

/// The template of every pod, whose component is its container's name. By default it meets Pod
/// Security `restricted`.
pub fn template(
    owner: &Owner,
    settings: &PodSettings,
    mut container: Value,
    volumes: Volumes,
) -> Value {
    let mut metadata = metadata(owner, container["name"].as_str().unwrap_or_default());
    add_missing(&mut metadata["labels"], &settings.labels);
    add_missing(&mut metadata["annotations"], &settings.annotations);
    let local = volumes.sources.iter().filter(|it| it.get("emptyDir").is_some());
    let local: Vec<_> = local.filter_map(|volume| volume["name"].as_str()).collect();
    if !local.is_empty() && !settings.annotations.contains_key(EVICTABLE_VOLUMES) {
        metadata["annotations"][EVICTABLE_VOLUMES] = local.join(",").into();
    }

    container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    container["securityContext"] = json!({
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
    });
    container["volumeMounts"] = volumes.mounts.into();
    let mut security = settings.security_context.clone().unwrap_or_default();
    security.run_as_non_root.get_or_insert(true);
    security
        .seccomp_profile
        .get_or_insert(SeccompProfile { type_: "RuntimeDefault".into(), ..Default::default() });
    security.fs_group = security.fs_group.or(settings.fs_group.map(Into::into));
    let spec = json!({
        "containers": [container],
        "volumes": volumes.sources,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "securityContext": security,
        "imagePullSecrets": settings.image_pull_secrets,
        "nodeSelector": settings.node_selector,
        "affinity": settings.affinity,
        "topologySpreadConstraints": settings.topology_spread_constraints,
        "priorityClassName": settings.priority_class_name,
        "serviceAccountName": settings.service_account_name,
        "tolerations": settings.tolerations,
    });
    json!({"metadata": metadata, "spec": spec})
}

/// GPU nodes are usually tainted with the resource's name, to keep other pods away.
pub fn server_settings(spec: &InferenceServiceSpec) -> PodSettings {
    let mut settings = spec.pod.clone();
    if let Some((name, _)) = spec.gpus() {
        let (key, operator, effect) =
            (Some(name.into()), Some("Exists".into()), Some("NoSchedule".into()));
        let gpus = Toleration { key, operator, effect, ..Toleration::default() };
        let all = settings.tolerations.get_or_insert_default();
        all.retain(|own| *own != gpus);
        all.push(gpus);
    }
    settings
}

/// A Job goes where the servers may, and is not spread or kept apart as they are.
pub fn job_settings(spec: &InferenceServiceSpec) -> PodSettings {
    let mut settings = server_settings(spec);
    settings.topology_spread_constraints = None;
    // The servers' rule would keep a pod with their labels off each node that has one of them.
    let repelled = repelled_labels(settings.affinity.as_ref());
    settings.labels.retain(|key, _| !repelled.contains(key));
    settings.affinity = settings
        .affinity
        .map(|it| Affinity { node_affinity: it.node_affinity, ..Affinity::default() });
    settings
}

fn repelled_labels(affinity: Option<&Affinity>) -> Vec<String> {
    let rules = affinity.and_then(|it| it.pod_anti_affinity.as_ref());
    let terms = rules.iter().flat_map(|it| &it.required_during_scheduling_ignored_during_execution);
    let mut keys = Vec::new();
    for selector in terms.flatten().filter_map(|term| term.label_selector.as_ref()) {
        keys.extend(selector.match_labels.iter().flatten().map(|(key, _)| key.clone()));
        let expressions = selector.match_expressions.iter().flatten();
        let demanding = expressions.filter(|it| matches!(&*it.operator, "In" | "Exists"));
        keys.extend(demanding.map(|it| it.key.clone()));
    }
    keys
}

/// Whoever may read the pod may read its tenants' series. Gives the path of the file with the key.
pub fn mount_metrics_key(volumes: &mut Volumes) -> String {
    let field =
        json!({"fieldPath": format!("metadata.annotations['{}']", annotations::METRICS_KEY)});
    let source = json!({"downwardAPI": {"items": [{"path": "key", "fieldRef": field}]}});
    volumes.add("metrics-key", METRICS_KEY_FOLDER, true, source);
    format!("{METRICS_KEY_FOLDER}/key")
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
    sources: Vec<Value>,
    mounts: Vec<Value>,
}

impl Volumes {
    pub fn add(&mut self, name: &str, path: &str, read_only: bool, mut volume: Value) {
        volume["name"] = name.into();
        self.sources.push(volume);
        self.mounts.push(json!({"name": name, "mountPath": path, "readOnly": read_only}));
    }

    /// Gives the folder. A missing Secret must not keep a pod from starting: the status then says so.
    pub fn add_tenant_keys(&mut self, secret: &str) -> String {
        let source = json!({"secret": {"secretName": secret, "optional": true}});
        self.add(TENANTS_VOLUME, TENANT_KEYS, true, source);
        TENANT_KEYS.into()
    }

    /// The owner's come last. One that has the name of one of ours gets a prefix.
    pub fn add_own(&mut self, settings: &PodSettings) {
        let ours: Vec<_> = self
            .sources
            .iter()
            .map(|it| it["name"].clone())
            .chain([TENANTS_VOLUME.into()])
            .collect();
        let renamed = |mut item: Value| {
            if ours.contains(&item["name"]) {
                item["name"] = format!("own-{}", item["name"].as_str().unwrap_or_default()).into();
            }
            item
        };
        self.sources.extend(settings.volumes.iter().map(|it| renamed(json!(it))));
        self.mounts.extend(settings.volume_mounts.iter().map(|it| renamed(json!(it))));
    }
}
