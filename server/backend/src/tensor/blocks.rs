//! Each quantized type's bytes, read 32 values at a time into one common form.

use std::array::from_fn;

use super::codebooks::{Codebook, Coded};
use super::dtype::{DType, QUANT_BLOCK};
use super::format::{Element, Format, e4m3, is_e4m3_nan};

type Codes = [u8; QUANT_BLOCK];

/// 32 values of a row, in the terms of [`Format`].
#[derive(Debug, Clone, Copy)]
pub struct Block {
    pub codes: Codes,
    /// One float, from the first byte on.
    pub scale: [u8; 4],
    pub minimum: [u8; 4],
    /// For each half of the block.
    pub multipliers: [i8; 2],
    pub minimum_multipliers: [i8; 2],
    /// Where its codes are in the codebook, if the format has one.
    pub indices: [u16; 8],
}

impl Block {
    /// With no multipliers. `minimum` may be empty.
    #[inline]
    pub fn plain(codes: Codes, scale: &[u8], minimum: &[u8]) -> Self {
        let float = |bytes: &[u8]| from_fn(|i| bytes.get(i).copied().unwrap_or(0));
        Self {
            codes,
            scale: float(scale),
            minimum: float(minimum),
            multipliers: [1; 2],
            minimum_multipliers: [1; 2],
            indices: [0; 8],
        }
    }

    /// Block `index` of a row of one of GGUF's types. Only NVFP4 has a `whole_scale`.
    #[inline]
    pub(super) fn read(dtype: DType, row: &[u8], index: usize, whole_scale: f32) -> Self {
        let plain = Self::plain;
        let (values, size) = dtype.block();
        let blocks = values / QUANT_BLOCK;
        let (unit, part) = (index >> blocks.trailing_zeros(), index & (blocks - 1));
        let unit = &row[unit * size..][..size];
        let (first, second) = (&unit[..2], &unit[2..4]);
        match dtype {
            DType::Q8_0 => plain(field(&unit[2..], 0, 8).map(|code| code ^ 0x80), first, &[]),
            DType::Q4_0 | DType::IQ4_NL => plain(nibbles(&unit[2..]), first, &[]),
            DType::Q4_1 => plain(nibbles(&unit[4..]), first, second),
            DType::Q5_0 => plain(five_bits(&unit[2..]), first, &[]),
            DType::Q5_1 => plain(five_bits(&unit[4..]), first, second),
            // Multipliers [16], codes [64], scale, minimum.
            DType::Q2_K => {
                let pairs = [unit[2 * part], unit[2 * part + 1]];
                Self {
                    multipliers: pairs.map(|pair| (pair & 15) as i8),
                    minimum_multipliers: pairs.map(|pair| -((pair >> 4) as i8)),
                    ..plain(two_bits(&unit[16..], part), &unit[80..82], &unit[82..])
                }
            }
            // High bits [32], low bits [64], multipliers [12], scale.
            DType::Q3_K => {
                let codes = join(two_bits(&unit[32..], part), field(unit, part, 1), 2);
                let multiplier = |i: usize| {
                    let low = (unit[96 + i % 8] >> (i / 8 * 4)) & 15;
                    let high = (unit[104 + i % 4] >> (i / 4 * 2)) & 3;
                    (low | high << 4) as i8 - 32
                };
                let multipliers = [2 * part, 2 * part + 1].map(multiplier);
                Self { multipliers, ..plain(codes, &unit[108..], &[]) }
            }
            // Scale, minimum, multipliers [12], high bits [32] if any, low bits [128].
            DType::Q4_K | DType::Q5_K => {
                let mut codes = field(&unit[size - 128 + part / 2 * 32..], part % 2 * 4, 4);
                if dtype == DType::Q5_K {
                    codes = join(codes, field(&unit[16..], part, 1), 4);
                }
                let [scale, minimum] = six_bit_pair(&unit[4..16], part).map(|it| it as i8);
                Self {
                    multipliers: [scale; 2],
                    minimum_multipliers: [-minimum; 2],
                    ..plain(codes, first, second)
                }
            }
            // Low bits [128], high bits [64], multipliers [16], scale.
            DType::Q6_K => {
                let low = field(&unit[part / 4 * 64 + part % 2 * 32..], part % 4 / 2 * 4, 4);
                let codes = join(low, two_bits(&unit[128..], part), 4);
                let multipliers = [0, 1].map(|half| unit[192 + 2 * part + half] as i8);
                Self { multipliers, ..plain(codes, &unit[208..], &[]) }
            }
            // Scale, the multipliers' high bits [2] and low bits [4], codes [128].
            DType::IQ4_XS => {
                let low = (unit[4 + part / 2] >> (part % 2 * 4)) & 15;
                let high = (unit[2 + part / 4] >> (part % 4 * 2)) & 3;
                let multipliers = [(low | high << 4) as i8 - 32; 2];
                Self { multipliers, ..plain(nibbles(&unit[8 + 16 * part..]), first, &[]) }
            }
            DType::MXFP4 => plain(nibbles(&unit[1..]), &unit[..1], &[]),
            // Multipliers [4], then for each 16 values the low halves of 8 bytes and their high.
            DType::NVFP4 => {
                let bytes = &unit[4 + 16 * part..][..16];
                let codes = from_fn(|i| (bytes[i / 16 * 8 + i % 8] >> (i % 16 / 8 * 4)) & 15);
                // They have no sign, and what would be NaN is zero.
                let unsigned = |byte: u8| if is_e4m3_nan(byte) { 0 } else { (byte & 0x7f) as i8 };
                let multipliers = [0, 1].map(|half| unsigned(unit[2 * part + half]));
                Self { multipliers, ..plain(codes, &whole_scale.to_le_bytes(), &[]) }
            }
            _ => Self::from_codebook(dtype, unit, part),
        }
    }

    fn from_codebook(dtype: DType, unit: &[u8], part: usize) -> Self {
        let codebook = Codebook::of(dtype).expect("the other types have no blocks");
        let Coded { scale, indices, signs, multipliers } = Coded::read(dtype, unit, part);
        let scale = if dtype == DType::IQ3_S { &unit[..2] } else { &scale.to_le_bytes() };
        Self { multipliers, indices, ..Self::plain(codebook.codes(indices, signs), scale, &[]) }
    }

    /// `level - bias` for value `i`, if that is whole.
    pub fn step(&self, format: &Format, i: usize) -> i32 {
        format.step(self.codes[i])
    }

    pub fn decode(&self, format: &Format, out: &mut [f32]) {
        let factors = [0, 1].map(|half| self.stored_factors(format, half));
        for (i, out) in out.iter_mut().enumerate() {
            let (scale, minimum) = factors[i / 16];
            *out = Self::value(format, self.codes[i], scale, minimum);
        }
    }

    #[inline]
    pub(super) fn value(format: &Format, code: u8, scale: f32, offset: f32) -> f32 {
        let (steps, minimum) = if format.has_zero_point { (offset, 0.0) } else { (0.0, offset) };
        scale * (format.level(code) + steps) + minimum
    }

    /// The scale and the minimum of one half of the block, each times its multiplier.
    pub fn factors(&self, format: &Format, half: usize) -> (f32, f32) {
        let (scale, minimum) = self.stored_factors(format, half);
        (scale, if format.has_zero_point { scale * minimum } else { minimum })
    }

    /// Likewise, but a minimum that counts steps is left so.
    pub fn stored_factors(&self, format: &Format, half: usize) -> (f32, f32) {
        let float = |bytes: [u8; 4]| format.scale_type.float(&bytes);
        let multiplier = match self.multipliers[half] {
            byte if format.element == Element::E2M1 && format.multipliers > 0 => e4m3(byte as u8),
            whole => whole.into(),
        };
        let minimum = || float(self.minimum) * f32::from(self.minimum_multipliers[half]);
        let scale = float(self.scale) * format.unit() * multiplier;
        (scale, if format.has_minimum { minimum() } else { 0.0 })
    }
}

/// `width` bits from bit `shift` of each of 32 bytes.
#[inline]
fn field(bytes: &[u8], shift: usize, width: usize) -> Codes {
    let bytes = &bytes[..QUANT_BLOCK];
    from_fn(|i| (bytes[i] >> shift) & (u8::MAX >> (8 - width)))
}

#[inline]
fn join(low: Codes, high: Codes, low_width: usize) -> Codes {
    from_fn(|i| low[i] | high[i] << low_width)
}

/// The low halves of 16 bytes, then their high halves.
#[inline]
fn nibbles(bytes: &[u8]) -> Codes {
    let mut codes = [0; QUANT_BLOCK];
    for (i, byte) in bytes[..16].iter().enumerate() {
        (codes[i], codes[i + 16]) = (byte & 15, byte >> 4);
    }
    codes
}

/// 32 high bits, then nibbles.
#[inline]
fn five_bits(bytes: &[u8]) -> Codes {
    let high = &bytes[..4];
    join(nibbles(&bytes[4..]), from_fn(|i| u8::from(high[i / 8] & (1 << (i % 8)) != 0)), 4)
}

/// Four blocks share each run of 32 bytes.
#[inline]
fn two_bits(bytes: &[u8], part: usize) -> Codes {
    field(&bytes[part / 4 * 32..], part % 4 * 2, 2)
}

/// The first four blocks have their two multipliers in the low bits of the first eight bytes. The
/// others have the top bits of those, above the nibbles of the last four bytes.
fn six_bit_pair(bytes: &[u8], part: usize) -> [u8; 2] {
    [0, 1].map(|which| {
        let shared = bytes[part % 4 + 4 * which];
        if part < 4 {
            shared & 63
        } else {
            (bytes[part + 4] >> (4 * which)) & 15 | shared >> 6 << 4
        }
    })
}
