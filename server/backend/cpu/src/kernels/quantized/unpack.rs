//! From a panel's packed bits to one byte for each weight, whatever the format.

use std::marker::PhantomData;
use std::mem::MaybeUninit;

use super::STRETCH;
use super::codebook::look_up_block;
use super::pieces::{Class, Piece, Unpacked};
use super::wide::{Widened, is_wide};
use crate::panels::{GROUP_BYTES, Layout, PANEL, byte_mask, multiplier_bytes, planes};
use crate::simd::{Kernel, Simd};
use penstock_backend::DType;

/// The parts of a [`Format`](penstock_backend::tensor::Format) that only unpacking depends on.
pub trait Packing {
    /// In a code. Levels that are wider than this are nonlinear.
    const BITS: usize;
    const MULTIPLIERS: usize;
    /// One of the constants below.
    const KIND: u8;
}

/// Planes of bits, with F16 scales.
pub const PLAIN: u8 = 0;
/// With scales of any float type, and perhaps zero points.
pub const ANY_SCALE: u8 = 1;
/// With an E8M0 scale, or with E4M3 multipliers.
pub const FP4: u8 = 2;
/// From a codebook whose entries have eight values, or four.
pub const EIGHTS: u8 = 3;
pub const FOURS: u8 = 4;

pub struct Packed<const BITS: usize, const MULTIPLIERS: usize, const KIND: u8 = PLAIN>;

impl<const BITS: usize, const MULTIPLIERS: usize, const KIND: u8> Packing
    for Packed<BITS, MULTIPLIERS, KIND>
{
    const KIND: u8 = KIND;
    const BITS: usize = BITS;
    const MULTIPLIERS: usize = MULTIPLIERS;
}

/// Space for `[STRETCH][vector]` of [`Unpacked`] or of the larger [`Widened`], at any vector width.
#[repr(C, align(64))]
pub struct Room([[u32; PANEL]; STRETCH * 19]);

/// # Safety
/// `panel` must have block `block` in `layout`, of which `P` and `C` are true, and `vector` must be
/// less than `PANEL / LANES`.
#[inline(always)]
pub unsafe fn unpack<S: Simd, P: Packing, C: Class>(
    simd: S,
    layout: &Layout,
    panel: *const u8,
    block: usize,
    vector: usize,
) -> Unpacked<S> {
    let ((header, start), lane) = (layout.locate(block), vector * S::LANES);
    let (low, high) = const { planes(P::BITS) };
    // SAFETY: every address is that of `LANES` rows' share of a part that the layout has.
    unsafe {
        let (header, start) = (panel.add(header), panel.add(start));
        let (mut quads, mut odd_multipliers) = ([simd.splat_integer(0); 8], [simd.splat(0.0); 2]);
        if P::KIND >= EIGHTS {
            let (codebook, words) =
                (layout.format.codebook.unwrap_unchecked(), 1 + usize::from(P::KIND == FOURS));
            (quads, odd_multipliers) =
                look_up_block(simd, codebook, words, P::MULTIPLIERS, start, lane);
        }
        let codes = start.wrapping_add(multiplier_bytes(P::MULTIPLIERS, C::HAS_MINIMUM) + 4 * lane);
        for quad in 0..8 {
            if P::KIND < EIGHTS {
                quads[quad] = plane(simd, codes, low, quad, 0);
            }
            if high > 0 {
                let upper = plane(simd, codes.add(low * GROUP_BYTES), high, quad, low);
                quads[quad] = simd.xor(quads[quad], upper);
            }
            if C::BITS > P::BITS {
                quads[quad] = simd.look_up(layout.format.levels, quads[quad]);
            }
        }

        // The commonest formats need not test for the type of their scales.
        let scale_type = if P::KIND == PLAIN { DType::F16 } else { layout.format.scale_type };
        let scale = match (P::KIND, P::MULTIPLIERS) {
            // The least exponent, which stands for less than any normal float, counts as zero.
            (FP4, 0) => {
                let bits = simd.shift_left(simd.load_u8(header.add(lane)), 23);
                simd.mul(simd.as_floats(bits), simd.splat(0.5))
            }
            (FP4, _) => simd.mul(simd.load_f32(header.add(4 * lane)), simd.splat(0.5 * 256.0)),
            _ => load_float(simd, scale_type, header, lane),
        };
        let mut minimum =
            if C::HAS_MINIMUM { load_float(simd, scale_type, header, PANEL + lane) } else { scale };
        if C::HAS_MINIMUM && P::KIND == ANY_SCALE && layout.format.has_zero_point {
            minimum = simd.mul(scale, minimum);
        }
        let mut pieces = [Piece { terms: quads[0], scale, minimum }; 2];

        let count = 8 / C::PIECES;
        let shift = if S::SIGNED_WEIGHTS && C::BITS == 8 { 128 } else { 0 };
        for (index, piece) in pieces[..C::PIECES].iter_mut().enumerate() {
            piece.terms = sum_levels::<S, C>(simd, &quads[index * count..][..count]);
            if shift > 0 {
                let shifted = simd.add(piece.terms, simd.splat_integer(-shift * 4 * count as i32));
                piece.terms = simd.and(shifted, simd.splat_integer(0xffff));
            }
            let minus_bias = simd.splat_integer((shift - layout.format.bias) << 16);
            piece.terms = simd.xor(piece.terms, minus_bias);
            let multipliers = start.wrapping_add(index * PANEL + lane);
            if P::KIND >= EIGHTS {
                piece.scale = simd.mul(scale, odd_multipliers[index]);
            } else if P::MULTIPLIERS > 0 && P::KIND == FP4 {
                piece.scale = simd.mul(scale, simd.load_e4m3(multipliers));
            } else if P::MULTIPLIERS > 0 {
                piece.scale = simd.mul(scale, simd.load_i8(multipliers));
                if C::HAS_MINIMUM {
                    let multipliers = multipliers.add(P::MULTIPLIERS * PANEL);
                    piece.minimum = simd.mul(minimum, simd.load_i8(multipliers));
                }
            }
        }
        if shift > 0 {
            for quad in &mut quads {
                *quad = simd.xor(*quad, simd.splat_integer(0x8080_8080_u32 as i32));
            }
        }
        Unpacked { quads, pieces }
    }
}

/// A quad's bits in the plane at `groups`, moved to start at bit `to` of each byte.
#[inline(always)]
unsafe fn plane<S: Simd>(
    simd: S,
    groups: *const u8,
    width: usize,
    quad: usize,
    to: usize,
) -> S::Integers {
    // SAFETY: a plane has `width` groups.
    let bytes = unsafe { simd.load_bytes(groups.add(quad % width * GROUP_BYTES)) };
    let moved = simd.shift_left(bytes, to as i32 - (width * (quad / width)) as i32);
    simd.and(moved, simd.splat_integer((byte_mask(width) << to) as i32))
}

/// # Safety
/// `floats` must have a vector of that type at `index`.
#[inline(always)]
pub unsafe fn load_float<S: Simd>(
    simd: S,
    dtype: DType,
    floats: *const u8,
    index: usize,
) -> S::Floats {
    // SAFETY: the caller vouches for a vector of floats at `index`.
    unsafe {
        match dtype {
            DType::F16 => simd.load_f16(floats.add(2 * index)),
            DType::BF16 => simd.load_bf16(floats.add(2 * index)),
            _ => simd.load_f32(floats.add(4 * index)),
        }
    }
}

#[inline(always)]
fn sum_levels<S: Simd, C: Class>(simd: S, quads: &[S::Integers]) -> S::Integers {
    let mut sum = simd.splat_integer(0);
    if quads.len() << C::BITS > 256 {
        return simd.sum_bytes(quads);
    }
    // No byte overflows, so plain addition does most of the work.
    for &quad in quads {
        sum = simd.add(sum, quad);
    }
    simd.sum_bytes(&[sum])
}

pub struct UnpackStretch<'a, P, C> {
    pub layout: &'a Layout,
    pub packed: &'a [u8],
    pub blocks: usize,
    pub room: &'a mut MaybeUninit<Room>,
    pub kind: PhantomData<(P, C)>,
}

impl<P: Packing, C: Class> Kernel for UnpackStretch<'_, P, C> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        const { assert!(size_of::<Room>() == STRETCH * PANEL / S::LANES * size_of::<Widened<S>>()) };
        let (layout, vectors) = (*self.layout, PANEL / S::LANES);
        assert!(self.blocks <= STRETCH && self.packed.len() >= layout.bytes(self.blocks));
        let (packed, room) = (self.packed.as_ptr(), self.room.as_mut_ptr());
        for index in 0..self.blocks * vectors {
            let (block, vector) = (index / vectors, index % vectors);
            // SAFETY: the assertions cover both the blocks and the room.
            unsafe {
                let weights = unpack::<S, P, C>(simd, &layout, packed, block, vector);
                if const { is_wide::<S, C>() } {
                    let widened = Widened::new(simd, &weights, layout.format.bias);
                    room.cast::<Widened<S>>().add(index).write(widened);
                } else {
                    room.cast::<Unpacked<S>>().add(index).write(weights);
                }
            }
        }
    }
}
