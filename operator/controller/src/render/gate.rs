//! The Job that runs `penstock conform` against one pod.

use penstock_api::{Compare, labels};
use serde_json::{Value, json};

use super::child::{Child, Kind, metadata};
use super::pod::{
    GATE_KEY, LOG_STORAGE, SUMMARY_FILE, Volumes, job, job_settings, template, variable,
};
use super::record;
use crate::names::Owner;
use crate::revision::Revision;

/// The annotation with the uid of the pod that a Job judges.
pub const TARGET: &str = "penstock.dev/target";

const FILES: &str = "/etc/penstock";
const POLICY_FILE: &str = "policy.yaml";
const CHECKS_FILE: &str = "checks.yaml";
/// A run that has no verdict by then is inconclusive.
const DEADLINE_SECONDS: i32 = 1800;

fn gate_metadata(owner: &Owner, revision: &Revision) -> Value {
    let mut metadata = metadata(owner, labels::GATE);
    metadata["labels"][labels::REVISION] = revision.name.as_str().into();
    metadata
}

pub fn gate_files(owner: &Owner, revision: &Revision, name: &str) -> Child {
    let declared = &revision.declared;
    let checks = serde_yaml::to_string(&declared.spec.rollout.checks);
    let object = json!({
        "metadata": gate_metadata(owner, revision),
        "immutable": true,
        "data": {
            POLICY_FILE: declared.policy.text,
            CHECKS_FILE: checks.expect("checks are plain data"),
        },
    });
    Child::new(Kind::ConfigMap, name.into(), owner, object)
}

/// What the active revision has, for a candidate to be held to.
pub struct Before<'a> {
    pub revision: &'a str,
    pub has_record: bool,
    /// Whether the two models are files of one repository.
    pub is_one_model: bool,
    pub tenants_with_keys: Vec<String>,
}

/// `url` leads to the pod with that `uid`.
pub fn gate_job(
    owner: &Owner,
    revision: &Revision,
    name: &str,
    (uid, url): (&str, &str),
    before: Option<&Before>,
) -> Child {
    let spec = &revision.declared.spec;
    let mut args = vec![json!("conform")];
    let mut flag = |name: &str, value: Value| args.extend([name.into(), value]);
    flag("--url", url.into());
    flag("--policy", format!("{FILES}/{POLICY_FILE}").into());
    flag("--policy-id", revision.declared.policy.id.as_str().into());
    flag("--checks", format!("{FILES}/{CHECKS_FILE}").into());
    flag("--device", if spec.gpus().is_some() { "cuda" } else { "cpu" }.into());
    flag("--profile", json!(spec.rollout.profile.unwrap_or_default()));
    flag("--summary-file", SUMMARY_FILE.into());
    // An image too old to know these flags has made no record.
    let has_record = before.is_some_and(|it| it.has_record);
    let compare = if has_record { spec.rollout.compare.clone() } else { Compare::default() };
    if let Some(expect) = compare.expect {
        flag("--expect", json!(expect));
    }
    if let Some(most) = compare.max_divergence {
        flag("--max-divergence", most.to_string().into());
    }
    args.extend(spec.rollout.require_proof.then(|| "--require-proof".into()));
    let key = json!({"secretKeyRef": {"name": owner.keys_name(), "key": GATE_KEY}});
    let mut volumes = Volumes::default();
    volumes.add("files", FILES, true, json!({"configMap": {"name": name}}));
    // As variables, since an image that is older than the operator would refuse the flags.
    let mut env = vec![
        json!({"name": "PENSTOCK_API_KEY", "valueFrom": key}),
        variable("PENSTOCK_STATUS_FILE", SUMMARY_FILE),
        variable("PENSTOCK_RECORD", "-"),
    ];
    if let Some(Before { revision, is_one_model, tenants_with_keys, .. }) = before {
        env.extend([
            variable("PENSTOCK_BASELINE", &record::mount(owner, revision, &mut volumes)),
            variable("PENSTOCK_SAME_MODEL", &is_one_model.to_string()),
            variable("PENSTOCK_TENANTS_WITH_KEYS", &tenants_with_keys.join(",")),
        ]);
    }
    let container = json!({
        "name": labels::GATE,
        "image": revision.image,
        "command": ["penstock"],
        "args": args,
        "env": env,
        // Both are stated for the sake of namespaces with a quota.
        "resources": {
            "requests": {"cpu": "50m", "memory": "64Mi", "ephemeral-storage": LOG_STORAGE},
            "limits": {"cpu": "1", "memory": "512Mi"},
        },
    });
    let mut template = template(owner, &job_settings(spec), container, volumes);
    template["metadata"]["labels"][labels::REVISION] = revision.name.as_str().into();

    let mut job = job(owner, name, &gate_metadata(owner, revision), template);
    job.object["spec"]["activeDeadlineSeconds"] = DEADLINE_SECONDS.into();
    job.object["metadata"]["annotations"][TARGET] = uid.into();
    job
}
