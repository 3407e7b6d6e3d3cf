//! Reads one resource and its children from the API server, and asks its pods.
//!
//! Watches only say when to look. A plan made from a lagging cache could act on a verdict or a
//! label that no longer holds, and a cache of pods is what makes operators large.

use std::collections::BTreeSet;
use std::fmt::Debug;

use futures::future::join_all;
use futures::{StreamExt, stream};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Event, PersistentVolumeClaim, Pod, Service};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::{ApiResource, DynamicObject, ListParams, ObjectMeta};
use kube::{Api, Client, Resource, ResourceExt};
use penstock_api::{InferenceService, labels};
use penstock_policy::KeyId;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::gpus::GpuHolders;
use crate::keys::RootKey;
use crate::names::Owner;
use crate::objects::{claims_of, lacking_gpu, named, running_at};
use crate::world::World;
use crate::{pod_client, render};

const PODS_ASKED_AT_ONCE: usize = 64;
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const USUAL_WAIT: SignedDuration = SignedDuration::from_secs(3);
const WAITS_EXPLAINED: usize = 4;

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
    let ((service, discovery), budgets, claims, deployments, config_maps, jobs) = tokio::try_join!(
        services(client, &owner),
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
        states_replicas: states_replicas(&resource.metadata),
        // The schema vouches for the status, so this fails only when there is none.
        status: Deserialize::deserialize(&resource.data["status"]).unwrap_or_default(),
        owner,
        service,
        discovery,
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
    world.single_node_claims = single_node_claims(client, &world).await?;
    Ok(world)
}

/// The API server fills in a missing count, so only what the writers left behind can tell.
pub fn states_replicas(resource: &ObjectMeta) -> bool {
    let applied = resource.annotations.as_ref().and_then(|all| all.get(LAST_APPLIED));
    let applied = applied.and_then(|text| serde_json::from_str::<Value>(text).ok());
    applied.is_some_and(|it| it["spec"]["replicas"] == 1)
        || resource.managed_fields.iter().flatten().any(|writer| {
            let is_exact = writer.operation.as_deref() == Some("Apply")
                || writer.subresource.as_deref() == Some("scale");
            is_exact
                && writer
                    .fields_v1
                    .as_ref()
                    .is_some_and(|it| it.0["f:spec"].get("f:replicas").is_some())
        })
}

async fn single_node_claims(client: &Client, world: &World) -> kube::Result<BTreeSet<String>> {
    let mut found = BTreeSet::new();
    let several = world.servers().filter(|_| world.servers().nth(1).is_some());
    for name in several.flat_map(claims_of).collect::<BTreeSet<_>>() {
        let api = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &world.owner.namespace);
        let claim = match named(&world.claims, name) {
            Some(ours) => Some(ours.clone()),
            None => api
                .list(&ListParams::default().fields(&format!("metadata.name={name}")))
                .await?
                .items
                .pop(),
        };
        let modes = claim.and_then(|claim| claim.spec?.access_modes);
        if modes.is_some_and(|modes| modes.iter().all(|mode| mode.starts_with("ReadWriteOnce"))) {
            found.insert(name.to_owned());
        }
    }
    Ok(found)
}

/// Adds the warnings about whatever has been slow to begin.
pub async fn explain_waits(world: &mut World, client: &Client) {
    let events = Api::<Event>::namespaced(client.clone(), &world.owner.namespace);
    let is_slow = |object: &&ObjectMeta| {
        object
            .creation_timestamp
            .as_ref()
            .is_some_and(|it| it.0.duration_until(world.now) >= USUAL_WAIT)
    };
    let slow = world.unexplained().filter(is_slow).filter_map(|object| object.uid.clone());
    for uid in slow.take(WAITS_EXPLAINED).collect::<Vec<_>>() {
        let about = ListParams::default().fields(&format!("involvedObject.uid={uid},type=Warning"));
        match events.list(&about).await {
            Ok(found) => {
                // The scheduler's are of a wait that is over.
                let own =
                    found.into_iter().filter(|it| it.reason.as_deref() != Some("FailedScheduling"));
                let latest = own.max_by_key(|event| event.last_timestamp.clone());
                world.warnings.extend(latest.and_then(|event| Some((uid, event.message?))));
            }
            Err(error) => tracing::warn!(%error, "cannot list events"),
        }
    }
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
    world.metrics_key = root_key.derive(&world.owner, "metrics");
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
    let ours = ListParams::default().labels(&selector(owner));
    Ok(Api::namespaced(client.clone(), &owner.namespace).list(&ours).await?.items)
}

/// The callers' Service, ours or not, and the gateways'.
async fn services(
    client: &Client,
    owner: &Owner,
) -> kube::Result<(Option<Service>, Option<Service>)> {
    let (ours, name) = (children::<Service>(client, owner).await?, owner.service_name());
    let service = match named(&ours, &name) {
        Some(service) => Some(service.clone()),
        None => Api::namespaced(client.clone(), &owner.namespace).get_opt(&name).await?,
    };
    Ok((service, named(&ours, &owner.discovery_name()).cloned()))
}

async fn config_maps(client: &Client, owner: &Owner) -> kube::Result<Vec<ConfigMap>> {
    let api = Api::<ConfigMap>::namespaced(client.clone(), &owner.namespace);
    let [of_jobs, others] = ["in", "notin"].map(|side| {
        let (jobs, component) = ([labels::GATE, labels::FETCH].join(","), labels::COMPONENT);
        ListParams::default().labels(&format!("{},{component} {side} ({jobs})", selector(owner)))
    });
    let (bare, whole) = tokio::try_join!(api.list_metadata(&of_jobs), api.list(&others))?;
    let bare =
        bare.into_iter().map(|it| ConfigMap { metadata: it.metadata, ..ConfigMap::default() });
    Ok(bare.chain(whole).collect())
}

fn selector(owner: &Owner) -> String {
    format!("{}={}", labels::SERVICE, owner.label())
}
