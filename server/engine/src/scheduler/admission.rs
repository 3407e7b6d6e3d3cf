//! Who gets a slot and KV blocks, and who gives them up.
//!
//! A tenant may use all that nobody else wants. Once another does, it gives up what it has beyond
//! an equal share, newest sequence first. Its last sequence goes only after a whole turn, and only
//! for a tenant that has none running, so everyone makes progress. A sequence that gives way loses
//! no token: it waits, then goes on from the cache or computes its past again.

use std::collections::BTreeMap;

use penstock_backend::{Batch, KV_BLOCK_TOKENS};

use super::{Pacer, Scheduler, Sequence};
use crate::{TenantId, TenantLoad};

/// The fewest tokens that make a turn. A long sequence gets more, as it costs more to bring back.
const TURN_TOKENS: usize = 128;

/// How far into a tenant's line a step looks, past sequences that wait for one slot.
const LOOKAHEAD: usize = 256;

type Loads = BTreeMap<TenantId, TenantLoad>;

/// A waiting sequence's bid to run.
#[derive(Clone, Copy)]
struct Claim {
    tenant: TenantId,
    /// Its place in the tenant's line.
    index: usize,
    blocks: usize,
    slot: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Lack {
    Slot,
    Blocks,
}

impl<T> Scheduler<T> {
    /// The tenants that have a sequence running or waiting.
    pub fn tenant_loads(&self) -> Loads {
        let mut loads = Loads::new();
        for sequence in &self.running {
            let load = loads.entry(sequence.tenant.id).or_default();
            load.running += 1;
            load.kv_blocks += sequence.tables.paged_blocks();
        }
        for (tenant, waiting) in self.waiting.lengths() {
            loads.entry(tenant).or_default().waiting = waiting;
        }
        loads
    }

    /// Finds blocks for each running sequence's newest token. Where there are none, a paused sequence
    /// gives way, or else the newest of the tenant that holds most.
    pub(super) fn make_room(&mut self) {
        let mut index = 0;
        while let Some(sequence) = self.running.get_mut(index) {
            if self.cache.grow(&mut sequence.tables, sequence.tokens.len()) {
                index += 1;
                continue;
            }
            let loads = self.tenant_loads();
            let held = |other: &usize| {
                let other = &self.running[*other];
                (other.is_paused, loads[&other.tenant.id].kv_blocks)
            };
            let victim = (0..self.running.len()).max_by_key(held).unwrap_or(index);
            self.preempt(victim);
            index -= usize::from(victim < index);
        }
    }

    /// Starts one waiting sequence, of the tenant that runs fewest. `budget` is the step's rows.
    pub(super) fn admit(&mut self, budget: usize, batch: &mut Batch) -> Option<()> {
        // Sequences that cannot be cut would otherwise make a step as large as all slots together.
        let whole = self.running.iter().filter(|sequence| sequence.is_indivisible);
        if self.waiting.is_empty() || whole.map(Sequence::uncomputed).sum::<usize>() >= budget {
            return None;
        }
        let (loads, mut tenants) = (self.tenant_loads(), self.waiting.tenants());
        tenants.sort_by_key(|tenant| loads[tenant].running);
        for tenant in tenants {
            let Some(claim) = self.claim(tenant, budget, &loads) else { continue };
            match self.seat(claim, batch) {
                Ok(()) => return Some(()),
                // Blocks are left to gather for it, or small requests would pass it for ever.
                Err(Lack::Blocks) if loads[&tenant].running == 0 => return None,
                Err(_) => {}
            }
        }
        None
    }

    /// The first of the tenant's sequences for which a slot can be had.
    fn claim(&self, tenant: TenantId, budget: usize, loads: &Loads) -> Option<Claim> {
        // A prompt that could not be read yet waits, and may then find its start in the cache.
        let own = self.running.iter().filter(|sequence| sequence.tenant.id == tenant);
        if own.clone().map(|sequence| sequence.rows_left() + sequence.draft.len()).sum::<usize>()
            >= budget
        {
            return None;
        }
        if self.pacer.as_ref().is_some_and(|pacer| !pacer.may_admit(tenant, &self.running)) {
            return None;
        }
        let any_slot = Claim { tenant, index: 0, blocks: 0, slot: None };
        let can_have = |claim: Claim| {
            self.free_slot(claim.slot).is_some() || self.victim(claim, Lack::Slot, loads).is_some()
        };
        if !can_have(any_slot) {
            return None;
        }
        self.waiting.of(tenant).iter().take(LOOKAHEAD).enumerate().find_map(|(index, sequence)| {
            let blocks = sequence.tokens.len().div_ceil(KV_BLOCK_TOKENS);
            let claim = Claim { tenant, index, blocks, slot: sequence.required_slot };
            let may_run =
                sequence.tenant.max_running.is_none_or(|most| loads[&tenant].running < most);
            let follows = || own.clone().any(|leader| sequence.follows(leader));
            (may_run && can_have(claim) && !follows()).then_some(claim)
        })
    }

    fn seat(&mut self, claim: Claim, batch: &mut Batch) -> Result<(), Lack> {
        loop {
            let Err(lack) = self.start(claim, batch) else { return Ok(()) };
            let loads = self.tenant_loads();
            let victim = self.victim(claim, lack, &loads).ok_or(lack)?;
            // A slot is not taken for a sequence that would then find no blocks.
            let room = self.cache.free_blocks() + self.running[victim].tables.paged_blocks();
            if claim.blocks > room && self.victim(claim, Lack::Blocks, &loads).is_none() {
                return Err(Lack::Blocks);
            }
            self.preempt(victim);
        }
    }

    fn start(&mut self, claim: Claim, batch: &mut Batch) -> Result<(), Lack> {
        let sequence = &self.waiting.of(claim.tenant)[claim.index];
        let tokens = &sequence.tokens;
        let former = self.free_slot(claim.slot.or(sequence.slot));
        let slot = former.or(self.free_slot(claim.slot)).ok_or(Lack::Slot)?;
        // Only the tenant's own sequences can share blocks with it, so there is no need to look.
        let is_alone = self.running.iter().all(|other| other.tenant.id != claim.tenant);
        if is_alone && claim.blocks > self.cache.free_blocks() {
            return Err(Lack::Blocks);
        }
        let opened = self.cache.open(sequence.opening()).ok_or(Lack::Blocks)?;
        let computed = opened.cached_tokens;
        let turn_ends = tokens.len() + TURN_TOKENS.max(tokens.len() / 8);

        batch.copies.extend(opened.copies);
        self.free_slots.remove(&slot);
        if !sequence.is_aside {
            self.ended.remove(&(slot, claim.tenant));
        }
        self.admissions += 1;
        let (id, tables, slot) = (self.admissions, opened.tables, Some(slot));
        let mut next = self.waiting.take(claim.tenant, claim.index);
        next.has_started_over |=
            computed < next.computed / 2 && !self.cache.shape.format.is_plain();
        let mut next = Sequence { id, tables, computed, slot, turn_ends, is_new: true, ..next };
        next.gather(&mut self.cache.embeddings, self.budget);
        self.running.push(next);
        Ok(())
    }

    /// The slot that is `wanted` if it is free, or with none wanted the lowest free one.
    fn free_slot(&self, wanted: Option<usize>) -> Option<usize> {
        wanted.map_or(self.free_slots.first(), |slot| self.free_slots.get(&slot)).copied()
    }

    /// The running sequence that should give way to `claim`, if any should.
    fn victim(&self, claim: Claim, lack: Lack, loads: &Loads) -> Option<usize> {
        let ours = loads[&claim.tenant];
        let share = self.cache.shape.blocks / loads.len();
        let weight = |(index, sequence): (usize, &Sequence<T>)| {
            let theirs = loads[&sequence.tenant.id];
            let gives_way = match (ours.running, theirs.running, lack) {
                _ if sequence.tenant.id == claim.tenant || sequence.is_new => false,
                (_, _, Lack::Slot) if claim.slot.is_some() && claim.slot != sequence.slot => false,
                _ if sequence.is_paused => true,
                (0, 1, Lack::Blocks) if self.can_lend(sequence, claim) => true,
                (0, 1, _) => sequence.tokens.len() >= sequence.turn_ends,
                (0, _, _) => true,
                (_, 1, _) => false,
                (_, _, Lack::Slot) => theirs.running > ours.running + 1,
                (_, _, Lack::Blocks) => {
                    theirs.kv_blocks > share && ours.kv_blocks + claim.blocks <= share
                }
            };
            let held = if lack == Lack::Slot { theirs.running } else { theirs.kv_blocks };
            gives_way.then_some((sequence.is_paused, held, index))
        };
        self.running.iter().enumerate().filter_map(weight).max().map(|(.., index)| index)
    }

    /// Whether a prompt has yet to fill as many blocks as a tenant needs that has been served less.
    /// It then loses nothing but time by giving way before its turn is over. One that has lost its
    /// work all the same could do so for ever, so it lends no more.
    fn can_lend(&self, sequence: &Sequence<T>, claim: Claim) -> bool {
        let is_ahead =
            |pacer: &Pacer| pacer.served(sequence.tenant.id) > pacer.served(claim.tenant);
        let unfilled = sequence.uncomputed() / KV_BLOCK_TOKENS;
        unfilled > claim.blocks
            && !sequence.wants_every_row
            && !sequence.has_started_over
            && self.pacer.as_ref().is_some_and(is_ahead)
    }
}
