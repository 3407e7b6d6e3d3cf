//! Numbers of a schema that a [`Value`] would round.
//!
//! Each is carried as an object with one key of ours, whose value is the number's text. That passes
//! through trees, grammars and frames unchanged.

use std::borrow::Cow;
use std::ops::Range;

use serde::de::IgnoredAny;
use serde_json::Value;

const KEY: &str = "$penstock::numeral";
const OPEN: &str = r#"{"$penstock::numeral":""#;
const CLOSE: &str = r#""}"#;
/// With no more digits, and no larger power of ten, a number is read and written back unchanged.
const SAFE_DIGITS: usize = 15;
const SAFE_POWER: u64 = 22;

/// The length of the text that [`carried`] makes, or 0 if it makes none.
pub fn carried_bytes(json: &str) -> usize {
    match fragile(json).count() {
        0 => 0,
        count => json.len() + count * (OPEN.len() + CLOSE.len()),
    }
}

/// `json`, in a form that can be parsed with no loss.
pub fn carried(json: &str) -> Cow<'_, str> {
    let (mut text, mut copied) = (String::with_capacity(carried_bytes(json)), 0);
    for number in fragile(json) {
        text.extend([&json[copied..number.start], OPEN, &json[number.clone()], CLOSE]);
        copied = number.end;
    }
    if copied == 0 { json.into() } else { (text + &json[copied..]).into() }
}

/// The text of the number that `value` carries.
pub fn of(value: &Value) -> Option<&str> {
    value.as_object().filter(|it| it.len() == 1)?.get(KEY)?.as_str().filter(|it| is_number(it))
}

/// `value` as JSON, with each number as it was written.
pub fn written(value: &Value) -> String {
    let json = value.to_string();
    if !json.contains(OPEN) {
        return json;
    }
    let (mut text, mut parts) = (String::with_capacity(json.len()), json.split(OPEN));
    text.extend(parts.next());
    for part in parts {
        let number = part.split_once(CLOSE).filter(|(number, _)| is_number(number));
        text.extend(number.map_or([OPEN, part], Into::into));
    }
    text
}

/// Puts what `with` makes of each carried number in its place.
pub fn replace(value: &mut Value, with: &mut dyn FnMut(&str) -> Value) {
    if let Some(number) = of(value) {
        *value = with(number);
    } else if let Value::Array(items) = value {
        for item in items {
            replace(item, with);
        }
    } else if let Value::Object(entries) = value {
        for entry in entries.values_mut() {
            replace(entry, with);
        }
    }
}

/// Where the numbers of a JSON text are.
pub fn places(json: &str) -> impl Iterator<Item = Range<usize>> {
    let mut bytes = json.bytes().enumerate().peekable();
    std::iter::from_fn(move || {
        loop {
            match bytes.next()? {
                (_, b'"') => loop {
                    match bytes.next()?.1 {
                        b'"' => break,
                        b'\\' => _ = bytes.next(),
                        _ => {}
                    }
                },
                (start, b'-' | b'0'..=b'9') => {
                    while bytes.next_if(|(_, byte)| b"0123456789+-.eE".contains(byte)).is_some() {}
                    return Some(start..bytes.peek().map_or(json.len(), |&(end, _)| end));
                }
                _ => {}
            }
        }
    })
}

/// A text that is only a number is no schema, and must not become an object.
fn fragile(json: &str) -> impl Iterator<Item = Range<usize>> {
    let is_schema = json.trim_start().starts_with('{');
    places(if is_schema { json } else { "" })
        .filter(|place| !is_safe(&json[place.clone()]) && is_number(&json[place.clone()]))
}

fn is_safe(number: &str) -> bool {
    let (digits, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let is_short = digits.bytes().filter(u8::is_ascii_digit).count() <= SAFE_DIGITS;
    let is_moderate = |it: i32| u64::from(it.unsigned_abs()) + digits.len() as u64 <= SAFE_POWER;
    // A large double is written back with its zeros, which count as digits when it is next read.
    let is_small = || number.parse::<f64>().is_ok_and(|it| it.abs() < 1e14);
    number.parse::<i64>().is_ok()
        || number.parse::<u64>().is_ok()
        || is_short && exponent.parse().is_ok_and(is_moderate) && is_small()
}

fn is_number(text: &str) -> bool {
    text.starts_with(|it: char| it == '-' || it.is_ascii_digit())
        && text.ends_with(|it: char| it.is_ascii_digit())
        && serde_json::from_str::<IgnoredAny>(text).is_ok()
}
