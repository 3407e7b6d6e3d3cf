//! Hands regular expressions to derivre, the engine of llguidance's lexer.

use std::collections::HashMap;
use std::fmt::Write;
use std::ops::RangeInclusive;

use anyhow::ensure;
use llguidance::derivre::{ExprRef, RegexAst, RegexBuilder};
use serde_json::Value;

use super::set::{Node, Regexes, Rx};
use crate::grammar::meter::{Fault, Meter};

/// The library counts its work as fuel, and takes this much memory for each unit.
pub(in crate::grammar) const FUEL_BYTES: usize = 32;
/// For a search for a match. Most need little, and so reserve little.
const SEARCH_FUELS: [usize; 2] = [12 << 10, 192 << 10];
/// Setting a search up.
const SEARCH_WORK: usize = 16 << 10;

/// Our expressions as those of one builder.
pub(in crate::grammar) struct Translation<'a> {
    regexes: &'a Regexes,
    /// By the expression, and whether it is to be escaped.
    done: HashMap<(Rx, bool), ExprRef>,
    fuel: usize,
}

impl<'a> Translation<'a> {
    pub fn new(regexes: &'a Regexes, fuel: usize) -> Self {
        Self { regexes, done: HashMap::new(), fuel }
    }

    pub fn of(&mut self, whole: Rx, builder: &mut RegexBuilder) -> anyhow::Result<ExprRef> {
        let mut pending = vec![((whole, false), false)];
        while let Some((key @ (rx, is_escaped), has_parts)) = pending.pop() {
            if self.done.contains_key(&key) {
                continue;
            }
            let node = self.regexes.node(rx);
            let escapes_parts = is_escaped || matches!(node, Node::Escaped(_));
            let parts = node.parts().iter().map(|&part| (part, escapes_parts));
            if !has_parts {
                pending.push((key, true));
                pending.extend(parts.map(|part| (part, false)));
                continue;
            }
            let mut parts: Vec<_> = parts.map(|it| RegexAst::ExprRef(self.done[&it])).collect();
            let tree = match node {
                Node::Literal(text) if is_escaped => RegexAst::Literal(escape(text)),
                Node::Literal(text) => RegexAst::Literal(text.clone()),
                Node::Byte(byte) => RegexAst::Byte(*byte),
                Node::Class(ranges) if is_escaped => escaped_class(ranges),
                Node::Class(ranges) => RegexAst::Regex(class(ranges)),
                Node::Syntax(text) => RegexAst::Regex(text.clone()),
                Node::Multiple(divisor, places) => RegexAst::MultipleOf(*divisor, *places),
                Node::Concat(_) => RegexAst::Concat(parts),
                Node::Or(_) => RegexAst::Or(parts),
                Node::And(_) => RegexAst::And(parts),
                Node::Without(_) => parts[0].contained_in(&parts[1]),
                Node::Repeat(_, least, most) => {
                    RegexAst::Repeat(parts.remove(0).into(), *least, *most)
                }
                Node::Escaped(_) => parts.remove(0),
            };
            self.done.insert(key, builder.mk(&tree)?);
            let spent = builder.exprset().cost() as usize;
            ensure!(spent <= self.fuel, "its patterns and constants take too much fuel");
        }
        Ok(self.done[&(whole, false)])
    }
}

impl Regexes {
    /// Whether any text matches, if a bounded search can tell.
    pub fn has_match(&mut self, rx: Rx, meter: &Meter) -> Result<Option<bool>, Fault> {
        self.settle(meter)?;
        if rx == Rx::NOTHING || self.has_plain_match(rx) {
            return Ok(Some(rx != Rx::NOTHING));
        }
        if let Some(&known) = self.searched.get(&rx) {
            return Ok(known);
        }
        let mut found = None;
        for fuel in SEARCH_FUELS {
            meter.make_room(3 * fuel * FUEL_BYTES)?;
            let mut builder = RegexBuilder::new();
            let whole = Translation::new(self, fuel).of(rx, &mut builder);
            let mut search = whole.and_then(|whole| builder.into_regex_limited(whole, fuel as u64));
            let spent = search.as_ref().map_or(fuel, |search| search.cost() as usize);
            meter.work(SEARCH_WORK + spent * FUEL_BYTES)?;
            if let Ok(search) = &mut search {
                found = Some(!search.always_empty());
                break;
            }
        }
        self.searched.insert(rx, found);
        Ok(found)
    }

    /// `rx`, or [`Rx::NOTHING`] if it is found to match nothing.
    pub fn pruned(&mut self, rx: Rx, meter: &Meter) -> Result<Rx, Fault> {
        Ok(if self.has_match(rx, meter)? == Some(false) { Rx::NOTHING } else { rx })
    }

    pub fn matches(&mut self, rx: Rx, text: &str, meter: &Meter) -> Result<bool, Fault> {
        if rx == Rx::ANY {
            return Ok(true);
        }
        let text = self.literal(text);
        let both = self.and([rx, text]);
        self.has_match(both, meter)?.ok_or(Fault::WORK)
    }
}

fn class(ranges: &[RangeInclusive<char>]) -> String {
    let listed = ranges.iter().fold(String::new(), |mut listed, range| {
        let (low, high) = (u32::from(*range.start()), u32::from(*range.end()));
        let _ = write!(listed, r"\x{{{low:x}}}-\x{{{high:x}}}");
        listed
    });
    format!("[{listed}]")
}

/// The library's own quoting lets a quote and a backslash into any class of all control characters.
fn escaped_class(ranges: &[RangeInclusive<char>]) -> RegexAst {
    let special = ('\0'..' ').chain(['"', '\\']);
    let escapes = special.filter(|it| ranges.iter().any(|range| range.contains(it)));
    let escapes = escapes.map(|special| RegexAst::Literal(escape(&special.to_string())));
    let others = RegexAst::Regex(format!(r#"[{}--[\x00-\x1f"\\]]"#, class(ranges)));
    RegexAst::Or(escapes.chain([others]).collect())
}

fn escape(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].into()
}
