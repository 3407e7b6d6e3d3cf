use super::*;

impl<T> Scheduler<T> {
    /// For a model with paged layers alone.
    pub fn new(slots: usize, budget: usize, blocks: usize) -> Self {
        Self::with_cache(budget, CacheShape { blocks, slots, ..CacheShape::default() })
    }
}

/// A sequence named by the one token that its prompt repeats.
pub fn sequence(name: u32, prompt: usize) -> Sequence<u32> {
    Sequence { request: name.into(), ..Sequence::new(name, vec![name; prompt], BEST, 1000) }
}

pub fn remove(scheduler: &mut Scheduler<u32>, name: u64) {
    scheduler.remove_request(TenantId(0), name, |_| {});
}

pub fn scheduler(slots: usize, budget: usize, blocks: usize, prompts: &[usize]) -> Scheduler<u32> {
    let mut scheduler = Scheduler::new(slots, budget, blocks);
    (1..).zip(prompts).for_each(|(name, &prompt)| scheduler.add(sequence(name, prompt)));
    scheduler
}

/// Runs a step in which each sequence draws its own name, and returns the positions of its chunks.
fn step(scheduler: &mut Scheduler<u32>) -> Vec<(usize, usize)> {
    let step = scheduler.schedule();
    step.turns.iter().for_each(|turn| scheduler.record(turn, |name, _| Verdict::Continue(*name)));
    step.batch.chunks.iter().map(|chunk| (chunk.start, chunk.start + chunk.rows.len())).collect()
}

#[test]
fn a_long_prompt_is_read_in_chunks_beside_running_streams() {
    let mut scheduler = scheduler(4, 10, 8, &[4, 20]);
    assert_eq!(step(&mut scheduler), [(0, 4), (0, 6)]);
    assert_eq!(step(&mut scheduler), [(4, 5), (6, 15)]);
    assert_eq!(step(&mut scheduler), [(5, 6), (15, 20)]);
    assert_eq!(step(&mut scheduler), [(6, 7), (20, 21)]);
}

#[test]
fn steps_stay_short_while_a_stream_waits_on_them() {
    let mut scheduler = scheduler(4, 200, 32, &[4, 700]);
    assert_eq!(step(&mut scheduler), [(0, 4), (0, 196)]);
    assert_eq!(step(&mut scheduler), [(4, 5), (196, 292)]);
    remove(&mut scheduler, 1);
    assert_eq!(step(&mut scheduler), [(292, 492)]);
}

#[test]
fn without_continuous_batching_a_request_waits_for_the_streams_to_end() {
    let mut scheduler = scheduler(4, 10, 8, &[4]);
    scheduler.is_continuous = false;
    assert_eq!(step(&mut scheduler), [(0, 4)]);
    scheduler.add(sequence(2, 3));
    assert_eq!(step(&mut scheduler), [(4, 5)]);
    let turn = scheduler.schedule().turns.remove(0);
    scheduler.record(&turn, |_, _| Verdict::Pending);
    assert_eq!(step(&mut scheduler), []);
    remove(&mut scheduler, 1);
    assert_eq!(step(&mut scheduler), [(0, 3)]);
}

#[test]
fn only_the_last_row_of_a_prompt_wants_logits() {
    let mut scheduler = scheduler(4, 10, 8, &[4, 20]);
    let wants: Vec<_> = scheduler.schedule().batch.rows().map(|row| row.want.is_some()).collect();
    assert_eq!(wants, (0..10).map(|row| row == 3).collect::<Vec<_>>());
}

#[test]
fn a_request_waits_for_a_slot_and_takes_it_in_the_step_after_it_is_freed() {
    let mut scheduler = scheduler(1, 10, 8, &[4, 3]);
    assert_eq!(step(&mut scheduler), [(0, 4)]);
    remove(&mut scheduler, 1);
    assert_eq!(step(&mut scheduler), [(0, 3)]);
}

#[test]
fn a_request_that_waits_for_one_slot_holds_up_nobody_else() {
    let mut scheduler = scheduler(2, 100, 8, &[4]);
    scheduler.add(Sequence { required_slot: Some(0), ..sequence(2, 5) });
    scheduler.add(sequence(3, 6));
    assert_eq!(step(&mut scheduler), [(0, 4), (0, 6)]);
    remove(&mut scheduler, 1);
    assert_eq!(step(&mut scheduler), [(6, 7), (0, 5)]);
    assert_eq!(scheduler.in_slot(0, TenantId(0)).map(|(sequence, _)| sequence.owner), Some(2));
}

#[test]
fn a_cached_prompt_still_runs_its_last_token() {
    let mut scheduler = scheduler(1, 100, 8, &[40]);
    step(&mut scheduler);
    for (reuses_cache, start) in [(true, 39), (false, 0)] {
        remove(&mut scheduler, 1);
        scheduler.add(Sequence { reuses_cache, ..sequence(1, 40) });
        assert_eq!(step(&mut scheduler), [(start, 40)]);
    }
}

#[test]
fn under_pressure_the_newest_waits_and_then_goes_on_from_its_own_tokens() {
    let mut scheduler = scheduler(4, 100, 2, &[32, 10]);
    assert_eq!(step(&mut scheduler), [(0, 32), (0, 10)]);
    assert_eq!(step(&mut scheduler), [(32, 33)]);
    assert_eq!(scheduler.load(), Load { running: 1, held_blocks: 2, preemptions: 1 });
    assert_eq!(scheduler.tenant_loads()[&TenantId(0)].waiting, 1);
    remove(&mut scheduler, 1);
    assert_eq!(step(&mut scheduler), [(0, 11)]);
}

#[test]
fn a_draft_counts_up_to_its_first_wrong_token() {
    let mut scheduler = scheduler(4, 100, 8, &[5]);
    step(&mut scheduler);
    scheduler.running()[0].draft = vec![1, 1, 9, 1];
    assert_eq!(step(&mut scheduler), [(5, 10)]);
    assert_eq!(step(&mut scheduler), [(8, 9)]);
}

#[test]
fn a_draft_never_takes_the_turn_of_another_stream() {
    let mut scheduler = scheduler(4, 4, 8, &[1, 1]);
    step(&mut scheduler);
    scheduler.running()[0].draft = vec![1; 8];
    assert_eq!(step(&mut scheduler), [(1, 4), (1, 2)]);
}

#[test]
fn a_paused_sequence_gives_way_to_another_tenant_at_once_and_to_its_own_once_parked() {
    let mut scheduler = scheduler(1, 100, 8, &[4, 3]);
    step(&mut scheduler);
    scheduler.pause(TenantId(0), 1);
    assert_eq!(step(&mut scheduler), []);
    scheduler.park(1);
    assert_eq!(step(&mut scheduler), [(0, 3)]);

    scheduler.pause(TenantId(0), 2);
    let mut other = sequence(3, 9);
    other.tenant.id = TenantId(1);
    scheduler.add(other);
    assert_eq!(step(&mut scheduler), [(0, 9)]);
    scheduler.remove_request(TenantId(1), 3, |_| {});
    assert_eq!(step(&mut scheduler), []);
    scheduler.unpause(1);
    assert_eq!(step(&mut scheduler), [(4, 5)]);
}
