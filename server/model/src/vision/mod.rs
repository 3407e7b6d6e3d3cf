//! How a model takes pictures: its tower, and what a picture becomes in a prompt.

mod families;
mod files;
mod layers;
mod layout;
mod opening;
mod options;
mod parts;
mod pass;
mod patches;
mod positions;
mod processor;
mod sizing;
mod tensors;

pub use self::layout::{Layout, Tile};
pub(crate) use self::opening::{Text, open};
pub use self::options::{Projector, VisionOptions};
pub use self::parts::Vision;
