//! Divides a step's rows: equally among tenants, and oldest sequence first within each.

use std::collections::BTreeMap;

use crate::TenantId;

/// What one running sequence could use.
pub(super) struct Demand {
    pub tenant: TenantId,
    /// Its tokens that are not yet computed.
    pub known: usize,
    pub draft: usize,
    /// It has just been admitted, and its first chunk must be in this step.
    pub is_new: bool,
    /// Its rows go to the tower, which could use any number.
    pub encodes: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Grant {
    pub known: usize,
    pub draft: usize,
}

/// `round` differs from step to step, so that an odd row does not always go to the same tenant.
pub(super) fn divide(mut budget: usize, demands: &[Demand], round: usize) -> Vec<Grant> {
    let mut grants = vec![Grant::default(); demands.len()];
    // Streams go before prompts, unless they would leave nothing for them.
    let streams_fit = demands.iter().filter(|it| it.known == 1 || it.is_new).count() < budget;
    for (demand, grant) in demands.iter().zip(&mut grants) {
        grant.known = usize::from(demand.is_new || streams_fit && demand.known == 1);
        budget -= grant.known;
    }
    let wants = |want: fn(&Demand, &Grant) -> usize, grants: &[Grant]| -> Vec<_> {
        demands.iter().zip(grants).map(|(it, grant)| (it.tenant, want(it, grant))).collect()
    };

    // A draft gets only what is spare: it takes nobody's turn.
    let unserved = demands.iter().zip(&grants).filter(|(it, got)| got.known < it.known).count();
    let drafts = wants(|it, got| if got.known == it.known { it.draft } else { 0 }, &grants);
    for (grant, rows) in
        grants.iter_mut().zip(share(budget.saturating_sub(unserved), drafts, round))
    {
        grant.draft = rows;
        budget -= rows;
    }
    // A tenant's picture and its prompts each come first for half of the rest.
    if demands.iter().any(|demand| demand.encodes) {
        budget -= grant_rest(budget.midpoint(round % 2), true, demands, &mut grants, round);
    }
    grant_rest(budget, false, demands, &mut grants, round);
    grants
}

/// Returns how many of the `rows` were wanted.
fn grant_rest(
    rows: usize,
    encodes_first: bool,
    demands: &[Demand],
    grants: &mut [Grant],
    round: usize,
) -> usize {
    let mut order: Vec<_> = demands.iter().zip(grants).collect();
    order.sort_by_key(|(demand, _)| demand.encodes != encodes_first);
    let wants = order.iter().map(|(it, got)| (it.tenant, it.known - got.known)).collect();
    let given = share(rows, wants, round);
    order.into_iter().zip(&given).for_each(|((_, grant), rows)| grant.known += rows);
    given.into_iter().sum()
}

/// Equal parts for the tenants, and what one cannot use goes to the others.
pub(super) fn share(mut rows: usize, wants: Vec<(TenantId, usize)>, round: usize) -> Vec<usize> {
    let mut totals = BTreeMap::<_, usize>::new();
    for &(tenant, want) in wants.iter().filter(|(_, want)| *want > 0) {
        *totals.entry(tenant).or_default() += want;
    }
    let mut hungry: Vec<_> = totals.into_iter().collect();
    let first = round.checked_rem(hungry.len()).unwrap_or(0);
    hungry.rotate_left(first);

    let mut parts = BTreeMap::<_, usize>::new();
    while rows > 0 && !hungry.is_empty() {
        let each = (rows / hungry.len()).max(1);
        hungry.retain_mut(|(tenant, want)| {
            let given = each.min(*want).min(rows);
            *parts.entry(*tenant).or_default() += given;
            (*want, rows) = (*want - given, rows - given);
            *want > 0
        });
    }
    let take = |(tenant, want): (TenantId, usize)| {
        let left = parts.entry(tenant).or_default();
        let given = want.min(*left);
        *left -= given;
        given
    };
    wants.into_iter().map(take).collect()
}
