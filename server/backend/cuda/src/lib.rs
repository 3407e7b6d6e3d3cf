//! The back end for NVIDIA GPUs. It loads the driver and NVRTC at run time, and so builds with no
//! toolkit. A row's logits are the same bits in any company, and however the layers are split.

#![allow(unsafe_code)]

mod backend;
mod bounds;
mod cache;
mod compiler;
mod device;
mod driver;
mod flash;
mod fragments;
mod functions;
mod fusion;
mod image_cache;
mod instruction;
mod kernels;
mod multiplication;
mod needs;
mod nvml;
mod nvrtc;
mod packing;
mod parallel;
mod parameters;
mod program;
mod runs;
mod scan;
mod split;
mod stage;
mod state_transfer;
mod step;
mod texts;
mod tile_choice;
mod tiles;
mod tops;
mod tower;
mod tower_plan;
mod transfer;
mod tuning;
mod turns;
mod vectors;
mod weights;
mod workspace;

pub use compiler::{compile, image_for};
pub use device::{Cuda, GpuInfo, gpus, is_driver_installed};
pub use kernels::KernelSet;

/// How work is cut into kernels and thread blocks. It needs no driver, so it can be checked for any GPU.
pub mod plan {
    pub use crate::driver::Traits;
    pub use crate::flash::{Flash, Heads};
    pub use crate::fragments::Encoding;
    pub use crate::kernels::{COMMON_SOURCE, Kernel, Variant};
    pub use crate::parameters::{CacheType, Sight};
    pub use crate::program::embedding_variant;
    pub use crate::scan::scan_variant;
    pub use crate::tiles::{Shape, Tile, Tiling};
    pub use crate::tuning::Tuning;
    pub use crate::turns::Turns;
}
