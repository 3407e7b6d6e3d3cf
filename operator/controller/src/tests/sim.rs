//! Runs plans against a world in memory, and plays the owner.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use penstock_api::{Pin, annotations};
use penstock_traffic::Assignment;
use serde_json::{Value, json};

use super::cluster::Server;
use crate::defaults::{Defaults, Listen};
use crate::names::{Owner, pod_hash_in};
use crate::plan::{Action, Event, Evidence, Plan, plan};
use crate::render;
use crate::revision::{Declared, Revision};
use crate::world::{World, is_ready, is_selected};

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
            },
            events: Vec::new(),
            evidence: None,
            room: usize::MAX,
            gate_exits: VecDeque::new(),
            fetch_exits: VecDeque::new(),
            gates_run: 0,
            fetches_run: 0,
            upstream: 1,
            image_id: String::new(),
            side_files: Vec::new(),
            servers: BTreeMap::new(),
            keys_match: None,
            keyless: BTreeSet::new(),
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
        let mut sim = Self::new(changes);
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

    pub fn rerun(&mut self) {
        let token = self.next_id();
        self.world.annotations.insert(annotations::RERUN_GATE.into(), token);
    }

    /// The spec's revision, with the pin that it has or would get now.
    pub fn wanted(&self) -> String {
        let declared = Declared::read(&self.world.spec).unwrap();
        let kept = self.world.status.pins.iter().find(|pin| pin.settings == declared.settings);
        let pin = kept.cloned().unwrap_or_else(|| {
            let mut pin = Pin::default();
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
        let plan = self.plan();
        let refusal = self.world.refusal.take();
        let is_news = plan.status != self.world.status;
        assert!(is_news || plan.events.is_empty(), "an event without a transition");
        let record = plan.record.map(|it| render::records(&self.world.owner, &it.revision, "{}"));
        let record: Vec<_> = record.into_iter().flatten().map(Action::Apply).collect();
        for action in record.iter().chain(&plan.actions).filter(|_| lands()) {
            self.perform(action);
            self.assert_only_admitted_revisions_serve();
        }
        self.world.status = plan.status;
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
        (self.world.servers().filter(|pod| is_selected(pod) && is_ready(pod)))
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
