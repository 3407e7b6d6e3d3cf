//! Who has a key, as the pods tell it: the operator reads no Secret of tenants.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use penstock_api::labels;
use penstock_wire::status::PodStatus;
use serde_json::Value;

use crate::objects::{pod_hash_of, tenant_keys_of};
use crate::world::World;

/// From the spec as it is stored, so that one which cannot be read still removes a tenant.
pub fn tenants_in(spec: &Value) -> impl Iterator<Item = &str> + Clone {
    spec["tenants"].as_array().into_iter().flatten().filter_map(|tenant| tenant["name"].as_str())
}

pub fn secret_in(spec: &Value) -> Option<&str> {
    spec["apiKeysSecret"].as_str()
}

/// What some pods see of one Secret.
pub struct Keys<'a> {
    secret: &'a str,
    reports: Vec<&'a PodStatus>,
}

impl<'a> Keys<'a> {
    /// By every pod that mounts the spec's Secret.
    pub fn of_spec(world: &'a World) -> Self {
        Self::seen_by(world, &world.spec, |_| true)
    }

    /// By the gateways, and the servers with one hash.
    pub fn of_revision(world: &'a World, spec: &'a Value, pod_hash: &str) -> Self {
        Self::seen_by(world, spec, |pod| pod_hash_of(pod) == pod_hash)
    }

    /// By the servers with one hash alone.
    pub fn of_candidate(world: &'a World, pod_hash: &str) -> Self {
        let reports =
            world.servers_of(pod_hash).filter_map(|pod| world.reports.get(&pod.name_any()));
        Self { secret: secret_in(&world.spec).unwrap_or_default(), reports: reports.collect() }
    }

    fn seen_by(world: &'a World, spec: &'a Value, counts: impl Fn(&Pod) -> bool) -> Self {
        let secret = secret_in(spec).unwrap_or_default();
        let mounts = |pod: &&Pod| tenant_keys_of(pod) == Some(secret);
        let servers = (world.servers().filter(mounts).filter(|pod| counts(pod)))
            .filter_map(|pod| world.reports.get(&pod.name_any()));
        let gateways = (world.live(labels::GATEWAY).filter(mounts))
            .filter_map(|pod| world.gateway_reports.get(&pod.name_any())?.as_ref().ok());
        Self { secret, reports: servers.chain(gateways).collect() }
    }

    /// Whether every pod that can tell would admit the tenant. `None` if none can.
    pub fn admit(&self, tenant: &str) -> Option<bool> {
        let says = |report: &&PodStatus| {
            let held = report.tenants.iter().find(|it| it.name == tenant).map(|it| it.keys > 0);
            held.or_else(|| Some(report.key_files.as_ref()?.iter().any(|file| file == tenant)))
        };
        self.reports.iter().filter_map(says).reduce(|all, one| all && one)
    }

    pub fn are_known(&self) -> bool {
        self.reports.iter().any(|it| it.key_files.is_some() || !it.tenants.is_empty())
    }

    /// Says which tenants have a key in common, if any do.
    pub fn describe_shared(&self) -> Option<String> {
        let names =
            self.reports.iter().find_map(|report| report.shared_keys.first())?.join(" and ");
        Some(format!("The Secret {} gives {names} the same key; give each its own.", self.secret))
    }

    pub fn describe_missing(&self, tenants: &str) -> String {
        let mut listings = self.reports.iter().filter_map(|report| report.key_files.as_ref());
        let secret = self.secret;
        match listings.next() {
            Some(files) if files.is_empty() => format!(
                "The Secret {secret} does not exist, or is empty. Create it with a key for: {tenants}."
            ),
            Some(_) => format!("The Secret {secret} has no key for: {tenants}."),
            None => format!("The Secret {secret} does not exist, or has no key for: {tenants}."),
        }
    }
}
