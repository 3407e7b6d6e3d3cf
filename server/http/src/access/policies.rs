//! The active and the candidate policy, and how they change.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use penstock_engine::Stats;
use penstock_policy::Policy;
use prometheus::proto::MetricFamily;
use serde_json::{Value, json};
use tokio::sync::watch;
use tracing::{error, info};

use super::account::Account;
use super::held::HeldPolicy;
use super::metrics::{AccessMetrics, TenantMetrics, merge, policy_info};
use super::policy_file::{self, PolicyFile};
use super::state::{Entry, Pushed};
use super::{AccessConfig, Caller, PolicyRefusal, PolicySource};
use crate::error::ApiError;
use crate::service::Service;

#[derive(Clone, Default)]
pub struct Held {
    pub active: Option<Arc<HeldPolicy>>,
    pub candidate: Option<Arc<HeldPolicy>>,
}

impl Held {
    pub fn all(&self) -> impl Iterator<Item = &Arc<HeldPolicy>> {
        self.active.iter().chain(&self.candidate)
    }

    pub fn newest(&self) -> Option<&Arc<HeldPolicy>> {
        self.all().last()
    }

    /// Each declared tenant once, with its count of keys.
    fn tenants(&self) -> Vec<(&str, &Caller, usize)> {
        let (mut tenants, mut seen) = (Vec::new(), HashSet::new());
        for policy in self.all() {
            let ring = policy.keys.ring();
            for (holder, caller) in policy.tenant_callers().enumerate() {
                let name = caller.tenant.as_deref().filter(|name| seen.insert(*name));
                tenants.extend(name.map(|name| (name, caller, ring.count(holder))));
            }
        }
        tenants
    }
}

pub struct Policies {
    service: Arc<Service>,
    /// Its account is that of all callers under no tenant.
    nobody: Caller,
    metrics: Arc<AccessMetrics>,
    keys_dir: Option<PathBuf>,
    file: Option<Mutex<PolicyFile>>,
    /// Where pushed policies are stored. It is locked for the whole of a push.
    state: Option<Mutex<PathBuf>>,
    held: watch::Sender<Held>,
}

impl Policies {
    pub(super) fn new(
        service: Service,
        config: &AccessConfig,
        metrics: Arc<AccessMetrics>,
    ) -> Result<Self, PolicyRefusal> {
        let (keys_dir, held) = (config.api_keys_dir.clone(), watch::Sender::default());
        let defaults = Policy::default().effective(None, &service.config.layers);
        let refuse = |cause| PolicyRefusal(format!("the sampler defaults: {cause}"));
        let (nobody, service) = (Caller::nobody(defaults.map_err(refuse)?), Arc::new(service));
        let mut policies =
            Self { service, nobody, metrics, keys_dir, file: None, state: None, held };
        match &config.policy {
            PolicySource::None => policies.activate(&Policy::default())?,
            PolicySource::File(path, policy) => {
                policies.activate(policy)?;
                policies.file = PolicyFile::follow(path, policy).map(Mutex::new);
            }
            PolicySource::Pushed(path) => {
                // Failing here would fail every restart, where a push puts it right.
                match Pushed::load(path).and_then(|stored| policies.prepare_both(&stored)) {
                    Ok(held) => policies.install(held),
                    Err(cause) => policies.complain(&format!("{}: {cause}", path.display())),
                }
                policies.state = Some(Mutex::new(path.clone()));
            }
        }
        Ok(policies)
    }

    pub(super) fn nobody(&self) -> &Caller {
        &self.nobody
    }

    pub fn service(&self) -> &Arc<Service> {
        &self.service
    }

    pub(super) fn held(&self) -> Held {
        self.held.borrow().clone()
    }

    /// Replaces both policies or neither. It blocks while grammars compile.
    pub fn push(&self, pushed: &Pushed) -> Result<(), ApiError> {
        let state = self.state.as_ref().ok_or_else(|| {
            ApiError::Conflict("This server takes no policies; start it with --policy-state".into())
        })?;
        let path = state.lock().unwrap_or_else(PoisonError::into_inner);
        let held = self.prepare_both(pushed).map_err(|PolicyRefusal(cause)| {
            self.complain(&cause);
            ApiError::Invalid(cause)
        })?;
        pushed.store(&path).map_err(|cause| {
            ApiError::Internal(format!("Cannot store the policies in {}: {cause}", path.display()))
        })?;
        self.install(held);
        Ok(())
    }

    /// Takes up whatever has changed in the key files and the policy file.
    pub(super) fn refresh(&self) {
        self.held().all().for_each(|policy| policy.keys.refresh());
        let Some(file) = &self.file else { return };
        let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = file.change().map(|read| read.and_then(|policy| self.activate(&policy)));
        if let Some(Err(PolicyRefusal(cause))) = outcome {
            self.complain(&cause);
        }
    }

    fn activate(&self, policy: &Policy) -> Result<(), PolicyRefusal> {
        let active = self.prepare(policy_file::id_of(policy), policy.clone(), &self.held())?;
        self.install(Held { active: Some(active), candidate: None });
        Ok(())
    }

    fn prepare_both(&self, pushed: &Pushed) -> Result<Held, PolicyRefusal> {
        pushed.check_ids()?;
        let prepare = |Entry { id, policy }: &Entry, known: &Held| {
            (Policy::from_yaml(policy).map_err(|cause| PolicyRefusal(cause.to_string())))
                .and_then(|policy| self.prepare(id.clone(), policy, known))
                .map_err(|cause| PolicyRefusal(format!("policy {id}: {cause}")))
        };
        let before = self.held();
        let active = pushed.active.as_ref().map(|entry| prepare(entry, &before)).transpose()?;
        // A tenant that is new to both must get one account.
        let known = Held { active: active.clone().or(before.active), ..before };
        let candidate =
            pushed.candidate.as_ref().map(|entry| prepare(entry, &known)).transpose()?;
        Ok(Held { active, candidate })
    }

    /// Whatever `known` already has is taken from there: the whole policy, or a tenant's account.
    fn prepare(
        &self,
        id: String,
        mut policy: Policy,
        known: &Held,
    ) -> Result<Arc<HeldPolicy>, PolicyRefusal> {
        policy.api_keys_dir = self.keys_dir.clone().or(policy.api_keys_dir);
        if let Some(same) = known.all().find(|held| held.id == id && held.policy == policy) {
            return Ok(same.clone());
        }
        let tenants = known.tenants().into_iter();
        let accounts: HashMap<_, _> = tenants.map(|(name, it, _)| (name, &it.account)).collect();
        let account = |name: &str| match accounts.get(name) {
            Some(&account) => account.clone(),
            None => Account::new(Some(TenantMetrics::new(name))),
        };
        HeldPolicy::new(id, policy, &self.service, &self.nobody.account, account).map(Arc::new)
    }

    fn install(&self, held: Held) {
        for caller in held.active.iter().flat_map(|policy| policy.tenant_callers()) {
            caller.account.set_limits(caller.effective.limits);
        }
        // Each policy brings new accounts for the gate.
        self.service.engine.keep_tenants(held.all().flat_map(|it| it.tenant_ids()).collect());
        let after = ids(&held);
        let before = ids(&self.held.send_replace(held));
        self.metrics.last_reload_successful.set(1);
        let is_declared = self.state.is_some() || self.file.is_some();
        if is_declared && after != before {
            let [active, candidate] = after.map(|id| id.unwrap_or("none".into()));
            info!("policies held: active {active}, candidate {candidate}");
        }
    }

    fn complain(&self, cause: &str) {
        error!("a policy was refused, and what was in force stays: {cause:?}");
        self.metrics.last_reload_successful.set(0);
        self.metrics.reload_failures.inc();
    }

    /// The body of `/admin/status`.
    pub fn status(policies: Option<&Self>) -> Value {
        let held = policies.map(Self::held).unwrap_or_default();
        let engine = policies.map(|policies| &policies.service.engine);
        let mut loads = engine.map(|engine| engine.stats().tenants).unwrap_or_default();
        loads.retain(|&id, _| !Account::is_gate(id));
        let tenants = held.tenants().into_iter();
        let [active, candidate] = ids(&held);
        json!({
            "active": active,
            "candidate": candidate,
            "tenants": tenants.map(|(name, _, keys)| json!({"name": name, "keys": keys}))
                .collect::<Value>(),
            "running": loads.values().map(|load| load.running).sum::<usize>(),
            "waiting": loads.values().map(|load| load.waiting).sum::<usize>(),
            "numerics_id": engine.map(|engine| &engine.info().backend.numerics_id),
            "device": engine.map(|engine| &engine.info().backend.device),
        })
    }

    /// The series of the held policies and their tenants.
    pub fn collect(&self, stats: &Stats) -> Vec<MetricFamily> {
        let held = self.held();
        let roles = ["active", "candidate"].into_iter().zip(ids(&held));
        let policies = roles.filter_map(|(role, id)| Some(policy_info(role, &id?)));
        let tenants = held.tenants().into_iter().filter_map(|(_, caller, keys)| {
            let load = stats.tenants.get(&caller.account.id).copied().unwrap_or_default();
            Some(caller.account.metrics()?.collect(load, stats.kv_blocks, keys))
        });
        merge(policies.chain(tenants).flatten())
    }
}

fn ids(held: &Held) -> [Option<String>; 2] {
    [&held.active, &held.candidate].map(|policy| policy.as_ref().map(|policy| policy.id.clone()))
}
