//! Regular expressions with intersection and difference, and the patterns that spell them.

mod assertions;
mod intersections;
mod library;
mod parser;
mod set;

pub(super) use self::assertions::{Anchoring, Pattern, compile};
pub(super) use self::library::{FUEL_BYTES, Translation};
pub(super) use self::set::{Regexes, Rx, UNBOUNDED};
