//! The memory that requests may take, and each caller's share of it. Work reserves its cost before
//! it spends it, and gives it back by dropping the [`Reservation`].

pub mod heap;
mod share;
mod tally;

pub use share::{Budget, Limits, Refusal, Reservation, Share};
pub use tally::Tally;
