//! The memory and the work that reading a grammar may take.

use std::cell::Cell;

use penstock_budget::{Refusal, Tally};

/// A unit of work takes about as long as filling a byte.
const MOST_WORK: usize = 512 << 20;
/// For the small things that are made between two charges.
const HEADROOM_BYTES: usize = 64 << 10;

/// Why a grammar was not compiled.
#[derive(Debug)]
pub(super) enum Fault {
    Memory(Refusal),
    /// A smaller or simpler one would do.
    TooLarge(&'static str),
    Invalid(String),
}

impl Fault {
    pub const WORK: Self = Self::TooLarge("it takes too much work to compile; make it smaller");
}

pub(super) struct Meter<'a> {
    tally: &'a Tally,
    work_left: Cell<usize>,
    passing_bytes: Cell<usize>,
}

impl<'a> Meter<'a> {
    pub fn new(tally: &'a Tally) -> Self {
        Self { tally, work_left: MOST_WORK.into(), passing_bytes: 0.into() }
    }

    pub fn work(&self, units: usize) -> Result<(), Fault> {
        let left = self.work_left.get().checked_sub(units).ok_or(Fault::WORK)?;
        self.work_left.set(left);
        Ok(())
    }

    /// For memory that stays until the grammar is compiled.
    pub fn keep(&self, bytes: usize) -> Result<(), Fault> {
        self.work(bytes)?;
        self.make_room(bytes)?;
        self.tally.charge(bytes).map_err(Fault::Memory)
    }

    /// For memory that is freed by the end of the [`Self::passing`] around it.
    pub fn borrow(&self, bytes: usize) -> Result<(), Fault> {
        self.work(bytes)?;
        self.make_room(bytes)?;
        self.passing_bytes.set(self.passing_bytes.get() + bytes);
        Ok(())
    }

    /// For memory that is freed before anything else is counted.
    pub fn make_room(&self, bytes: usize) -> Result<(), Fault> {
        let room = bytes + self.passing_bytes.get() + HEADROOM_BYTES;
        self.tally.make_room(room).map_err(Fault::Memory)
    }

    pub fn passing<T>(&self, task: impl FnOnce() -> T) -> T {
        let before = self.passing_bytes.get();
        let outcome = task();
        self.passing_bytes.set(before);
        outcome
    }

    /// Runs `task` with at most `units` of the work that is left.
    pub fn within<T>(&self, units: usize, task: impl FnOnce() -> T) -> T {
        let withheld = self.work_left.get().saturating_sub(units);
        self.work_left.set(self.work_left.get() - withheld);
        let outcome = self.passing(task);
        self.work_left.set(self.work_left.get() + withheld);
        outcome
    }
}
