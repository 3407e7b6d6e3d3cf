//! The start of an answer, which a client wrote and the grammar must read first.

use crate::SamplingError;

/// JSON's white space is bounded only to keep a model from padding, so a client's may be any. What
/// parts two words, or ends the text after one, stays as one space.
pub(super) fn compact(json: &str) -> String {
    let mut kept = String::with_capacity(json.len());
    let (mut is_in_text, mut is_escaped, mut has_gap) = (false, false, false);
    let ends_with_word = |kept: &str| kept.ends_with(|last| !"[]{},:\"".contains(last));
    for next in json.chars() {
        if !is_in_text && matches!(next, ' ' | '\t' | '\r' | '\n') {
            has_gap = true;
            continue;
        }
        if std::mem::take(&mut has_gap) && ends_with_word(&kept) && !"]},:".contains(next) {
            kept.push(' ');
        }
        is_in_text ^= next == '"' && !is_escaped;
        is_escaped = is_in_text && next == '\\' && !is_escaped;
        kept.push(next);
    }
    if has_gap && ends_with_word(&kept) {
        kept.push(' ');
    }
    kept
}

/// Only the first `length` bytes of `text` fit.
pub(super) fn refusal(field: &'static str, text: &str, length: usize) -> SamplingError {
    let (fitting, rest) = text.split_at(text.floor_char_boundary(length));
    let fitting = &fitting[fitting.floor_char_boundary(fitting.len().saturating_sub(40))..];
    let rest = &rest[..rest.floor_char_boundary(20)];
    let place = if fitting.is_empty() { "first".into() } else { format!("after {fitting:?}") };
    let reason = format!(
        "no answer that fits it begins with the final assistant message, since {rest:?} cannot come \
         {place}; change that message or leave it out"
    );
    SamplingError::Grammar { field, reason }
}
