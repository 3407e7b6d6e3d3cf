//! Writes GBNF rules in the Lark syntax that llguidance reads, with the same language.
//!
//! llguidance splits text into lexemes greedily and never goes back, which GBNF does not: as two
//! lexemes, `[a-z]+ "s"` would match nothing. Two splits are always safe. A grammar without
//! recursion is one lexeme. In any other, each character is one.

use std::fmt::Write;

use super::gbnf::{Atom, Item, ROOT, Rules};

/// Bounds on a grammar that becomes one regular expression, with its rules written out in place.
const MAX_REGULAR_DEPTH: usize = 64;
const MAX_REGULAR_ITEMS: usize = 50_000;

pub(super) fn write(rules: &Rules) -> String {
    let sizes = regular_sizes(rules);
    let regular = sizes[ROOT].is_some();
    // Lark takes a name in capitals as a part of a lexeme.
    let prefix = if regular { "R" } else { "r" };
    let mut lark = format!("start: {prefix}{ROOT}\n");
    for (index, rule) in rules.0.iter().enumerate() {
        if regular && sizes[index].is_none() {
            continue;
        }
        let sequence = |items: &Vec<Item>| match items.as_slice() {
            [] => "\"\"".to_owned(),
            _ => items.iter().map(|item| write_item(item, prefix)).collect::<Vec<_>>().join(" "),
        };
        let alternatives: Vec<_> = rule.iter().map(sequence).collect();
        let _ = writeln!(lark, "{prefix}{index}: {}", alternatives.join(" | "));
    }
    lark
}

/// The written-out size of each rule that can be a regular expression within the bounds.
fn regular_sizes(rules: &Rules) -> Vec<Option<usize>> {
    let mut sizes = vec![None; rules.0.len()];
    for _ in 0..MAX_REGULAR_DEPTH {
        let size = |item: &Item| match item.atom {
            Atom::Character { .. } => Some(1),
            Atom::Token { .. } | Atom::Json(_) => None,
            Atom::Rule(rule) => sizes[rule],
        };
        let totals =
            rules.0.iter().map(|rule| rule.iter().flatten().map(size).sum::<Option<usize>>());
        let next: Vec<_> = totals.map(|sum| sum.filter(|&sum| sum <= MAX_REGULAR_ITEMS)).collect();
        if next == sizes {
            break;
        }
        sizes = next;
    }
    sizes
}

fn write_item(item: &Item, prefix: &str) -> String {
    let caret = |negated: bool| if negated { "^" } else { "" };
    let atom = match &item.atom {
        Atom::Character { ranges, negated } => {
            let mut class = format!("/[{}", caret(*negated));
            for range in ranges {
                let (low, high) = (u32::from(*range.start()), u32::from(*range.end()));
                let _ = write!(class, "\\x{{{low:x}}}-\\x{{{high:x}}}");
            }
            class + "]/"
        }
        Atom::Token { id, negated } => format!("<[{}{id}]>", caret(*negated)),
        Atom::Rule(rule) => format!("{prefix}{rule}"),
        Atom::Json(json) => format!("%json {}", json.schema),
    };
    match item.most {
        _ if item.is_once() => atom,
        Some(most) => format!("{atom}{{{},{most}}}", item.least),
        None => format!("{atom}{{{},}}", item.least),
    }
}
