//! A grammar in Lark, which llguidance reads itself.

use llguidance::api::{GrammarWithLexer, TopLevelGrammar};
use llguidance::regex_to_lark;

use super::classes;
use super::meter::{Fault, Meter};

/// For each byte of the text: its lexemes, its tree, and the trees of its patterns.
const TEXT_BYTES: usize = 512;
/// Nothing bounds what the library makes of the first two. The others break a token-by-token check.
const REFUSED: [&str; 5] = ["%json", "%regex", "max_tokens", "temperature", "stop"];

pub(super) struct Lark {
    pub grammar: TopLevelGrammar,
    /// At least the longest chain of rules, along which the library recurses.
    pub depth: usize,
}

/// `before` is a regular expression for the text that comes first.
pub(super) fn read(text: &str, before: &str, meter: &Meter) -> Result<Lark, Fault> {
    let is_used = |name: &&str| {
        let mut places =
            text.match_indices(*name).map(|(at, _)| (&text[..at], &text[at + name.len()..]));
        places.any(|(before, after)| {
            let next = after.trim_start();
            if name.starts_with('%') {
                next.starts_with('{')
            } else {
                before.trim_end().ends_with(['[', ',']) && next.starts_with('=')
            }
        })
    };
    if let Some(name) = REFUSED.into_iter().find(is_used) {
        return Err(Fault::Invalid(format!(
            "{name} is not implemented in Lark; use GBNF or a schema"
        )));
    }
    let ignores_case = text.contains("/i") || text.contains("\"i");
    let folded = if ignores_case { classes::folded_bytes(text, b"pPwWdD") } else { 0 };
    meter.keep(
        (text.len() + before.len()) * TEXT_BYTES + classes::bytes(text, b"pPwWdD").max(folded),
    )?;
    let mut grammar = TopLevelGrammar::from_lark(text.into());
    if !before.is_empty() {
        let whole = format!("start: /{}/ @lark_grammar", regex_to_lark(before, ""));
        meter.keep(classes::bytes(before, b"pPwWdD"))?;
        grammar
            .grammars
            .insert(0, GrammarWithLexer { name: None, ..GrammarWithLexer::from_lark(whole) });
    }
    Ok(Lark { grammar, depth: text.matches([':', '(', '[']).count() })
}
