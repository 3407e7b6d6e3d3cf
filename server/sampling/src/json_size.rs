//! The memory that a parsed JSON value takes.

use serde_json::Value;

/// A value in a list or a map that has just doubled, with its key and the allocator's share.
const VALUE_BYTES: usize = 256;

pub(crate) fn in_memory(value: &Value) -> usize {
    weighted(value, VALUE_BYTES, 1)
}

/// With so much for each value in it, and for each byte of its keys and texts.
pub(crate) fn weighted(value: &Value, per_value: usize, per_byte: usize) -> usize {
    let inner = |value| weighted(value, per_value, per_byte);
    per_value
        + match value {
            Value::String(text) => text.len() * per_byte,
            Value::Array(list) => list.iter().map(inner).sum(),
            Value::Object(node) => {
                node.iter().map(|(key, it)| key.len() * per_byte + inner(it)).sum()
            }
            _ => 0,
        }
}

/// At least [`in_memory`] of the value that `text` spells.
pub(crate) fn once_parsed(text: &str) -> usize {
    let (mut values, mut in_text, mut bytes) = (1, false, text.bytes());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_text = !in_text,
            b'[' | b'{' | b',' => values += usize::from(!in_text),
            _ => {}
        }
    }
    values * VALUE_BYTES + text.len()
}
