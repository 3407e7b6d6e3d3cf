//! The billing stamp that Claude Code puts in its system prompt.
//!
//! It differs from one request to the next, and nothing after it could be served from a cache.

const MARKER: &str = "x-anthropic-billing-header:";

/// The parts of a text around its stamps. A stamp is the marker and its `name=value;` pairs.
pub fn around_stamps(text: &str) -> impl Iterator<Item = &str> {
    let mut parts = text.split(MARKER);
    parts.next().into_iter().chain(parts.map(after_pairs))
}

fn after_pairs(mut text: &str) -> &str {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-');
    loop {
        let pair = text.trim_start_matches([' ', '\t']);
        let after_name = pair.trim_start_matches(is_in_name);
        let Some(value) = after_name.strip_prefix('=').filter(|_| after_name.len() < pair.len())
        else {
            return pair.trim_start_matches(['\r', '\n']);
        };
        let rest =
            value.trim_start_matches(|letter: char| letter != ';' && !letter.is_whitespace());
        text = rest.strip_prefix(';').unwrap_or(rest);
    }
}
