//! GGUF's IQ1, IQ2 and IQ3 types, which store an index into a codebook for each few values.
//!
//! The codebooks are part of the format, and the `gguf` package defines them (`grid` in its
//! `quants.py`). `compat/oracles/record_decoded.py` writes them to `codebooks.bin` in the order below:
//! 16 bits an entry, with the rank of each value among the type's magnitudes, the first one lowest.

use std::array::from_fn;

use super::dtype::{DType, QUANT_BLOCK};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Codebook {
    first: u16,
    pub index_bits: u8,
    /// In an entry: 4 or 8.
    pub values: u8,
    /// Whether every eight values have an even number of signs.
    pub has_parity: bool,
}

const STORED: &[u8] = include_bytes!("codebooks.bin");
/// The entries before this one have eight values.
const FIRST_OF_FOUR: usize = 3840;

static ENTRIES: [u32; STORED.len() / 2] = {
    let (mut entries, mut at) = ([0; STORED.len() / 2], 0);
    while at < 8 * entries.len() {
        let (index, value) = (at / 8, at % 8);
        let width = if index < FIRST_OF_FOUR { 2 } else { 4 };
        let stored = STORED[2 * index] as u32 | (STORED[2 * index + 1] as u32) << 8;
        let rank = stored >> (width * value) & ((1 << width) - 1);
        entries[index] |= rank << (value % 4 * 8 + value / 4 * 4);
        at += 1;
    }
    entries
};

impl Codebook {
    pub(super) fn of(dtype: DType) -> Option<Self> {
        let (first, index_bits, has_parity) = match dtype {
            DType::IQ2_XXS => (0, 8, true),
            DType::IQ2_XS => (256, 9, true),
            DType::IQ2_S => (768, 10, false),
            DType::IQ1_S | DType::IQ1_M => (1792, 11, false),
            DType::IQ3_XXS => (3840, 8, true),
            DType::IQ3_S => (4096, 9, false),
            _ => return None,
        };
        let values = if usize::from(first) < FIRST_OF_FOUR { 8 } else { 4 };
        Some(Self { first, index_bits, values, has_parity })
    }

    /// Codes without their signs: the first four in the bytes' low halves, any others in the high.
    #[inline]
    pub fn entries(self) -> &'static [u32] {
        &ENTRIES[self.first.into()..][..1 << self.index_bits]
    }

    /// `signs` has a byte for each eight values.
    pub(super) fn codes(self, indices: [u16; 8], signs: [u8; 4]) -> [u8; QUANT_BLOCK] {
        let entry = |at: usize| self.entries()[usize::from(indices[at])];
        let eights: [u32; 4] = from_fn(|at| match self.values {
            8 => entry(at),
            _ => entry(2 * at) | entry(2 * at + 1) << 4,
        });
        from_fn(|i| {
            let rank = (eights[i / 8] >> (i % 4 * 8 + i % 8 / 4 * 4)) as u8 & 7;
            rank | (signs[i / 8] >> (i % 8) & 1) << 3
        })
    }
}

/// 32 values as a file has them.
pub(super) struct Coded {
    pub scale: f32,
    pub indices: [u16; 8],
    pub signs: [u8; 4],
    /// For each half. They are odd, and below 32.
    pub multipliers: [i8; 2],
}

impl Coded {
    /// Block `part` of the eight in `unit`. All but `IQ1_M` start with an F16 scale.
    pub fn read(dtype: DType, unit: &[u8], part: usize) -> Self {
        let byte = |at: usize| u32::from(unit[at]);
        let short = |at: usize| byte(at) | byte(at + 1) << 8;
        let word = |at: usize| short(at) | short(at + 2) << 16;
        let four = |index: &dyn Fn(usize) -> u32| from_fn(|i| if i < 4 { index(i) } else { 0 });
        let with_parity = |bits: u32| bits & 127 | ((bits & 127).count_ones() & 1) << 7;
        let sevens = |word: u32| from_fn(|i| with_parity(word >> (7 * i)));
        let halves = |byte: u32| [byte & 15, byte >> 4];
        let mut scale = short(0);
        let (indices, signs, multipliers): ([u32; 8], [u32; 4], _) = match dtype {
            // For each block: indices [4], then 4 x 7 signs and the multiplier.
            DType::IQ2_XXS => {
                let rest = word(6 + 8 * part);
                (four(&|i| byte(2 + 8 * part + i)), sevens(rest), [rest >> 28; 2])
            }
            // 9 bits of index and 7 signs [32 x 2], multipliers [8].
            DType::IQ2_XS => {
                let pair = |i: usize| short(2 + 8 * part + 2 * i);
                let signs = from_fn(|i| with_parity(pair(i) >> 9));
                (four(&|i| pair(i) & 511), signs, halves(byte(66 + part)))
            }
            // Indices [32], signs [32], the indices' high bits [8], multipliers [8].
            DType::IQ2_S => (
                four(&|i| byte(2 + 4 * part + i) | (byte(66 + part) >> (2 * i) & 3) << 8),
                from_fn(|i| byte(34 + 4 * part + i)),
                halves(byte(74 + part)),
            ),
            // Indices [64], then for each block 4 x 7 signs and the multiplier.
            DType::IQ3_XXS => {
                let rest = word(66 + 4 * part);
                (from_fn(|i| byte(2 + 8 * part + i)), sevens(rest), [rest >> 28; 2])
            }
            // Indices [64], their high bits [8], signs [32], multipliers [4].
            DType::IQ3_S => (
                from_fn(|i| byte(2 + 8 * part + i) | (byte(66 + part) >> i & 1) << 8),
                from_fn(|i| byte(74 + 4 * part + i)),
                [halves(byte(106 + part / 2))[part % 2]; 2],
            ),
            // Indices [32], then for each block 4 x 3 high bits, the multiplier and one sign.
            DType::IQ1_S => {
                let rest = short(34 + 2 * part);
                let indices = four(&|i| byte(2 + 4 * part + i) | (rest >> (3 * i) & 7) << 8);
                (indices, [(rest >> 15) * 255; 4], [rest >> 12 & 7; 2])
            }
            // Indices [32], 3 high bits and a sign for each [16], then four times 4 x 3 bits of
            // multipliers and 4 bits of the scale.
            _ => {
                scale = (0..4).map(|i| short(48 + 2 * i) >> 12 << (4 * i)).sum();
                let high = |i: usize| halves(byte(32 + 2 * part + i / 2))[i % 2];
                let both = short(48 + part / 2 * 2) >> (part % 2 * 6);
                let indices = four(&|i| byte(4 * part + i) | (high(i) & 7) << 8);
                (indices, from_fn(|i| (high(i) >> 3) * 255), [both & 7, both >> 3 & 7])
            }
        };
        let fraction = match dtype {
            DType::IQ3_S => 1.0,
            DType::IQ3_XXS => 0.25,
            _ => 0.125,
        };
        Self {
            scale: DType::F16.float(&scale.to_le_bytes()) * fraction,
            indices: indices.map(|index| index as u16),
            signs: signs.map(|signs| signs as u8),
            multipliers: multipliers.map(|half| (2 * half + 1) as i8),
        }
    }
}
