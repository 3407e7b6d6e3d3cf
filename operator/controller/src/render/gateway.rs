//! The gateway's pods, and the prefill pool.

use penstock_api::{Gateway, InferenceServiceSpec, annotations, labels};
use penstock_process::Origins;
use penstock_process::log::Format;
use serde_json::{Value, json};

use super::child::{Child, Kind, SETTINGS, metadata};
use super::files;
use super::objects::{gateway_labels, revision_selector};
use super::pod::{
    ADMIN_PORT, GATEWAY_ADMIN_KEY, GATEWAY_KEY, LOG_STORAGE, PORT, Volumes, mount_metrics_key,
    template,
};
use super::server::{KEYS, LINGER_SECONDS, STATE, grace_seconds};
use crate::defaults::Defaults;
use crate::names::{Owner, hash};

/// `serving` is the spec of the revision that it stands before. The image is the operator's default
/// whatever the servers run, since it is the operator that a gateway must understand.
pub fn gateway(
    owner: &Owner,
    settings: &Gateway,
    serving: &InferenceServiceSpec,
    metrics_key: &str,
    defaults: &Defaults,
) -> Child {
    let small =
        json!({"requests": {"cpu": "50m", "memory": "64Mi", "ephemeral-storage": LOG_STORAGE}});
    let mut volumes = Volumes::default();
    let container = json!({
        "name": labels::GATEWAY,
        "image": defaults.image,
        "command": ["penstock-gateway"],
        "args": args(owner, settings, serving, defaults, &mut volumes),
        "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        "ports": [
            {"name": "http", "containerPort": PORT, "protocol": "TCP"},
            {"name": "admin", "containerPort": ADMIN_PORT, "protocol": "TCP"},
        ],
        "resources": settings.resources.as_ref().map_or(small, |it| json!(it)),
        // The other port closes for a drain, through which its endpoint must stay serving.
        "readinessProbe":
            {"httpGet": {"path": "/health", "port": ADMIN_PORT}, "periodSeconds": 1, "timeoutSeconds": 5},
        "livenessProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 10, "timeoutSeconds": 5},
        "lifecycle": {"preStop": {"sleep": {"seconds": LINGER_SECONDS}}},
    });

    let mut template = template(owner, &settings.pod_settings(&serving.pod), container, volumes);
    template["metadata"]["annotations"][annotations::METRICS_KEY] = metrics_key.into();
    let pod = &mut template["spec"];
    pod["terminationGracePeriodSeconds"] = grace_seconds(&serving.server).into();
    if settings.topology_spread_constraints.is_none() {
        pod["topologySpreadConstraints"] = json!([{
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": gateway_labels(owner)},
        }]);
    }

    let mut own = metadata(owner, labels::GATEWAY);
    own["annotations"][SETTINGS] = hash(&template).into();
    let spec = json!({
        "replicas": settings.replicas.unwrap_or(2),
        "selector": {"matchLabels": gateway_labels(owner)},
        "strategy": {"rollingUpdate": {"maxUnavailable": 0}},
        "template": template,
    });
    Child::new(
        Kind::Deployment,
        owner.gateway_name(),
        owner,
        json!({"metadata": own, "spec": spec}),
    )
}

fn args(
    owner: &Owner,
    settings: &Gateway,
    serving: &InferenceServiceSpec,
    defaults: &Defaults,
    volumes: &mut Volumes,
) -> Vec<String> {
    // It faces clients, so it gets neither the servers' admin key nor the gate's.
    let items = [GATEWAY_KEY, GATEWAY_ADMIN_KEY].map(|name| json!({"key": name, "path": name}));
    let keys = json!({"secretName": owner.keys_name(), "optional": true, "items": items});
    volumes.add("state", STATE, false, json!({"emptyDir": {}}));
    volumes.add("keys", KEYS, true, json!({"secret": keys}));
    let flags = [
        ("--host", Some(defaults.listen.host().into())),
        ("--port", Some(PORT.to_string())),
        ("--admin-port", Some(ADMIN_PORT.to_string())),
        ("--admin-key-file", Some(format!("{KEYS}/{GATEWAY_ADMIN_KEY}"))),
        ("--gateway-key-file", Some(format!("{KEYS}/{GATEWAY_KEY}"))),
        ("--state-file", Some(format!("{STATE}/assignment.json"))),
        ("--initial-assignment", Some(files::mount_assignment(owner, volumes))),
        ("--metrics-key-file", Some(mount_metrics_key(volumes))),
        ("--api-keys-dir", serving.api_keys_secret.as_ref().map(|it| volumes.add_tenant_keys(it))),
        ("--log-format", (defaults.log_format == Format::Json).then(|| "json".into())),
        ("--cors-origins", cors_origins(serving)),
        ("--max-held", settings.max_held_requests.map(|count| count.to_string())),
        ("--hold-timeout", settings.hold_seconds.map(|seconds| seconds.to_string())),
    ];
    flags.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten().collect()
}

/// The servers' own, since a page must be let in or refused while none of them runs.
fn cors_origins(serving: &InferenceServiceSpec) -> Option<String> {
    let args = &serving.server.args;
    let flag = args.iter().enumerate().rev().find_map(|(index, arg)| {
        match arg.replace('_', "-").strip_prefix("--cors-origins")? {
            "" => args.get(index + 1).cloned(),
            _ => Some(arg.split_once('=')?.1.into()),
        }
    });
    let variable = serving.pod.env.iter().rfind(|it| it.name == "LLAMA_ARG_CORS_ORIGINS");
    flag.or_else(|| variable?.value.clone()).filter(|list| list.parse::<Origins>().is_ok())
}

/// The servers' own template under another component, which no Service selects.
pub fn prefill(owner: &Owner, pod_hash: &str, mut template: Value, replicas: i32) -> Child {
    template["metadata"]["labels"][labels::COMPONENT] = labels::PREFILL.into();
    template["metadata"]["labels"][labels::SERVING] = Value::Null;
    let selector = revision_selector(owner, pod_hash, labels::PREFILL);
    let object = json!({
        "metadata": metadata(owner, labels::PREFILL),
        "spec": {"replicas": replicas, "selector": selector, "template": template},
    });
    Child::new(
        Kind::Deployment,
        owner.deployment_name(&format!("{pod_hash}-prefill")),
        owner,
        object,
    )
}
