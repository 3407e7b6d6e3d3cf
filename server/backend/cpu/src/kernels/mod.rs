//! The arithmetic. `tests/cpu/twin` restates each kernel as scalar code that it must equal.

mod encoder;
mod float_product;
mod functions;
mod quantized;
mod rowwise;

pub use encoder::LayerNorm;
pub use float_product::FloatProduct;
pub use functions::{Activate, Apply, sigmoid, silu};
pub use quantized::{ActivationBlock, Fp8Product, Quantize, QuantizedProduct, STRETCH};
pub use rowwise::{Exponentiate, RmsNorm, ScaleAdd, add, exp};

use super::simd::{Simd, Tile};

/// How many bytes ahead of their use streamed weights are fetched.
pub const PREFETCH_DISTANCE: usize = 4096;

#[inline(always)]
fn run_tiles<S: Simd>(simd: S, mut tile: impl Tile, rows: usize) {
    let mut row = 0;
    while row < rows {
        row += simd.run_tile(&mut tile, row, rows - row);
    }
}
