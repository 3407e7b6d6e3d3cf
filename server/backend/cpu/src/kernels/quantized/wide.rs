//! Products of 8-bit weights as 16-bit values, for instruction sets whose byte products saturate.
//!
//! The bias and the zero point are taken off first, so a block's sum needs no terms. A quad's even
//! codes make one pair and its odd codes another. The sums equal those of `accumulate`.

use super::ActivationBlock;
use super::pieces::{Class, Piece, Unpacked, add_scaled};
use crate::simd::{Simd, for_eight};

pub const fn is_wide<S: Simd, C: Class>() -> bool {
    S::SHORT_SUMS && C::BITS == 8 && C::PIECES == 1
}

/// One block of one vector of rows.
#[repr(C)]
pub struct Widened<S: Simd> {
    /// `[even, odd][quad]`.
    pairs: [[S::Integers; 8]; 2],
    piece: Piece<S>,
}

impl<S: Simd> Widened<S> {
    #[inline(always)]
    pub fn new(simd: S, Unpacked { quads, pieces }: &Unpacked<S>, bias: i32) -> Self {
        let both = |half: i32| simd.splat_integer(half << 16 | half);
        let (low_bytes, raised, sign) = (both(0xff), both(0x8000 - bias), both(0x8000));
        let mut pairs = [*quads; 2];
        for parity in 0..2 {
            for quad in 0..8 {
                let levels = simd.and(simd.shift_left(quads[quad], -8 * parity as i32), low_bytes);
                // Raised by 0x8000, the low half never borrows from the high.
                pairs[parity][quad] = simd.xor(simd.add(levels, raised), sign);
            }
        }
        Self { pairs, piece: pieces[0] }
    }
}

/// Adds one block's products to `totals`. `pairs` are those of the `inputs`.
#[inline(always)]
pub fn accumulate_wide<S: Simd, C: Class, const V: usize, const T: usize>(
    simd: S,
    weights: [&Widened<S>; V],
    inputs: [&ActivationBlock; T],
    pairs: &[[[i32; 8]; 2]; T],
    totals: &mut [[S::Floats; V]; T],
) {
    let mut sums = [[simd.splat_integer(0); V]; T];
    for_eight!(|quad| for parity in 0..2 {
        for t in 0..T {
            for v in 0..V {
                let products = simd.dot2(weights[v].pairs[parity][quad], pairs[t][parity][quad]);
                sums[t][v] = simd.barrier(simd.add(sums[t][v], products));
            }
        }
    });
    let mut pieces = [&weights[0].piece; V];
    for v in 0..V {
        pieces[v] = &weights[v].piece;
    }
    add_scaled::<S, C, V, T>(simd, &sums, pieces, inputs, 2, totals);
}
