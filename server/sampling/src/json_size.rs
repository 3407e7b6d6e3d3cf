//! The memory that a parsed JSON value takes.

use serde_json::Value;

/// A value in a list or a map that has just doubled, with its key and the allocator's share.
const VALUE_BYTES: usize = 256;

pub(crate) fn in_memory(value: &Value) -> usize {
    VALUE_BYTES
        + match value {
            Value::String(text) => text.len(),
            Value::Array(list) => list.iter().map(in_memory).sum(),
            Value::Object(node) => node.iter().map(|(key, it)| key.len() + in_memory(it)).sum(),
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
