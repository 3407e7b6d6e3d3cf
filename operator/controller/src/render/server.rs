//! The pod that runs `penstock serve`.

use penstock_api::{InferenceServiceSpec, Pictures, Server, annotations, labels};
use penstock_wire::status::SERVING_QUERY;
use serde_json::{Value, json};

use super::pod::{
    ADMIN_KEY, ADMIN_PORT, GATE_KEY, GATEWAY_KEY, PORT, Volumes, literal, mount_metrics_key,
    server_settings, variable,
};
use super::{files, record, source};
use crate::defaults::{Defaults, Listen};
use crate::names::{Owner, drop_nulls};
use crate::revision::Revision;
use crate::sizing;

pub(super) const KEYS: &str = "/etc/penstock/keys";
pub(super) const STATE: &str = "/var/lib/penstock";

const STARTUP_SECONDS: i32 = 1800;
const DRAIN_SECONDS: i32 = 120;
/// How long a stopping pod keeps accepting, while proxies learn that it is leaving.
pub(super) const LINGER_SECONDS: i32 = 5;
const GPU_CLAIM: &str = "gpus";

pub fn server_pod(
    owner: &Owner,
    revision: &Revision,
    metrics_key: &str,
    defaults: &Defaults,
) -> Value {
    let spec = &revision.declared.spec;
    let mut volumes = Volumes::default();
    // As variables, since an image that is older than the operator would refuse the flags.
    let env = [
        variable("PENSTOCK_CHECK_RECORD", &record::mount(owner, revision.pod_hash(), &mut volumes)),
        variable("PENSTOCK_PINS", &json!(revision.side_files).to_string()),
    ];
    let args = args(owner, revision, defaults.listen, &mut volumes);
    let gates_itself = revision.estimate.is_some();
    let ready = if gates_itself {
        json!({"path": format!("/health?{SERVING_QUERY}"), "port": ADMIN_PORT})
    } else {
        json!({"path": "/health", "port": PORT})
    };
    let container = json!({
        "name": labels::SERVER,
        "image": revision.image,
        "command": ["penstock"],
        "args": args,
        "env": env,
        "ports": [
            {"name": "http", "containerPort": PORT, "protocol": "TCP"},
            {"name": "admin", "containerPort": ADMIN_PORT, "protocol": "TCP"},
        ],
        "resources": resources(revision),
        "startupProbe": {
            "httpGet": {"path": "/health", "port": PORT},
            "periodSeconds": 1,
            "failureThreshold": spec.server.startup_seconds.unwrap_or(STARTUP_SECONDS),
        },
        "readinessProbe": {"httpGet": ready, "periodSeconds": 1, "timeoutSeconds": 5},
        // The kernel answers this one, so neither load nor loading can fail it.
        "livenessProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 10, "timeoutSeconds": 5},
        "lifecycle": {"preStop": {"sleep": {"seconds": LINGER_SECONDS}}},
    });

    let settings = server_settings(spec);
    let mut template = source::reading_pod(owner, spec, &settings, (container, volumes), defaults);
    let metadata = &mut template["metadata"];
    metadata["labels"][labels::POD_HASH] = revision.pod_hash().into();
    if gates_itself {
        // A load balancer gives its readiness gate only to a pod that a Service selects from the start.
        metadata["labels"][labels::SERVING] = "true".into();
        metadata["annotations"][annotations::METRICS_KEY] = metrics_key.into();
    }
    let pod = &mut template["spec"];
    pod["resourceClaims"] = json!(
        gpu_claim(spec).map(|name| [json!({"name": GPU_CLAIM, "resourceClaimTemplateName": name})])
    );
    pod["runtimeClassName"] = json!(spec.accelerator.as_ref().map(|it| &it.runtime_class_name));
    pod["terminationGracePeriodSeconds"] = grace_seconds(&spec.server).into();
    drop_nulls(&mut template);
    template
}

pub(super) fn grace_seconds(server: &Server) -> i32 {
    server.drain_seconds.unwrap_or(DRAIN_SECONDS).saturating_add(LINGER_SECONDS)
}

fn gpu_claim(spec: &InferenceServiceSpec) -> Option<&String> {
    spec.accelerator.as_ref()?.resource_claim_template_name.as_ref()
}

fn resources(revision: &Revision) -> Value {
    let spec = &revision.declared.spec;
    let mut resources = json!(spec.pod.resources.clone().unwrap_or_default());
    if let Some(estimate) = &revision.estimate {
        let (cpu, storage) = (estimate.cpu.to_string(), &estimate.ephemeral_storage);
        for (name, amount) in
            [("memory", &estimate.memory), ("cpu", &cpu), ("ephemeral-storage", storage)]
        {
            if sizing::stated(spec, name).is_none() {
                resources["requests"][name] = amount.as_str().into();
            }
        }
    }
    if gpu_claim(spec).is_some() {
        resources["claims"] = json!([{"name": GPU_CLAIM}]);
    } else if let Some((name, count)) = spec.gpus() {
        resources["requests"][name] = count.to_string().into();
        resources["limits"][name] = count.to_string().into();
    }
    resources
}

fn args(owner: &Owner, revision: &Revision, listen: Listen, volumes: &mut Volumes) -> Vec<String> {
    let spec = &revision.declared.spec;
    volumes.add("state", STATE, false, json!({"emptyDir": {}}));
    volumes.add(
        "keys",
        KEYS,
        true,
        json!({"secret": {"secretName": owner.keys_name(), "optional": true}}),
    );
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
    if let Some(estimate) = &revision.estimate {
        flag("--promoted-policy", files::mount_policy(owner, revision.pod_hash(), volumes));
        flag("--metrics-key-file", mount_metrics_key(volumes));
        flag("--advertise-ip", "$(POD_IP)".into());
        flag("--revision", revision.pod_hash().into());
        // Or it would fit itself to the node, and not to its requests.
        if spec.gpus().is_none() {
            flag("--threads", estimate.cpu.to_string());
            if spec.model.context_size.or(spec.server.kv_tokens).is_none() {
                flag("-c", estimate.context_size.to_string());
            }
        }
    }
    args.extend(declared_args(spec, volumes).iter().map(|arg| literal(arg)));
    args
}

/// The flags that follow from the spec alone, and that the download checks.
pub(super) fn declared_args(spec: &InferenceServiceSpec, volumes: &mut Volumes) -> Vec<String> {
    let count = |count: Option<i32>| count.map(|it| it.to_string());
    let Pictures { enabled, min_tokens, max_tokens, hosts } = &spec.pictures;
    let flags = [
        ("--api-keys-dir", spec.api_keys_secret.as_ref().map(|it| volumes.add_tenant_keys(it))),
        ("--quantize", spec.model.quantize.map(|it| it.name().into())),
        ("-c", count(spec.model.context_size)),
        ("--parallel", count(spec.server.slots)),
        ("--kv-tokens", count(spec.server.kv_tokens)),
        ("--device", spec.gpus().map(|_| "cuda".into())),
        ("--mmproj", source::projector(&spec.model)),
        ("--image-min-tokens", count(*min_tokens)),
        ("--image-max-tokens", count(*max_tokens)),
        ("--media-hosts", (!hosts.is_empty()).then(|| hosts.join(","))),
    ];
    let flags = flags.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten();
    let demand = enabled.map(|is_on| if is_on { "--require-pictures" } else { "--no-mmproj" });
    let flags = flags.chain(demand.map(Into::into));
    // Without it, `--parallel` would divide the declared context among its slots. The owner's come
    // last, so that a flag that lacks its value cannot swallow one of ours.
    flags.chain(["--kv-unified".into()]).chain(spec.server.args.iter().cloned()).collect()
}
