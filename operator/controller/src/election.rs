//! Leader election. Each write to the Lease names the version that it read, so of two that race one
//! fails. Each replica times the Lease on its own clock, so the nodes' clocks need not agree.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::names::NamespacedName;

const RENEW_EVERY: Duration = Duration::from_secs(5);
/// A leader stops when this much is left, so that its last writes land before another's first.
const MARGIN: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Election {
    pub client: Client,
    pub lease: NamespacedName,
    pub identity: String,
    /// How long the Lease lasts after each renewal.
    pub duration: Duration,
}

/// The Lease as a standby last saw it, and when that holder's term is surely over.
struct Sighting {
    lease: Lease,
    free_at: Instant,
}

impl Election {
    /// Waits to become the leader, and returns when the term began. It fails only where waiting
    /// cannot help.
    pub async fn win(&self) -> Result<Instant> {
        let NamespacedName { namespace, name } = &self.lease;
        tracing::info!("waiting for the lease {namespace}/{name}");
        let mut seen = Sighting { lease: Lease::default(), free_at: Instant::now() };
        // An API server that is starting refuses everyone, until it has read the roles.
        let mut has_the_right = false;
        loop {
            let began = Instant::now();
            match timeout(TIMEOUT, self.contend(&mut seen)).await {
                Ok(Ok(true)) => return Ok(began),
                Ok(Err(kube::Error::Api(status))) if status.code == 403 && !has_the_right => {
                    return Err(status).context(format!("cannot use --lease {namespace}/{name}"));
                }
                Ok(Err(error)) => tracing::warn!(%error, "cannot take the lease"),
                Ok(Ok(false)) => has_the_right = true,
                Err(_) => {}
            }
            sleep(POLL).await;
        }
    }

    /// Renews the Lease. It ends as soon as this process cannot show that it leads, which is before
    /// another may.
    pub async fn hold(&self, mut renewed: Instant) -> anyhow::Error {
        loop {
            let deadline = renewed + self.duration.saturating_sub(MARGIN);
            match timeout_at(deadline, self.renew(renewed + RENEW_EVERY)).await {
                Ok(Some(at)) => renewed = at,
                Ok(None) => return anyhow!("the lease was taken or deleted"),
                Err(_) => return anyhow!("the lease could not be renewed in time"),
            }
        }
    }

    /// Frees the Lease if it is ours, so that the next leader need not wait for it to expire.
    pub async fn resign(&self) {
        let freed = self.amend(json!({"holderIdentity": null}));
        if !matches!(timeout(TIMEOUT, freed).await, Ok(Ok(_))) {
            tracing::warn!("cannot free the lease; it will expire");
        }
    }

    async fn contend(&self, seen: &mut Sighting) -> kube::Result<bool> {
        let found = self.api().get_opt(&self.lease.name).await?;
        // The holder of a Lease that was deleted may not know yet, so its term stands.
        if let Some(lease) = found.as_ref().filter(|it| it.spec != seen.lease.spec) {
            *seen = Sighting { lease: lease.clone(), free_at: Instant::now() + self.wait(lease) };
        }
        if Instant::now() < seen.free_at {
            return Ok(false);
        }
        let lease = if let Some(lease) = found {
            lease
        } else {
            let mut vacant = Lease::default();
            vacant.metadata.name = Some(self.lease.name.clone());
            self.api().create(&PostParams::default(), &vacant).await?
        };
        let now = MicroTime(Timestamp::now());
        let transitions = lease.spec.as_ref().and_then(|it| it.lease_transitions);
        let term = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self.duration.as_secs(),
            "acquireTime": now,
            "renewTime": now,
            "leaseTransitions": transitions.map_or(0, |count| count.saturating_add(1)),
        });
        self.write(&lease, term).await.map(|()| true)
    }

    /// How long a Lease must stay as it is. A restarted container finds its own name on it.
    fn wait(&self, lease: &Lease) -> Duration {
        let is_anothers = holder(lease).is_some_and(|it| it != self.identity);
        let seconds = lease.spec.as_ref().and_then(|it| it.lease_duration_seconds);
        Duration::from_secs(seconds.filter(|_| is_anothers).unwrap_or(0).unsigned_abs().into())
    }

    /// Tries from `due` on, and returns when the try that worked began. `None` if it is not ours.
    async fn renew(&self, due: Instant) -> Option<Instant> {
        tokio::time::sleep_until(due).await;
        loop {
            let began = Instant::now();
            let renewal = self.amend(json!({"renewTime": MicroTime(Timestamp::now())}));
            match timeout(TIMEOUT, renewal).await {
                Ok(Ok(is_ours)) => return is_ours.then_some(began),
                Ok(Err(error)) => tracing::warn!(%error, "cannot renew the lease"),
                Err(_) => {}
            }
            sleep(POLL).await;
        }
    }

    /// Changes the Lease if it is ours, and returns whether it is.
    async fn amend(&self, spec: Value) -> kube::Result<bool> {
        match self.api().get_opt(&self.lease.name).await? {
            Some(lease) if holder(&lease) == Some(&self.identity) => {
                self.write(&lease, spec).await.map(|()| true)
            }
            _ => Ok(false),
        }
    }

    /// Fails with a conflict if the Lease has changed since it was read.
    async fn write(&self, read: &Lease, spec: Value) -> kube::Result<()> {
        let patch = json!({"metadata": {"resourceVersion": read.resource_version()}, "spec": spec});
        let (patch, params) = (Patch::Merge(patch), PatchParams::default());
        self.api().patch(&self.lease.name, &params, &patch).await.map(drop)
    }

    fn api(&self) -> Api<Lease> {
        Api::namespaced(self.client.clone(), &self.lease.namespace)
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|name| !name.is_empty())
}
