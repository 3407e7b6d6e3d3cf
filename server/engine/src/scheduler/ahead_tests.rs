use penstock_backend::Want;

use super::tests::{scheduler, sequence};
use super::*;

const fn best_of(output: usize) -> Input {
    Input::BestOf { output }
}

/// Each chunk's first position, its first input and its length.
fn chunks(step: &Step) -> Vec<(usize, Input, usize)> {
    step.batch.chunks.iter().map(|it| (it.start, it.rows[0].input, it.rows.len())).collect()
}

/// Each sequence draws its own name.
fn record(scheduler: &mut Scheduler<u32>, step: &Step) {
    step.turns.iter().for_each(|turn| scheduler.record(turn, |name, _| Verdict::Continue(*name)));
}

#[test]
fn a_step_goes_ahead_only_if_the_device_has_the_token_of_every_stream() {
    for (want, expected) in
        [(BEST, Some(vec![(3, best_of(0), 1), (5, best_of(1), 1)])), (Want::Logits, None)]
    {
        let mut scheduler = scheduler(4, 100, 8, &[3]);
        scheduler.add(Sequence { want, ..sequence(2, 5) });
        let first = scheduler.schedule();
        assert_eq!(scheduler.schedule_ahead(&first.turns).as_ref().map(chunks), expected);
    }
}

#[test]
fn a_step_ahead_reads_prompts_and_admits_requests_to_what_is_still_in_flight() {
    let mut scheduler = scheduler(4, 43, 8, &[3]);
    scheduler.add(Sequence { want: Want::Logits, ..sequence(2, 50) });
    let first = scheduler.schedule();
    scheduler.add(sequence(2, 35));
    let ahead = scheduler.schedule_ahead(&first.turns).unwrap();
    let prompt = Input::Token(2);
    assert_eq!(chunks(&ahead), [(3, best_of(0), 1), (40, prompt, 10), (32, prompt, 3)]);
}

#[test]
fn neither_a_queue_nor_a_stream_at_its_last_token_keeps_a_step_from_going_ahead() {
    let mut scheduler = scheduler(2, 100, 8, &[3]);
    scheduler.add(Sequence { limit: 6, want: Want::Logits, ..sequence(2, 5) });
    scheduler.add(sequence(3, 7));
    let first = scheduler.schedule();
    let second = scheduler.schedule_ahead(&first.turns).unwrap();
    assert_eq!(chunks(&second), [(3, best_of(0), 1)]);

    scheduler.record(&first.turns[0], |_, _| Verdict::Continue(1));
    scheduler.record(&first.turns[1], |_, _| Verdict::Stop);
    let third = scheduler.schedule_ahead(&second.turns).unwrap();
    assert_eq!(chunks(&third), [(4, best_of(0), 1), (0, Input::Token(3), 7)]);
}

#[test]
fn no_stream_is_pre_empted_for_a_token_that_may_end_its_own() {
    let mut scheduler = scheduler(4, 100, 2, &[32, 10]);
    let first = scheduler.schedule();
    assert!(scheduler.schedule_ahead(&first.turns).is_none());
    assert_eq!(scheduler.load().preemptions, 0);
}

#[test]
fn a_turn_on_the_wrong_token_is_taken_again_and_the_device_must_be_right_once_more() {
    let mut scheduler = scheduler(4, 100, 8, &[3, 5]);
    let first = scheduler.schedule();
    let mut second = scheduler.schedule_ahead(&first.turns).unwrap();
    record(&mut scheduler, &first);
    first.turns.iter().for_each(|turn| scheduler.confirm(turn, 2, &mut second.turns));

    let third = scheduler.schedule_ahead(&second.turns).unwrap();
    assert_eq!(chunks(&third), [(3, Input::Token(1), 1), (6, best_of(1), 1)]);
    record(&mut scheduler, &second);
    assert!(scheduler.running().iter().map(|it| it.tokens.len()).eq([4, 7]));

    assert!(scheduler.schedule_ahead(&third.turns).is_none());
    record(&mut scheduler, &third);
    scheduler.confirm(&third.turns[0], 1, &mut []);
    let fourth = scheduler.schedule();
    assert!(scheduler.schedule_ahead(&fourth.turns).is_some());
}
