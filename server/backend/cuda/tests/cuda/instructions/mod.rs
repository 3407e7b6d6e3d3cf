//! Each instruction of `kernels/instructions.cu`, and `wgmma`, on whichever driver is loaded. Every test checks
//! its outputs by itself, and [`recording`] also compares them with the stand-in's.

mod halves;
pub mod layouts;
mod moves;
pub mod numbers;
mod products;
mod recording;
pub mod tile;
pub mod wgmma;
