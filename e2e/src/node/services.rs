//! Listens on each Service's cluster IP, which is a loopback address, and hands each connection to
//! one of its ready endpoints.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::ResourceExt;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::endpoints::{Endpoint, Slices};
use super::{Node, mirror};

pub async fn forward(node: &Arc<Node>) {
    let (services, mut changes) = mirror::<Service>(&node.client, watcher::Config::default());
    let (mut listeners, mut slices) = (HashMap::new(), Slices::default());
    loop {
        tokio::select! {
            _ = changes.next() => {}
            () = node.pods_changed.notified() => {}
        }
        // A listener that is not carried over is dropped, which closes its port.
        let mut before = std::mem::take(&mut listeners);
        for service in services.state() {
            for address in addresses(&service) {
                let key = (service.uid(), address);
                let listener = before.remove(&key).unwrap_or_else(|| {
                    let (node, services) = (node.clone(), services.clone());
                    let service = ObjectRef::from_obj(&*service);
                    let mut task = JoinSet::new();
                    task.spawn(async move {
                        if let Err(error) = listen(&node, &services, &service, address).await {
                            eprintln!("forwarding {service} at {address}: {error:#}");
                        }
                    });
                    task
                });
                listeners.insert(key, listener);
            }
        }
        slices.publish(node, &services.state()).await;
    }
}

fn addresses(service: &Service) -> Vec<SocketAddr> {
    let spec = service.spec.as_ref().filter(|spec| spec.selector.is_some());
    let ip = spec.and_then(|spec| spec.cluster_ip.as_ref()?.parse().ok());
    let ports = spec.and_then(|spec| spec.ports.as_ref()).into_iter().flatten();
    ports.filter_map(|port| Some(SocketAddr::new(ip?, port.port as u16))).collect()
}

async fn listen(
    node: &Node,
    services: &Store<Service>,
    service: &ObjectRef<Service>,
    address: SocketAddr,
) -> Result<()> {
    let listener = TcpListener::bind(address).await?;
    let namespace = service.namespace.as_deref().unwrap_or_default();
    let log = node.site.state.service_log(namespace, &service.name);
    fs::create_dir_all(log.parent().context("the log has no folder")?)?;
    let mut log = File::options().create(true).append(true).open(log)?;
    for turn in 0.. {
        let (client, _) = listener.accept().await?;
        let Some(service) = services.get(service) else { continue };
        let pods = node.pods.state();
        let mut ready: Vec<_> = pods
            .iter()
            .filter_map(|pod| Some((pod.name_any(), endpoint(&service, address.port(), pod)?)))
            .collect();
        ready.sort();
        // With no pod to take it, the connection is closed.
        if let Some((pod, endpoint)) = ready.get(turn % ready.len().max(1)) {
            log.write_all(format!("{pod}\n").as_bytes())?;
            tokio::spawn(relay(client, *endpoint));
        }
    }
    Ok(())
}

/// Where a pod takes the Service's traffic on `port`, if it takes any.
fn endpoint(service: &Service, port: u16, pod: &Pod) -> Option<SocketAddr> {
    Endpoint::of(service, pod).filter(Endpoint::is_ready)?.address(service, port)
}

async fn relay(mut client: TcpStream, endpoint: SocketAddr) -> std::io::Result<()> {
    let mut pod = TcpStream::connect(endpoint).await?;
    client.set_nodelay(true)?;
    pod.set_nodelay(true)?;
    copy_bidirectional(&mut client, &mut pod).await.map(drop)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn only_a_ready_selected_pod_that_is_staying_takes_traffic() {
        let service = from_value(json!({
            "metadata": {"namespace": "a"},
            "spec": {"selector": {"serving": "true"}, "ports": [{"port": 80, "targetPort": "http"}]},
        }))
        .unwrap();
        let endpoint_after = |change: fn(&mut Value)| {
            let mut pod = json!({
                "metadata": {"namespace": "a", "labels": {"serving": "true", "other": "x"}},
                "spec": {"containers": [{"name": "c", "ports": [{"name": "http", "containerPort": 8080}]}]},
                "status": {"podIP": "127.9.2.1", "conditions": [{"type": "Ready", "status": "True"}]},
            });
            change(&mut pod);
            endpoint(&service, 80, &from_value(pod).unwrap())
        };

        assert_eq!(endpoint_after(|_| ()), "127.9.2.1:8080".parse().ok());
        let disqualifying: [fn(&mut Value); 4] = [
            |pod| pod["metadata"]["namespace"] = json!("b"),
            |pod| pod["metadata"]["labels"] = json!({"other": "x"}),
            |pod| pod["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z"),
            |pod| pod["status"]["conditions"][0]["status"] = json!("False"),
        ];
        assert_eq!(disqualifying.map(endpoint_after), [None; 4]);
    }
}
