//! Which pods hold GPUs. Nothing watches them, so they are listed while a pod of ours waits.
//!
//! Only the resource's own namespace is asked: whoever reads its status may have no right to others.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use tokio::sync::Mutex;

use crate::objects::extended_resources;

/// However many resources wait, a namespace's pods are listed no more often than this.
const FRESH_FOR: Duration = Duration::from_secs(10);
const PAGE: u32 = 100;
const PLACED: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";

/// A resource such as `nvidia.com/gpu`, and a pod that has some.
type Holding = (String, String);

/// By namespace.
#[derive(Default)]
pub struct GpuHolders(Mutex<HashMap<String, (Instant, Vec<Holding>)>>);

impl GpuHolders {
    /// The names of the pods in `namespace` that have some of `gpu`.
    pub async fn find(
        &self,
        client: &Client,
        namespace: &str,
        gpu: &str,
    ) -> kube::Result<Vec<String>> {
        let mut listed = self.0.lock().await;
        listed.retain(|_, (time, _)| time.elapsed() < FRESH_FOR);
        if !listed.contains_key(namespace) {
            let holdings = list(Api::namespaced(client.clone(), namespace)).await?;
            listed.insert(namespace.into(), (Instant::now(), holdings));
        }
        Ok(listed[namespace].1.iter().filter(|it| it.0 == gpu).map(|it| it.1.clone()).collect())
    }
}

/// A page at a time, so that memory does not grow with the namespace.
async fn list(pods: Api<Pod>) -> kube::Result<Vec<Holding>> {
    let mut params = ListParams::default().fields(PLACED).limit(PAGE);
    let mut holdings = Vec::new();
    loop {
        let page = pods.list(&params).await?;
        for pod in &page.items {
            holdings.extend(extended_resources(pod).map(|gpu| (gpu.to_owned(), pod.name_any())));
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            holdings.sort();
            holdings.dedup();
            return Ok(holdings);
        }
    }
}
