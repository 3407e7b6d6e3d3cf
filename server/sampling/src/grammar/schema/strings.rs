//! Strings and keys, with the quotes and escapes of each notation.

use super::options::Notation;
use crate::grammar::regex::{Regexes, Rx};

/// One character of a string, in any spelling. Two surrogates are one.
const CHARACTER: &str = concat!(
    r#"[^"\\\x00-\x1F\x7F]|\\["\\bfnrt]"#,
    r"|\\u(?:[0-9a-cefA-CEF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2}",
    r"|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}",
);
/// Templates put a text in single quotes as it is, so a model breaks lines there.
const SINGLE_QUOTED: &str = r#"[^'\\]|\\['"\\nrt]"#;
const GEMMA_QUOTE: &str = r#"<|"|>"#;
/// A key that can be read without quotes.
const BARE_KEY: &str = r#"[^\s"'<:=,(){}\[\]](?: ?[^\s"'<:=,(){}\[\]])*"#;

/// A string that has only bounds on its length may use any escapes.
pub(super) fn string(
    text: Rx,
    free_lengths: Option<(u32, u32)>,
    notation: Notation,
    regexes: &mut Regexes,
) -> Rx {
    if notation == Notation::Gemma {
        let inner = lacking(text, &[GEMMA_QUOTE], regexes);
        return quoted(inner, GEMMA_QUOTE, regexes);
    }
    let free = |character, regexes: &mut Regexes| {
        let character = regexes.syntax(character);
        free_lengths.map(|(least, most)| regexes.repeat(character, least, most))
    };
    let inner = free(CHARACTER, regexes).unwrap_or_else(|| regexes.escaped(text));
    let json = quoted(inner, "\"", regexes);
    if notation != Notation::Python {
        return json;
    }
    let inner =
        free(SINGLE_QUOTED, regexes).unwrap_or_else(|| lacking(text, &["'", "\\"], regexes));
    let single = quoted(inner, "'", regexes);
    regexes.or([json, single])
}

/// A key that has quotes only if it needs them.
pub(super) fn bare(names: Rx, notation: Notation, regexes: &mut Regexes) -> Rx {
    let plain = regexes.syntax(BARE_KEY);
    let (bare, awkward) = (regexes.and([names, plain]), regexes.without(names, plain));
    let awkward = string(awkward, None, notation, regexes);
    regexes.or([bare, awkward])
}

/// Those of `text` that hold none of `parts`.
pub(super) fn lacking(text: Rx, parts: &[&str], regexes: &mut Regexes) -> Rx {
    let parts: Vec<_> = parts.iter().map(|part| regexes.literal(part)).collect();
    let part = regexes.or(parts);
    let holding = regexes.concat([Rx::ANY, part, Rx::ANY]);
    regexes.without(text, holding)
}

fn quoted(inner: Rx, quote: &str, regexes: &mut Regexes) -> Rx {
    let quote = regexes.literal(quote);
    regexes.concat([quote, inner, quote])
}
