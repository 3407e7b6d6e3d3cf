//! What every request shares.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue};
use penstock_budget::{Budget, Limits};
use penstock_policy::Policy;
use penstock_process::Origins;
use penstock_traffic::{Assignment, Pool, Quarantine};
use penstock_wire::relay::{KEY_HEADER, PIN_HEADER, Pin};
use penstock_wire::status::PodStatus;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::warn;

use crate::access::{Access, KeyFiles};
use crate::caller::{Caller, Callers};
use crate::demand::Demand;
use crate::error::Refusal;
use crate::health;
use crate::message::Message;
use crate::metrics::Metrics;
use crate::pools::Pools;
use crate::quotas::Quotas;
use crate::server::Server;
use crate::sync::lock;
use crate::upstream::Upstream;

const KEY_INTERVAL: Duration = Duration::from_millis(500);

pub struct Settings {
    pub max_held: usize,
    pub hold_limit: Duration,
    pub silence_limit: Duration,
    pub origins: Origins,
    pub memory: Limits,
    pub key_files: KeyFiles,
}

pub struct Gateway {
    pub settings: Settings,
    pub metrics: Metrics,
    pub pools: Pools,
    pub demand: Arc<Demand>,
    pub quotas: Quotas,
    pub quarantine: Mutex<Quarantine>,
    pub callers: Callers,
    access: Mutex<Arc<Access>>,
    assignment: Mutex<Option<String>>,
    /// See [`Assignment::discovery`].
    pub discovery: Mutex<Option<String>>,
}

impl Gateway {
    pub fn start(settings: Settings) -> Arc<Self> {
        let (metrics, budget) = (Metrics::new(), Budget::new(settings.memory));
        let gateway = Arc::new(Self {
            pools: Pools::new(metrics.ready.clone()),
            demand: Demand::new(settings.max_held, metrics.load.clone()),
            quotas: Quotas::default(),
            access: Mutex::new(Arc::new(Access::read(&settings.key_files, Policy::default()))),
            assignment: Mutex::default(),
            discovery: Mutex::default(),
            quarantine: Mutex::default(),
            callers: Callers::new(budget.clone()),
            metrics,
            settings,
        });
        tokio::spawn(gateway.clone().reread_keys());
        tokio::spawn(budget.return_freed_memory());
        gateway
    }

    /// Takes all of an assignment or none of it.
    pub fn assign(&self, assignment: &Assignment) -> Result<()> {
        let files = &self.settings.key_files;
        let former = self.access();
        let read = |text| {
            let policy = former.admission.complete(Policy::from_yaml(text)?)?;
            former.admission.check_change(&former.policy, &policy).map(|()| policy)
        };
        // With no policy, the operator leaves keys to the servers while it replaces this gateway.
        let policy = assignment.policy.as_deref().map(read).transpose().context("the policy")?;
        let access = Access::read(files, policy.unwrap_or_default());
        let has_prefill = assignment.upstreams.iter().any(|each| each.pool == Pool::Prefill);
        ensure!(
            files.gateway.is_some() || (access.limited().next().is_none() && !has_prefill),
            "quotas and prefill servers need --gateway-key-file, here and on every server"
        );
        let (mut upstreams, mut seen) = (Vec::new(), HashSet::new());
        for destination in &assignment.upstreams {
            let upstream = Upstream::new(destination)?;
            ensure!(seen.insert(upstream.id), "upstream {} is listed twice", upstream.url);
            upstreams.push((upstream, destination.pool));
        }

        let mut current = lock(&self.assignment);
        self.metrics.follow_tenants(&self.access(), &access);
        self.replace_access(access);
        for added in self.pools.assign(upstreams, assignment.canary.clone().unwrap_or_default()) {
            self.watch(&added);
        }
        lock(&self.discovery).clone_from(&assignment.discovery);
        *current = Some(assignment.id.clone());
        Ok(())
    }

    pub fn watch(&self, added: &Arc<Server>) {
        let limit = self.settings.silence_limit;
        tokio::spawn(health::watch(self.pools.clone(), Arc::downgrade(added), limit));
    }

    pub fn is_assigned(&self) -> bool {
        lock(&self.assignment).is_some()
    }

    pub fn access(&self) -> Arc<Access> {
        lock(&self.access).clone()
    }

    /// Until it is assigned, it does not know whether keys are needed.
    pub fn admit(&self, headers: &HeaderMap) -> Result<Caller, Refusal> {
        if !self.is_assigned() {
            return Err(Refusal::Unassigned);
        }
        Ok(self.callers.get(self.access().admit(headers)?))
    }

    /// The message as a server gets it.
    pub fn request(&self, message: &Message, pin: Option<&Pin>) -> Request {
        let mut request = message.request();
        if let Some(pin) = pin {
            let pin = serde_json::to_vec(pin).ok().and_then(|pin| HeaderValue::try_from(pin).ok());
            request.headers_mut().insert(PIN_HEADER, pin.expect("a pin is printable"));
            self.sign(request.headers_mut());
        }
        request
    }

    pub fn sign(&self, headers: &mut HeaderMap) {
        if let Some(key) = &self.access().own_key {
            headers.insert(KEY_HEADER, key.clone());
        }
    }

    /// It reads files.
    pub fn status(&self) -> PodStatus {
        let (assignment, canary) = (lock(&self.assignment).clone(), self.pools.canary_counts());
        let PodStatus { tenants, key_files, shared_keys, .. } = self.access().status();
        PodStatus { assignment, canary, tenants, key_files, shared_keys, ..self.demand.status() }
    }

    fn replace_access(&self, access: Access) {
        let former = self.access();
        let known = former.problems();
        for problem in access.problems().into_iter().filter(|each| !known.contains(each)) {
            warn!("{problem}");
        }
        *lock(&self.access) = Arc::new(access);
    }

    async fn reread_keys(self: Arc<Self>) {
        loop {
            sleep(KEY_INTERVAL).await;
            let (gateway, before) = (self.clone(), self.access());
            let policy = before.policy.clone();
            let read = spawn_blocking(move || Access::read(&gateway.settings.key_files, policy));
            let Ok(access) = read.await else { return };
            let _no_assignment_meanwhile = lock(&self.assignment);
            if Arc::ptr_eq(&before, &self.access()) {
                self.replace_access(access);
            }
        }
    }
}
