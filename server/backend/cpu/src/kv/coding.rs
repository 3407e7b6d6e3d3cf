//! How 32 numbers of a key or a value become codes of a few bits.

use half::f16;

use penstock_backend::KvType;
use penstock_backend::tensor::{
    Encoding, NONLINEAR_LEVELS, QUANT_BLOCK, farthest, finite_half, in_steps,
};

/// A number is `scale * level + minimum`, where its code gives the level.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Coding {
    pub bits: usize,
    pub levels: Levels,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Levels {
    /// The code, in two's complement.
    Signed,
    /// The code, counted from a minimum.
    Unsigned,
    Nonlinear,
}

pub struct Coded {
    /// The scale, and the minimum where there is one.
    pub factors: [f16; 2],
    /// Only the low bits count.
    pub codes: [u8; QUANT_BLOCK],
}

impl Coding {
    /// `None` for floats.
    pub fn of(kv_type: KvType) -> Option<Self> {
        let (bits, levels) = match kv_type {
            KvType::F16 | KvType::F32 | KvType::BF16 => return None,
            KvType::Q8_0 => (8, Levels::Signed),
            KvType::Q5_1 => (5, Levels::Unsigned),
            KvType::Q5_0 => (5, Levels::Signed),
            KvType::Q4_1 => (4, Levels::Unsigned),
            KvType::Q4_0 => (4, Levels::Signed),
            KvType::Iq4Nl => (4, Levels::Nonlinear),
        };
        Some(Self { bits, levels })
    }

    pub fn factors(self) -> usize {
        1 + usize::from(self.levels == Levels::Unsigned)
    }

    pub fn encode(self, numbers: &[f32]) -> Coded {
        let count = (1 << self.bits) as f32;
        let (mut minimum, mut shifted) = (f16::ZERO, [0.0; QUANT_BLOCK]);
        let (scale, steps) = match self.levels {
            Levels::Signed if self.bits == 8 => Encoding::Q8_0.steps(numbers),
            Levels::Signed => in_steps(
                numbers,
                farthest(numbers) / (-count / 2.0),
                -count / 2.0..count / 2.0 - 1.0,
            ),
            Levels::Unsigned => {
                let least = numbers.iter().copied().fold(f32::INFINITY, f32::min);
                minimum = finite_half(least);
                shifted.iter_mut().zip(numbers).for_each(|(to, x)| *to = x - minimum.to_f32());
                in_steps(&shifted, farthest(&shifted) / (count - 1.0), 0.0..count - 1.0)
            }
            Levels::Nonlinear => {
                let lowest = f32::from(self.level(0));
                let (scale, steps) = in_steps(numbers, farthest(numbers) / lowest, lowest..-lowest);
                let miss = |step: i8, code| step.abs_diff(self.level(code as u8));
                (scale, steps.map(|step| (0..16).min_by_key(|&code| miss(step, code)).unwrap_or(0)))
            }
        };
        Coded { factors: [scale, minimum], codes: steps.map(|step| step as u8) }
    }

    #[inline(always)]
    pub fn level(self, code: u8) -> i8 {
        match self.levels {
            Levels::Signed => ((code << (8 - self.bits)) as i8) >> (8 - self.bits),
            Levels::Unsigned => code as i8,
            Levels::Nonlinear => (NONLINEAR_LEVELS[usize::from(code & 15)] ^ 0x80) as i8,
        }
    }
}
