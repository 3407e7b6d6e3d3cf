//! Slots, as llama-server's clients know them.
//!
//! A slot owns no memory here. It is a place to run in, and it remembers each tenant's last
//! sequence there. To one tenant, a slot that runs another's looks idle. Saving and restoring are
//! requests that draw no token.

use std::sync::Arc;

use penstock_backend::KV_BLOCK_TOKENS;
use penstock_budget::Share;

use crate::prepare::Carried;
use crate::scheduler::Scheduler;
use crate::task::Task;
use crate::{CacheSalt, Engine, Event, Request, RequestError, SlotUse, TenantId, Work};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SavedSlot {
    pub tokens: Vec<u32>,
    /// Their keys and values: `[position][layer][KV head][key, value]`, in the KV types.
    pub kv: Vec<u8>,
    /// That of the request which left them. They are restored under it.
    pub salt: Option<CacheSalt>,
}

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

    /// What an idle slot remembers. Whatever has left the cache since is computed again.
    pub async fn save_slot(
        &self,
        slot: usize,
        tenant: TenantId,
        share: &Share,
    ) -> Result<SavedSlot, RequestError> {
        let remembered = move |scheduler: &mut Scheduler<Task>| {
            let last = scheduler.in_slot(slot, tenant);
            last.map(|(last, _)| (last.computed_tokens().to_vec(), last.cache_salt))
        };
        let (tokens, salt) = self.visit_idle(slot, tenant, remembered).await?.unwrap_or_default();
        let kv = if tokens.is_empty() {
            Vec::new()
        } else {
            self.read((slot, tenant, salt, share), &tokens, None).await?
        };
        Ok(SavedSlot { tokens, kv, salt })
    }

    /// Puts saved tokens into the cache, once the slot is free.
    ///
    /// The saved keys and values are used only if computing the first block gives the same bits.
    /// Otherwise they come from another model, KV type or kernel version, and all are computed.
    pub async fn restore_slot(
        &self,
        slot: usize,
        tenant: TenantId,
        saved: SavedSlot,
        share: &Share,
    ) -> Result<(), RequestError> {
        let SavedSlot { tokens, kv, salt } = saved;
        if tokens.is_empty() {
            return self.erase_slot(slot, tenant).await.map(drop);
        }
        let place = (slot, tenant, salt, share);
        let probe = self.read(place, &tokens[..tokens.len().min(KV_BLOCK_TOKENS)], None).await?;
        let size = self.info().backend.kv_bytes_per_token;
        let is_ours = kv.len() == tokens.len() * size && kv.starts_with(&probe);
        self.read(place, &tokens, is_ours.then_some(kv)).await.map(drop)
    }

    async fn visit_idle<T: Send + 'static>(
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

    /// Reads `tokens` into the cache. Returns their keys and values, unless it was given them.
    async fn read(
        &self,
        (slot, tenant, salt, share): (usize, TenantId, Option<CacheSalt>, &Share),
        tokens: &[u32],
        import: Option<Vec<u8>>,
    ) -> Result<Vec<u8>, RequestError> {
        let exports = import.is_none();
        let mut request = Request::new(vec![tokens.into()], Work::Read { exports });
        (request.slot, request.tenant.id, request.cache_salt) = (Some(slot), tenant, salt);
        let carried = Carried { sampler: None, kv: import.unwrap_or_default() };
        let mut events = self.submit_with(request, vec![carried], share.reservation())?;
        let size = if exports { tokens.len() * self.info().backend.kv_bytes_per_token } else { 0 };
        let mut exported = Vec::with_capacity(size);
        while let Some((_, event)) = events.next().await {
            match event {
                Event::Exported(kv) => exported.extend(kv),
                Event::Failed(error) => return Err(error),
                _ => {}
            }
        }
        Ok(exported)
    }
}
