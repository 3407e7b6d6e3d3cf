//! The arithmetic. `tests/backend/twin.rs` restates each kernel as scalar code that it must equal.

mod encoder;
mod float_product;
mod quantized;
mod rowwise;

pub use encoder::{Apply, LayerNorm};
pub use float_product::FloatProduct;
pub use quantized::{ActivationBlock, Quantize, QuantizedProduct, STRETCH};
pub use rowwise::{Activate, Exponentiate, RmsNorm, ScaleAdd, exp};

use super::simd::Simd;

/// How many bytes ahead of their use streamed weights are fetched.
pub const PREFETCH_DISTANCE: usize = 4096;

/// The product of one panel with some input rows, cut into pieces that fit the registers.
pub trait Tile {
    const QUANTIZED: bool;

    /// Computes `T` rows from `row`, `V` vectors of outputs at a time, and returns `T`.
    fn run<S: Simd, const V: usize, const T: usize>(&mut self, simd: S, row: usize) -> usize;
}

#[inline(always)]
fn run_tiles<S: Simd>(simd: S, mut tile: impl Tile, rows: usize) {
    let mut row = 0;
    while row < rows {
        row += simd.run_tile(&mut tile, row, rows - row);
    }
}
