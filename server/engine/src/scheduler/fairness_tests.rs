use super::*;
use crate::Tenancy;

/// A sequence's owner is its tenant, and how many tokens it has yet to draw.
type Fair = Scheduler<(u64, usize)>;

const ENDLESS: usize = usize::MAX;

fn sequence(tenant: u64, token: u32, prompt: usize, answer: usize) -> Sequence<(u64, usize)> {
    let mut sequence = Sequence::new((tenant, answer), vec![token; prompt], BEST, usize::MAX);
    sequence.tenant = Tenancy::new(TenantId(tenant));
    sequence
}

fn flood(scheduler: &mut Fair, tenant: u64, count: u32, prompt: usize, answer: usize) {
    (0..count).for_each(|token| scheduler.add(sequence(tenant, token, prompt, answer)));
}

/// Runs a step, and returns the rows that tenants 0, 1 and 2 had in it.
fn step(scheduler: &mut Fair) -> [usize; 3] {
    let mut rows = [0; 3];
    for turn in scheduler.schedule().turns {
        rows[scheduler.sequence_of(&turn).unwrap().owner.0 as usize] += turn.positions.len();
        scheduler.record(&turn, |(_, left), _| {
            *left -= 1;
            if *left == 0 { Verdict::Stop } else { Verdict::Continue(7) }
        });
    }
    rows
}

#[test]
fn a_flood_has_every_slot_until_another_tenant_wants_its_half() {
    let mut scheduler = Fair::new(4, 100, 64);
    flood(&mut scheduler, 0, 50, 1, ENDLESS);
    assert_eq!(step(&mut scheduler), [4, 0, 0]);
    flood(&mut scheduler, 1, 3, 1, 2);
    let steps = [(); 5].map(|()| step(&mut scheduler));
    assert_eq!(steps, [[2, 2, 0], [2, 2, 0], [3, 1, 0], [3, 1, 0], [4, 0, 0]]);
}

#[test]
fn prompts_share_a_step_equally_and_what_one_cannot_use_goes_to_the_others() {
    let mut scheduler = Fair::new(8, 90, 256);
    flood(&mut scheduler, 0, 5, 1000, 1);
    assert_eq!(step(&mut scheduler), [90, 0, 0]);
    flood(&mut scheduler, 1, 1, 1000, 1);
    flood(&mut scheduler, 2, 1, 41, 1);
    assert!(step(&mut scheduler).iter().all(|rows| (29..=31).contains(rows)));
    let [first, second, last] = step(&mut scheduler);
    assert!(last <= 12 && first.abs_diff(second) <= 1 && first + second + last == 90);
}

#[test]
fn tenants_that_outnumber_the_slots_take_turns() {
    let mut scheduler = Fair::new(1, 100, 64);
    (0..3).for_each(|tenant| flood(&mut scheduler, tenant, 9, 1, ENDLESS));
    let mut served: Vec<_> = (0..128 * 4).map(|_| step(&mut scheduler)).collect();
    served.dedup();
    assert_eq!(served, [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]]);
}

#[test]
fn blocks_beyond_an_equal_share_are_given_up() {
    let mut scheduler = Fair::new(16, 1000, 8);
    flood(&mut scheduler, 0, 9, 40, ENDLESS);
    assert_eq!(step(&mut scheduler), [160, 0, 0]);
    flood(&mut scheduler, 1, 9, 40, ENDLESS);
    step(&mut scheduler);
    step(&mut scheduler);
    let held: Vec<_> = scheduler.tenant_loads().values().map(|load| load.kv_blocks).collect();
    assert_eq!((held, scheduler.load().preemptions), (vec![4, 4], 2));
}

#[test]
fn a_prompt_that_needs_the_whole_cache_is_not_starved_by_small_ones() {
    let mut scheduler = Fair::new(4, 100, 8);
    flood(&mut scheduler, 0, 1000, 3, 5);
    step(&mut scheduler);
    flood(&mut scheduler, 1, 1, 250, 2);
    assert_eq!((0..12).map(|_| step(&mut scheduler)[1]).sum::<usize>(), 251);
}

#[test]
fn a_tenant_runs_no_more_sequences_than_its_limit() {
    let mut scheduler = Fair::new(4, 100, 64);
    for token in 0..4 {
        let mut sequence = sequence(0, token, 1, ENDLESS);
        sequence.tenant.max_running = Some(3);
        scheduler.add(sequence);
    }
    assert_eq!(step(&mut scheduler), [3, 0, 0]);
}

#[test]
fn neither_the_cache_nor_a_slot_shows_one_tenant_to_another() {
    let mut scheduler = Fair::new(1, 100, 64);
    for (tenant, rows) in [(0, 70), (1, 70), (0, 1)] {
        flood(&mut scheduler, tenant, 1, 70, 1);
        assert_eq!(step(&mut scheduler)[tenant as usize], rows);
    }
    assert!(scheduler.in_slot(0, TenantId(2)).is_none());
    assert_eq!([2, 1, 1].map(|tenant| scheduler.erase(0, TenantId(tenant))), [0, 70, 0]);
    flood(&mut scheduler, 0, 1, 70, 1);
    assert_eq!(step(&mut scheduler), [1, 0, 0]);
}

#[test]
fn under_any_load_every_step_does_work_and_every_tenant_is_served() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (slots, budget) = (random.usize(1..6), [1, 3, 64, 512][random.usize(..4)]);
        let mut scheduler = Fair::new(slots, budget, 10);
        let (mut unserved, mut arrivals) = ([0; 3], 30);
        for _ in 0..200_000 {
            while arrivals > 0 && (scheduler.is_idle() || random.u8(..8) == 0) {
                let (tenant, token) = (random.u64(..5).saturating_sub(2), random.u32(..3));
                let mut new = sequence(tenant, token, random.usize(1..150), random.usize(1..170));
                new.required_slot = (random.u8(..9) == 0).then(|| random.usize(..slots));
                scheduler.add(new);
                arrivals -= 1;
            }
            if scheduler.is_idle() {
                break;
            }
            let (present, rows) = (scheduler.tenant_loads(), step(&mut scheduler));
            assert!((1..=budget).contains(&rows.iter().sum()), "seed {seed}");
            for (tenant, steps) in unserved.iter_mut().enumerate() {
                let waits = rows[tenant] == 0 && present.contains_key(&TenantId(tenant as u64));
                *steps = if waits { *steps + 1 } else { 0 };
                // Two turns of each other tenant, with the reading of their prompts.
                assert!(*steps < 4 * (128 + 320 / budget), "seed {seed}: tenant {tenant} starves");
            }
        }
        assert!(scheduler.is_idle() && scheduler.load().held_blocks == 0, "seed {seed}");
    }
}

#[test]
fn a_slot_forgets_a_tenant_that_can_no_longer_call() {
    let mut scheduler = Fair::new(1, 100, 64);
    for tenant in [0, 1] {
        flood(&mut scheduler, tenant, 1, 70, 1);
        step(&mut scheduler);
    }
    scheduler.keep_tenants(&[TenantId(1)].into());
    assert_eq!(
        [0, 1].map(|tenant| scheduler.in_slot(0, TenantId(tenant)).is_some()),
        [false, true]
    );
}

#[test]
fn whole_sequences_pass_the_budget_by_less_than_one_and_tenants_take_turns() {
    let mut scheduler = Fair::new(8, 50, 64);
    for tenant in [0, 1, 2, 0, 1, 2] {
        let whole = sequence(tenant, 1, 40, 1);
        scheduler.add(Sequence { is_indivisible: true, reuses_cache: false, ..whole });
    }
    assert_eq!([(); 3].map(|()| step(&mut scheduler)), [[40, 40, 0], [40, 0, 40], [0, 40, 40]]);
}
