//! Reads the load of each resource that autoscales, and feeds it to the pure rule.
//!
//! It asks only pods, and starts a reconcile only when the count changes, so that reading often
//! costs the API server nothing.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use futures::channel::mpsc::UnboundedSender;
use futures::stream::FuturesUnordered;
use futures::{StreamExt, stream};
use penstock_api::{Autoscaling, labels};
use penstock_traffic::{Reading, Rule, Scaler};
use penstock_wire::status::PodStatus;
use serde::Deserialize;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::keys::RootKey;
use crate::names::{Owner, pod_hash_in};
use crate::objects::{is_admitted, is_ready, running_at};
use crate::revision::read_spec;
use crate::world::World;
use crate::{pod_client, render, sizing};

const INTERVAL: Duration = Duration::from_millis(500);
/// At zero the gateways answer when a request comes. This paces one that answers at once.
const ASLEEP_INTERVAL: Duration = Duration::from_millis(100);
const PODS_ASKED_AT_ONCE: usize = 64;

pub struct Autoscalers {
    /// By namespace and name.
    running: Mutex<HashMap<(String, String), Handle>>,
    /// Takes each resource whose count has changed, to be reconciled.
    changed: UnboundedSender<Owner>,
}

/// The task ends when this is dropped.
struct Handle {
    uid: String,
    target: watch::Sender<Target>,
    replicas: watch::Receiver<u32>,
}

#[derive(Clone)]
struct Target {
    rule: Rule,
    gateways: Pods,
    servers: Pods,
}

#[derive(Clone)]
struct Pods {
    key: String,
    addresses: Vec<IpAddr>,
}

impl Autoscalers {
    pub fn new(changed: UnboundedSender<Owner>) -> Self {
        Self { running: Mutex::default(), changed }
    }

    /// Sets `world.replicas`, if the resource autoscales.
    pub fn set_replicas(&self, world: &mut World, root_key: &RootKey) {
        let owner = &world.owner;
        // Read on its own, so that scaling goes on under a spec that is otherwise unreadable.
        let Ok(settings) = Autoscaling::deserialize(&world.spec["autoscaling"]) else {
            return self.forget(&owner.namespace, &owner.name);
        };
        let (rule, key) = (rule(&settings, world), (owner.namespace.clone(), owner.name.clone()));
        let target = Target::new(rule, world, root_key);
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        if running.get(&key).is_none_or(|handle| handle.uid != owner.uid) {
            let (decided, replicas) = watch::channel(present_replicas(world));
            let (target, watched) = watch::channel(target.clone());
            running.insert(key.clone(), Handle { uid: owner.uid.clone(), target, replicas });
            tokio::spawn(run(watched, decided, self.changed.clone(), owner.clone()));
        }
        let handle = &running[&key];
        handle.target.send_replace(target);
        world.replicas = (*handle.replicas.borrow()).min(rule.max).max(rule.min) as usize;
        world.is_autoscaled = true;
    }

    pub fn forget(&self, namespace: &str, name: &str) {
        self.running
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .remove(&(namespace.into(), name.into()));
    }
}

pub fn rule(settings: &Autoscaling, world: &World) -> Rule {
    let serving = world.status.promotions.first().map_or(&world.spec, |active| &active.spec);
    let slots = || read_spec(serving).map_or(1, |spec| sizing::slots(&spec));
    Rule {
        min: settings.min_replicas.unwrap_or(1) as u32,
        max: settings.max_replicas as u32,
        target: settings.target_requests.unwrap_or_else(slots) as u32,
        down_delay: Duration::from_secs(settings.scale_down_delay_seconds.unwrap_or(120) as u64),
    }
}

/// Neither a new operator nor a newly added `autoscaling` takes capacity away.
pub fn present_replicas(world: &World) -> u32 {
    let active = world.status.active_revision.as_deref().map(pod_hash_in);
    // With a status that was lost, only the pods say what runs.
    let admitted = world.servers().filter(|pod| is_admitted(pod)).count();
    let running = active.map_or(0, |it| world.replicas_of(it)).max(admitted) as i32;
    world.status.desired_replicas.unwrap_or(running.max(world.status.replicas)) as u32
}

impl Target {
    fn new(rule: Rule, world: &World, root_key: &RootKey) -> Self {
        let pods =
            |purpose, addresses| Pods { key: root_key.derive(&world.owner, purpose), addresses };
        let gateways = world.gateways().filter_map(|pod| running_at(pod, labels::GATEWAY));
        let servers = world.servers().filter(|pod| is_admitted(pod) && is_ready(pod));
        let servers = servers.filter_map(|pod| running_at(pod, labels::SERVER));
        Self {
            rule,
            gateways: pods(render::GATEWAY_ADMIN_KEY, gateways.collect()),
            servers: pods(render::ADMIN_KEY, servers.collect()),
        }
    }
}

impl Pods {
    async fn ask(&self) -> Vec<Option<PodStatus>> {
        let asked = stream::iter(self.addresses.clone());
        let asked = asked.map(|ip| async move { pod_client::status(ip, &self.key).await.ok() });
        asked.buffer_unordered(PODS_ASKED_AT_ONCE).collect().await
    }

    /// Ends when any of these gateways has a request, has waited its time, or fails.
    async fn wait_for_a_request(&self) {
        let waits = self.addresses.iter().map(|ip| pod_client::wait_for_a_request(*ip, &self.key));
        waits.collect::<FuturesUnordered<_>>().next().await;
    }
}

async fn run(
    mut target: watch::Receiver<Target>,
    decided: watch::Sender<u32>,
    changed: UnboundedSender<Owner>,
    owner: Owner,
) {
    let began = Instant::now();
    let mut scaler = Scaler::new(*decided.borrow(), Duration::ZERO);
    let mut last_began = began;
    while !decided.is_closed() {
        let Target { rule, gateways, servers } = target.borrow_and_update().clone();
        let earlier = std::mem::replace(&mut last_began, Instant::now());
        let answers = tokio::join!(gateways.ask(), servers.ask());
        let reading = reading(&answers.0, &answers.1, earlier.elapsed());
        let replicas = scaler.decide(&rule, reading, began.elapsed());
        if decided.send_replace(replicas) != replicas {
            // It fails only once the controller has stopped.
            let _ = changed.unbounded_send(owner.clone());
        }
        if replicas > 0 {
            sleep(INTERVAL).await;
            continue;
        }
        sleep(ASLEEP_INTERVAL).await;
        tokio::select! {
            () = gateways.wait_for_a_request() => {}
            _ = target.changed() => {}
        }
    }
}

/// Gateways see held requests, and servers see those that came some other way.
pub fn reading(
    gateways: &[Option<PodStatus>],
    servers: &[Option<PodStatus>],
    since_last: Duration,
) -> Reading {
    let in_gateways = gateways.iter().flatten().map(PodStatus::load);
    let in_servers = servers.iter().flatten().map(PodStatus::load);
    let mut idle = gateways.iter().flatten().filter_map(|it| it.idle_ms);
    let one_came_and_went = idle.any(|millis| Duration::from_millis(millis) < since_last);
    Reading {
        requests: (in_gateways.fold(0, u32::saturating_add))
            .max(in_servers.fold(0, u32::saturating_add))
            .max(one_came_and_went.into()),
        is_complete: !gateways.is_empty()
            && gateways.iter().all(Option::is_some)
            && servers.iter().all(Option::is_some),
    }
}
