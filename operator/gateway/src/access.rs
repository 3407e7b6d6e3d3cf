//! Who may call. The gateway only keeps strangers from waking a server; the server checks again.

use std::path::PathBuf;
use std::sync::Arc;

use axum::http::{HeaderMap, HeaderValue};
use penstock_policy::{
    Admission, Admitted, KeyOwners, KeyRing, MetricsAccess, Policy, key_files, keys_in,
    presented_key,
};
use penstock_wire::status::{PodStatus, TenantStatus};

use crate::caller::{Identity, Tenant};
use crate::error::Refusal;

#[derive(Default)]
pub struct KeyFiles {
    pub api_keys: Option<PathBuf>,
    pub tenants: Option<PathBuf>,
    pub admin: Option<PathBuf>,
    pub gateway: Option<PathBuf>,
    pub metrics: Option<PathBuf>,
    pub owners: KeyOwners,
}

impl KeyFiles {
    pub fn metrics_access(&self, host: &str) -> MetricsAccess {
        let files = [&self.admin, &self.metrics];
        MetricsAccess::read(host, files.into_iter().filter_map(|file| file.as_deref()))
    }

    fn admission(&self) -> Admission {
        let service_keys = self.api_keys.as_deref().map(KeyRing::read_file);
        Admission { keys_dir: self.tenants.clone(), service_keys }
    }
}

/// The keys as they were last read.
pub struct Access {
    pub policy: Policy,
    tenants: Vec<Arc<Tenant>>,
    tenant_keys: KeyRing,
    pub admission: Admission,
    admin_keys: KeyRing,
    /// What the gateway shows to servers.
    pub own_key: Option<HeaderValue>,
}

impl Access {
    pub fn read(files: &KeyFiles, policy: Policy) -> Self {
        let tenants = (policy.tenants.iter())
            .map(|tenant| Arc::new(Tenant { name: tenant.name.clone(), limits: tenant.limits }));
        let own_key = files.gateway.as_deref().and_then(|path| keys_in(path).into_iter().next());
        Self {
            tenants: tenants.collect(),
            tenant_keys: policy.read_keys(&files.owners),
            admission: files.admission(),
            admin_keys: files.admin.as_deref().map(KeyRing::read_file).unwrap_or_default(),
            own_key: own_key.and_then(|key| key.try_into().ok()),
            policy,
        }
    }

    pub fn admit(&self, headers: &HeaderMap) -> Result<Identity, Refusal> {
        match self.admission.admit(&self.policy, &self.tenant_keys, presented_key(headers)) {
            Some(Admitted::Tenant(index)) => Ok(Identity::Tenant(self.tenants[index].clone())),
            Some(Admitted::Key(id)) => Ok(Identity::Key(id)),
            Some(Admitted::Anonymous) => Ok(Identity::Anonymous),
            None => Err(Refusal::Unauthorized),
        }
    }

    pub fn needs_key(&self) -> bool {
        self.admission.needs_key(&self.policy)
    }

    pub fn admit_admin(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        self.admin_keys.holder_of(presented_key(headers)).map(drop).ok_or(Refusal::Unauthorized)
    }

    pub fn limited(&self) -> impl Iterator<Item = &Tenant> {
        self.tenants.iter().map(|tenant| &**tenant).filter(|tenant| tenant.limits.has_quota())
    }

    /// What it knows of the tenants' keys. It reads files.
    pub fn status(&self) -> PodStatus {
        let status = |(index, tenant): (usize, &Arc<Tenant>)| TenantStatus {
            name: tenant.name.clone(),
            keys: self.tenant_keys.count(index),
        };
        PodStatus {
            tenants: self.tenants.iter().enumerate().map(status).collect(),
            key_files: self.admission.keys_dir.as_deref().map(key_files),
            shared_keys: self.tenant_keys.sharing().to_vec(),
            ..PodStatus::default()
        }
    }

    pub fn problems(&self) -> Vec<&String> {
        let rings = [&self.tenant_keys, &self.admin_keys].into_iter();
        let rings = rings.chain(&self.admission.service_keys);
        rings.flat_map(KeyRing::problems).collect()
    }
}
