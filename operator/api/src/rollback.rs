//! The part of a spec that a status keeps, and how to put it back.

use serde_json::Value;

use crate::{InferenceServiceStatus, Promotion};

/// What a rollback restores. Scale and the Service's settings are no part of a revision.
pub const REVISION_FIELDS: [&str; 10] = [
    "model",
    "accelerator",
    "pictures",
    "server",
    "pod",
    "apiKeysSecret",
    "sampling",
    "reversePrompts",
    "tenants",
    "rollout",
];

/// The [`REVISION_FIELDS`] of a spec, as the API server stores it.
pub fn revision_fields(spec: &Value) -> Value {
    let present = |name| Some((name, spec.get(name)?.clone()));
    REVISION_FIELDS.into_iter().filter_map(present).collect()
}

impl InferenceServiceStatus {
    /// The last good revision that `spec` does not declare: the active one if the spec has moved
    /// on, or else the one before it.
    pub fn rollback_target(&self, spec: &Value) -> Option<&Promotion> {
        let declared = revision_fields(spec);
        self.promotions.iter().find(|promotion| promotion.spec != declared)
    }
}

impl Promotion {
    /// `spec`, changed to declare this revision.
    pub fn restore(&self, spec: &Value) -> Value {
        let fields = |spec: &Value| spec.as_object().cloned().unwrap_or_default();
        let mut restored = fields(spec);
        restored.retain(|name, _| !REVISION_FIELDS.contains(&name.as_str()));
        restored.extend(fields(&self.spec));
        restored.into()
    }
}
