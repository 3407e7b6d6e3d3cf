//! Binary floats as bits, and seeded draws of them.

use fastrand::Rng;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Format {
    pub name: &'static str,
    exponent_bits: u32,
    fraction_bits: u32,
}

pub const F16: Format = Format { name: "f16", exponent_bits: 5, fraction_bits: 10 };
pub const BF16: Format = Format { name: "bf16", exponent_bits: 8, fraction_bits: 7 };
pub const F32: Format = Format { name: "f32", exponent_bits: 8, fraction_bits: 23 };

pub fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// Every sum of their products is exact.
    Integers,
    Ordinary,
    Mixed,
    MostlyZeros,
    Subnormals,
    /// Products of two are near the least normal number.
    Tiny,
    /// Products of two are near the largest number.
    Large,
    /// Ordinary, with a few infinities and NaN.
    Specials,
}

impl Family {
    /// Each in turn.
    pub fn of_case(case: usize) -> Self {
        use Family::{Integers, Large, Mixed, MostlyZeros, Ordinary, Specials, Subnormals, Tiny};
        [Integers, Ordinary, Mixed, MostlyZeros, Subnormals, Tiny, Large, Specials][case % 8]
    }
}

impl Format {
    fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    pub fn sign(self) -> u32 {
        1 << (self.exponent_bits + self.fraction_bits)
    }

    pub fn infinity(self) -> u32 {
        self.sign() - (1 << self.fraction_bits)
    }

    /// The one that a GPU makes.
    pub fn nan(self) -> u32 {
        self.sign() - 1
    }

    pub fn without_payload(self, bits: u32) -> u32 {
        if bits & self.nan() > self.infinity() { self.nan() } else { bits }
    }

    pub fn least_normal(self) -> f64 {
        power_of_two(1 - self.bias())
    }

    /// It reads infinity as the power of two after the largest number.
    fn size(self, bits: u32) -> f64 {
        let (field, one) = ((bits & self.nan()) >> self.fraction_bits, 1 << self.fraction_bits);
        let steps = bits % one + if field > 0 { one } else { 0 };
        f64::from(steps)
            * power_of_two(field.max(1) as i32 - self.bias() - self.fraction_bits as i32)
    }

    pub fn value(self, bits: u32) -> f64 {
        let size = match bits & self.nan() {
            rest if rest > self.infinity() => f64::NAN,
            rest if rest == self.infinity() => f64::INFINITY,
            rest => self.size(rest),
        };
        if bits & self.sign() == 0 { size } else { -size }
    }

    /// The nearest to `number + excess`, or the even one of two. `excess` only breaks a tie.
    pub fn nearest(self, number: f64, excess: f64) -> u32 {
        if number.is_nan() {
            return self.nan();
        }
        let (mut low, mut high) = (0, self.infinity());
        while high - low > 1 {
            let middle = u32::midpoint(low, high);
            *(if self.size(middle) <= number.abs() { &mut low } else { &mut high }) = middle;
        }
        let mut past_middle = number.abs() - f64::midpoint(self.size(low), self.size(high));
        if past_middle == 0.0 {
            past_middle = excess * number.signum();
        }
        let is_up = past_middle > 0.0 || (past_middle == 0.0 && low % 2 == 1);
        (low + u32::from(is_up)) | if number.is_sign_negative() { self.sign() } else { 0 }
    }

    /// A factor of a product.
    pub fn draw(self, family: Family, rng: &mut Rng) -> u32 {
        self.draw_power(family, 1, rng)
    }

    /// A number of the size of a product of two of `family`.
    pub fn draw_addend(self, family: Family, rng: &mut Rng) -> u32 {
        self.draw_power(family, 2, rng)
    }

    fn draw_power(self, family: Family, power: i32, rng: &mut Rng) -> u32 {
        let (sign, bias) = (if rng.bool() { self.sign() } else { 0 }, self.bias());
        let fraction = rng.u32(..1 << self.fraction_bits);
        let exponent = match family {
            Family::Integers => return self.nearest(rng.i32(-9..=9).into(), 0.0),
            Family::MostlyZeros | Family::Subnormals if rng.u8(..3) > 0 => {
                return sign
                    | if family == Family::Subnormals { fraction >> rng.u8(..7) } else { 0 };
            }
            Family::Specials if rng.u8(..48) == 0 => {
                return sign | self.infinity() | if rng.u8(..4) == 0 { fraction } else { 0 };
            }
            Family::Ordinary | Family::Specials => rng.i32(-2..=2),
            Family::Mixed | Family::MostlyZeros | Family::Subnormals => rng.i32(-14..=14),
            Family::Tiny => -bias / 2 - rng.i32(0..8),
            Family::Large => bias / 2 - rng.i32(0..3),
        };
        let field = (power * exponent + bias).clamp(0, 2 * bias) as u32;
        sign | field << self.fraction_bits | fraction
    }
}
