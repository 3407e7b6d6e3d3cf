//! Names and hashes. They are stored in clusters: a change here would restart every model pod.

use std::str::FromStr;

use ring::digest::{SHA256, digest};
use serde::Serialize;
use serde_json::Value;

const DNS_LABEL: usize = 63;
const HASH_DIGITS: usize = 8;

#[derive(Clone)]
pub struct NamespacedName {
    pub namespace: String,
    pub name: String,
}

impl FromStr for NamespacedName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('/').filter(|it| !it.0.is_empty() && !it.1.is_empty());
        let (namespace, name) = parts.ok_or("expected NAMESPACE/NAME")?;
        Ok(Self { namespace: namespace.into(), name: name.into() })
    }
}

/// The resource that owns the children.
#[derive(Clone, Debug, Default)]
pub struct Owner {
    pub name: String,
    pub namespace: String,
    pub uid: String,
}

impl Owner {
    /// The value of the label that ties children to their resource.
    pub fn label(&self) -> String {
        if self.name.len() <= DNS_LABEL { self.name.clone() } else { self.child("") }
    }

    pub fn service_name(&self) -> String {
        self.child("")
    }

    pub fn deployment_name(&self, pod_hash: &str) -> String {
        self.child(&format!("-{pod_hash}"))
    }

    pub fn gateway_name(&self) -> String {
        self.child("-gateway")
    }

    /// Not the resource's bare name, which a budget of the owner's may well have.
    pub fn budget_name(&self) -> String {
        self.child("-penstock")
    }

    pub fn gateway_budget_name(&self) -> String {
        self.child("-penstock-gateway")
    }

    /// The Service by which gateways find servers.
    pub fn discovery_name(&self) -> String {
        self.child("-penstock-servers")
    }

    /// The `ConfigMap` with the policy that a Deployment's pods may serve.
    pub fn policy_name(&self, pod_hash: &str) -> String {
        self.child(&format!("-policy-{pod_hash}"))
    }

    /// The `ConfigMap` with what a new gateway starts from.
    pub fn assignment_name(&self) -> String {
        self.child("-penstock-gateway")
    }

    /// The `ConfigMap` with the part of the status that says what runs.
    pub fn checkpoint_name(&self) -> String {
        self.child("-penstock-status")
    }

    /// The Secret with the keys of the operator, the gate and the gateway.
    pub fn keys_name(&self) -> String {
        self.child("-penstock-keys")
    }

    /// The `ConfigMap` with what the gate recorded of a revision, or last of a pod hash.
    pub fn record_name(&self, subject: &str) -> String {
        self.child(&format!("-record-{subject}"))
    }

    /// A claim cannot be changed, so other settings get another.
    pub fn claim_name(&self, cache: &impl Serialize) -> String {
        self.child(&format!("-cache-{}", hash(cache)))
    }

    /// With the uid in it, a resource that is made again cannot inherit a Job's outcome.
    pub fn job_name(&self, component: &str, run: &impl Serialize) -> String {
        self.child(&format!("-{component}-{}", hash(&(&self.uid, run))))
    }

    /// A resource's name may have dots, a leading digit and 253 characters. A Service's may not.
    fn child(&self, suffix: &str) -> String {
        let room = DNS_LABEL - suffix.len();
        let starts_well = self.name.starts_with(|c: char| c.is_ascii_lowercase());
        if starts_well && self.name.len() <= room && !self.name.contains('.') {
            return format!("{}{suffix}", self.name);
        }
        let prefix = if starts_well { "" } else { "p" };
        let mut stem = format!("{prefix}{}", self.name.replace('.', "-"));
        stem.truncate(room - HASH_DIGITS - 1);
        format!("{stem}-{}{suffix}", hash(&self.name))
    }
}

/// A revision's name is its pod hash, which names its Deployment, a dash, and its policy's id.
pub fn pod_hash_in(revision: &str) -> &str {
    revision.split_once('-').unwrap_or_default().0
}

pub fn policy_id_in(revision: &str) -> &str {
    revision.split_once('-').unwrap_or_default().1
}

/// The id of a policy that lacks some removed tenants is the whole one's, a dot, and a hash of those.
pub fn whole_policy_id(id: &str) -> &str {
    id.split_once('.').map_or(id, |(whole, _)| whole)
}

/// A short hash that ignores the order of keys and absent fields, so that a new optional field
/// leaves old hashes as they were.
pub fn hash(value: &impl Serialize) -> String {
    // Through text, so that 0.7 hashes alike as an f32 and as an f64.
    let text = serde_json::to_string(value).expect("hashed values are plain data");
    let mut value: Value = serde_json::from_str(&text).expect("it was just written");
    drop_nulls(&mut value);
    value.sort_all_objects();
    let hash = digest(&SHA256, value.to_string().as_bytes());
    let start = hash.as_ref().first_chunk().expect("a digest is longer");
    format!("{:0HASH_DIGITS$x}", u32::from_be_bytes(*start))
}

pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
