//! From a prompt's pictures to embeddings, for those that no cache has.
//!
//! A tenant has one picture at a time decoded, off the engine's thread, and one of the tower's lanes.
//! The scheduler says which tiles are needed, and how much of each step they get.

mod decoding;
mod encoder;
mod plan;
mod prompt;
mod tower;
mod workspace;

pub use encoder::Encoder;
pub use plan::{PictureCost, TowerShape, overrun};
pub use prompt::{PromptPictures, check, workspace_bytes};
pub use workspace::{WorkspaceClaim, Workspaces};
