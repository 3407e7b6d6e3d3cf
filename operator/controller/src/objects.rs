//! What can be read off one pod or other object.

use std::net::IpAddr;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition, Volume};
use kube::ResourceExt;
use penstock_api::{annotations, labels};
use penstock_wire::status::SERVING_QUERY;

pub fn named<'a, K: ResourceExt>(objects: &'a [K], name: &str) -> Option<&'a K> {
    objects.iter().find(|object| object.meta().name.as_deref() == Some(name))
}

pub fn label<'a>(object: &'a impl ResourceExt, key: &str) -> Option<&'a str> {
    object.labels().get(key).map(String::as_str)
}

pub fn pod_hash_of(object: &impl ResourceExt) -> &str {
    label(object, labels::POD_HASH).unwrap_or_default()
}

pub fn recorded_policy(pod: &Pod) -> Option<&str> {
    pod.annotations().get(annotations::POLICY).map(String::as_str)
}

pub fn address_of(pod: &Pod) -> Option<IpAddr> {
    pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
}

/// The pod's address, while this container of it runs.
pub fn running_at(pod: &Pod, name: &str) -> Option<IpAddr> {
    container(pod, name)?.state.as_ref()?.running.as_ref()?;
    address_of(pod)
}

/// The scheduler's words, if it found no node for the pod.
pub fn why_unplaced(pod: &Pod) -> Option<&str> {
    let unplaced = condition_of(pod, "PodScheduled").filter(|it| it.status == "False")?;
    Some(unplaced.message.as_deref().unwrap_or_default())
}

/// The extended resource, such as a GPU, for want of which a pod has no node.
pub fn lacking_gpu(pod: &Pod) -> Option<&str> {
    let why = why_unplaced(pod)?;
    let mut asked = extended_resources(pod);
    asked.find(|name| why.contains(&format!("Insufficient {name}")))
}

pub fn extended_resources(pod: &Pod) -> impl Iterator<Item = &str> {
    (pod.spec.iter().flat_map(|spec| &spec.containers))
        .filter_map(|container| container.resources.as_ref()?.limits.as_ref())
        .flatten()
        .filter(|(name, amount)| name.contains('/') && amount.0 != "0")
        .map(|(name, _)| name.as_str())
}

/// Whether the Service selects the pod, and so sends it requests whenever it is ready.
pub fn is_selected(pod: &Pod) -> bool {
    label(pod, labels::SERVING) == Some("true")
}

/// Whether it has been given traffic, by the operator or by the policy that it has mounted.
pub fn is_admitted(pod: &Pod) -> bool {
    is_selected(pod) && (recorded_policy(pod).is_some() || is_ready(pod))
}

/// Whether it is ready only under an active policy, so that it can be selected from the start. A pod
/// of an older image is ready with a candidate too.
pub fn gates_itself(pod: &Pod) -> bool {
    let mut probes =
        pod.spec.iter().flat_map(|it| &it.containers).flat_map(|it| &it.readiness_probe);
    probes.any(|it| {
        it.http_get.iter().flat_map(|get| &get.path).any(|path| path.ends_with(SERVING_QUERY))
    })
}

/// Whether it has loaded its model and holds a policy, be it ready or not.
pub fn has_started(pod: &Pod) -> bool {
    is_ready(pod) || container(pod, labels::SERVER).is_some_and(|it| it.started == Some(true))
}

/// The volume with the Secret of the tenants' keys.
pub const TENANTS_VOLUME: &str = "tenants";

pub fn tenant_keys_of(pod: &Pod) -> Option<&str> {
    volumes_of(pod).find(|it| it.name == TENANTS_VOLUME)?.secret.as_ref()?.secret_name.as_deref()
}

pub fn claims_of(pod: &Pod) -> impl Iterator<Item = &str> {
    volumes_of(pod).filter_map(|it| Some(&*it.persistent_volume_claim.as_ref()?.claim_name))
}

fn volumes_of(pod: &Pod) -> impl Iterator<Item = &Volume> {
    pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten())
}

pub fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

pub fn replicas_of(deployment: &Deployment) -> usize {
    deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(0) as usize
}

pub fn is_owned_by(object: &impl ResourceExt, uid: &str) -> bool {
    object.owner_references().iter().any(|it| it.uid == uid)
}

pub fn condition_of<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.iter().flatten().find(|it| it.type_ == kind)
}

pub fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|it| it.phase.as_deref()), Some("Failed" | "Succeeded"))
}

pub fn is_ready(pod: &Pod) -> bool {
    condition_of(pod, "Ready").is_some_and(|it| it.status == "True")
}

/// Our container's status. A mesh may have added others.
pub fn container<'a>(pod: &'a Pod, name: &str) -> Option<&'a ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.iter().find(|it| it.name == name)
}
