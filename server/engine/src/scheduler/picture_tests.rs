//! How steps are divided while the tower works.

use super::tests::{remove, sequence};
use super::*;
use crate::Tenancy;
use crate::tiles::tests::tile;

/// Its second row begins a tile of `rows`, which a token follows.
fn with_picture(name: u32, rows: usize) -> Sequence<u32> {
    Sequence { tiles: vec![tile(name as u8, 1, rows)], ..sequence(name, rows + 2) }
}

/// Runs a step in which every tile that is due has a lane. Gives the rows of its chunks and encodings.
fn step(scheduler: &mut Scheduler<u32>) -> (Vec<usize>, Vec<usize>) {
    for (lane, need) in scheduler.needs().into_iter().enumerate() {
        scheduler.running()[need.sequence].lane = need.is_due.then_some(lane);
    }
    let step = scheduler.schedule();
    step.turns.iter().for_each(|turn| scheduler.record(turn, |name, _| Verdict::Continue(*name)));
    let chunks = step.batch.chunks.iter().map(|chunk| chunk.rows.len());
    (chunks.collect(), step.encodings.iter().map(|encoding| encoding.rows).collect())
}

fn deliver(scheduler: &mut Scheduler<u32>) {
    for Need { key, asker, .. } in scheduler.needs() {
        scheduler.deliver_embeddings(key, asker.request, vec![0.0; key.tile.rows].into());
    }
}

#[test]
fn the_tower_has_a_whole_step_alone_half_beside_a_prompt_and_little_beside_a_stream() {
    let mut scheduler = Scheduler::new(4, 200, 32);
    scheduler.add(with_picture(1, 300));
    assert_eq!(step(&mut scheduler), (vec![1], vec![]));
    assert_eq!(step(&mut scheduler), (vec![], vec![200]));
    scheduler.add(sequence(2, 150));
    assert_eq!(step(&mut scheduler), (vec![100], vec![100]));
    assert_eq!(step(&mut scheduler), (vec![50], vec![150]));
    assert_eq!(step(&mut scheduler), (vec![1], vec![ROWS_BESIDE_STREAMS]));
    deliver(&mut scheduler);
    assert_eq!(step(&mut scheduler), (vec![ROWS_BESIDE_STREAMS, 1], vec![]));
}

#[test]
fn the_tower_is_paced_beside_another_tenants_stream() {
    let mut scheduler = Scheduler::new(4, 200, 32);
    scheduler.pacer = Some(Pacer::new(RowCost { positions_per_row: 1e9 }, 8.0));
    scheduler.add(with_picture(1, 300));
    step(&mut scheduler);
    step(&mut scheduler);
    scheduler.add(Sequence { tenant: Tenancy::new(TenantId(1)), ..sequence(2, 1) });
    for _ in 0..5 {
        assert_eq!(step(&mut scheduler), (vec![1], vec![3]));
    }
}

#[test]
fn a_step_passes_its_budget_by_one_whole_tile_at_most() {
    let mut scheduler = Scheduler::new(4, 20, 32);
    for name in 1..=2 {
        let tenant = Tenancy::new(TenantId(name.into()));
        scheduler.add(Sequence { has_whole_tiles: true, tenant, ..with_picture(name, 30) });
    }
    step(&mut scheduler);
    deliver(&mut scheduler);
    assert_eq!(step(&mut scheduler).0, [30]);
    assert_eq!(step(&mut scheduler).0, [1, 30]);
}

#[test]
fn a_request_waits_for_an_earlier_one_with_its_picture_and_for_no_later_one() {
    let mut scheduler = Scheduler::new(4, 200, 32);
    for (request, reuses_cache) in [(1, true), (2, true), (3, false)] {
        scheduler.add(Sequence { request, reuses_cache, ..with_picture(1, 30) });
    }
    let running = |scheduler: &mut Scheduler<u32>| -> Vec<_> {
        step(scheduler);
        scheduler.running().iter().map(|sequence| sequence.request).collect()
    };
    assert_eq!(running(&mut scheduler), [1, 3]);
    remove(&mut scheduler, 1);
    assert_eq!(running(&mut scheduler), [3, 2]);
}
