//! Reads one resource and its children from the API server, and asks its pods.
//!
//! Watches only say when to look. A plan made from a lagging cache could act on a verdict or a
//! label that no longer holds, and a cache of pods is what makes operators large.

use std::fmt::Debug;

use futures::future::join_all;
use futures::{StreamExt, stream};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Service};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, Resource, ResourceExt};
use penstock_api::{InferenceService, labels};
use penstock_policy::KeyId;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::gpus::GpuHolders;
use crate::keys::RootKey;
use crate::names::Owner;
use crate::world::{World, lacking_gpu, running_at};
use crate::{pod_client, render};

const PODS_ASKED_AT_ONCE: usize = 64;

/// Untyped, so that a spec that this version cannot read still gets a status.
pub fn resources(client: &Client, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(client.clone(), namespace, &ApiResource::erase::<InferenceService>(&()))
}

pub async fn observe(client: &Client, resource: &DynamicObject) -> kube::Result<World> {
    let owner = Owner {
        name: resource.name_any(),
        namespace: resource.namespace().unwrap_or_default(),
        uid: resource.uid().unwrap_or_default(),
    };
    let services = Api::<Service>::namespaced(client.clone(), &owner.namespace);
    let service_name = owner.service_name();
    let (service, budgets, claims, deployments, config_maps, jobs) = tokio::try_join!(
        services.get_opt(&service_name),
        children(client, &owner),
        children(client, &owner),
        children(client, &owner),
        config_maps(client, &owner),
        children(client, &owner),
    )?;
    // After the Jobs, so that a Job that has ended is never seen with a pod that has not.
    let pods = children(client, &owner).await?;

    let spec = &resource.data["spec"];
    let mut world = World {
        generation: resource.metadata.generation.unwrap_or_default(),
        spec: spec.clone(),
        annotations: resource.annotations().clone(),
        replicas: spec["replicas"].as_u64().unwrap_or(1) as usize,
        // The schema vouches for the status, so this fails only when there is none.
        status: Deserialize::deserialize(&resource.data["status"]).unwrap_or_default(),
        owner,
        service,
        budgets,
        claims,
        deployments,
        config_maps,
        jobs,
        pods,
        // Whole seconds, as the API server stores them.
        now: Timestamp::from_second(Timestamp::now().as_second()).expect("now is in range"),
        ..World::default()
    };
    world.separate_auxiliary();
    Ok(world)
}

/// Adds what only the pods know: the servers' policies and the downloads' progress.
pub async fn ask_pods(world: &mut World, root_key: &RootKey) {
    let running = |pod: &Pod, name| Some((pod.name_any(), running_at(pod, name)?));
    let key = &root_key.derive(&world.owner, render::ADMIN_KEY);
    let servers: Vec<_> = world
        .servers()
        .chain(world.prefill_pods())
        .filter_map(|pod| running(pod, labels::SERVER))
        .collect();
    let mut answers = stream::iter(servers)
        .map(|(pod, ip)| async move { (pod, pod_client::status(ip, key).await) })
        .buffer_unordered(PODS_ASKED_AT_ONCE);
    while let Some((pod, answer)) = answers.next().await {
        match answer {
            Ok(report) => _ = world.reports.insert(pod, report),
            Err(error) => _ = world.probe_errors.insert(pod, error),
        }
    }
    let downloads: Vec<_> =
        world.pods.iter().filter_map(|pod| running(pod, labels::FETCH)).collect();
    for (pod, ip) in downloads {
        world.downloads.extend(pod_client::progress(ip).await.ok().map(|it| (pod, it)));
    }
}

pub async fn ask_gateways(world: &mut World, root_key: &RootKey) {
    let gate_key = root_key.derive(&world.owner, render::GATE_KEY);
    world.gate_key_id = KeyId::of(gate_key.as_bytes()).to_string();
    let key = &root_key.derive(&world.owner, render::GATEWAY_ADMIN_KEY);
    let running = world.gateways().filter_map(|pod| Some((pod, running_at(pod, labels::GATEWAY)?)));
    let asked = running.map(async |(pod, ip)| (pod.name_any(), pod_client::status(ip, key).await));
    let asked: Vec<_> = asked.collect();
    world.gateway_reports = join_all(asked).await.into_iter().collect();
}

/// Adds who has the GPUs, if a server waits for one.
pub async fn find_gpu_holders(world: &mut World, client: &Client, holders: &GpuHolders) {
    let Some(gpu) = world.servers().find_map(lacking_gpu) else { return };
    match holders.find(client, &world.owner.namespace, gpu).await {
        Ok(holders) => world.gpu_holders = holders,
        Err(error) => tracing::warn!(%error, "cannot list the pods that hold GPUs"),
    }
}

async fn children<K>(client: &Client, owner: &Owner) -> kube::Result<Vec<K>>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + Debug
        + DeserializeOwned,
{
    Ok(Api::namespaced(client.clone(), &owner.namespace).list(&owned_by(owner)).await?.items)
}

async fn config_maps(client: &Client, owner: &Owner) -> kube::Result<Vec<ConfigMap>> {
    let api = Api::<ConfigMap>::namespaced(client.clone(), &owner.namespace);
    let found = api.list_metadata(&owned_by(owner)).await?.into_iter();
    Ok(found.map(|it| ConfigMap { metadata: it.metadata, ..ConfigMap::default() }).collect())
}

fn owned_by(owner: &Owner) -> ListParams {
    ListParams::default().labels(&format!("{}={}", labels::SERVICE, owner.label()))
}
