//! Who may call, under which policy, and how much.
//!
//! A request takes its [`Caller`] once, as it arrives, and keeps it to the end. So a new policy or
//! a revoked key never touches a request in flight.

mod account;
mod caller;
mod held;
mod keys;
mod meter;
mod metrics;
mod policies;
mod policy_file;
mod state;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::http::HeaderMap;
use penstock_policy::{KeyRing, POLICY_HEADER, Policy, TENANT_HEADER, presented_key};

pub(crate) use self::account::Pass;
pub(crate) use self::caller::{Caller, Identity};
pub use self::held::PolicyRefusal;
use self::keys::LiveKeys;
use self::metrics::AccessMetrics;
pub(crate) use self::policies::Policies;
pub(crate) use self::state::Pushed;
use crate::error::ApiError;
use crate::service::Service;

/// Files are polled, since no notification sees every way that a mount can change.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A change counts once the file has stood still for this long, so that half a write is not used.
const SETTLE_TIME: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct AccessConfig {
    /// The keys of the service itself, under no tenant.
    pub api_keys: Vec<String>,
    pub admin_port: Option<u16>,
    pub admin_key_file: Option<PathBuf>,
    pub gate_key_file: Option<PathBuf>,
    pub gateway_key_file: Option<PathBuf>,
    /// Stands in for each policy's `apiKeysDir`.
    pub api_keys_dir: Option<PathBuf>,
    pub policy: PolicySource,
}

#[derive(Default)]
pub enum PolicySource {
    /// The empty policy.
    #[default]
    None,
    /// A file that is read again as it changes, and what it held at the start.
    File(PathBuf, Box<Policy>),
    /// Policies come through the admin port, and are stored in this file.
    Pushed(PathBuf),
}

pub(crate) struct Access {
    config: AccessConfig,
    service_keys: KeyRing,
    admin_keys: LiveKeys,
    gate_keys: LiveKeys,
    gateway_keys: LiveKeys,
    pub metrics: Arc<AccessMetrics>,
    /// Absent while the model loads.
    policies: OnceLock<Policies>,
}

impl Access {
    /// Follows the key files and the policy file for as long as the result lives.
    pub fn start(mut config: AccessConfig) -> std::io::Result<Arc<Self>> {
        let access = Arc::new(Self {
            service_keys: KeyRing::of_keys(std::mem::take(&mut config.api_keys)),
            admin_keys: LiveKeys::of_file(config.admin_key_file.clone()),
            gate_keys: LiveKeys::of_file(config.gate_key_file.clone()),
            gateway_keys: LiveKeys::of_file(config.gateway_key_file.clone()),
            metrics: Arc::new(AccessMetrics::new()),
            policies: OnceLock::new(),
            config,
        });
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
        policies.held().newest().ok_or_else(no_policy)?;
        Ok(policies.nobody().clone())
    }

    /// The holder of the request's key.
    pub fn admit(&self, headers: &HeaderMap) -> Result<Caller, ApiError> {
        let policies = self.policies()?;
        let (held, key) = (policies.held(), presented_key(headers));
        let asked = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let (policy_id, tenant) = (asked(POLICY_HEADER), asked(TENANT_HEADER));

        Ok(if self.gate_keys.ring().holder_of(key).is_some() {
            let policy = match policy_id {
                Some(id) => held.all().find(|policy| policy.id == id).ok_or_else(|| {
                    ApiError::Busy(format!("This server does not hold the policy {id:?}"))
                }),
                None => held.newest().ok_or_else(no_policy),
            };
            policy?.gate_caller(tenant.as_deref())?
        } else {
            let policy = held.active.as_ref().ok_or_else(no_policy)?;
            let is_open = self.service_keys.is_empty() && !policy.has_tenants();
            let own_key = self.service_keys.holder_of(key).or(is_open.then_some(0));
            let caller = policy.tenant_caller(key).or(own_key.map(|key| policy.own_caller(key)));
            let caller = caller.ok_or_else(|| self.refuse())?;
            if policy_id.or(tenant).is_some() {
                return Err(ApiError::Forbidden(
                    "Only the gate's key may send X-Penstock-Policy or X-Penstock-Tenant".into(),
                ));
            }
            caller
        })
    }

    fn refuse(&self) -> ApiError {
        self.metrics.unauthorized.inc();
        ApiError::Unauthorized
    }
}

fn no_policy() -> ApiError {
    ApiError::Busy("Waiting for a policy".into())
}
