//! The driver's objects, each with an owner.

mod capture;
mod context;
mod memory;
mod module;
mod stream;

pub use capture::Captured;
pub use context::{Address, Context, HOPPER, Traits, describe, driver_version};
pub use memory::{Buffer, Pinned};
pub use module::{Function, Module};
pub use stream::{Event, Gpu};
