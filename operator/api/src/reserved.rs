//! Flags, variables and labels that an owner may not set, as rules for the API server. Without
//! them, something could beat the declaration unseen.

use penstock_policy::{Flag, PARAMETERS};
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::labels;

pub(crate) const DEFAULT_GPU: &str = "nvidia.com/gpu";

/// Ways to set one thing, all refused with the same advice.
struct Group {
    flags: Vec<&'static str>,
    variables: Vec<&'static str>,
    advice: &'static str,
}

/// Flags, variables and advice, with names apart by spaces.
const OWNED: &[(&str, &str, &str)] = &[
    (
        "-m --model -mu --model-url -hf -hfr --hf-repo -hff --hf-file -dr --docker-repo",
        "LLAMA_ARG_MODEL LLAMA_ARG_MODEL_URL LLAMA_ARG_HF_REPO LLAMA_ARG_HF_FILE LLAMA_ARG_DOCKER_REPO",
        "is set by the operator; use spec.model.uri",
    ),
    ("-hft --hf-token", "HF_TOKEN", "is set by the operator; use spec.model.tokenSecret"),
    ("", "HF_HOME HF_HUB_CACHE", "is set by the operator; use spec.model.cache"),
    ("--quantize", "", "is set by the operator; use spec.model.quantize"),
    ("-c --ctx-size", "LLAMA_ARG_CTX_SIZE", "is set by the operator; use spec.model.contextSize"),
    ("--kv-tokens", "", "is set by the operator; use spec.server.kvTokens"),
    (
        "-kvu --kv-unified -no-kvu --no-kv-unified",
        "LLAMA_ARG_KV_UNIFIED LLAMA_ARG_NO_KV_UNIFIED",
        "is set by the operator, so that any request may use all of spec.model.contextSize; see spec.server.kvTokens",
    ),
    ("-dev --device", "LLAMA_ARG_DEVICE", "is set by the operator; use spec.accelerator"),
    (
        "--policy --policy-state --promoted-policy --api-keys-dir",
        "",
        "is set by the operator; use spec.sampling, spec.reversePrompts and spec.tenants",
    ),
    (
        "--host --port -a --alias --metrics --admin-port --admin-key-file --gate-key-file --gateway-key-file --metrics-key-file --advertise-ip --revision --pins --check-record",
        "LLAMA_ARG_HOST LLAMA_ARG_PORT LLAMA_ARG_ALIAS LLAMA_ARG_ENDPOINT_METRICS POD_IP PENSTOCK_PINS PENSTOCK_CHECK_RECORD PENSTOCK_SERVE_ARGS PENSTOCK_SERVE_MEMORY PENSTOCK_TENANTS_WITH_KEYS",
        "is set by the operator; remove it",
    ),
    (
        "--api-key --api-key-file --api-prefix --ssl-key-file --ssl-cert-file",
        "LLAMA_API_KEY LLAMA_ARG_API_KEY_FILE LLAMA_ARG_API_PREFIX LLAMA_ARG_SSL_KEY_FILE LLAMA_ARG_SSL_CERT_FILE",
        "would lock out the probes and the gate; remove it",
    ),
    (
        "-h --help --usage --version -cl --cache-list --list-devices --completion-bash",
        "",
        "would make the server exit at once; remove it",
    ),
];

fn groups() -> impl Iterator<Item = Group> {
    let flags = || PARAMETERS.iter().flat_map(|parameter| parameter.flags);
    let samplers = Group {
        flags: flags().flat_map(|flag: &Flag| flag.names).copied().collect(),
        variables: flags().filter_map(|flag| flag.env).collect(),
        advice: "is a sampler setting; declare it in spec.sampling or spec.reversePrompts",
    };
    let owned = OWNED.iter().map(|(flags, variables, advice)| Group {
        flags: flags.split_whitespace().collect(),
        variables: variables.split_whitespace().collect(),
        advice,
    });
    [samplers].into_iter().chain(owned)
}

/// Why `spec.server.args` refuses a flag, if it does. The words follow the flag's name.
pub fn reserved_advice(flag: &str) -> Option<&'static str> {
    groups().find(|group| group.flags.contains(&flag)).map(|group| group.advice)
}

/// A rule that the CEL expression `name` is none of `names`.
fn refuse(name: &str, names: &[&str], advice: &str) -> Option<Value> {
    (!names.is_empty()).then(|| {
        json!({
            "rule": format!("!({name} in ['{}'])", names.join("', '")),
            "messageExpression": format!("{name} + ' {advice}'"),
        })
    })
}

pub(crate) fn args(_: &mut SchemaGenerator) -> Schema {
    // Also catches `--top_k`, `--top-k=5` and `--top-k 5` in one item.
    let flag = "self.find('^-[^= ]*').replace('_', '-')";
    let rules: Vec<_> = groups().filter_map(|it| refuse(flag, &it.flags, it.advice)).collect();
    json_schema!({
        "type": "array",
        "maxItems": 64,
        "items": {"type": "string", "maxLength": 8192, "x-kubernetes-validations": rules},
    })
}

pub(crate) fn variable_rules() -> Value {
    groups().filter_map(|it| refuse("self", &it.variables, it.advice)).collect()
}

pub(crate) fn annotation_rules() -> Value {
    json!([{
        "rule": "self.all(key, !key.startsWith('penstock.dev/'))",
        "message": "keys under penstock.dev/ are the operator's",
    }])
}

pub(crate) fn label_rules() -> Value {
    let ours = [labels::NAME, labels::MANAGED_BY, labels::COMPONENT];
    let rule = json!({
        "rule": ours.map(|key| format!("!('{key}' in self)")).join(" && "),
        "message": format!("{} are the operator's", ours.join(", ")),
    });
    json!([annotation_rules()[0], rule])
}

pub(crate) fn gpu_rules() -> Vec<Value> {
    let gpu = format!("self.?accelerator.?resourceName.orValue('{DEFAULT_GPU}')");
    let rule = |list| {
        json!({
            "rule": format!("!self.?pod.?resources.?{list}[?{gpu}].hasValue()"),
            "fieldPath": format!(".pod.resources.{list}"),
            "message": "ask for GPUs in spec.accelerator",
        })
    };
    vec![rule("requests"), rule("limits")]
}

/// The other ways to say `spec.server.slots`.
pub const SLOT_FLAGS: [&str; 2] = ["-np", "--parallel"];
pub const SLOT_VARIABLE: &str = "LLAMA_ARG_N_PARALLEL";

pub(crate) fn slot_rules() -> [Value; 2] {
    let in_args = format!(
        "has(self.server.args) && self.server.args.exists(it, it in ['{}'])",
        SLOT_FLAGS.join("', '")
    );
    let in_env = format!(
        "self.?pod.?env.hasValue() && self.pod.env.exists(it, it.name == '{SLOT_VARIABLE}')"
    );
    [(in_args, "spec.server.args"), (in_env, "spec.pod.env")].map(|(is_there, place)| {
        json!({
            "rule": format!("!(self.?server.?slots.hasValue() && {is_there})"),
            "fieldPath": ".server.slots",
            "message": format!("is in {place} too; give one of them"),
        })
    })
}

/// Each field for pictures, and the flags and variables that would beat it.
const PICTURE_SETTINGS: [(&str, &str); 5] = [
    (
        "model.projector",
        "-mm --mmproj -mmu --mmproj-url --mmproj-auto --no-mmproj --no-mmproj-auto \
         LLAMA_ARG_MMPROJ LLAMA_ARG_MMPROJ_URL LLAMA_ARG_MMPROJ_AUTO LLAMA_ARG_NO_MMPROJ_AUTO",
    ),
    (
        "pictures.enabled",
        "--mmproj-auto --no-mmproj --no-mmproj-auto LLAMA_ARG_MMPROJ_AUTO LLAMA_ARG_NO_MMPROJ_AUTO",
    ),
    ("pictures.minTokens", "--image-min-tokens LLAMA_ARG_IMAGE_MIN_TOKENS"),
    ("pictures.maxTokens", "--image-max-tokens LLAMA_ARG_IMAGE_MAX_TOKENS"),
    ("pictures.hosts", "--media-hosts PENSTOCK_MEDIA_HOSTS"),
];

/// Without its field a flag is free, since resources that are older than the fields may have one.
pub(crate) fn picture_rules() -> impl Iterator<Item = Value> {
    PICTURE_SETTINGS.into_iter().map(|(field, names)| {
        let (flags, variables): (Vec<_>, Vec<_>) =
            names.split_whitespace().partition(|name| name.starts_with('-'));
        let in_args = format!(
            "self.?server.?args.hasValue() && self.server.args.exists(it, it.replace('_', '-') in ['{}'])",
            flags.join("', '")
        );
        let in_env = format!(
            "self.?pod.?env.hasValue() && self.pod.env.exists(it, it.name in ['{}'])",
            variables.join("', '")
        );
        let is_set = format!("self.?{}.hasValue()", field.replace('.', ".?"));
        json!({
            "rule": format!("!({is_set} && (({in_args}) || ({in_env})))"),
            "fieldPath": format!(".{field}"),
            "message": "is set in spec.server.args or spec.pod.env too; give one of them",
        })
    })
}

/// Each field of the model, and the variables that it sets or would beat.
const SOURCE_VARIABLES: [(&str, &str); 6] = [
    ("tokenSecret", "PENSTOCK_HTTPS_TOKEN"),
    (
        "credentialsSecret",
        "AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN DOCKER_CONFIG",
    ),
    ("endpoint", "HF_ENDPOINT AWS_ENDPOINT_URL AWS_ENDPOINT_URL_S3 PENSTOCK_OCI_MIRRORS"),
    ("region", "AWS_REGION"),
    ("proxy", "https_proxy HTTPS_PROXY http_proxy HTTP_PROXY no_proxy NO_PROXY"),
    ("caBundle", "SSL_CERT_FILE SSL_CERT_DIR"),
];

pub(crate) fn source_rules() -> impl Iterator<Item = Value> {
    SOURCE_VARIABLES.into_iter().map(|(field, variables)| {
        let sets_one = format!("self.pod.env.exists(it, it.name in ['{}'])", variables.replace(' ', "', '"));
        json!({
            "rule": format!("!(has(self.model.{field}) && self.?pod.?env.hasValue() && {sets_one})"),
            "fieldPath": ".pod.env",
            "message": format!("with spec.model.{field}, set none of {variables}"),
        })
    })
}
