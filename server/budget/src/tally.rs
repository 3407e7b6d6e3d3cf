//! For work that learns its cost as it goes.

use std::cell::{Cell, RefCell};

use crate::share::{Refusal, Reservation, Share};

/// Small charges are reserved together, since each reservation takes a lock.
const STEP_BYTES: usize = 8 << 10;
/// A request's connection is reserved apart, and takes less than one in this many parts of a share.
const CONNECTION_PARTS: usize = 128;

/// Counts what one request allocates, and keeps a reservation that covers it.
#[derive(Debug)]
pub struct Tally {
    reservation: RefCell<Reservation>,
    charged: Cell<usize>,
    /// What the request holds in other reservations.
    elsewhere: Cell<usize>,
}

impl Tally {
    pub fn new(share: &Share) -> Self {
        share.reservation().into()
    }

    /// A second one for the same request.
    #[must_use]
    pub fn beside(&self) -> Self {
        let other = Self::from(self.reservation.borrow_mut().split_off(0));
        other.set_held_elsewhere(self.whole());
        other
    }

    /// What is charged here, and what the request holds elsewhere.
    pub fn whole(&self) -> usize {
        self.charged().saturating_add(self.elsewhere.get())
    }

    pub fn charged(&self) -> usize {
        self.charged.get()
    }

    /// Call it before allocating `bytes` that stay.
    pub fn charge(&self, bytes: usize) -> Result<(), Refusal> {
        self.make_room(bytes).map(|()| self.charged.set(self.charged() + bytes))
    }

    /// Call it before work that takes `bytes`, and frees them before anything else is charged.
    pub fn make_room(&self, bytes: usize) -> Result<(), Refusal> {
        let lacking = self.lacking(bytes)?;
        let reservation = &mut *self.reservation.borrow_mut();
        match lacking {
            0 => Ok(()),
            _ => (reservation.try_grow(lacking.max(STEP_BYTES)))
                .or_else(|_| reservation.try_grow(lacking)),
        }
    }

    /// As [`Self::make_room`], but it waits while the caller's other requests hold the memory. The
    /// wait needs a deadline.
    pub async fn wait_for_room(&mut self, bytes: usize) -> Result<(), Refusal> {
        match self.make_room(bytes) {
            Err(Refusal::Busy) => {
                let lacking = self.lacking(bytes)?;
                self.reservation.get_mut().grow(lacking).await
            }
            outcome => outcome,
        }
    }

    /// Fails if `bytes` more could never fit. It reserves nothing.
    pub fn check(&self, bytes: usize) -> Result<(), Refusal> {
        self.lacking(bytes).map(drop)
    }

    /// Takes over a reservation of the same caller's, all of which then counts as charged.
    pub fn join(&self, other: Reservation) {
        self.charged.set(self.charged() + other.bytes());
        self.reservation.borrow_mut().join(other);
    }

    /// Call it once `bytes` that were charged have been freed.
    pub fn release(&self, bytes: usize) {
        self.charged.set(self.charged().saturating_sub(bytes));
    }

    /// Gives back whatever is reserved and not charged.
    pub fn trim(&self) {
        self.reservation.borrow_mut().shrink_to(self.charged());
    }

    /// Moves `bytes` that were charged into a reservation of their own.
    pub fn split_off(&self, bytes: usize) -> Reservation {
        self.release(bytes);
        self.reservation.borrow_mut().split_off(bytes)
    }

    /// Counts memory that the request holds elsewhere, so that a request which can never fit is not
    /// told to try again.
    pub fn set_held_elsewhere(&self, bytes: usize) {
        self.elsewhere.set(bytes);
    }

    fn lacking(&self, bytes: usize) -> Result<usize, Refusal> {
        let reservation = self.reservation.borrow();
        let needed = self.charged().saturating_add(bytes);
        let share = reservation.limit();
        let whole = self.whole().saturating_add(bytes).saturating_add(share / CONNECTION_PARTS);
        if whole > share {
            return Err(Refusal::TooLarge { bytes: whole, share });
        }
        Ok(needed.saturating_sub(reservation.bytes()))
    }
}

/// All that the reservation holds counts as charged.
impl From<Reservation> for Tally {
    fn from(reservation: Reservation) -> Self {
        let charged = reservation.bytes().into();
        Self { reservation: reservation.into(), charged, elsewhere: Cell::default() }
    }
}
