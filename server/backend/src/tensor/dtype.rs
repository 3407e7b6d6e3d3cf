//! The ways in which a file encodes a tensor's values.

use std::fmt;

/// The values in a [`Block`](super::Block).
pub const QUANT_BLOCK: usize = 32;

/// How a tensor's values are encoded. The quantized types have GGUF's names and layouts, which
/// `blocks.rs` spells out, unless their scales are arrays of their own, as in `scaled.rs`.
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
    IQ1_S,
    IQ1_M,
    IQ2_XXS,
    IQ2_XS,
    IQ2_S,
    IQ3_XXS,
    IQ3_S,
    MXFP4,
    NVFP4,
    /// This and the next four always have their scales apart.
    Mlx4,
    Mlx8,
    Int4,
    Int8,
    FP8,
    /// A power of two in one byte. Only scales have this type.
    E8M0,
}

impl DType {
    /// Those that hold their own scales, if they need any.
    pub const GGUF: &[Self] = &[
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
        Self::IQ1_S,
        Self::IQ1_M,
        Self::IQ2_XXS,
        Self::IQ2_XS,
        Self::IQ2_S,
        Self::IQ3_XXS,
        Self::IQ3_S,
        Self::MXFP4,
        Self::NVFP4,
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
            Self::Q3_K | Self::IQ3_S => (256, 110),
            Self::Q4_K => (256, 144),
            Self::Q5_K => (256, 176),
            Self::Q6_K => (256, 210),
            Self::IQ4_XS => (256, 136),
            Self::IQ1_S => (256, 50),
            Self::IQ1_M => (256, 56),
            Self::IQ2_XXS => (256, 66),
            Self::IQ2_XS => (256, 74),
            Self::IQ2_S => (256, 82),
            Self::IQ3_XXS => (256, 98),
            Self::MXFP4 => (32, 17),
            Self::NVFP4 => (64, 36),
            Self::Mlx4 | Self::Int4 => (32, 16),
            Self::Mlx8 | Self::Int8 | Self::FP8 => (32, 32),
            Self::E8M0 => (1, 1),
        }
    }

    /// The size of a row, or `None` if `columns` is not a whole number of blocks or is too large.
    pub fn row_bytes(self, columns: usize) -> Option<usize> {
        let (values, bytes) = self.block();
        columns.is_multiple_of(values).then(|| (columns / values).checked_mul(bytes))?
    }

    /// Reads one value of a float type.
    #[inline]
    pub fn float(self, bytes: &[u8]) -> f32 {
        match self {
            Self::F16 => half::f16::from_le_bytes([bytes[0], bytes[1]]).to_f32(),
            Self::BF16 => f32::from_le_bytes([0, 0, bytes[0], bytes[1]]),
            Self::E8M0 => f32::from_bits((u32::from(bytes[0]) << 23).max(1 << 22)),
            _ => f32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]),
        }
    }

    /// The nearest F32, F16 or BF16, from the first byte on.
    pub fn float_bytes(self, value: f32) -> [u8; 4] {
        match self {
            Self::F16 => u32::from(half::f16::from_f32(value).to_bits()).to_le_bytes(),
            Self::BF16 => u32::from(half::bf16::from_f32(value).to_bits()).to_le_bytes(),
            _ => value.to_le_bytes(),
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
