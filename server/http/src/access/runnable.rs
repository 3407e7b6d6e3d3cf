//! Whether a model can run a policy. It needs no weights, so it can be asked before any are loaded.

use std::sync::Arc;

use penstock_budget::Budget;
use penstock_engine::{Adapters, CompiledSettings, Vocabulary};
use penstock_policy::{AdapterUse, Effective, Policy, ServerLayers, Tenant};

use super::config::PolicyRefusal;

pub struct PolicyCheck<'a> {
    pub layers: &'a ServerLayers,
    pub vocabulary: &'a Arc<Vocabulary>,
    pub adapters: &'a Adapters,
}

impl PolicyCheck<'_> {
    /// Fails if anyone's defaults would fail every request, as a bad grammar does.
    pub fn run(&self, policy: &Policy) -> Result<(), PolicyRefusal> {
        let mut callers = [None].into_iter().chain(policy.tenants.iter().map(Some));
        callers.try_for_each(|tenant| self.effective(policy, tenant).map(drop))
    }

    pub(super) fn effective(
        &self,
        policy: &Policy,
        tenant: Option<&Tenant>,
    ) -> Result<Effective, PolicyRefusal> {
        self.resolve(policy, tenant).map_err(|cause| {
            let whose =
                tenant.map_or("the sampler defaults".into(), |it| format!("tenant {}", it.name));
            PolicyRefusal(format!("{whose}: {cause}"))
        })
    }

    fn resolve(
        &self,
        policy: &Policy,
        tenant: Option<&Tenant>,
    ) -> Result<Effective, Box<dyn std::error::Error>> {
        let effective = policy.effective(tenant, self.layers)?;
        let (settings, memory) = (effective.settings.clone(), Budget::unlimited().share());
        CompiledSettings::new(settings.into(), self.vocabulary, memory.reservation())?;
        self.adapters.check(&effective.settings.lora)?;
        let listed = tenant.iter().flat_map(|tenant| tenant.adapters.iter().flatten());
        let listed: Vec<_> = listed.map(|&id| AdapterUse { id, scale: 1.0 }).collect();
        self.adapters.check(&listed)?;
        Ok(effective)
    }
}
