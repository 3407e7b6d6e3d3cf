//! Each quantized type's bytes, read 32 values at a time into one common form.

use std::array::from_fn;

use super::{DType, Format, NONLINEAR_LEVELS, QUANT_BLOCK};

type Codes = [u8; QUANT_BLOCK];

/// 32 values of a row, in the terms of [`Format`].
#[derive(Debug, Clone, Copy)]
pub struct Block<'a> {
    pub codes: Codes,
    /// The bytes of one float.
    pub scale: &'a [u8],
    /// Likewise, or empty.
    pub minimum: &'a [u8],
    /// For each half of the block.
    pub multipliers: [i8; 2],
    pub minimum_multipliers: [i8; 2],
}

impl<'a> Block<'a> {
    /// Block `index` of a row. MLX's types leave the scale and the minimum to the caller.
    #[inline]
    pub(super) fn read(dtype: DType, row: &'a [u8], index: usize) -> Self {
        let plain = |codes, scale, minimum| Self {
            codes,
            scale,
            minimum,
            multipliers: [1; 2],
            minimum_multipliers: [1; 2],
        };
        let (values, size) = dtype.block();
        let (unit, part) = if values == QUANT_BLOCK { (index, 0) } else { (index / 8, index % 8) };
        let unit = &row[unit * size..][..size];
        let (first, second) = (&unit[..2], &unit[2..4]);
        match dtype {
            DType::Q8_0 => plain(field(&unit[2..], 0, 8).map(|code| code ^ 0x80), first, &[]),
            DType::Q4_0 | DType::IQ4_NL => plain(nibbles(&unit[2..]), first, &[]),
            DType::Q4_1 => plain(nibbles(&unit[4..]), first, second),
            DType::Q5_0 => plain(five_bits(&unit[2..]), first, &[]),
            DType::Q5_1 => plain(five_bits(&unit[4..]), first, second),
            DType::Mlx4 => plain(from_fn(|i| (unit[i / 2] >> (i % 2 * 4)) & 15), &[], &[]),
            DType::Mlx8 => plain(field(unit, 0, 8), &[], &[]),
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
            DType::F32 | DType::F16 | DType::BF16 => unreachable!("{dtype} has no blocks"),
        }
    }

    /// `level - bias` for value `i`.
    pub fn step(&self, format: &Format, i: usize) -> i32 {
        let code = self.codes[i];
        let level = if format.nonlinear { NONLINEAR_LEVELS[usize::from(code)] } else { code };
        i32::from(level) - format.bias
    }

    pub fn decode(&self, format: &Format, out: &mut [f32]) {
        let factors = [0, 1].map(|half| self.factors(format, half));
        for (i, out) in out.iter_mut().enumerate() {
            let (scale, minimum) = factors[i / 16];
            *out = scale * self.step(format, i) as f32 + minimum;
        }
    }

    /// The scale and the minimum of one half of the block, each times its multiplier.
    pub fn factors(&self, format: &Format, half: usize) -> (f32, f32) {
        let times = |bytes, by: [i8; 2]| format.scale_type.float(bytes) * f32::from(by[half]);
        let minimum = format.has_minimum.then(|| times(self.minimum, self.minimum_multipliers));
        (times(self.scale, self.multipliers), minimum.unwrap_or(0.0))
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
