//! From a picture's file to pixels of the size that a model takes. The same file gives the same
//! pixels on every machine.

mod decoder;
mod error;
mod picture;
mod pixels;
mod resize;
mod webp;

pub use error::Error;
pub use picture::{Digest, MAX_PIXELS, Picture};
pub use pixels::{Pixels, Size};
pub use resize::{Filter, resize_cost};
