//! The process node: a test fixture that stands in for every node's kubelet, kube-proxy and a volume
//! provisioner. It runs each container's command as a plain process, with no image or isolation.

mod attachment;
mod claims;
mod container;
mod endpoints;
mod environment;
mod launch;
mod logs;
mod pod;
mod probe;
mod registration;
mod sandbox;
mod services;
mod status;
mod substitute;
mod volumes;

use std::collections::{HashMap, HashSet};
use std::env;
use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::reflector::{self, Store};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Notify};
use tokio::time::sleep;

use self::pod::PodHandle;
use crate::Options;
use crate::control_plane::Site;

const NAME: &str = "process-node";

/// What the parts of the node share.
struct Node {
    site: Arc<Site>,
    client: Client,
    /// The pods that are bound to a node, as the API server last told of them.
    pods: Store<Pod>,
    /// The local build, where a container's command is looked for first.
    build: PathBuf,
    /// The user's Hugging Face cache, if pods share it.
    shared_hub: Option<PathBuf>,
    /// The uids of the pods that have each `ReadWriteOnce` claim, by its namespace and name.
    attached: Mutex<HashMap<(String, String), HashSet<String>>>,
    pods_changed: Notify,
}

pub async fn run(site: Arc<Site>, client: Client, options: &Options) -> Result<()> {
    let bound = watcher::Config::default().fields("spec.nodeName!=");
    let (pods, pod_changes) = mirror::<Pod>(&client, bound);
    let build = env::current_exe()?.parent().context("the program has no folder")?.to_owned();
    let shared_hub = options.share_hf_cache.then(launch::users_hub_cache).transpose()?;
    let log_listener = TcpListener::bind((site.addresses.host(), 0)).await?;
    let (attached, pods_changed) = Default::default();
    let node = Arc::new(Node { site, client, pods, build, shared_hub, attached, pods_changed });

    let others = (2..=options.nodes).map(|number| format!("{NAME}-{number}"));
    let names: Vec<_> = [NAME.to_owned()].into_iter().chain(others).collect();
    for name in &names {
        let gpus = if name == NAME { options.gpus } else { 0 };
        registration::register(&node, name, gpus, log_listener.local_addr()?.port()).await?;
    }
    tokio::select! {
        result = logs::serve(node.clone(), log_listener) => result,
        () = registration::heartbeat(&node, &names) => Ok(()),
        () = run_pods(&node, pod_changes) => Ok(()),
        () = services::forward(&node) => Ok(()),
        () = claims::provision(&node) => Ok(()),
    }
}

async fn run_pods(node: &Arc<Node>, mut changes: impl Stream<Item = ()> + Unpin) {
    let mut running = HashMap::new();
    while changes.next().await.is_some() {
        // A handle that is not carried over is dropped, which kills what is left of its pod.
        let mut before = std::mem::take(&mut running);
        for pod in node.pods.state() {
            let handle = before.remove(&pod.uid());
            let handle = handle.unwrap_or_else(|| PodHandle::start(node.clone(), pod.clone()));
            handle.update(&pod);
            running.insert(pod.uid(), handle);
        }
        node.pods_changed.notify_one();
    }
}

/// A copy of the cluster's objects of one kind, and a stream that ticks when it changes. The copy
/// moves only while the stream is read.
fn mirror<K>(
    client: &Client,
    config: watcher::Config,
) -> (Store<K>, impl Stream<Item = ()> + Unpin + use<K>)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (store, writer) = reflector::store();
    let events = watcher(Api::<K>::all(client.clone()), config).reflect(writer);
    // The pause does not grow, so that the node sees again as soon as the API server is back.
    let changes = events.then(|event| async {
        if let Err(error) = event {
            eprintln!("watching {}: {error}", K::plural(&()));
            sleep(seconds(1)).await;
        }
    });
    (store, changes.boxed())
}

fn seconds(count: impl Into<i64>) -> Duration {
    Duration::from_secs(count.into().max(0) as u64)
}
