//! A Service's endpoints, and the `EndpointSlice` that shows them.
//!
//! Kubernetes' own controller cannot run here, since the API server refuses a loopback address in a
//! slice. So a slice has each pod's 127.x.y.z as 10.x.y.z, which nothing dials.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};

use super::probe::port_number;
use super::{NAME, Node};

pub struct Endpoint<'a> {
    pod: &'a Pod,
    ip: Ipv4Addr,
    is_serving: bool,
    is_terminating: bool,
}

impl<'a> Endpoint<'a> {
    pub fn of(service: &Service, pod: &'a Pod) -> Option<Self> {
        let (selector, status) = (service.spec.as_ref()?.selector.as_ref()?, pod.status.as_ref()?);
        let is_selected = pod.namespace() == service.namespace()
            && selector.iter().all(|(key, value)| pod.labels().get(key) == Some(value))
            && !matches!(status.phase.as_deref(), Some("Succeeded" | "Failed"));
        let mut conditions = status.conditions.iter().flatten();
        is_selected.then_some(Self {
            pod,
            ip: status.pod_ip.as_ref()?.parse().ok()?,
            is_serving: conditions.any(|it| it.type_ == "Ready" && it.status == "True"),
            is_terminating: pod.metadata.deletion_timestamp.is_some(),
        })
    }

    pub fn is_ready(&self) -> bool {
        self.is_serving && !self.is_terminating
    }

    /// Where it takes the Service's traffic on `port`.
    pub fn address(&self, service: &Service, port: u16) -> Option<SocketAddr> {
        let mut ports = service.spec.as_ref()?.ports.iter().flatten();
        let target = ports.find(|entry| entry.port == i32::from(port))?.target_port.as_ref()?;
        let mut containers = self.pod.spec.as_ref()?.containers.iter();
        Some((self.ip, containers.find_map(|container| port_number(container, target))?).into())
    }

    fn entry(&self) -> Value {
        let [_, a, b, c] = self.ip.octets();
        json!({
            "addresses": [Ipv4Addr::new(10, a, b, c)],
            "conditions": {"ready": self.is_ready(), "serving": self.is_serving, "terminating": self.is_terminating},
            "nodeName": self.pod.spec.as_ref().map(|spec| &spec.node_name),
            "targetRef": {"kind": "Pod", "name": self.pod.name_any(), "uid": self.pod.uid()},
        })
    }
}

/// What was last written for each Service, by its uid.
#[derive(Default)]
pub struct Slices(HashMap<Option<String>, Value>);

impl Slices {
    pub async fn publish(&mut self, node: &Node, services: &[Arc<Service>]) {
        let (mut before, mut pods) = (std::mem::take(&mut self.0), node.pods.state());
        pods.sort_by_key(|pod| pod.name_any());
        for service in services.iter().filter(|it| it.spec.iter().any(|it| it.selector.is_some())) {
            let endpoints = pods.iter().filter_map(|pod| Some(Endpoint::of(service, pod)?.entry()));
            let slice = json!({
                "apiVersion": "discovery.k8s.io/v1",
                "kind": "EndpointSlice",
                "metadata": {
                    "name": service.name_any(),
                    "labels": {"kubernetes.io/service-name": service.name_any()},
                    "ownerReferences": service.controller_owner_ref(&()).as_slice(),
                },
                "addressType": "IPv4",
                "endpoints": endpoints.collect::<Vec<_>>(),
            });
            if before.remove(&service.uid()).as_ref() != Some(&slice) {
                let namespace = service.namespace().unwrap_or_default();
                let api = Api::<EndpointSlice>::namespaced(node.client.clone(), &namespace);
                let (params, patch) = (PatchParams::apply(NAME).force(), Patch::Apply(&slice));
                if let Err(error) = api.patch(&service.name_any(), &params, &patch).await {
                    eprintln!("publishing the endpoints of {}: {error}", service.name_any());
                    continue;
                }
            }
            self.0.insert(service.uid(), slice);
        }
    }
}
