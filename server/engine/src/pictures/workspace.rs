//! The memory in which a tenant's pictures are decoded. One is at a time, so its requests share a
//! reservation as large as the largest of their claims.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use penstock_budget::{Refusal, Reservation};

use crate::TenantId;

#[derive(Debug, Clone, Default)]
pub struct Workspaces(Arc<Mutex<BTreeMap<TenantId, Workspace>>>);

#[derive(Debug, Default)]
struct Workspace {
    claims: Vec<usize>,
    /// What each claim that raised the largest has added.
    parts: Vec<Reservation>,
}

impl Workspace {
    fn reserved(&self) -> usize {
        self.parts.iter().map(Reservation::bytes).sum()
    }
}

/// Keeps its tenant's workspace at least this large.
#[derive(Debug)]
pub struct WorkspaceClaim {
    workspaces: Workspaces,
    tenant: TenantId,
    bytes: usize,
}

impl Workspaces {
    /// What a claim of `bytes` would have to add.
    pub fn lack(&self, tenant: TenantId, bytes: usize) -> usize {
        bytes.saturating_sub(self.lock().get(&tenant).map_or(0, Workspace::reserved))
    }

    /// `offer` grows or shrinks to what the workspace lacks, and joins it.
    pub fn claim(
        &self,
        tenant: TenantId,
        bytes: usize,
        mut offer: Reservation,
    ) -> Result<WorkspaceClaim, Refusal> {
        let mut all = self.lock();
        let lack = bytes.saturating_sub(all.get(&tenant).map_or(0, Workspace::reserved));
        offer.try_grow_to(lack)?;
        offer.shrink_to(lack);
        let workspace = all.entry(tenant).or_default();
        workspace.claims.push(bytes);
        workspace.parts.extend((lack > 0).then_some(offer));
        Ok(WorkspaceClaim { workspaces: self.clone(), tenant, bytes })
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<TenantId, Workspace>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for WorkspaceClaim {
    fn drop(&mut self) {
        let mut all = self.workspaces.lock();
        let Some(Workspace { claims, parts }) = all.get_mut(&self.tenant) else { return };
        claims.iter().position(|&bytes| bytes == self.bytes).map(|own| claims.swap_remove(own));
        let Some(mut left) = claims.iter().copied().max() else {
            return drop(all.remove(&self.tenant));
        };
        parts.retain_mut(|part| {
            part.shrink_to(left.min(part.bytes()));
            left -= part.bytes();
            part.bytes() > 0
        });
    }
}

#[cfg(test)]
mod tests {
    use penstock_budget::Budget;

    use super::*;

    #[test]
    fn a_tenant_holds_as_much_as_its_largest_claim() {
        let (workspaces, share) = (Workspaces::default(), Budget::unlimited().share());
        let claim = |tenant, bytes| workspaces.claim(TenantId(tenant), bytes, share.reservation());
        let (small, large, twin, other) = (claim(0, 10), claim(0, 30), claim(0, 30), claim(1, 5));
        assert_eq!((share.held(), workspaces.lack(TenantId(0), 32)), (35, 2));
        let held = [large, twin, other, small].map(|claim| {
            drop(claim);
            share.held()
        });
        assert_eq!(held, [35, 15, 10, 0]);
    }
}
