//! The arithmetic. `tests/cpu/twin` restates each kernel as scalar code that it must equal.

mod encoder;
mod fixed_point;
mod float_product;
mod functions;
mod quantized;
mod rowwise;
mod softmax;

pub use encoder::LayerNorm;
pub use fixed_point::{FixedProduct, FixedStretch, ToFixed, fixed_panel_bytes, pack_fixed};
pub use float_product::FloatProduct;
pub use functions::{Activate, Apply, sigmoid, silu};
pub use quantized::{ActivationBlock, Fp8Product, Quantize, QuantizedProduct, STRETCH};
pub use rowwise::{Exponentiate, RmsNorm, ScaleAdd, add, exp};
pub use softmax::{ExtendSoftmax, Lanes, Softmax};

use super::simd::{Simd, Tile};

/// Raised whenever a kernel changes the bits that it gives.
pub const KERNEL_VERSION: u32 = 1;

/// How many bytes ahead of their use streamed weights are fetched.
pub const PREFETCH_DISTANCE: usize = 4096;

#[inline(always)]
fn run_tiles<S: Simd>(simd: S, mut tile: impl Tile, rows: usize) {
    let mut row = 0;
    while row < rows {
        row += simd.run_tile(&mut tile, row, rows - row);
    }
}
