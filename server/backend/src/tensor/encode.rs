//! From floats to the quantized types that need no search.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use half::f16;

use super::{DType, QUANT_BLOCK};
use crate::Error;

/// A type that Penstock can write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Q8_0,
    Q4_0,
}

impl Encoding {
    pub const fn dtype(self) -> DType {
        match self {
            Self::Q8_0 => DType::Q8_0,
            Self::Q4_0 => DType::Q4_0,
        }
    }

    /// The scale of up to 32 values, and the multiple of it that stands for each.
    #[inline]
    pub fn steps(self, values: &[f32]) -> (f16, [i8; QUANT_BLOCK]) {
        match self {
            Self::Q8_0 => in_steps(values, farthest(values).abs() / 127.0, -127.0..127.0),
            // Four bits reach farther below zero than above, so the farthest value goes there.
            Self::Q4_0 => in_steps(values, farthest(values) / -8.0, -8.0..7.0),
        }
    }

    /// Appends whole blocks of `values` to `out`.
    pub fn encode(self, values: &[f32], out: &mut Vec<u8>) {
        for values in values.chunks_exact(QUANT_BLOCK) {
            let (scale, steps) = self.steps(values);
            out.extend(scale.to_le_bytes());
            match self {
                Self::Q8_0 => out.extend(steps.map(|step| step as u8)),
                Self::Q4_0 => {
                    out.extend(
                        (0..16).map(|i| (steps[i] + 8) as u8 | ((steps[i + 16] + 8) as u8) << 4),
                    );
                }
            }
        }
    }
}

/// The first of the values that lie farthest from zero.
#[inline]
pub fn farthest(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |a, &b| if b.abs() > a.abs() || b.is_nan() { b } else { a })
}

#[inline]
pub fn finite_half(value: f32) -> f16 {
    let limit = f16::MAX.to_f32_const();
    f16::from_f32(value.clamp(-limit, limit))
}

/// `scale` as it is stored, and the nearest multiple of that within `range` for each value.
#[inline]
pub fn in_steps(values: &[f32], scale: f32, range: Range<f32>) -> (f16, [i8; QUANT_BLOCK]) {
    let stored = finite_half(scale);
    let inverse = if stored == f16::ZERO { 0.0 } else { 1.0 / stored.to_f32() };
    let mut steps = [0; QUANT_BLOCK];
    for (step, value) in steps.iter_mut().zip(values) {
        // Truncation rounds down above zero.
        *step = (((value * inverse).clamp(range.start, range.end) + 128.5) as i32 - 128) as i8;
    }
    (stored, steps)
}

impl FromStr for Encoding {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let is_named = |encoding: &Self| encoding.to_string().eq_ignore_ascii_case(name);
        [Self::Q8_0, Self::Q4_0].into_iter().find(is_named).ok_or_else(|| {
            Error::Device(format!("Penstock cannot convert weights to {name:?}; use Q8_0 or Q4_0"))
        })
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dtype().fmt(f)
    }
}
