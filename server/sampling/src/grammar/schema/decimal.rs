//! A number of a schema, as its digits.

use serde_json::Number;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Decimal {
    pub is_negative: bool,
    pub whole: String,
    /// It ends with no zero.
    pub fraction: String,
}

impl Decimal {
    pub fn of(number: &Number) -> Self {
        match number.as_f64().filter(|_| number.is_f64()) {
            Some(float) => Self::parse(&float.to_string()),
            None => Self::parse(&number.to_string()),
        }
    }

    fn parse(text: &str) -> Self {
        let digits = text.trim_start_matches('-');
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let is_negative = digits != text && digits != "0";
        Self { is_negative, whole: whole.into(), fraction: fraction.into() }
    }

    pub fn is_zero(&self) -> bool {
        self.whole == "0" && self.fraction.is_empty()
    }

    pub fn to_f64(&self) -> f64 {
        self.to_string().parse().unwrap_or_default()
    }

    /// The next double above or below it, where that is neither tiny nor an integer further.
    pub fn neighbour(&self, is_above: bool) -> Option<Self> {
        let float = Some(self.to_f64()).filter(|it| it.is_normal() && it.abs() < 1e15)?;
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
