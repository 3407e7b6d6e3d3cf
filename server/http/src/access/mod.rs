//! Who may call, under which policy, and how much.
//!
//! A request takes its [`Caller`] once, as it arrives, and keeps it to the end. So a new policy or
//! a revoked key never touches a request in flight.

mod account;
mod accounts;
mod caller;
mod config;
mod keys;
mod loaded;
mod metrics;
mod policies;
mod policy_file;
mod promoted;
mod rate;
mod recent_pictures;
mod runnable;
mod state;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::http::HeaderMap;
use penstock_policy::{Admitted, MetricsAccess, POLICY_HEADER, TENANT_HEADER, presented_key};
use penstock_wire::relay::KEY_HEADER;
use penstock_wire::status::{Advertisement, PodStatus};

pub(crate) use self::account::Pass;
pub(crate) use self::caller::{Caller, Identity};
pub use self::config::{AccessConfig, PolicyRefusal, PolicySource};
use self::keys::LiveKeys;
use self::metrics::AccessMetrics;
pub(crate) use self::policies::Policies;
pub(crate) use self::rate::RecentCallers;
pub use self::runnable::PolicyCheck;
pub(crate) use self::state::Pushed;
use crate::error::ApiError;
use crate::service::Service;

/// Files are polled, since no notification sees every way that a mount can change.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct Access {
    config: AccessConfig,
    admin_keys: LiveKeys,
    gate_keys: LiveKeys,
    gateway_keys: LiveKeys,
    pub metrics: Arc<AccessMetrics>,
    /// Absent while the model loads.
    policies: OnceLock<Policies>,
}

impl Access {
    /// Follows the key files and the policy file for as long as the result lives.
    pub fn start(config: AccessConfig) -> std::io::Result<Arc<Self>> {
        let access = Arc::new(Self {
            admin_keys: LiveKeys::of_file(config.admin_key_file.clone()),
            gate_keys: LiveKeys::of_file(config.gate_key_file.clone()),
            gateway_keys: LiveKeys::of_file(config.gateway_key_file.clone()),
            metrics: Arc::new(AccessMetrics::new()),
            policies: OnceLock::new(),
            config,
        });
        tokio::spawn(access.config.budget.clone().return_freed_memory());
        let followed = Arc::downgrade(&access);
        std::thread::Builder::new().name("files".into()).spawn(move || {
            while followed.upgrade().inspect(|access| access.refresh()).is_some() {
                std::thread::sleep(POLL_INTERVAL);
            }
        })?;
        Ok(access)
    }

    fn refresh(&self) {
        self.admin_keys.refresh();
        self.gate_keys.refresh();
        self.gateway_keys.refresh();
        if let Some(policies) = self.policies.get() {
            policies.refresh();
        }
    }

    /// Ends the loading state. It blocks while grammars compile.
    pub fn open(&self, service: Service) -> Result<(), PolicyRefusal> {
        let policies = Policies::new(service, &self.config, self.metrics.clone())?;
        self.policies.get_or_init(|| policies);
        Ok(())
    }

    pub fn policies(&self) -> Result<&Policies, ApiError> {
        self.policies.get().ok_or(ApiError::Loading)
    }

    pub fn admit_admin(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        self.admin_keys
            .ring()
            .holder_of(presented_key(headers))
            .map(drop)
            .ok_or_else(|| self.refuse())
    }

    /// The caller with no key, for the health routes. It is well once it holds any policy.
    pub fn admit_anyone(&self) -> Result<Caller, ApiError> {
        let policies = self.policies()?;
        let held = policies.held();
        Ok(held.newest().ok_or_else(no_policy)?.caller(Admitted::Anonymous, policies.accounts()))
    }

    /// Whether callers are served, which a pod that holds only a candidate cannot do.
    pub fn require_active_policy(&self) -> Result<(), ApiError> {
        self.policies()?.held().active.map(drop).ok_or_else(no_policy)
    }

    /// It reads files.
    pub fn metrics_access(&self, host: &str) -> MetricsAccess {
        let files = [&self.config.admin_key_file, &self.config.metrics_key_file];
        MetricsAccess::read(host, files.into_iter().filter_map(|file| file.as_deref()))
    }

    pub fn advertisement(&self) -> Option<&Advertisement> {
        self.config.advertisement.as_ref()
    }

    /// It reads files.
    pub fn status(&self) -> PodStatus {
        let changed_source = self.config.changed_source.borrow().clone();
        PodStatus { changed_source, ..Policies::status(self.policies.get()) }
    }

    /// The holder of the request's key.
    pub fn admit(&self, headers: &HeaderMap) -> Result<Caller, ApiError> {
        let policies = self.policies()?;
        let (held, key) = (policies.held(), presented_key(headers));
        let asked = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let (policy_id, tenant) = (asked(POLICY_HEADER), asked(TENANT_HEADER));

        Ok(if self.gate_keys.ring().holder_of(key).is_some() {
            let policy = match policy_id {
                Some(id) => held.all().find(|policy| policy.id() == id).ok_or_else(|| {
                    ApiError::Busy(format!("This server does not hold the policy {id:?}"))
                }),
                None => held.newest().ok_or_else(no_policy),
            };
            policy?.gate_caller(tenant.as_deref())?
        } else {
            let policy = held.active.as_ref().ok_or_else(no_policy)?;
            let admitted = policies.admission().admit(&policy.policy, &policy.keys.ring(), key);
            let caller = policy.caller(admitted.ok_or_else(|| self.refuse())?, policies.accounts());
            if policy_id.or(tenant).is_some() {
                return Err(ApiError::Forbidden(
                    "Only the gate's key may send X-Penstock-Policy or X-Penstock-Tenant".into(),
                ));
            }
            caller
        })
    }

    /// Whether every caller needs one. Until a policy is in force, only the command line can say so.
    pub fn needs_key(&self) -> bool {
        let active = self.policies.get().and_then(|it| Some((it.admission(), it.held().active?)));
        let Some((admission, active)) = active else {
            let AccessConfig { api_keys, api_keys_dir, policy, .. } = &self.config;
            return !api_keys.is_empty()
                || api_keys_dir.is_some()
                || matches!(policy, PolicySource::File(_, it) if it.api_keys_dir.is_some());
        };
        admission.needs_key(&active.policy)
    }

    pub fn reserved_bytes(&self) -> usize {
        self.config.budget.reserved()
    }

    pub fn expects_gateway(&self) -> bool {
        self.config.gateway_key_file.is_some()
    }

    pub fn is_gateway(&self, headers: &HeaderMap) -> bool {
        let key = headers.get(KEY_HEADER);
        key.is_some_and(|key| self.gateway_keys.ring().holder_of(key.as_bytes()).is_some())
    }

    fn refuse(&self) -> ApiError {
        self.metrics.unauthorized.inc();
        ApiError::Unauthorized
    }
}

fn no_policy() -> ApiError {
    ApiError::Busy("Waiting for a policy".into())
}
