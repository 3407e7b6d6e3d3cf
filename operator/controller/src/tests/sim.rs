//! Runs plans against a world in memory, and plays the owner.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use penstock_api::{InferenceServiceStatus, Pin, annotations};
use penstock_traffic::Assignment;
use serde_json::{Value, json};

use super::servers::Server;
use crate::defaults::{Defaults, Listen};
use crate::names::{Owner, pod_hash_in};
use crate::objects::{is_admitted, is_ready};
use crate::plan::{Action, Event, Evidence, Plan, plan};
use crate::render;
use crate::revision::{Declared, Revision, is_current};
use crate::world::World;

pub const OLD_IMAGE: &str = "penstock:old";

pub struct Sim {
    pub world: World,
    pub defaults: Defaults,
    pub events: Vec<Event>,
    pub evidence: Option<Evidence>,
    /// How many server pods fit on the nodes.
    pub room: usize,
    /// Exit codes for the next gates, in place of their honest ones.
    pub gate_exits: VecDeque<i32>,
    pub fetch_exits: VecDeque<i32>,
    pub gates_run: usize,
    pub fetches_run: usize,
    /// What every moving reference points at now.
    pub upstream: u32,
    /// Whether that has replaced what they pointed at before, as in a bucket.
    pub is_overwritten: bool,
    /// What a node reports of the image that it ran.
    pub image_id: String,
    /// What a download pins besides the model.
    pub side_files: Vec<String>,
    /// The process in each server pod that has run.
    pub servers: BTreeMap<String, Server>,
    /// Whether the keys' Secret holds the operator's keys. `None` while there is none.
    pub keys_match: Option<bool>,
    /// The tenants who have no key.
    pub keyless: BTreeSet<&'static str>,
    pub shared_keys: Vec<Vec<String>>,
    /// The tenants whom a revision has served on all its pods, and that the spec has had ever since.
    pub entitled: BTreeSet<String>,
    /// The revisions for which a gate really exited 0, or that the owner overrode.
    pub admitted: BTreeSet<String>,
    /// What each gateway pod was last told.
    pub assignments: BTreeMap<String, Assignment>,
    serial: u32,
}

impl Sim {
    /// A new resource, with `changes` laid over the smallest spec.
    pub fn new(changes: &Value) -> Self {
        let mut sim = Self {
            world: World {
                owner: Owner { name: "chat".into(), namespace: "team".into(), uid: "u".into() },
                spec: json!({"model": {"uri": "hf://owner/repo"}, "replicas": 1}),
                ..World::default()
            },
            defaults: Defaults {
                image: "penstock:1".into(),
                cuda_image: Some("penstock-cuda:1".into()),
                listen: Listen::default(),
                log_format: penstock_process::log::Format::Text,
                assigns_fs_group: false,
            },
            events: Vec::new(),
            evidence: None,
            room: usize::MAX,
            gate_exits: VecDeque::new(),
            fetch_exits: VecDeque::new(),
            gates_run: 0,
            fetches_run: 0,
            upstream: 1,
            is_overwritten: false,
            image_id: String::new(),
            side_files: Vec::new(),
            servers: BTreeMap::new(),
            keys_match: None,
            keyless: BTreeSet::new(),
            shared_keys: Vec::new(),
            entitled: BTreeSet::new(),
            admitted: BTreeSet::new(),
            assignments: BTreeMap::new(),
            serial: 0,
        };
        sim.edit(changes);
        sim
    }

    /// A resource that has settled, and its revision.
    pub fn serving(replicas: usize) -> (Self, String) {
        Self::settled(&json!({"replicas": replicas}))
    }

    pub fn settled(changes: &Value) -> (Self, String) {
        Self::settled_on("penstock:1", changes)
    }

    /// With this default image. See `servers.rs` for [`OLD_IMAGE`].
    pub fn settled_on(image: &str, changes: &Value) -> (Self, String) {
        let mut sim = Self::new(changes);
        sim.defaults.image = image.into();
        sim.settle();
        sim.events.clear();
        let revision = sim.wanted();
        (sim, revision)
    }

    /// Replaces top-level fields of the spec. Null removes one.
    pub fn edit(&mut self, changes: &Value) {
        let spec = self.world.spec.as_object_mut().unwrap();
        spec.extend(changes.as_object().unwrap().clone());
        spec.retain(|_, value| !value.is_null());
        self.world.is_autoscaled = spec.contains_key("autoscaling");
        if !self.world.is_autoscaled || self.world.generation == 0 {
            self.world.replicas = spec["replicas"].as_u64().unwrap() as usize;
        }
        self.world.states_replicas = changes.get("replicas").is_some();
        let declared = self.world.spec["tenants"].as_array().cloned().unwrap_or_default();
        self.entitled.retain(|name| declared.iter().any(|it| it["name"] == **name));
        self.world.generation += 1;
        self.world.refusal = None;
    }

    pub fn use_model(&mut self, uri: &str) {
        self.edit(&json!({"model": {"uri": uri}}));
    }

    pub fn override_gate(&mut self, revision: &str) {
        self.admitted.insert(revision.into());
        self.world
            .annotations
            .insert(annotations::OVERRIDE_GATE.into(), format!("{revision}: urgent"));
    }

    /// The resource is made again, with another uid, and no child has an owner.
    pub fn restore_from_backup(&mut self, status: Option<InferenceServiceStatus>) {
        self.world.owner.uid = self.next_id();
        self.world.status = status.unwrap_or_default();
        let world = &mut self.world;
        let deployments = world.deployments.iter_mut().chain(&mut world.auxiliary_deployments);
        (deployments.map(|it| &mut it.metadata))
            .chain(world.service.iter_mut().chain(&mut world.discovery).map(|it| &mut it.metadata))
            .chain(world.budgets.iter_mut().map(|it| &mut it.metadata))
            .chain(world.claims.iter_mut().map(|it| &mut it.metadata))
            .chain(world.config_maps.iter_mut().map(|it| &mut it.metadata))
            .for_each(|metadata| metadata.owner_references = None);
    }

    pub fn rerun(&mut self) {
        let token = self.next_id();
        self.world.annotations.insert(annotations::RERUN_GATE.into(), token);
    }

    /// The spec's revision, with the pin that it has or would get now.
    pub fn wanted(&self) -> String {
        let declared = Declared::read(&self.world.spec).unwrap();
        let kept = self.world.status.pins.iter().find(|pin| is_current(pin, &declared));
        let pin = kept.cloned().unwrap_or_else(|| {
            let mut pin = Pin { settings: declared.settings.clone(), ..Pin::default() };
            (pin.uri, pin.digest) = self.pinned(&declared.spec.model.uri);
            pin
        });
        Revision::new(declared, &pin, &self.defaults).name
    }

    pub fn plan(&self) -> Plan {
        plan(&self.world, &self.defaults)
    }

    /// One reconcile, in which only the actions that `lands` picks take effect.
    pub fn reconcile_partly(&mut self, mut lands: impl FnMut() -> bool) -> bool {
        self.answer_the_operator();
        if !self.world.is_autoscaled {
            let declared = self.world.spec["replicas"].as_u64().unwrap() as usize;
            self.world.replicas = self.world.held_replicas().unwrap_or(declared);
        }
        let (plan, openness) = (self.plan(), self.openness());
        let refusal = self.world.refusal.take();
        let is_news = plan.status != self.world.status;
        assert!(is_news || plan.events.is_empty(), "an event without a transition");
        let record = plan.record.map(|it| render::records(&self.world.owner, &it.revision, "{}"));
        let record: Vec<_> = record.into_iter().flatten().map(Action::Apply).collect();
        for action in record.iter().chain(&plan.actions).filter(|_| lands()) {
            let served = self.entitled_and_served();
            self.perform(action);
            self.assert_still_served(&served, action);
            self.assert_only_admitted_revisions_serve();
        }
        self.world.status = plan.status;
        self.assert_nothing_opened(openness);
        self.events.extend(plan.events);
        self.evidence = plan.evidence.or(self.evidence.take());
        self.answer_the_operator();
        // A write that is refused again is all that such a plan has left.
        let is_stuck = refusal.is_some() && self.world.refusal.is_some();
        let is_stuck = is_stuck && plan.actions.iter().all(|it| matches!(it, Action::Push { .. }));
        is_news
            || refusal.is_some() != self.world.refusal.is_some()
            || !(plan.actions.is_empty() || is_stuck)
    }

    pub fn reconcile(&mut self) -> bool {
        self.reconcile_partly(|| true)
    }

    /// Runs the operator and the cluster until neither has anything to do at this time.
    pub fn settle(&mut self) {
        self.run_until(|_| false);
    }

    pub fn run_until(&mut self, done: impl Fn(&Self) -> bool) {
        for _ in 0..100 {
            let wrote = self.reconcile();
            if done(self) || !(self.run_cluster() || wrote) {
                return;
            }
        }
        panic!("it never settles; the plan is still {:#?}", self.plan());
    }

    pub fn next_id(&mut self) -> String {
        self.serial += 1;
        format!("{:04}", self.serial)
    }

    /// The revision of each pod that takes requests.
    pub fn traffic(&self) -> Vec<&str> {
        (self.world.servers().filter(|pod| is_admitted(pod) && is_ready(pod)))
            .map(|pod| self.servers[&pod.name_any()].revision.as_deref().unwrap())
            .collect()
    }

    pub fn pod_names(&self) -> Vec<String> {
        self.world.servers().map(Pod::name_any).collect()
    }

    /// `None` when the revision has no Deployment.
    pub fn replicas_of(&self, revision: &str) -> Option<i32> {
        self.world.deployment_of(pod_hash_in(revision))?.spec.as_ref()?.replicas
    }

    pub fn condition(&self, type_: &str) -> &Condition {
        self.world.status.conditions.iter().find(|it| it.type_ == type_).unwrap()
    }

    /// The one of `Ready`, `Reconciling` and `Stalled` that holds, with its reason.
    pub fn state(&self) -> (&str, &str) {
        let all = ["Ready", "Reconciling", "Stalled"].map(|type_| self.condition(type_));
        let holding: Vec<_> = all.iter().filter(|it| it.status == "True").collect();
        assert_eq!(holding.len(), 1, "{all:?}");
        (&holding[0].type_, &holding[0].reason)
    }

    #[track_caller]
    pub fn assert_says(&self, words: &str) {
        let message = &self.condition("Ready").message;
        assert!(message.contains(words), "{message}");
    }

    pub fn event_reasons(&self) -> Vec<&str> {
        self.events.iter().map(|event| event.reason).collect()
    }
}
