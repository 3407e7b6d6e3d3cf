//! Who would be served, and two promises about that: no edit opens a service, and none ends service
//! for a tenant that is still declared.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use penstock_api::Promotion;
use serde_json::json;

use super::gateways::selects_the_gateway;
use super::servers::tenants_of;
use super::sim::Sim;
use crate::apply::describe;
use crate::objects::{is_admitted, is_ready, pod_hash_of, tenant_keys_of};
use crate::plan::Action;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Openness {
    Closed,
    /// A caller with no key is served, within the cluster.
    Open,
    Exposed,
}

impl Sim {
    /// The pods that take requests, and still will once each Deployment has its count.
    pub fn staying(&self) -> impl Iterator<Item = &Pod> {
        self.world.deployments.iter().map(pod_hash_of).flat_map(|pod_hash| {
            let pods = self.world.servers_of(pod_hash).filter(|it| is_admitted(it) && is_ready(it));
            pods.take(self.world.replicas_of(pod_hash))
        })
    }

    /// The tenants whose key some server would admit, and every gateway before it.
    pub fn served(&self) -> BTreeSet<String> {
        let admitted_by = |pod: &Pod, policy: Option<&String>| {
            let mut tenants = policy.map(|text| tenants_of(text)).unwrap_or_default();
            tenants.retain(|name| self.has_key(tenant_keys_of(pod), name));
            tenants
        };
        let of_server = |pod| {
            admitted_by(pod, self.servers[&pod.name_any()].active.as_ref().map(|it| &it.text))
        };
        let mut served: BTreeSet<_> = self.staying().flat_map(of_server).collect();
        for pod in self.world.gateways().filter(|_| selects_the_gateway(&self.world)) {
            let policy = self.assignments.get(&pod.name_any()).and_then(|it| it.policy.as_ref());
            if policy.is_some() && tenant_keys_of(pod).is_some() {
                let admitted = admitted_by(pod, policy);
                served.retain(|name| admitted.contains(name));
            }
        }
        served
    }

    pub fn entitled_and_served(&mut self) -> BTreeSet<String> {
        let served = self.served();
        let has = |spec: &serde_json::Value, name: &str| {
            spec["tenants"].as_array().into_iter().flatten().any(|it| it["name"] == name)
        };
        let is_settled = |it: &&Promotion| self.world.has_taken_over(&it.revision);
        if let Some(active) = self.world.status.promotions.first().filter(is_settled) {
            let due = served.iter().filter(|it| has(&active.spec, it) && has(&self.world.spec, it));
            // A server that the operator cannot reach may still admit a tenant who was removed.
            let removed = &self.world.status.removed_tenants;
            self.entitled.extend(due.filter(|it| !removed.contains(it)).cloned());
        }
        &served & &self.entitled
    }

    pub fn assert_still_served(&self, before: &BTreeSet<String>, action: &Action) {
        let is_overridden =
            self.world.status.promotions.iter().any(|it| it.override_reason.is_some());
        let lost = before - &self.served();
        let is_excused = self.capacity_promised() == 0 || is_overridden;
        let (action, world) = (describe(action), &self.world);
        assert!(
            lost.is_empty() || is_excused,
            "{lost:?} lost service: {action} under {} and {}",
            world.spec,
            json!(world.status)
        );
    }

    /// `None` while nothing serves, or is due to.
    pub fn openness(&self) -> Option<Openness> {
        let world = &self.world;
        let promoted = world
            .status
            .promotions
            .iter()
            .filter(|it| world.promoted().any(|name| name == it.revision));
        let keyless = (promoted.map(|it| it.spec["apiKeysSecret"].is_null())).chain(
            world.servers().filter(|pod| is_admitted(pod)).map(|pod| tenant_keys_of(pod).is_none()),
        );
        // A Service that was lost comes back as it was.
        let is_exposed = json!(world.service)["spec"]["type"]
            .as_str()
            .map_or(world.holds("OpenToAnyone"), |it| it != "ClusterIP");
        keyless.reduce(|any, one| any || one).map(|is_open| match (is_open, is_exposed) {
            (false, _) => Openness::Closed,
            (true, false) => Openness::Open,
            (true, true) => Openness::Exposed,
        })
    }

    /// A new service may be open within the cluster.
    pub fn assert_nothing_opened(&self, before: Option<Openness>) {
        let most = before.unwrap_or(Openness::Open);
        let now = self.openness();
        assert!(
            now <= Some(most) || self.world.spec["allowAnonymous"] == true,
            "from {before:?} to {now:?} under {} and {}",
            self.world.spec,
            json!(self.world.status)
        );
    }
}
