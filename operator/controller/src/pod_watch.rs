//! Notices what only pods can see: a Secret's keys that change, and a model that is overwritten.
//!
//! It starts a reconcile only when an answer differs from the last one's, so it costs the API server
//! nothing.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::channel::mpsc::UnboundedSender;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use penstock_api::labels;
use penstock_wire::status::PodStatus;
use tokio::time::sleep;

use crate::keys::RootKey;
use crate::names::{Owner, hash, pod_hash_in};
use crate::objects::{address_of, tenant_keys_of};
use crate::world::World;
use crate::{pod_client, render};

const INTERVAL: Duration = Duration::from_secs(5);
const PODS_ASKED_AT_ONCE: usize = 16;

/// By namespace and name.
type Resources = HashMap<(String, String), Vec<Watched>>;

#[derive(Clone, Default)]
pub struct PodWatch(Arc<Mutex<Resources>>);

#[derive(Clone)]
struct Watched {
    owner: Owner,
    ip: IpAddr,
    key: String,
    /// A hash of what the last plan saw. Absent if the pod was silent.
    seen: Option<String>,
}

impl PodWatch {
    pub fn start(changed: UnboundedSender<Owner>) -> Self {
        let watch = Self::default();
        tokio::spawn(watch.clone().run(changed));
        watch
    }

    /// Each node mounts a Secret in its own time, so all pods with keys are asked. One will do for
    /// the model.
    pub fn follow(&self, world: &World, root_key: &RootKey) {
        let watched = |pod: &Pod, purpose, report: Option<&PodStatus>| {
            let (owner, key) = (world.owner.clone(), root_key.derive(&world.owner, purpose));
            Some(Watched { owner, ip: address_of(pod)?, key, seen: report.map(facts) })
        };
        let has_keys = |pod: &&Pod| tenant_keys_of(pod).is_some();
        let active = world.promoted().next().map(pod_hash_in).unwrap_or_default();
        let first = world.servers_of(active).next().filter(|pod| !has_keys(pod));
        let servers = (world.servers().filter(has_keys).chain(first))
            .filter_map(|pod| watched(pod, render::ADMIN_KEY, world.reports.get(&pod.name_any())));
        let gateways = world.live(labels::GATEWAY).filter(has_keys).filter_map(|pod| {
            let report = world.gateway_reports.get(&pod.name_any()).and_then(|it| it.as_ref().ok());
            watched(pod, render::GATEWAY_ADMIN_KEY, report)
        });
        let resource = (world.owner.namespace.clone(), world.owner.name.clone());
        self.all().insert(resource, servers.chain(gateways).collect());
    }

    pub fn forget(&self, namespace: &str, name: &str) {
        self.all().remove(&(namespace.into(), name.into()));
    }

    fn all(&self) -> MutexGuard<'_, Resources> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn run(self, changed: UnboundedSender<Owner>) {
        while !changed.is_closed() {
            sleep(INTERVAL).await;
            let pods: Vec<_> = self.all().values().flatten().cloned().collect();
            let ask = async |Watched { owner, ip, key, seen }| {
                if pod_client::status(ip, &key).await.is_ok_and(|now| Some(facts(&now)) != seen) {
                    let _ = changed.unbounded_send(owner);
                }
            };
            stream::iter(pods).for_each_concurrent(PODS_ASKED_AT_ONCE, ask).await;
        }
    }
}

fn facts(status: &PodStatus) -> String {
    let PodStatus { active, tenants, key_files, shared_keys, changed_source, .. } = status;
    hash(&(active, tenants, key_files, shared_keys, changed_source))
}
