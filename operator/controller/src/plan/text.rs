//! Quoting what other programs wrote.

/// Leaves room for a sentence of ours in an event's kilobyte.
const QUOTED_BYTES: usize = 900;

/// Another program's output, made short and safe to print on a terminal.
pub fn excerpt(text: &str) -> String {
    let mut text = printable(text);
    if text.len() > QUOTED_BYTES {
        text.truncate(text.floor_char_boundary(QUOTED_BYTES));
        text.push_str("...");
    }
    text
}

pub fn printable(text: &str) -> String {
    text.trim().chars().filter(|c| *c == '\n' || !c.is_control()).collect()
}
