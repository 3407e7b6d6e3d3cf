//! Markup with elastic spacing: a space in a pattern stands for any white space, or none.
//!
//! The parser, the grammar and its trigger all read the same patterns, so they cannot disagree.

use std::fmt::Write;

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];
/// Unbounded white space would let a model pad an answer for ever.
pub const BOUNDED_SPACE: &str = r"[ \t\r\n]{0,12}";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Match<T> {
    Yes(T),
    /// The text ran out first.
    Maybe,
    No,
}

impl<T> Match<T> {
    pub fn then<U>(self, next: impl FnOnce(T) -> Match<U>) -> Match<U> {
        match self {
            Self::Yes(value) => next(value),
            Self::Maybe => Match::Maybe,
            Self::No => Match::No,
        }
    }

    /// The first alternative that matches, or else whether any still may.
    pub fn any(alternatives: impl IntoIterator<Item = Self>) -> Self {
        let mut best = Self::No;
        for alternative in alternatives {
            match alternative {
                Self::Yes(_) => return alternative,
                Self::Maybe => best = Self::Maybe,
                Self::No => {}
            }
        }
        best
    }
}

#[cfg(test)]
thread_local! {
    /// The places in a text that have been looked at.
    pub static WORK: std::cell::Cell<usize> = const { std::cell::Cell::new(0) };
}

#[cfg(test)]
fn count(places: usize) {
    WORK.set(WORK.get() + places);
}

#[cfg(not(test))]
fn count(_: usize) {}

pub fn trim_start(text: &str) -> &str {
    let rest = text.trim_start_matches(SPACE);
    count(text.len() - rest.len());
    rest
}

pub fn trim_end(text: &str) -> &str {
    let rest = text.trim_end_matches(SPACE);
    count(text.len() - rest.len());
    rest
}

/// What follows `literal` at the start of `text`.
pub fn after_literal<'a>(text: &'a str, literal: &str) -> Match<&'a str> {
    count(1);
    match text.strip_prefix(literal) {
        Some(rest) => Match::Yes(rest),
        None if literal.starts_with(text) => Match::Maybe,
        None => Match::No,
    }
}

/// What follows `pattern` at the start of `text`.
pub fn after<'a>(text: &'a str, pattern: &str) -> Match<&'a str> {
    pattern.split(' ').enumerate().fold(Match::Yes(text), |so_far, (index, word)| {
        let spaced = |rest: &'a str| if index == 0 { rest } else { trim_start(rest) };
        so_far.then(|rest| after_literal(spaced(rest), word))
    })
}

/// The first offset where `probe` matches or still may, or else the end of `text`.
pub fn find<'a, T>(text: &'a str, probe: impl Fn(&'a str) -> Match<T>) -> (usize, Option<T>) {
    let found = text.char_indices().find_map(|(at, _)| match probe(&text[at..]) {
        Match::Yes(value) => Some((at, Some(value))),
        Match::Maybe => Some((at, None)),
        Match::No => None,
    });
    found.unwrap_or((text.len(), None))
}

/// As GBNF that has a rule named `space`.
pub fn gbnf(pattern: &str) -> String {
    pattern.split(' ').map(gbnf_literal).collect::<Vec<_>>().join(" space ")
}

pub fn gbnf_literal(text: &str) -> String {
    format!(
        "\"{}\"",
        text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n").replace('\r', r"\r")
    )
}

pub fn regex(pattern: &str) -> String {
    pattern.split(' ').map(regex_literal).collect::<Vec<_>>().join(BOUNDED_SPACE)
}

pub fn regex_literal(text: &str) -> String {
    text.bytes().fold(String::new(), |mut regex, byte| {
        let _ = match byte {
            _ if byte.is_ascii_alphanumeric() => regex.write_char(byte.into()),
            _ => write!(regex, r"\x{byte:02x}"),
        };
        regex
    })
}

/// Any text, up to and including the first `tag`.
pub fn through(tag: &str) -> String {
    format!("{} {}", short_of(tag), gbnf_literal(tag))
}

/// Any text that has no `tag`. Without its spaces, this is also a regular expression.
pub fn short_of(tag: &str) -> String {
    let code = |character: char| match character as u32 {
        code @ ..0x80 => format!(r"\x{code:02x}"),
        code => format!(r"\u{code:04x}"),
    };
    let mut characters = tag.chars().map(code);
    let first = characters.next().unwrap_or_default();
    // After each first character, the text strays from the tag or stops short of it.
    let stray = characters.rev().fold(String::new(), |longer, next| {
        let further = if longer.is_empty() { longer } else { format!(" | [{next}] {longer}") };
        format!("([^{first}{next}] [^{first}]*{further})?")
    });
    format!("[^{first}]* ([{first}] {stray})*")
}
