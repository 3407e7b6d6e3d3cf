//! The pod that runs `penstock serve`.

use penstock_api::{Server, labels};
use serde_json::{Value, json};

use super::pod::{ADMIN_KEY, ADMIN_PORT, GATE_KEY, GATEWAY_KEY, PORT, Volumes, literal, variable};
use super::{record, source};
use crate::defaults::Listen;
use crate::names::{Owner, drop_nulls};
use crate::revision::Revision;

pub(super) const KEYS: &str = "/etc/penstock/keys";
pub(super) const TENANT_KEYS: &str = "/etc/penstock/tenants";
pub(super) const STATE: &str = "/var/lib/penstock";

const STARTUP_SECONDS: i32 = 1800;
const DRAIN_SECONDS: i32 = 120;
/// How long a stopping pod keeps accepting, while proxies learn that it is leaving.
pub(super) const LINGER_SECONDS: i32 = 5;

pub fn server_pod(owner: &Owner, revision: &Revision, listen: Listen) -> Value {
    let spec = &revision.declared.spec;
    let mut resources = json!(spec.pod.resources.clone().unwrap_or_default());
    if let Some((name, count)) = spec.gpus() {
        resources["requests"][name] = count.to_string().into();
        resources["limits"][name] = count.to_string().into();
    }

    let mut volumes = Volumes::default();
    // As variables, since an image that is older than the operator would refuse the flags.
    let env = [
        variable("PENSTOCK_CHECK_RECORD", &record::mount(owner, revision.pod_hash(), &mut volumes)),
        variable("PENSTOCK_PINS", &json!(revision.side_files).to_string()),
    ];

    let health = json!({"path": "/health", "port": PORT});
    let container = json!({
        "name": labels::SERVER,
        "image": revision.image,
        "command": ["penstock"],
        "args": args(owner, revision, listen),
        "env": env,
        "ports": [
            {"name": "http", "containerPort": PORT, "protocol": "TCP"},
            {"name": "admin", "containerPort": ADMIN_PORT, "protocol": "TCP"},
        ],
        "resources": resources,
        "startupProbe": {
            "httpGet": health,
            "periodSeconds": 1,
            "failureThreshold": spec.server.startup_seconds.unwrap_or(STARTUP_SECONDS),
        },
        "readinessProbe": {"httpGet": health, "periodSeconds": 2, "timeoutSeconds": 5},
        // The kernel answers this one, so neither load nor loading can fail it.
        "livenessProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 10, "timeoutSeconds": 5},
        "lifecycle": {"preStop": {"sleep": {"seconds": LINGER_SECONDS}}},
    });

    // A missing Secret must not keep a pod from starting: the status then says what is missing.
    let secret = |name: &str| json!({"secret": {"secretName": name, "optional": true}});
    volumes.add("state", STATE, false, json!({"emptyDir": {}}));
    volumes.add("keys", KEYS, true, secret(&owner.keys_name()));
    if let Some(name) = &spec.api_keys_secret {
        volumes.add("tenants", TENANT_KEYS, true, secret(name));
    }

    let affinity = json!(spec.pod.affinity);
    let mut template = source::reading_pod(owner, spec, container, volumes, affinity);
    template["metadata"]["labels"][labels::POD_HASH] = revision.pod_hash().into();
    let pod = &mut template["spec"];
    pod["runtimeClassName"] = json!(spec.accelerator.as_ref().map(|it| &it.runtime_class_name));
    pod["topologySpreadConstraints"] = json!(spec.pod.topology_spread_constraints);
    pod["terminationGracePeriodSeconds"] = grace_seconds(&spec.server).into();
    drop_nulls(&mut template);
    template
}

pub(super) fn grace_seconds(server: &Server) -> i32 {
    server.drain_seconds.unwrap_or(DRAIN_SECONDS).saturating_add(LINGER_SECONDS)
}

fn args(owner: &Owner, revision: &Revision, listen: Listen) -> Vec<String> {
    let spec = &revision.declared.spec;
    let mut args = vec!["serve".to_owned()];
    let mut flag = |name: &str, value: String| args.extend([name.into(), value]);
    flag("-m", source::argument(&revision.model));
    flag("--host", listen.host().into());
    flag("--port", PORT.to_string());
    flag("--alias", owner.name.clone());
    flag("--admin-port", ADMIN_PORT.to_string());
    flag("--admin-key-file", format!("{KEYS}/{ADMIN_KEY}"));
    flag("--gate-key-file", format!("{KEYS}/{GATE_KEY}"));
    flag("--gateway-key-file", format!("{KEYS}/{GATEWAY_KEY}"));
    flag("--policy-state", format!("{STATE}/policies.json"));
    if spec.api_keys_secret.is_some() {
        flag("--api-keys-dir", TENANT_KEYS.into());
    }
    if let Some(quantization) = spec.model.quantize {
        flag("--quantize", quantization.name().into());
    }
    if let Some(tokens) = spec.model.context_size {
        flag("-c", tokens.to_string());
    }
    if spec.gpus().is_some() {
        flag("--device", "cuda".into());
    }
    // Without this, `--parallel` would divide the declared context among its slots.
    args.push("--kv-unified".into());
    // Last, so that a flag that lacks its value cannot swallow one of ours.
    args.extend(spec.server.args.iter().map(|arg| literal(arg)));
    args
}
