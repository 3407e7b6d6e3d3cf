//! Unpacked weights, and the scaling that ends the product of each piece.

use crate::simd::{ActivationBlock, Simd};

/// What the arithmetic needs to know of a format.
pub trait Class {
    /// In a level.
    const BITS: usize;
    /// In a block.
    const PIECES: usize;
    const HAS_MINIMUM: bool;
}

pub struct Pieces<const BITS: usize, const PIECES: usize, const HAS_MINIMUM: bool>;

impl<const BITS: usize, const PIECES: usize, const HAS_MINIMUM: bool> Class
    for Pieces<BITS, PIECES, HAS_MINIMUM>
{
    const BITS: usize = BITS;
    const PIECES: usize = PIECES;
    const HAS_MINIMUM: bool = HAS_MINIMUM;
}

/// One block of one vector of rows.
#[repr(C)]
pub struct Unpacked<S: Simd> {
    pub quads: [S::Integers; 8],
    pub pieces: [Piece<S>; 2],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Piece<S: Simd> {
    /// The sum of the levels in the low 16 bits, and minus the bias in the high.
    pub terms: S::Integers,
    pub scale: S::Floats,
    pub minimum: S::Floats,
}

/// Adds a piece's exact sums to `totals`.
#[inline(always)]
pub fn add_scaled<S: Simd, C: Class, const V: usize, const T: usize>(
    simd: S,
    sums: &[[S::Integers; V]; T],
    pieces: [&Piece<S>; V],
    inputs: [&ActivationBlock; T],
    part: usize,
    totals: &mut [[S::Floats; V]; T],
) {
    for t in 0..T {
        for v in 0..V {
            let (piece, total) = (pieces[v], &mut totals[t][v]);
            let scale = simd.mul(piece.scale, simd.splat(inputs[t].scale));
            *total = simd.mul_add(simd.to_floats(sums[t][v]), scale, *total);
            if C::HAS_MINIMUM {
                *total = simd.mul_add(piece.minimum, simd.splat(inputs[t].sums[part]), *total);
            }
        }
    }
}
