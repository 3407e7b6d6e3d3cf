//! Responses that are kept in memory, for the requests that refer to them.

pub mod ids;
mod store;

pub use self::store::{Item, Store, Stored};
