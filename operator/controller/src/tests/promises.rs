//! Carries out a plan's actions, and checks each against the promises: only an admitted revision
//! gets traffic, and a rollout costs no more capacity than its strategy allows.

use kube::ResourceExt;
use penstock_api::{annotations, labels};
use serde::de::DeserializeOwned;

use super::cluster::{UNRUNNABLE, is_server};
use super::gateways::selects_the_gateway;
use super::sim::Sim;
use crate::objects::{is_admitted, is_ready, named, pod_hash_of};
use crate::plan::Action;
use crate::render::{self, Child, Kind};
use crate::revision::PolicyFile;
use crate::world::Refusal;

impl Sim {
    pub fn perform(&mut self, action: &Action) {
        match action {
            Action::Apply(child) => self.store(child),
            Action::Delete { kind, name } => self.delete(*kind, name),
            Action::Adopt { name, .. } => {
                let owners = serde_json::from_value(render::owned_by(&self.world.owner)).unwrap();
                let claims = self.world.claims.iter_mut().map(|it| &mut it.metadata);
                let mut all =
                    claims.chain(self.world.config_maps.iter_mut().map(|it| &mut it.metadata));
                all.find(|it| it.name.as_ref() == Some(name)).unwrap().owner_references = owners;
            }
            Action::SelectGateway { pod, is_selected } => {
                let pod = self.world.pods.iter_mut().find(|it| it.name_any() == *pod).unwrap();
                pod.labels_mut().remove(labels::SERVING);
                pod.labels_mut()
                    .extend(is_selected.then(|| (labels::SERVING.into(), "true".into())));
            }
            Action::Select { pod, policy: Some(policy) } => self.select(pod, policy),
            Action::Select { pod, policy: None } => self.unselect(pod),
            Action::Push { pod, active, candidate, revision, .. } => {
                self.push(pod, active.as_ref(), candidate.as_ref(), revision);
            }
            Action::Assign { pod, assignment, .. } => self.assign(pod, assignment),
            Action::WriteKeys { replace } => {
                self.keys_match = Some(*replace || self.keys_match != Some(false));
            }
        }
    }

    /// It holds at every moment, whatever the cluster or the owner has done.
    pub fn assert_only_admitted_revisions_serve(&self) {
        for pod in self.world.pods.iter().filter(|pod| is_server(pod) && is_admitted(pod)) {
            let serves = self.servers[&pod.name_any()].revision.as_ref();
            assert!(serves.is_some_and(|it| self.admitted.contains(it)), "{serves:?} has traffic");
        }
        // A gateway may be behind. A server with no active policy turns its requests away.
        for upstream in self.assignments.values().flat_map(|it| &it.upstreams) {
            let serves = self.revision_at(upstream);
            assert!(serves.is_none_or(|it| self.admitted.contains(it)), "{serves:?} is routed to");
        }
    }

    fn delete(&mut self, kind: Kind, name: &str) {
        let world = &mut self.world;
        match kind {
            Kind::Deployment if named(&world.auxiliary_deployments, name).is_some() => {
                let is_in_use = name == world.owner.gateway_name() && selects_the_gateway(world);
                assert!(!is_in_use, "{name} has traffic");
                world.auxiliary_deployments.retain(|it| it.name_any() != name);
            }
            Kind::Deployment => {
                let pod_hash = pod_hash_of(named(&world.deployments, name).unwrap());
                assert!(!world.servers_of(pod_hash).any(is_admitted), "{name} has traffic");
                world.deployments.retain(|it| it.name_any() != name);
            }
            Kind::PersistentVolumeClaim => {
                assert!(
                    !serde_json::json!(world.pods).to_string().contains(name),
                    "{name} is mounted"
                );
                world.claims.retain(|it| it.name_any() != name);
            }
            Kind::ConfigMap => world.config_maps.retain(|it| it.name_any() != name),
            Kind::Job => world.jobs.retain(|it| it.name_any() != name),
            Kind::PodDisruptionBudget if name == world.owner.gateway_budget_name() => {
                world.budgets.retain(|it| it.name_any() != name);
            }
            Kind::Service if name == world.owner.discovery_name() => world.discovery = None,
            Kind::Pod | Kind::PodDisruptionBudget | Kind::Secret | Kind::Service => {
                panic!("{name} must stay")
            }
        }
    }

    fn push(
        &mut self,
        pod: &str,
        active: Option<&PolicyFile>,
        candidate: Option<&PolicyFile>,
        blamed: &str,
    ) {
        if active.iter().chain(&candidate).any(|it| it.text.contains(UNRUNNABLE)) {
            let message = format!("no such token: {UNRUNNABLE}");
            self.world.refusal = Some(Refusal { message, revision: Some(blamed.into()) });
            return;
        }
        let server = self.servers.get_mut(pod).unwrap();
        server.activate(named(&self.world.pods, pod).unwrap(), active.cloned());
        server.candidate = candidate.cloned();
        if let Some(revision) = &server.revision {
            assert!(
                self.world
                    .promoted()
                    .chain(self.world.status.canary.iter().map(|it| &*it.revision))
                    .any(|it| it == revision),
                "{revision} is not on record"
            );
        }
    }

    fn select(&mut self, name: &str, policy: &str) {
        assert_eq!(self.servers[name].active.as_ref().map(|it| &*it.id), Some(policy));
        let pod = self.world.pods.iter_mut().find(|pod| pod.name_any() == name).unwrap();
        pod.annotations_mut().insert(annotations::POLICY.into(), policy.into());
        if pod.labels_mut().insert(labels::SERVING.into(), "true".into()).is_none() {
            let revision = self.servers[name].revision.as_deref();
            assert!(
                self.world.promoted().any(|it| Some(it) == revision),
                "{revision:?} is not due"
            );
        }
    }

    fn unselect(&mut self, name: &str) {
        let pod = self.world.pods.iter_mut().find(|pod| pod.name_any() == name).unwrap();
        pod.labels_mut().remove(labels::SERVING);
        pod.annotations_mut().remove(annotations::POLICY);
        let (was_ready, pod_hash) = (is_ready(pod), pod_hash_of(pod).to_owned());
        let is_cared_for =
            self.world.promoted_on(&pod_hash).and(self.world.deployment_of(&pod_hash));
        assert!(!was_ready || is_cared_for.is_none(), "{name} left without draining");
    }

    /// How many pods must go on serving, where that many do.
    pub fn capacity_promised(&self) -> usize {
        let (rollout, replicas) = (&self.world.spec["rollout"], self.world.replicas);
        let may_lose_one =
            rollout["strategy"] == "Replace" && (replicas > 1 || rollout["allowDowntime"] == true);
        replicas.saturating_sub(may_lose_one.into())
    }

    fn store(&mut self, child: &Child) {
        fn put<K: ResourceExt + DeserializeOwned>(
            objects: &mut Vec<K>,
            child: &Child,
            uid: String,
        ) {
            let mut object: K = serde_json::from_value(child.object.clone()).unwrap();
            object.meta_mut().uid = named(objects, &child.name).and_then(K::uid).or(Some(uid));
            objects.retain(|it| it.name_any() != child.name);
            objects.push(object);
        }
        let uid = self.next_id();
        let world = &mut self.world;
        match child.kind {
            Kind::ConfigMap => put(&mut world.config_maps, child, uid),
            Kind::Job => put(&mut world.jobs, child, uid),
            Kind::PersistentVolumeClaim => put(&mut world.claims, child, uid),
            Kind::PodDisruptionBudget => put(&mut world.budgets, child, uid),
            Kind::Service if child.name == world.owner.discovery_name() => {
                let mut object = child.object.clone();
                object["spec"]["clusterIP"] = "10.96.0.9".into();
                world.discovery = serde_json::from_value(object).unwrap();
            }
            Kind::Service => world.service = serde_json::from_value(child.object.clone()).unwrap(),
            Kind::Pod => panic!("a pod is its controller's to make"),
            Kind::Secret => panic!("the right to apply a Secret is the right to read it"),
            Kind::Deployment
                if child.object["metadata"]["labels"][labels::COMPONENT] != labels::SERVER =>
            {
                put(&mut world.auxiliary_deployments, child, uid);
            }
            Kind::Deployment => {
                let before = self.staying().count();
                put(&mut self.world.deployments, child, uid);
                let floor = before.min(self.capacity_promised());
                assert!(self.staying().count() >= floor, "{} shrank too far", child.name);
            }
        }
    }
}
