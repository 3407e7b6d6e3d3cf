//! A request's pictures: brought, opened, laid out and checked, all before it is queued.

mod check;
mod gather;
mod opened;

pub use self::check::check;
pub use self::gather::{Asked, read};
pub use self::opened::Pictures;
