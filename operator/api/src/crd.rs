//! The definition that the API server is given.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::InferenceService;

/// Fields of Kubernetes' own types, whose long descriptions would be most of the definition.
pub(crate) const BORROWED: [&str; 13] = [
    "spec.gateway.affinity",
    "spec.gateway.imagePullSecrets",
    "spec.gateway.securityContext",
    "spec.gateway.tolerations",
    "spec.gateway.topologySpreadConstraints",
    "spec.pod.affinity",
    "spec.pod.env",
    "spec.pod.imagePullSecrets",
    "spec.pod.securityContext",
    "spec.pod.tolerations",
    "spec.pod.topologySpreadConstraints",
    "spec.pod.volumeMounts",
    "status.conditions",
];

/// The complete definition. Install this one, and not the bare `InferenceService::crd()`.
pub fn crd() -> CustomResourceDefinition {
    let mut crd = json!(InferenceService::crd());
    let root = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    // Tools that follow kstatus take an object with no status for a healthy one.
    field(root, "status")["default"] = json!({"observedGeneration": -1});

    edit_descriptions(root, &|text| text.replace('\n', " "));
    for path in BORROWED {
        for child in children(field(root, path)) {
            edit_descriptions(child, &first_sentence);
        }
    }
    serde_json::from_value(crd).expect("the edits keep the definition's shape")
}

fn field<'a>(schema: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.').fold(schema, |schema, name| &mut schema["properties"][name])
}

fn children(schema: &mut Value) -> Vec<&mut Value> {
    let mut found = Vec::new();
    for (key, value) in schema.as_object_mut().into_iter().flatten() {
        match (key.as_str(), value) {
            ("properties", Value::Object(properties)) => found.extend(properties.values_mut()),
            ("items" | "additionalProperties", child) => found.push(child),
            _ => {}
        }
    }
    found
}

fn edit_descriptions(schema: &mut Value, edit: &dyn Fn(&str) -> String) {
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = edit(text);
    }
    for child in children(schema) {
        edit_descriptions(child, edit);
    }
}

fn first_sentence(text: &str) -> String {
    // "Required." and "e.g." end no sentence worth keeping alone.
    let mut ends = text.match_indices(". ").map(|(end, _)| &text[..=end]);
    let sentence = ends.find(|it| it.len() > 20 && !it.ends_with("e.g.") && !it.ends_with("i.e."));
    sentence.unwrap_or(text).into()
}
