//! Two of llama-server's rules for JSON that llguidance has no option for: no white space before a
//! comma, and a bound on a number's digits. Without them, seeded output differs, and a small model
//! can count for ever.
//!
//! Each rule refuses a token only where the schema has another way on, so none makes a dead end.

use serde_json::Value;

use super::compiler::END_BYTE;

/// In each of a number's whole part, fraction and exponent.
const MAX_DIGITS: usize = 16;
const LEAST_LONG_NUMBER: f64 = 1e16;

/// Follows the JSON text that has been written so far. llguidance checks that it is JSON.
#[derive(Clone)]
pub(super) struct Layout {
    place: Place,
    /// What white space after a value or a key may lead to.
    after_gap: &'static [u8],
    bounds_digits: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    BeforeValue,
    InText,
    InEscape,
    /// In or just after a value, which ends with this many digits.
    AtValue(usize),
    /// In white space after a value.
    InGap,
}

impl Place {
    fn after(self, byte: u8) -> Self {
        match (self, byte) {
            (Self::InText, b'"') => Self::AtValue(0),
            (Self::InText, b'\\') => Self::InEscape,
            (Self::InText | Self::InEscape, _) | (_, b'"') => Self::InText,
            (_, b'{' | b'[' | b',' | b':') | (Self::BeforeValue, b' ' | b'\n' | b'\t') => {
                Self::BeforeValue
            }
            (_, b' ' | b'\n' | b'\t') => Self::InGap,
            (Self::AtValue(digits), b'0'..=b'9') => Self::AtValue(digits + 1),
            _ => Self::AtValue(byte.is_ascii_digit().into()),
        }
    }
}

impl Layout {
    pub fn new(schema: &Value) -> Self {
        // Only a key that the schema names may have white space before its colon.
        let names_keys = any(schema, &|value| value.get("properties").is_some());
        let is_long = |value: &Value| value.as_f64().is_some_and(|x| x.abs() >= LEAST_LONG_NUMBER);
        Self {
            place: Place::BeforeValue,
            after_gap: if names_keys { b"}]:" } else { b"}]" },
            bounds_digits: !any(schema, &is_long),
        }
    }

    /// Whether `piece` may come next. `schema_allows` judges a start of it, followed by one byte.
    pub fn allows(&self, piece: &[u8], mut schema_allows: impl FnMut(&[u8], u8) -> bool) -> bool {
        let mut leads_to = |start, next: &[u8]| next.iter().any(|&byte| schema_allows(start, byte));
        let mut place = self.place;
        for (index, &byte) in piece.iter().enumerate() {
            let next = place.after(byte);
            let refused = match (place, next) {
                (Place::InGap, _) => next != Place::InGap && !self.after_gap.contains(&byte),
                (_, Place::AtValue(digits)) if self.bounds_digits && digits > MAX_DIGITS => {
                    leads_to(&piece[..index], &[b',', b'}', b']', END_BYTE])
                }
                _ => false,
            };
            if refused {
                return false;
            }
            place = next;
        }
        place != Place::InGap || leads_to(piece, self.after_gap)
    }

    pub fn advance(&mut self, bytes: &[u8]) {
        self.place = bytes.iter().fold(self.place, |place, &byte| place.after(byte));
    }
}

/// Whether `test` holds for `value` or for anything within it.
fn any(value: &Value, test: &dyn Fn(&Value) -> bool) -> bool {
    test(value)
        || match value {
            Value::Array(list) => list.iter().any(|entry| any(entry, test)),
            Value::Object(node) => node.values().any(|entry| any(entry, test)),
            _ => false,
        }
}
