//! From a codebook's indices and signs, as `panels` lays them out, to codes of four bits.

use crate::panels::{GROUP_BYTES, PANEL, byte_mask, coded_parts};
use crate::simd::Simd;
use penstock_backend::tensor::Codebook;

/// The quads and the multipliers of one vector of rows. `words` is that of [`coded_parts`], which the
/// caller knows as a constant.
///
/// # Safety
/// `block` must be one of this codebook and so many multipliers, and `lane` must start a vector.
#[inline(always)]
pub unsafe fn look_up_block<S: Simd>(
    simd: S,
    codebook: Codebook,
    words: usize,
    multipliers: usize,
    block: *const u8,
    lane: usize,
) -> ([S::Integers; 8], [S::Floats; 2]) {
    let (entries, high_bits) = (codebook.entries(), usize::from(codebook.index_bits) - 8);
    // SAFETY: the block has these parts, and an index has no more bits than the codebook takes.
    unsafe {
        let mut signs = simd.load_bytes(block.add(4 * lane));
        let mut rest = simd.splat_integer(0);
        for byte in (0..coded_parts(codebook, multipliers).1).rev() {
            let next = simd.load_u8(block.add((1 + words) * GROUP_BYTES + byte * PANEL + lane));
            rest = simd.xor(simd.shift_left(rest, 8), next);
        }
        if codebook.has_parity {
            rest = simd.xor(simd.shift_left(rest, 4), simd.shift_left(signs, -28));
            signs = bits(simd, signs, 0, 28);
            let mut parity = signs;
            for shift in [16, 8, 4] {
                parity = simd.xor(parity, simd.shift_left(parity, -shift));
            }
            signs = simd.xor(signs, simd.shift_left(parity, 28));
        }

        let (mut quads, nibbles) = ([signs; 8], simd.splat_integer(byte_mask(4) as i32));
        for eight in 0..4 {
            let own = simd.shift_left(signs, 3 - eight as i32);
            let mut codes = simd.and(own, simd.splat_integer(0x8888_8888_u32 as i32));
            for part in 0..words {
                let at = eight * words + part;
                let low = simd.load_bytes(block.add((1 + at / 4) * GROUP_BYTES + 4 * lane));
                let high = bits(simd, rest, 4 * multipliers + at * high_bits, high_bits);
                let index = simd.xor(bits(simd, low, at % 4 * 8, 8), simd.shift_left(high, 8));
                let entry = simd.gather(entries, index);
                codes = simd.xor(codes, simd.shift_left(entry, 4 * part as i32));
            }
            quads[2 * eight] = simd.and(codes, nibbles);
            quads[2 * eight + 1] = simd.and(simd.shift_left(codes, -4), nibbles);
        }
        let mut odd = [simd.splat(1.0); 2];
        for half in 0..multipliers {
            let halved = simd.to_floats(bits(simd, rest, 4 * half, 4));
            odd[half] = simd.mul_add(halved, simd.splat(2.0), odd[half]);
        }
        (quads, odd)
    }
}

#[inline(always)]
fn bits<S: Simd>(simd: S, lanes: S::Integers, first: usize, width: usize) -> S::Integers {
    simd.and(simd.shift_left(lanes, -(first as i32)), simd.splat_integer((1 << width) - 1))
}
