use std::pin::pin;

use futures::FutureExt;
use penstock_budget::{Budget, Limits, Refusal, Reservation, Share, Tally};

const LIMITS: Limits = Limits { total: 100, share: 80, floor: 10 };

fn take(share: &Share, bytes: usize) -> Result<Reservation, Refusal> {
    let mut reservation = share.reservation();
    reservation.try_grow(bytes).map(|()| reservation)
}

#[test]
fn a_caller_keeps_within_its_share_and_has_its_floor_whatever_the_others_hold() {
    let budget = Budget::new(LIMITS);
    let [first, second, third] = [(); 3].map(|()| budget.share());
    assert_eq!(take(&first, 81).unwrap_err(), Refusal::TooLarge { bytes: 81, share: 80 });
    let mut held = [take(&first, 80).unwrap(), take(&second, 40).unwrap()];
    for share in [&first, &second] {
        assert_eq!(take(share, 1).unwrap_err(), Refusal::Busy);
    }
    assert!(take(&third, 10).is_ok() && take(&third, 11).is_err());

    held[0].shrink_to(75);
    assert!(take(&third, 15).is_ok() && take(&third, 16).is_err());
    drop(held);
    assert_eq!([first.held(), second.held()], [0, 0]);
}

#[test]
fn those_that_wait_go_in_turn_as_memory_is_freed() {
    let share = Budget::new(LIMITS).share();
    let mut held = take(&share, 70).unwrap();
    let (mut large, mut small) = (share.reservation(), share.reservation());
    let (mut large, mut small) = (pin!(large.grow(60)), pin!(small.grow(5)));
    assert!(large.as_mut().now_or_never().is_none() && small.as_mut().now_or_never().is_none());
    held.shrink_to(10);
    assert_eq!([large.now_or_never(), small.now_or_never()], [Some(Ok(())); 2]);
    assert_eq!(share.held(), 75);
}

#[test]
fn new_work_leaves_room_for_work_in_progress() {
    let share = Budget::new(LIMITS).share();
    let (mut running, mut new) = (take(&share, 50).unwrap(), share.reservation());
    assert_eq!(new.try_grow_leaving(11, 20), Err(Refusal::Busy));
    assert_eq!([new.try_grow_leaving(10, 20), running.try_grow(20)], [Ok(()); 2]);
}

#[test]
fn a_tally_covers_its_charges_and_tells_too_large_from_busy() {
    let share = Budget::new(LIMITS).share();
    let (tally, other) = (Tally::new(&share), take(&share, 20).unwrap());
    assert_eq!([tally.charge(30), tally.make_room(25), tally.make_room(30)], [Ok(()); 3]);
    assert_eq!(tally.charge(31), Err(Refusal::Busy));
    tally.set_held_elsewhere(other.bytes());
    assert_eq!(tally.charge(31), Err(Refusal::TooLarge { bytes: 81, share: 80 }));

    assert_eq!(tally.beside().charge(31), Err(Refusal::TooLarge { bytes: 81, share: 80 }));

    let part = tally.split_off(10);
    tally.trim();
    assert_eq!((tally.charged(), part.bytes(), share.held()), (20, 10, 50));
}
