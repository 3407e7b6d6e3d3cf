//! An object that the operator owns, and the labels and annotations that all of them have.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::Resource;
use kube::api::ApiResource;
use penstock_api::{InferenceService, labels};
use serde_json::{Value, json};

use crate::names::{Owner, drop_nulls};

/// The annotation with the resource's whole name, which may not fit in a label.
pub const OWNER: &str = "penstock.dev/owner";
/// A hash of the Service's settings. It shows that one was removed, which no comparison of the
/// remaining ones can.
pub const SETTINGS: &str = "penstock.dev/settings";

pub const MANAGER: &str = "penstock-operator";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    ConfigMap,
    Deployment,
    Job,
    PersistentVolumeClaim,
    Pod,
    PodDisruptionBudget,
    Secret,
    Service,
}

impl Kind {
    pub fn resource(self) -> ApiResource {
        match self {
            Self::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
            Self::Deployment => ApiResource::erase::<Deployment>(&()),
            Self::Job => ApiResource::erase::<Job>(&()),
            Self::PersistentVolumeClaim => ApiResource::erase::<PersistentVolumeClaim>(&()),
            Self::Pod => ApiResource::erase::<Pod>(&()),
            Self::PodDisruptionBudget => ApiResource::erase::<PodDisruptionBudget>(&()),
            Self::Secret => ApiResource::erase::<Secret>(&()),
            Self::Service => ApiResource::erase::<Service>(&()),
        }
    }
}

/// An object to apply.
#[derive(Clone, Debug, PartialEq)]
pub struct Child {
    pub kind: Kind,
    pub name: String,
    pub object: Value,
}

impl Child {
    pub fn new(kind: Kind, name: String, owner: &Owner, mut object: Value) -> Self {
        let resource = kind.resource();
        object["kind"] = resource.kind.into();
        object["apiVersion"] = resource.api_version.into();
        object["metadata"]["name"] = name.as_str().into();
        object["metadata"]["ownerReferences"] = owned_by(owner);
        drop_nulls(&mut object);
        Self { kind, name, object }
    }
}

pub fn owned_by(owner: &Owner) -> Value {
    json!([{
        "apiVersion": InferenceService::api_version(&()),
        "kind": InferenceService::kind(&()),
        "name": owner.name,
        "uid": owner.uid,
        "controller": true,
    }])
}

pub fn metadata(owner: &Owner, component: &str) -> Value {
    json!({
        "labels": {
            labels::NAME: "penstock",
            labels::MANAGED_BY: MANAGER,
            labels::COMPONENT: component,
            labels::SERVICE: owner.label(),
        },
        "annotations": {OWNER: owner.name},
    })
}

/// Adds the owner's labels or annotations. None can replace one of ours or select a pod.
pub fn add_missing<'a>(map: &mut Value, more: impl IntoIterator<Item = (&'a String, &'a String)>) {
    for (key, value) in more {
        if map.get(key).is_none() && key != labels::SERVING {
            map[key] = value.as_str().into();
        }
    }
}
