//! When a request may take memory from its caller's share, and how long it waits for it.

use std::time::Duration;

use penstock_budget::{Refusal, Reservation, Share, Tally};
use tokio::time::timeout;

const SMALL_BODY_BYTES: usize = 256 << 10;
/// How long a request in progress waits for the caller's others to free memory.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// How often a request that waits to be queued works out its cost again.
const RECOUNT: Duration = Duration::from_millis(100);

/// What new requests leave of a share, so that those in progress can finish.
fn spare(reservation: &Reservation) -> usize {
    reservation.limit() / 4
}

/// Holds `bytes` in all for a body. A large one leaves more, so that it cannot shut out ordinary ones.
pub fn reserve_body(reservation: &mut Reservation, bytes: usize) -> Result<(), Refusal> {
    let spare = if bytes > SMALL_BODY_BYTES { reservation.limit() / 3 } else { spare(reservation) };
    reservation.try_grow_leaving(bytes.saturating_sub(reservation.bytes()), spare)
}

/// For what a request holds while it is queued and running. One that could not leave the spare room
/// even if it were alone need not. `reservation` has what was waited for.
pub fn reserve_to_queue(
    mut reservation: Reservation,
    tally: &Tally,
    bytes: usize,
) -> Result<Reservation, Refusal> {
    tally.trim();
    tally.set_held_elsewhere(tally.whole() - tally.charged() + bytes);
    tally.make_room(0)?;
    let left = spare_beside(&reservation, tally.whole());
    reservation.shrink_to(bytes);
    // What was waited for has left its room already.
    let left = if reservation.bytes() > 0 { 0 } else { left };
    reservation.try_grow_leaving(bytes - reservation.bytes(), left).map(|()| reservation)
}

/// A few pictures fill a share, so a request that holds `held` waits for what its own take in the
/// engine. That `cost` falls when another request brings memory that they can share.
pub async fn wait_to_queue(
    share: &Share,
    held: usize,
    cost: impl Fn() -> usize,
) -> Result<Reservation, Refusal> {
    let mut reservation = share.reservation();
    let wait = async {
        loop {
            let bytes = cost();
            let left = spare_beside(&reservation, held + bytes);
            if let Ok(outcome) = timeout(RECOUNT, reservation.grow_leaving(bytes, left)).await {
                return outcome;
            }
        }
    };
    timeout(PATIENCE, wait).await.unwrap_or(Err(Refusal::Busy)).map(|()| reservation)
}

fn spare_beside(reservation: &Reservation, whole: usize) -> usize {
    if whole > reservation.limit() / 2 { 0 } else { spare(reservation) }
}

/// For this many bytes of keys and values.
pub async fn reserve_transfer(share: &Share, bytes: usize) -> Result<Reservation, Refusal> {
    let mut reservation = share.reservation();
    let (bytes, left) = (transfer_cost(&reservation, bytes), spare(&reservation));
    let wait = timeout(PATIENCE, reservation.grow_leaving(bytes, left));
    wait.await.unwrap_or(Err(Refusal::Busy)).map(|()| reservation)
}

/// They are copied as they are gathered, sealed or opened. One sequence's can be larger than any share,
/// so none counts as more than a part of it, and a caller moves two large ones at a time.
pub fn transfer_cost(reservation: &Reservation, bytes: usize) -> usize {
    bytes.saturating_mul(3).min(reservation.limit() * 3 / 10)
}

pub async fn wait_for_room(tally: &mut Tally, bytes: usize) -> Result<(), Refusal> {
    timeout(PATIENCE, tally.wait_for_room(bytes)).await.unwrap_or(Err(Refusal::Busy))
}
