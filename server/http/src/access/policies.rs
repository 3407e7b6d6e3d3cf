//! The active and the candidate policy, and how they change.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use penstock_engine::Stats;
use penstock_policy::{Admission, KeyOwners, KeyRing, Policy, key_files};
use penstock_wire::relay::Used;
use penstock_wire::status::{PodStatus, TenantStatus};
use prometheus::proto::MetricFamily;
use tokio::sync::watch;
use tracing::{error, info};

use super::account::Account;
use super::accounts::Accounts;
use super::caller::{Caller, PolicyLabel};
use super::config::{AccessConfig, PolicyRefusal, PolicySource};
use super::loaded::LoadedPolicy;
use super::metrics::{AccessMetrics, merge, policy_info};
use super::policy_file::{self, PolicyFile};
use super::promoted::PromotedFile;
use super::state::{Entry, Pushed};
use crate::error::ApiError;
use crate::service::Service;

#[derive(Clone, Default)]
pub struct Held {
    pub active: Option<Arc<LoadedPolicy>>,
    pub candidate: Option<Arc<LoadedPolicy>>,
}

impl Held {
    pub fn all(&self) -> impl Iterator<Item = &Arc<LoadedPolicy>> {
        self.active.iter().chain(&self.candidate)
    }

    pub fn newest(&self) -> Option<&Arc<LoadedPolicy>> {
        self.all().last()
    }

    /// Each declared tenant once, with its count of keys.
    fn tenants(&self) -> Vec<(&str, &Caller, usize)> {
        let (mut tenants, mut seen) = (Vec::new(), HashSet::new());
        for policy in self.all() {
            let ring = policy.keys.ring();
            for (holder, caller) in policy.tenant_callers().enumerate() {
                let name = caller.tenant().filter(|name| seen.insert(*name));
                tenants.extend(name.map(|name| (name, caller, ring.count(holder))));
            }
        }
        tenants
    }
}

/// What a server that takes pushed policies keeps of them.
struct Store {
    path: PathBuf,
    pushed: Pushed,
    promoted: Option<PromotedFile>,
}

pub struct Policies {
    service: Arc<Service>,
    accounts: Accounts,
    metrics: Arc<AccessMetrics>,
    admission: Admission,
    /// Whether the server was given a policy, or a way to get one.
    is_declared: bool,
    file: Option<Mutex<PolicyFile>>,
    key_owners: KeyOwners,
    /// It is locked for the whole of a push.
    state: Option<Mutex<Store>>,
    held: watch::Sender<Held>,
}

impl Policies {
    pub(super) fn new(
        service: Service,
        config: &AccessConfig,
        metrics: Arc<AccessMetrics>,
    ) -> Result<Self, PolicyRefusal> {
        let keys = &config.api_keys;
        let mut policies = Self {
            service: Arc::new(service),
            accounts: Accounts::new(keys, config.budget.clone()),
            metrics,
            admission: Admission {
                keys_dir: config.api_keys_dir.clone(),
                service_keys: (!keys.is_empty()).then(|| KeyRing::of_keys(keys)),
            },
            is_declared: !matches!(config.policy, PolicySource::None),
            file: None,
            key_owners: KeyOwners::default(),
            state: None,
            held: watch::Sender::default(),
        };
        match &config.policy {
            PolicySource::None => policies.activate(&Policy::default())?,
            PolicySource::File(path, policy) => {
                policies.activate(policy)?;
                policies.file = PolicyFile::follow(path, policy).map(Mutex::new);
            }
            PolicySource::Pushed(path) => {
                // Failing here would fail every restart, where a push puts it right.
                let stored = Pushed::load(path).and_then(|stored| {
                    policies.install(policies.prepare_both(&stored)?);
                    Ok(stored)
                });
                let pushed = stored.unwrap_or_else(|cause| {
                    policies.complain(&format!("{}: {cause}", path.display()));
                    Pushed::default()
                });
                let promoted = config.promoted_policy.as_deref().map(PromotedFile::new);
                policies.state = Some(Mutex::new(Store { path: path.clone(), pushed, promoted }));
                policies.follow_promoted();
            }
        }
        Ok(policies)
    }

    pub(super) fn accounts(&self) -> &Accounts {
        &self.accounts
    }

    pub(super) fn admission(&self) -> &Admission {
        &self.admission
    }

    pub fn service(&self) -> &Arc<Service> {
        &self.service
    }

    pub(super) fn held(&self) -> Held {
        self.held.borrow().clone()
    }

    /// Replaces both policies or neither. It blocks while grammars compile.
    pub fn push(&self, mut pushed: Pushed) -> Result<(), ApiError> {
        let store = self.state.as_ref().ok_or_else(|| {
            ApiError::Conflict("This server takes no policies; start it with --policy-state".into())
        })?;
        let store = &mut *store.lock().unwrap_or_else(PoisonError::into_inner);
        if store.promoted.is_some() {
            let before = store.pushed.active.iter().map(|entry| entry.id.clone());
            let is_replaced = |id: &String| pushed.active.as_ref().is_none_or(|it| it.id != *id);
            pushed.replaced =
                before.filter(is_replaced).chain(store.pushed.replaced.clone()).collect();
        }
        self.take(pushed, store)
    }

    fn take(&self, pushed: Pushed, store: &mut Store) -> Result<(), ApiError> {
        let held = self.prepare_both(&pushed).map_err(|PolicyRefusal(cause)| {
            self.complain(&cause);
            ApiError::Invalid(cause)
        })?;
        let path = &store.path;
        pushed.store(path).map_err(|cause| {
            ApiError::Internal(format!("Cannot store the policies in {}: {cause}", path.display()))
        })?;
        self.install(held);
        store.pushed = pushed;
        Ok(())
    }

    /// Takes up whatever has changed in the key files and the policy file.
    pub(super) fn refresh(&self) {
        self.held().all().for_each(|policy| policy.keys.refresh());
        self.follow_promoted();
        let Some(file) = &self.file else { return };
        let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = file.change().map(|read| read.and_then(|policy| self.activate(&policy)));
        if let Some(Err(PolicyRefusal(cause))) = outcome {
            self.complain(&cause);
        }
    }

    fn follow_promoted(&self) {
        let Some(store) = &self.state else { return };
        let store = &mut *store.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = match store.promoted.as_mut().and_then(PromotedFile::change) {
            Some(Ok(entry)) => entry,
            Some(Err(PolicyRefusal(cause))) => return self.complain(&cause),
            None => return,
        };
        let mut next = store.pushed.clone();
        if next.active.as_ref().is_some_and(|it| it.id == entry.id) {
            next.replaced.clear();
        } else if next.replaced.contains(&entry.id) {
            return;
        } else {
            next.candidate.take_if(|it| it.id == entry.id);
            next.active = Some(entry);
        }
        if let Err(cause) = self.take(next, store) {
            error!("--promoted-policy: {cause}");
        }
    }

    fn activate(&self, policy: &Policy) -> Result<(), PolicyRefusal> {
        let active = self.prepare(&policy_file::id_of(policy), policy.clone(), &self.held())?;
        self.install(Held { active: Some(active), candidate: None });
        Ok(())
    }

    fn prepare_both(&self, pushed: &Pushed) -> Result<Held, PolicyRefusal> {
        pushed.check_ids()?;
        let prepare = |Entry { id, policy }: &Entry, known: &Held| {
            (Policy::from_yaml(policy).map_err(PolicyRefusal::from))
                .and_then(|policy| self.prepare(id, policy, known))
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
        id: &str,
        policy: Policy,
        known: &Held,
    ) -> Result<Arc<LoadedPolicy>, PolicyRefusal> {
        let policy = self.admission.complete(policy)?;
        if let Some(active) = &known.active {
            self.admission.check_change(&active.policy, &policy)?;
        }
        if let Some(same) = known.all().find(|held| held.id() == id && held.policy == policy) {
            return Ok(same.clone());
        }
        let tenants = known.tenants().into_iter();
        let accounts: HashMap<_, _> = tenants.map(|(name, it, _)| (name, &it.account)).collect();
        let label = PolicyLabel { id: id.into(), is_declared: self.is_declared };
        let owners = self.key_owners.clone();
        LoadedPolicy::new(&label, policy, &self.service, &self.accounts, &accounts, owners)
            .map(Arc::new)
    }

    fn install(&self, held: Held) {
        for caller in held.active.iter().flat_map(|policy| policy.tenant_callers()) {
            caller.account.set_limits(caller.effective.limits);
        }
        // Each policy brings new accounts for the gate.
        let callers = held.all().flat_map(|it| it.tenant_ids()).chain(self.accounts.ids());
        self.service.engine.keep_tenants(callers.collect());
        let after = ids(&held);
        let before = ids(&self.held.send_replace(held));
        self.metrics.last_reload_successful.set(1);
        if (self.state.is_some() || self.file.is_some()) && after != before {
            let [active, candidate] = after.map(|id| id.unwrap_or("none".into()));
            info!("policies held: active {active}, candidate {candidate}");
        }
    }

    fn complain(&self, cause: &str) {
        error!("a policy was refused, and what was in force stays: {cause:?}");
        self.metrics.last_reload_successful.set(0);
        self.metrics.reload_failures.inc();
    }

    /// The body of `/admin/status`. It reads files.
    pub fn status(policies: Option<&Self>) -> PodStatus {
        let held = policies.map(Self::held).unwrap_or_default();
        let engine = policies.map(|policies| &policies.service.engine);
        let mut loads = engine.map(|engine| engine.stats().tenants).unwrap_or_default();
        loads.retain(|&id, _| !Account::is_gate(id));
        let tenants = held.tenants().into_iter();
        let [active, candidate] = ids(&held);
        let backend = engine.map(|engine| &engine.info().backend);
        PodStatus {
            active,
            candidate,
            tenants: tenants
                .map(|(name, _, keys)| TenantStatus { name: name.into(), keys })
                .collect(),
            key_files: policies.and_then(|it| Some(key_files(it.admission.keys_dir.as_ref()?))),
            shared_keys: (held.active.as_ref().or(held.newest()))
                .map(|policy| policy.keys.ring().sharing().to_vec())
                .unwrap_or_default(),
            running: loads.values().map(|load| load.running as u32).sum(),
            waiting: loads.values().map(|load| load.waiting as u32).sum(),
            numerics_id: backend.map(|backend| backend.numerics_id.clone()),
            device: backend.map(|backend| backend.device.clone()),
            ..PodStatus::default()
        }
    }

    /// What each tenant has used, for a gateway's quotas.
    pub fn used(&self) -> BTreeMap<String, Used> {
        let held = self.held();
        let callers = held.active.iter().flat_map(|policy| policy.tenant_callers());
        let used = callers.filter_map(|caller| {
            let metrics = caller.account.metrics()?;
            let tokens = metrics.prompt_tokens.get() + metrics.generated_tokens.get();
            Some((
                caller.tenant()?.to_owned(),
                Used { requests: caller.account.requests(), tokens },
            ))
        });
        used.collect()
    }

    /// The series of the held policies, and perhaps of their tenants.
    pub fn collect(&self, stats: &Stats, shows_tenants: bool) -> Vec<MetricFamily> {
        let held = self.held();
        let roles = ["active", "candidate"].into_iter().zip(ids(&held));
        let policies = roles.filter_map(|(role, id)| Some(policy_info(role, &id?)));
        let tenants = held.tenants().into_iter().filter(|_| shows_tenants);
        let tenants = tenants.filter_map(|(_, caller, keys)| {
            let load = stats.tenants.get(&caller.account.id).copied().unwrap_or_default();
            Some(caller.account.metrics()?.collect(load, stats.kv_blocks, keys))
        });
        merge(policies.chain(tenants).flatten())
    }
}

fn ids(held: &Held) -> [Option<String>; 2] {
    [&held.active, &held.candidate]
        .map(|policy| policy.as_ref().map(|policy| policy.id().to_owned()))
}
