//! On a simulated machine, where a step takes its overhead and the cost of its rows.

use super::simulated::{Device, STATE_BYTES};
use super::*;
use crate::cache::CachePlan;
use crate::{Checkpointing, Tenancy};

const OVERHEAD: f64 = 4.0;
const COST: RowCost = RowCost { positions_per_row: 200.0 };
const CONTEXT: usize = 4096;

/// A sequence's owner is its tenant, and how many tokens it has yet to draw.
struct Machine {
    scheduler: Scheduler<(u64, usize)>,
    /// The sequences of tenant 0, which come again as they end: their prompts and their answers.
    flood: (usize, usize),
    requests: u32,
    flood_rows: usize,
}

impl Machine {
    fn new(count: usize, flood: (usize, usize)) -> Self {
        let mut scheduler = Scheduler::new(4, 512, CONTEXT / 32);
        scheduler.pacer = Some(Pacer::new(COST, OVERHEAD));
        let mut machine = Self { scheduler, flood, requests: 0, flood_rows: 0 };
        (0..count).for_each(|_| machine.add(0, flood));
        machine
    }

    fn add(&mut self, tenant: u64, (prompt, answer): (usize, usize)) {
        self.requests += 1;
        let mut sequence =
            Sequence::new((tenant, answer), vec![self.requests; prompt], BEST, CONTEXT);
        sequence.tenant = Tenancy::new(TenantId(tenant));
        self.scheduler.add(sequence);
    }

    /// Gives its time, and whether a sequence of tenant 1 ended in it.
    fn step(&mut self) -> (f64, bool) {
        let (step, mut ended) = (self.scheduler.schedule(), Vec::new());
        assert!(!step.turns.is_empty());
        for turn in &step.turns {
            let is_flood = self.scheduler.sequence_of(turn).unwrap().owner.0 == 0;
            self.flood_rows += if is_flood { turn.positions.len() } else { 0 };
            self.scheduler.record(turn, |(tenant, left), _| {
                *left -= 1;
                ended.extend((*left == 0).then_some(*tenant));
                if *left == 0 { Verdict::Stop } else { Verdict::Continue(7) }
            });
        }
        ended.iter().filter(|&&tenant| tenant == 0).for_each(|_| self.add(0, self.flood));
        (OVERHEAD + COST.of_step(&step), ended.contains(&1))
    }

    /// Of requests by tenant 1 that each arrive just as a step has begun.
    fn median_latency(&mut self, request: (usize, usize)) -> f64 {
        let mut latencies = [(); 41].map(|()| {
            let mut latency = if self.scheduler.is_idle() { 0.0 } else { self.step().0 };
            self.add(1, request);
            loop {
                let (time, has_ended) = self.step();
                latency += time;
                if has_ended {
                    self.scheduler.note_departure(TenantId(1), Instant::now());
                    return latency;
                }
            }
        });
        latencies.sort_by(f64::total_cmp);
        latencies[20]
    }
}

#[test]
fn no_flood_doubles_the_median_latency_of_another_tenant_and_none_is_starved() {
    for request in [(8, 16), (40, 100), (300, 20)] {
        let alone = Machine::new(0, (0, 0)).median_latency(request);
        for flood in [(1, 1), (1, 1000), (100, 1), (900, 100), (3000, 1000), (CONTEXT - 2, 1)] {
            let mut machine = Machine::new(8, flood);
            (0..20).for_each(|_| _ = machine.step());
            machine.flood_rows = 0;
            let ratio = machine.median_latency(request) / alone;
            assert!(ratio < 2.0, "{request:?} takes {ratio} times as long beside {flood:?}");
            assert!(machine.flood_rows > 41, "{flood:?} starves beside {request:?}");
        }
    }
}

#[test]
fn a_long_prompt_ends_though_lending_its_blocks_costs_it_its_window_or_its_state() {
    for (window, state_bytes, per_slot) in [(Some(128), 0, None), (None, STATE_BYTES, Some(0))] {
        let options = Checkpointing { per_slot, ..Checkpointing::default() };
        let plan = CachePlan {
            window,
            state_bytes,
            slots: 4,
            batch_tokens: 512,
            longest_draft: 0,
            options,
        };
        for flood in [(8, 16), (8, 300), (40, 1000)] {
            let mut machine = Machine::new(0, flood);
            machine.scheduler = Device::new(plan, CONTEXT / 32, true).1;
            machine.scheduler.pacer = Some(Pacer::new(COST, OVERHEAD));
            machine.add(1, (CONTEXT - 2, 1));
            machine.step();
            machine.add(0, flood);
            let ends = (0..50_000).any(|_| machine.step().1);
            assert!(ends, "{plan:?} starves beside {flood:?}");
        }
    }
}

#[test]
fn steps_are_large_again_once_the_other_tenant_has_long_been_gone() {
    let mut machine = Machine::new(1, (2000, 1));
    machine.median_latency((8, 16));
    let largest = |machine: &mut Machine| (0..9).map(|_| machine.step().0).fold(0.0, f64::max);
    assert!(largest(&mut machine) < 50.0);
    machine.scheduler.set_pace(OVERHEAD, Instant::now() + std::time::Duration::from_secs(11));
    assert!(largest(&mut machine) > 512.0);
}
