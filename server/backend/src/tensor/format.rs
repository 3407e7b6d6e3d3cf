//! The one description that every quantized type comes down to.

use std::array::from_fn;

use super::codebooks::Codebook;
use super::dtype::DType;

/// What every quantized type comes down to, so that a back end needs no code for any one of them:
///
/// `value = scale * multiplier * (level - bias) + minimum * minimum's multiplier`
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Format {
    /// In a code.
    pub bits: usize,
    pub element: Element,
    pub bias: i32,
    /// In a block: none, one, or one for each half.
    pub multipliers: usize,
    pub has_minimum: bool,
    /// Whether the minimum counts steps of the scale, as minus a zero point does.
    pub has_zero_point: bool,
    /// Whether a code's level is in `levels`, or is the code itself.
    pub nonlinear: bool,
    pub levels: [u8; 16],
    /// The values that share a scale and a minimum: 32, 64, 128 or 256. A row may end within one.
    pub span: usize,
    /// The float type of those two.
    pub scale_type: DType,
    /// Where the codes come from, for a back end that keeps them in fewer bits.
    pub codebook: Option<Codebook>,
}

/// What kind of number a code is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Element {
    Integer,
    /// FP4. Its levels are doubled to make them whole, so scales count half. Multipliers are E4M3.
    E2M1,
    /// FP8. It has no whole levels, so it is multiplied as floats are. A row may end within a block.
    E4M3,
}

/// The levels of `IQ4_NL` and `IQ4_XS`.
pub const NONLINEAR_LEVELS: [u8; 16] =
    [1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241];

impl Format {
    /// `None` for a float type. Where scales are tensors of their own, those settle the rest.
    pub(super) fn of(dtype: DType) -> Option<Self> {
        let linear = |bits, bias, multipliers, has_minimum| Self {
            bits,
            element: Element::Integer,
            bias,
            multipliers,
            has_minimum,
            has_zero_point: false,
            nonlinear: false,
            levels: NONLINEAR_LEVELS,
            span: dtype.block().0,
            scale_type: DType::F16,
            codebook: None,
        };
        // A code's top bit is its sign.
        let signed = |magnitudes: &[u8], multipliers, scale_type| {
            let bias = magnitudes[magnitudes.len() - 1];
            let of = |code: usize| magnitudes.get(code % 8).copied().unwrap_or(0);
            Self {
                nonlinear: true,
                levels: from_fn(|code| if code < 8 { bias + of(code) } else { bias - of(code) }),
                scale_type,
                codebook: Codebook::of(dtype),
                ..linear(4, bias.into(), multipliers, false)
            }
        };
        let fp4 = |multipliers, scale_type, span| Self {
            element: Element::E2M1,
            span,
            ..signed(&[0, 1, 2, 3, 4, 6, 8, 12], multipliers, scale_type)
        };
        Some(match dtype {
            DType::F32 | DType::F16 | DType::BF16 | DType::E8M0 => return None,
            DType::Q8_0 | DType::Int8 => linear(8, 128, 0, false),
            DType::Q4_0 | DType::Int4 => linear(4, 8, 0, false),
            DType::Q5_0 => linear(5, 16, 0, false),
            DType::Q4_1 | DType::Mlx4 => linear(4, 0, 0, true),
            DType::Q5_1 => linear(5, 0, 0, true),
            DType::Mlx8 => linear(8, 0, 0, true),
            DType::Q2_K => linear(2, 0, 2, true),
            DType::Q3_K => linear(3, 4, 2, false),
            DType::Q4_K => linear(4, 0, 1, true),
            DType::Q5_K => linear(5, 0, 1, true),
            DType::Q6_K => linear(6, 32, 2, false),
            DType::IQ4_NL => Self { nonlinear: true, ..linear(4, 128, 0, false) },
            DType::IQ4_XS => Self { nonlinear: true, ..linear(4, 128, 1, false) },
            // A quarter or an eighth of an F16 scale needs F32 to be exact.
            DType::IQ2_XXS => signed(&[8, 25, 43], 1, DType::F32),
            DType::IQ2_XS | DType::IQ2_S => signed(&[8, 25, 43], 2, DType::F32),
            DType::IQ3_XXS => signed(&[4, 12, 20, 28, 36, 44, 52, 62], 1, DType::F32),
            DType::IQ3_S => signed(&[1, 3, 5, 7, 9, 11, 13, 15], 1, DType::F16),
            // -8, 0 or 8, and then one more or, by the top bit, one less.
            DType::IQ1_S | DType::IQ1_M => Self {
                levels: [2, 10, 18, 9, 9, 9, 9, 9, 0, 8, 16, 9, 9, 9, 9, 9],
                ..signed(&[9], 1 + usize::from(dtype == DType::IQ1_M), DType::F32)
            },
            DType::MXFP4 => fp4(0, DType::E8M0, 32),
            // Its scale is the whole tensor's.
            DType::NVFP4 => fp4(2, DType::F32, 256),
            DType::FP8 => Self { element: Element::E4M3, ..linear(8, 0, 0, false) },
        })
    }

    /// Whether its levels are whole numbers, which integer products can take.
    pub fn has_whole_levels(&self) -> bool {
        self.element != Element::E4M3
    }

    /// `level - bias`, if that is whole.
    pub fn step(&self, code: u8) -> i32 {
        i32::from(if self.nonlinear { self.levels[usize::from(code)] } else { code }) - self.bias
    }

    /// `level - bias`.
    pub fn level(&self, code: u8) -> f32 {
        if self.has_whole_levels() { self.step(code) as f32 } else { e4m3(code) }
    }

    /// What a stored scale counts.
    pub fn unit(&self) -> f32 {
        if self.element == Element::E2M1 { 0.5 } else { 1.0 }
    }

    /// The bytes of a scale, and of a minimum.
    pub fn scale_bytes(&self) -> usize {
        self.scale_type.block().1
    }
}

pub(super) fn is_e4m3_nan(byte: u8) -> bool {
    byte & 0x7f == 0x7f
}

/// A float of four bits of exponent and three of fraction, with no infinity.
pub(super) fn e4m3(byte: u8) -> f32 {
    let magnitude = match byte & 0x7f {
        0x7f => f32::NAN,
        small @ ..8 => f32::from(small) / 512.0,
        bits => f32::from_bits((u32::from(bits) << 20) + (120 << 23)),
    };
    if byte < 0x80 { magnitude } else { -magnitude }
}
