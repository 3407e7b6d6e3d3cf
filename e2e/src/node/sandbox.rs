//! What the containers of one pod share.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodSpec};
use kube::runtime::reflector::ObjectRef;
use kube::{Api, Resource};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Node;
use super::status::Progress;

/// The moment by which a pod must be gone, once it has been told to stop.
pub type Deadline = Option<Instant>;

pub struct Sandbox {
    pub node: Arc<Node>,
    /// The pod as it was when it was bound.
    pub pod: Arc<Pod>,
    pub spec: PodSpec,
    pub name: String,
    pub namespace: String,
    pub ip: Ipv4Addr,
    pub folder: PathBuf,
    pub progress: watch::Sender<Progress>,
    pub deadline: watch::Receiver<Deadline>,
}

impl Sandbox {
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.node.client.clone(), &self.namespace)
    }

    pub fn latest(&self) -> Arc<Pod> {
        self.node.pods.get(&ObjectRef::from_obj(&*self.pod)).unwrap_or_else(|| self.pod.clone())
    }

    pub fn update(&self, container: &str, change: impl FnOnce(&mut ContainerStatus)) {
        self.progress.send_if_modified(|progress| {
            let status = progress.container(container);
            let before = status.clone();
            change(status);
            *status != before
        });
    }

    pub fn is_stopping(&self) -> bool {
        self.deadline.borrow().is_some()
    }

    pub async fn told_to_stop(&self) {
        let _ = self.deadline.clone().wait_for(Option::is_some).await;
    }

    pub async fn out_of_grace(&self) {
        while self.deadline.borrow().is_none_or(|deadline| Instant::now() < deadline) {
            sleep(Duration::from_millis(50)).await;
        }
    }
}
