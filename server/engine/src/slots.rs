//! Slots, as llama-server's clients know them.
//!
//! A slot owns no memory here. It is a place to run in, and it remembers each tenant's last
//! sequence there. To one tenant, a slot that runs another's looks idle.

use std::sync::Arc;

use crate::scheduler::Scheduler;
use crate::task::Task;
use crate::{Engine, RequestError, SlotUse, TenantId};

impl Engine {
    /// One item for each slot, absent if it has not been used.
    pub async fn slots(&self, tenant: TenantId) -> Result<Vec<Option<SlotUse>>, RequestError> {
        let slots = 0..self.info().slots;
        let describe = move |scheduler: &Scheduler<Task>, slot| {
            let (sequence, running) = scheduler.in_slot(slot, tenant)?;
            Some(sequence.owner.describe(running, sequence.computed_tokens().len()))
        };
        let mut uses: Vec<_> =
            self.visit(move |scheduler| slots.map(|it| describe(scheduler, it)).collect()).await?;
        for used in uses.iter_mut().flatten().filter(|used| used.choice > 0) {
            let seed = used.settings.seed.for_completion(used.choice);
            Arc::make_mut(&mut used.settings).seed = seed;
        }
        Ok(uses)
    }

    /// Empties an idle slot and drops its text from the cache. Returns how many tokens it had.
    pub async fn erase_slot(&self, slot: usize, tenant: TenantId) -> Result<usize, RequestError> {
        self.visit_idle(slot, tenant, move |scheduler| scheduler.erase(slot, tenant)).await
    }

    pub(crate) async fn visit_idle<T: Send + 'static>(
        &self,
        slot: usize,
        tenant: TenantId,
        work: impl FnOnce(&mut Scheduler<Task>) -> T + Send + 'static,
    ) -> Result<T, RequestError> {
        self.check_slot(slot)?;
        let checked = move |scheduler: &mut Scheduler<Task>| match scheduler.in_slot(slot, tenant) {
            Some((_, true)) => Err(RequestError::SlotBusy(slot)),
            _ => Ok(work(scheduler)),
        };
        self.visit(checked).await?
    }
}
