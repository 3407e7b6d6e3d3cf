//! Shares the time of steps among tenants.
//!
//! Everyone in a step waits for all of it, and a row deep in a long text takes many times as long as
//! one at its start. So a tenant may add only a third of what the step would take for the lightest other
//! tenant, or all of that if it has been served least. For a while after a tenant has left, steps stay
//! short enough that its next request is not kept waiting.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::budget::Grant;
use super::sequence::Sequence;
use super::step::Step;
use crate::TenantId;

/// What a tenant may add to a step. Sampling and sending its tokens take about as much again.
const PART_OF_STEP: f64 = 1.0 / 3.0;
/// How long a tenant that has left is expected back.
const MEMORY: Duration = Duration::from_secs(10);
/// Meanwhile a step takes at most this part of the time that it was served for.
const PART_OF_VISIT: f64 = 1.0 / 3.0;
/// But never less than this many times its overhead, or too much of it would be wasted.
const LEAST_STEP: f64 = 4.0;
/// A tenant that sits out this many steps for a draw still counts as in them.
const MISSED_STEPS: usize = 2;

/// Work, in rows at the start of a text.
#[derive(Debug, Clone, Copy)]
pub struct RowCost {
    /// Attending to this many positions takes as long as a row does otherwise.
    pub positions_per_row: f64,
}

impl RowCost {
    fn of(self, positions: Range<usize>) -> f64 {
        let middle = (positions.start + positions.end) as f64 / 2.0;
        positions.len() as f64 * (1.0 + middle / self.positions_per_row)
    }

    pub fn of_step(self, step: &Step) -> f64 {
        step.batch.chunks.iter().map(|it| self.of(it.start..it.start + it.rows.len())).sum()
    }
}

pub struct Pacer {
    cost: RowCost,
    /// What any step takes beside its rows.
    pub(super) overhead: f64,
    accounts: BTreeMap<TenantId, Account>,
    /// The tenants that have left: when, and what they had been served.
    visits: BTreeMap<TenantId, (Instant, f64)>,
}

#[derive(Default)]
struct Account {
    /// Since it last had nothing in the engine.
    served: f64,
    /// What it has saved towards a row that one step's allowance does not cover, or what it owes.
    credit: f64,
    /// Absent while nothing limits it.
    allowance: Option<f64>,
    last_step: usize,
}

impl Pacer {
    pub fn new(cost: RowCost, overhead: f64) -> Self {
        Self { cost, overhead, accounts: BTreeMap::new(), visits: BTreeMap::new() }
    }

    pub(super) fn note_departure(&mut self, tenant: TenantId, now: Instant) {
        self.visits.extend(self.accounts.remove(&tenant).map(|it| (tenant, (now, it.served))));
    }

    pub(super) fn forget_old_visits(&mut self, now: Instant) {
        self.visits.retain(|_, (left, _)| now.saturating_duration_since(*left) < MEMORY);
    }

    pub(super) fn served(&self, tenant: TenantId) -> f64 {
        self.accounts.get(&tenant).map_or(0.0, |account| account.served)
    }

    /// Whether the tenant can pay for the first rows of one more sequence, which cannot be put off.
    pub(super) fn may_admit<T>(&self, tenant: TenantId, running: &[Sequence<T>]) -> bool {
        let Some(Account { credit, allowance: Some(allowance), .. }) = self.accounts.get(&tenant)
        else {
            return true;
        };
        let new = running.iter().filter(|it| it.is_new && it.tenant.id == tenant);
        let owed: f64 = new.map(|it| self.cost_of(it, it.least_rows())).sum();
        credit + allowance > owed || running.iter().all(|sequence| sequence.rows_left() == 0)
    }

    /// Cuts `grants` down to what each tenant may add to step number `step`.
    pub(super) fn limit<T>(
        &mut self,
        running: &mut [Sequence<T>],
        grants: &mut [Grant],
        step: usize,
    ) {
        let is_shared = self.set_allowances(running, grants, step);
        let mut order: Vec<_> = (0..running.len()).filter(|&at| grants[at].known > 0).collect();
        order.sort_by_key(|&at| running[at].last_step);
        let Some(&first) = order.first() else { return };

        // Each tenant's credit, and whether a sequence that has waited longer is saving it.
        let mut purses = BTreeMap::new();
        for &at in &order {
            let (sequence, grant) = (&running[at], &mut grants[at]);
            let account = &self.accounts[&sequence.tenant.id];
            let Some(allowance) = account.allowance else { continue };
            let most = allowance + self.cost_of(sequence, 1);
            let (credit, is_saved) = (purses.entry(sequence.tenant.id))
                .or_insert(((account.credit + allowance).min(most), false));
            let affordable = |rows: &usize| !*is_saved && self.cost_of(sequence, *rows) <= *credit;
            let rows = (1..=grant.known + grant.draft).take_while(affordable).count();
            let rows =
                if sequence.is_new || rows > 0 { rows.max(sequence.least_rows()) } else { 0 };
            (*credit, *is_saved) = (*credit - self.cost_of(sequence, rows), *is_saved || rows == 0);
            *grant = Grant {
                known: rows.min(grant.known),
                draft: grant.draft.min(rows.saturating_sub(grant.known)),
            };
        }
        if grants.iter().all(|grant| grant.known == 0) {
            grants[first].known = 1;
            purses.insert(running[first].tenant.id, (0.0, false));
        }

        for (tenant, account) in &mut self.accounts {
            let idle = || (account.credit + account.allowance.unwrap_or(f64::INFINITY)).min(0.0);
            let credit = purses.get(tenant).map_or_else(idle, |&(credit, _)| credit);
            account.credit = if is_shared { credit } else { 0.0 };
        }
        for (sequence, grant) in running.iter_mut().zip(grants).filter(|(_, it)| it.known > 0) {
            let cost = self.cost_of(sequence, rows_of(sequence, *grant));
            let account = self.accounts.entry(sequence.tenant.id).or_default();
            account.served += cost + if account.last_step == step { 0.0 } else { self.overhead };
            (account.last_step, sequence.last_step) = (step, step);
        }
    }

    /// Says whether several tenants want the step.
    fn set_allowances<T>(
        &mut self,
        running: &[Sequence<T>],
        grants: &[Grant],
        step: usize,
    ) -> bool {
        let mut demands = BTreeMap::<_, f64>::new();
        for (sequence, &grant) in running.iter().zip(grants).filter(|(it, _)| !it.is_paused) {
            let cost = self.cost_of(sequence, rows_of(sequence, grant));
            let account = self.accounts.entry(sequence.tenant.id).or_default();
            if grant.known > 0 || account.last_step + MISSED_STEPS >= step {
                *demands.entry(sequence.tenant.id).or_default() += cost.max(1.0);
            }
        }
        let served = |tenant: &TenantId| (*tenant, self.served(*tenant));
        let least_served = Least::of(demands.keys().map(served));
        let lightest = Least::of(demands.iter().map(|(&tenant, &demand)| (tenant, demand)));
        let absent = self.accounts.keys().filter(|it| !demands.contains_key(it)).map(served);
        let left = self.visits.iter().map(|(&tenant, &(_, served))| (tenant, served));
        let shortest_visit = Least::of(left.chain(absent));

        let others = demands.len().saturating_sub(1) as f64;
        for (&tenant, account) in &mut self.accounts {
            let is_least = least_served.without(tenant).is_none_or(|it| account.served < it);
            let part = if is_least { 1.0 } else { PART_OF_STEP };
            let beside =
                lightest.without(tenant).map(|it| part * (self.overhead + others.max(1.0) * it));
            let between = (shortest_visit.without(tenant))
                .map(|served| (served * PART_OF_VISIT).max(LEAST_STEP * self.overhead));
            account.allowance = beside.into_iter().chain(between).reduce(f64::min);
        }
        demands.keys().any(|&tenant| self.accounts.keys().any(|&other| other != tenant))
    }

    fn cost_of<T>(&self, sequence: &Sequence<T>, rows: usize) -> f64 {
        let positions = sequence.computed..sequence.computed + rows;
        if sequence.encodes() { rows as f64 } else { self.cost.of(positions) }
    }
}

fn rows_of<T>(sequence: &Sequence<T>, grant: Grant) -> usize {
    if grant.known == 0 { 0 } else { sequence.least_rows().max(grant.known + grant.draft) }
}

/// The two least of the tenants' amounts, which give each tenant the least of the others'.
struct Least(Vec<(TenantId, f64)>);

impl Least {
    fn of(amounts: impl Iterator<Item = (TenantId, f64)>) -> Self {
        let mut least = Vec::<(TenantId, f64)>::new();
        for (tenant, amount) in amounts {
            least.push((tenant, amount));
            least.sort_by(|a, b| a.1.total_cmp(&b.1));
            least.dedup_by_key(|(tenant, _)| *tenant);
            least.truncate(2);
        }
        Self(least)
    }

    fn without(&self, tenant: TenantId) -> Option<f64> {
        self.0.iter().find(|(other, _)| *other != tenant).map(|&(_, amount)| amount)
    }
}
