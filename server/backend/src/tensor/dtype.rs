//! The ways in which a file encodes a tensor's values.

use std::fmt;

/// The values in a [`Block`](super::Block).
pub const QUANT_BLOCK: usize = 32;

/// How a tensor's values are encoded. The quantized types have GGUF's names and layouts, which
/// `blocks.rs` spells out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[allow(non_camel_case_types)]
pub enum DType {
    F32,
    F16,
    BF16,
    Q8_0,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q2_K,
    Q3_K,
    Q4_K,
    Q5_K,
    Q6_K,
    IQ4_NL,
    IQ4_XS,
    /// MLX's codes. Their scales and minima are tensors of their own.
    Mlx4,
    Mlx8,
}

impl DType {
    pub const ALL: &[Self] = &[
        Self::F32,
        Self::F16,
        Self::BF16,
        Self::Q8_0,
        Self::Q4_0,
        Self::Q4_1,
        Self::Q5_0,
        Self::Q5_1,
        Self::Q2_K,
        Self::Q3_K,
        Self::Q4_K,
        Self::Q5_K,
        Self::Q6_K,
        Self::IQ4_NL,
        Self::IQ4_XS,
        Self::Mlx4,
        Self::Mlx8,
    ];

    /// The values and the bytes in the smallest unit of storage.
    pub const fn block(self) -> (usize, usize) {
        match self {
            Self::F32 => (1, 4),
            Self::F16 | Self::BF16 => (1, 2),
            Self::Q8_0 => (32, 34),
            Self::Q4_0 | Self::IQ4_NL => (32, 18),
            Self::Q4_1 => (32, 20),
            Self::Q5_0 => (32, 22),
            Self::Q5_1 => (32, 24),
            Self::Q2_K => (256, 84),
            Self::Q3_K => (256, 110),
            Self::Q4_K => (256, 144),
            Self::Q5_K => (256, 176),
            Self::Q6_K => (256, 210),
            Self::IQ4_XS => (256, 136),
            Self::Mlx4 => (32, 16),
            Self::Mlx8 => (32, 32),
        }
    }

    /// The size of a row, or `None` if `columns` is not a whole number of blocks or is too large.
    pub fn row_bytes(self, columns: usize) -> Option<usize> {
        let (values, bytes) = self.block();
        columns.is_multiple_of(values).then(|| (columns / values).checked_mul(bytes))?
    }

    /// `None` for a float type.
    pub(super) fn format(self) -> Option<Format> {
        let (width, bias, multipliers, has_minimum) = match self {
            Self::F32 | Self::F16 | Self::BF16 => return None,
            Self::Q8_0 => (8, 128, 0, false),
            Self::Q4_0 => (4, 8, 0, false),
            Self::Q5_0 => (5, 16, 0, false),
            Self::Q4_1 | Self::Mlx4 => (4, 0, 0, true),
            Self::Q5_1 => (5, 0, 0, true),
            Self::Mlx8 => (8, 0, 0, true),
            Self::Q2_K => (2, 0, 2, true),
            Self::Q3_K => (3, 4, 2, false),
            Self::Q4_K => (4, 0, 1, true),
            Self::Q5_K => (5, 0, 1, true),
            Self::Q6_K => (6, 32, 2, false),
            Self::IQ4_NL => (4, 128, 0, false),
            Self::IQ4_XS => (4, 128, 1, false),
        };
        Some(Format {
            bits: width,
            bias,
            multipliers,
            has_minimum,
            nonlinear: matches!(self, Self::IQ4_NL | Self::IQ4_XS),
            span: self.block().0,
            scale_type: Self::F16,
        })
    }

    /// Reads one value of a float type.
    pub fn float(self, bytes: &[u8]) -> f32 {
        match self {
            Self::F16 => half::f16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
            Self::BF16 => f32::from_le_bytes([0, 0, bytes[0], bytes[1]]),
            _ => f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mlx4 => f.write_str("MLX 4-bit"),
            Self::Mlx8 => f.write_str("MLX 8-bit"),
            _ => fmt::Debug::fmt(self, f),
        }
    }
}

/// What every quantized type comes down to, so that a back end needs no code for any one of them:
///
/// `value = scale * multiplier * (level - bias) + minimum * minimum's multiplier`
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Format {
    /// In a code.
    pub bits: usize,
    pub bias: i32,
    /// In a block: none, one, or one for each half.
    pub multipliers: usize,
    pub has_minimum: bool,
    /// Whether a code's level is in [`NONLINEAR_LEVELS`], or is the code itself.
    pub nonlinear: bool,
    /// The values that share a scale and a minimum: 32, 64, 128 or 256.
    pub span: usize,
    /// The float type of those two.
    pub scale_type: DType,
}

/// The levels of `IQ4_NL` and `IQ4_XS`.
pub const NONLINEAR_LEVELS: [u8; 16] =
    [1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241];
