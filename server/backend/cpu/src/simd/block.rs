//! The activations of an integer product, as every instruction set reads them.

use penstock_backend::tensor::QUANT_BLOCK;

/// Value `i` is `scale * (codes[i] - zero)`. The arrays are for the block's first half, its second
/// half and the whole.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[repr(C, align(64))]
pub struct ActivationBlock {
    pub codes: [i8; QUANT_BLOCK],
    pub scale: f32,
    /// `-zero` in the low 16 bits, and the sum of `code - zero` in the high.
    pub terms: [i32; 3],
    /// The sum of the values.
    pub sums: [f32; 3],
}

impl ActivationBlock {
    /// The codes `4 * index..4 * index + 4`, as one lane.
    #[inline(always)]
    pub fn quad(&self, index: usize) -> i32 {
        let codes = &self.codes[4 * index..][..4];
        // SAFETY: the slice is four bytes long.
        unsafe { codes.as_ptr().cast::<i32>().read_unaligned() }
    }

    /// `code - zero` in 16 bits, two to a lane: `[even codes, odd codes][quad]`.
    #[inline(always)]
    pub fn pairs(&self) -> [[i32; 8]; 2] {
        let (mut halves, minus_zero) = ([[0; 16]; 2], self.terms[2] as i16);
        for (index, codes) in self.codes.as_chunks::<2>().0.iter().enumerate() {
            let both = i16::from_le_bytes(codes.map(i8::cast_unsigned));
            halves[0][index] = (both << 8 >> 8) + minus_zero;
            halves[1][index] = (both >> 8) + minus_zero;
        }
        // SAFETY: both types are plain integers, and as large.
        unsafe { std::mem::transmute::<[[i16; 16]; 2], [[i32; 8]; 2]>(halves) }
    }
}
