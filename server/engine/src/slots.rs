//! Slots, as llama-server's clients know them.
//!
//! A slot owns no memory here. It is a place to run in, and it remembers each tenant's last
//! sequence there. To one tenant, a slot that runs another's looks idle. Saving and restoring are
//! requests that draw no token.

use penstock_backend::KV_BLOCK_TOKENS;
use penstock_policy::Settings;

use crate::scheduler::{Export, Scheduler};
use crate::task::Task;
use crate::{Engine, Event, Request, RequestError, TenantId, Timings};

/// The request that is running in a slot, or else the last one that did.
#[derive(Debug, Clone)]
pub struct SlotUse {
    pub running: bool,
    /// Counts the tenant's requests that started before it.
    pub request_number: u64,
    /// Without its prompt.
    pub request: Request,
    pub prompt_tokens: usize,
    /// Tokens that have their keys and values computed.
    pub cached_tokens: usize,
    pub has_new_line: bool,
    pub timings: Timings,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SavedSlot {
    pub tokens: Vec<u32>,
    /// Their keys and values: `[position][layer][KV head][key, value]`, in the KV types.
    pub kv: Vec<u8>,
}

impl Engine {
    /// One item for each slot, absent if it has not been used.
    pub async fn slots(&self, tenant: TenantId) -> Result<Vec<Option<SlotUse>>, RequestError> {
        let slots = 0..self.info().slots;
        let describe = move |scheduler: &Scheduler<Task>, slot| {
            let (sequence, running) = scheduler.in_slot(slot, tenant)?;
            Some(sequence.owner.describe(running, sequence.computed_tokens().len()))
        };
        self.visit(move |scheduler| slots.map(|slot| describe(scheduler, slot)).collect()).await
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
    ) -> Result<SavedSlot, RequestError> {
        let remembered = move |scheduler: &mut Scheduler<Task>| {
            scheduler
                .in_slot(slot, tenant)
                .map_or(Vec::new(), |(last, _)| last.computed_tokens().to_vec())
        };
        let tokens = self.visit_idle(slot, tenant, remembered).await?;
        let kv = if tokens.is_empty() {
            Vec::new()
        } else {
            self.read(slot, tenant, &tokens, None).await?
        };
        Ok(SavedSlot { tokens, kv })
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
    ) -> Result<(), RequestError> {
        let SavedSlot { tokens, kv } = saved;
        if tokens.is_empty() {
            return self.erase_slot(slot, tenant).await.map(drop);
        }
        let probe =
            self.read(slot, tenant, &tokens[..tokens.len().min(KV_BLOCK_TOKENS)], None).await?;
        let size = self.info().backend.kv_bytes_per_token;
        let is_ours = kv.len() == tokens.len() * size && kv.starts_with(&probe);
        self.read(slot, tenant, &tokens, is_ours.then_some(kv)).await.map(drop)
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
        slot: usize,
        tenant: TenantId,
        tokens: &[u32],
        import: Option<Vec<u8>>,
    ) -> Result<Vec<u8>, RequestError> {
        let mut request = Request::new(tokens.to_vec(), Settings::default());
        (request.max_tokens, request.slot, request.tenant.id) = (Some(0), Some(slot), tenant);
        let mut generation = self.submit_with(request, |sequence| match import {
            Some(kv) => sequence.import(kv),
            None => sequence.export = Some(Export::default()),
        })?;
        let mut exported = Vec::new();
        while let Some(event) = generation.next().await {
            match event {
                Event::Exported(kv) => exported.extend(kv),
                Event::Failed(error) => return Err(error),
                _ => {}
            }
        }
        Ok(exported)
    }
}
