//! A number of a schema, as its digits.

use penstock_policy::numerals;
use serde_json::Value;

/// How far an exponent may move the point. That of a double does not go past 324.
const MAX_EXPONENT: u32 = 400;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Decimal {
    pub is_negative: bool,
    pub whole: String,
    /// It ends with no zero.
    pub fraction: String,
}

impl Decimal {
    /// Nothing if it is no number, or would take too many zeros to write out.
    pub fn of(value: &Value) -> Option<Self> {
        let plain = value.as_number().map(ToString::to_string);
        let text = plain.as_deref().or(numerals::of(value))?;
        let (digits, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent =
            exponent.parse::<i32>().ok().filter(|it| it.unsigned_abs() <= MAX_EXPONENT)?;
        let Self { is_negative, whole, fraction } = Self::parse(digits);
        let shift = exponent.unsigned_abs() as usize;
        let (sign, zeros) = (if is_negative { "-" } else { "" }, "0".repeat(shift));
        let (digits, point) = if exponent < 0 {
            ([&*zeros, &whole, &fraction].concat(), whole.len())
        } else {
            ([&*whole, &fraction, &zeros].concat(), whole.len() + shift)
        };
        Some(Self::parse(&format!("{sign}{}.{}", &digits[..point], &digits[point..])))
    }

    pub fn digits(&self) -> usize {
        self.whole.len() + self.fraction.len()
    }

    fn parse(text: &str) -> Self {
        let digits = text.trim_start_matches('-');
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let is_negative = digits != text && !(whole.is_empty() && fraction.is_empty());
        Self { is_negative, whole: format!("{whole:0>1}"), fraction: fraction.into() }
    }

    pub fn is_zero(&self) -> bool {
        self.whole == "0" && self.fraction.is_empty()
    }

    /// The integers next below and above it, which are the same if it is one.
    pub fn integers_around(&self) -> Option<(i128, i128)> {
        let near: i128 = self.whole.parse().ok()?;
        let far = near.checked_add((!self.fraction.is_empty()).into())?;
        Some(if self.is_negative { (-far, -near) } else { (near, far) })
    }

    /// The next double above or below it, where that is neither tiny nor an integer further.
    pub fn neighbour(&self, is_above: bool) -> Option<Self> {
        let float =
            self.to_string().parse::<f64>().ok().filter(|it| it.is_normal() && it.abs() < 1e15)?;
        Some(Self::parse(&if is_above { float.next_up() } else { float.next_down() }.to_string()))
    }
}

impl std::fmt::Display for Decimal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let sign = if self.is_negative { "-" } else { "" };
        let point = if self.fraction.is_empty() { "" } else { "." };
        write!(formatter, "{sign}{}{point}{}", self.whole, self.fraction)
    }
}
