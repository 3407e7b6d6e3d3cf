//! Turns GBNF rules into a grammar over lexemes, with the same language.
//!
//! Lexemes are greedy, which GBNF is not: as two of them, `[a-z]+ "s"` would match nothing. Two
//! splits are always safe. A grammar without recursion is one lexeme. In any other, each character
//! is one.

use std::ops::RangeInclusive;

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};
use serde_json::Value;

use super::cfg::{Cfg, Definition, Symbol};
use super::meter::{Fault, Meter};
use super::regex::{Anchoring, Pattern, Rx, UNBOUNDED};
use super::rules::{Atom, Item, ROOT, Rules};
use super::schema::{self, Document, Options};
use super::unordered::Unordered;

/// Bounds on a grammar that becomes one regular expression, with its rules written out in place.
const MAX_REGULAR_DEPTH: usize = 64;
const MAX_REGULAR_ITEMS: usize = 50_000;

/// What changes between attempts at a grammar's schemas.
#[derive(Clone, Copy)]
pub(super) struct Attempt {
    /// The work that a lenient one may take.
    pub allowance: usize,
    /// Whether all of them take keys in any order, and numbers of any length.
    pub is_relaxed: bool,
}

pub(super) struct Lowering<'a> {
    pub cfg: Cfg,
    meter: &'a Meter<'a>,
    attempt: Attempt,
}

impl<'a> Lowering<'a> {
    pub fn new(meter: &'a Meter<'a>, attempt: Attempt) -> Self {
        Self { cfg: Cfg::new(), meter, attempt }
    }

    pub fn pattern(&mut self, pattern: &str) -> Result<Rx, Fault> {
        let rx = Pattern::exact(pattern, Anchoring::Whole, &mut self.cfg.regexes, self.meter)?;
        self.cfg.regexes.written_out(rx, self.meter)
    }

    pub fn schema<'d>(
        &mut self,
        source: (&'d Value, &Document<'d>),
        has_long_numbers: bool,
    ) -> Result<Symbol, Fault> {
        let mut options = Options::of(source.0, has_long_numbers);
        options.has_any_order |= self.attempt.is_relaxed;
        options.has_long_numbers |= self.attempt.is_relaxed;
        schema::compile(source, &options, self.attempt.allowance, &mut self.cfg, self.meter)
    }

    pub fn rules(&mut self, rules: &Rules) -> Result<Symbol, Fault> {
        if is_regular(rules) {
            let rx = self.regular(ROOT, rules, &mut vec![None; rules.list.len()])?;
            let rx = self.cfg.regexes.pruned(rx, self.meter)?;
            return Ok(self.cfg.lexeme(rx));
        }
        let documents: Vec<_> = rules.documents.iter().map(Document::new).collect();
        let mut named = Vec::new();
        for _ in &rules.list {
            named.push(self.cfg.rule());
            self.cfg.settle(self.meter)?;
        }
        for (rule, &symbol) in rules.list.iter().zip(&named) {
            for items in rule {
                let mut symbols = Vec::new();
                for item in items {
                    let atom = self.atom(&item.atom, &named, &documents)?;
                    symbols.extend(self.cfg.repeat(
                        atom,
                        item.least,
                        item.most.unwrap_or(UNBOUNDED),
                    ));
                    self.cfg.settle(self.meter)?;
                }
                self.cfg.add(symbol, symbols);
                self.cfg.settle(self.meter)?;
            }
        }
        Ok(named[ROOT])
    }

    fn regular(
        &mut self,
        rule: usize,
        rules: &Rules,
        done: &mut [Option<Rx>],
    ) -> Result<Rx, Fault> {
        if let Some(known) = done[rule] {
            return Ok(known);
        }
        let mut options = Vec::new();
        for items in &rules.list[rule] {
            let mut parts = Vec::new();
            for Item { atom, least, most } in items {
                let part = match atom {
                    Atom::Rule(inner) => self.regular(*inner, rules, done)?,
                    other => self.regex(other)?,
                };
                parts.push(self.cfg.regexes.repeat(part, *least, most.unwrap_or(UNBOUNDED)));
                self.cfg.settle(self.meter)?;
            }
            options.push(self.cfg.regexes.concat(parts));
        }
        Ok(*done[rule].insert(self.cfg.regexes.or(options)))
    }

    fn regex(&mut self, atom: &Atom) -> Result<Rx, Fault> {
        match atom {
            Atom::Character { ranges, negated } => {
                Ok(self.cfg.regexes.class(characters(ranges, *negated)))
            }
            Atom::Regex(pattern) => self.pattern(pattern),
            _ => unreachable!("the others are no expressions"),
        }
    }

    fn atom<'d>(
        &mut self,
        atom: &'d Atom,
        named: &[Symbol],
        documents: &[Document<'d>],
    ) -> Result<Symbol, Fault> {
        Ok(match atom {
            Atom::Character { .. } | Atom::Regex(_) => {
                self.regex(atom).map(|rx| self.cfg.lexeme(rx))?
            }
            &Atom::Token { id, negated } => self.cfg.define(Definition::Token { id, negated }),
            Atom::Rule(rule) => named[*rule],
            Atom::Json { schema, document } => {
                let own = Document::new(schema);
                self.schema((schema, document.map_or(&own, |index| &documents[index])), true)?
            }
            Atom::Unordered(items) => {
                let [mut required, mut optional, mut repeated] = [(); 3].map(|()| Vec::new());
                let mut closer = Cfg::START;
                for (index, item) in items.iter().enumerate() {
                    let member = vec![self.atom(&item.atom, named, documents)?];
                    match (item.least, item.most, index + 1 == items.len()) {
                        (1, Some(1), true) => closer = member[0],
                        (1, Some(1), false) => required.push(member),
                        (0, Some(1), false) => optional.push(member),
                        (0, None, false) => repeated.push(member),
                        _ => {
                            return Err(Fault::Invalid(
                                "%unordered takes only ? and *, and neither on its last item"
                                    .into(),
                            ));
                        }
                    }
                }
                let (count, separator) = ((0, UNBOUNDED), None);
                Unordered {
                    required,
                    optional,
                    repeated,
                    count,
                    separator,
                    closer,
                    lone_closer: closer,
                }
                .write(&mut self.cfg)
            }
        })
    }
}

fn characters(ranges: &[RangeInclusive<char>], is_negated: bool) -> Vec<RangeInclusive<char>> {
    let mut class =
        ClassUnicode::new(ranges.iter().map(|it| ClassUnicodeRange::new(*it.start(), *it.end())));
    if is_negated {
        class.negate();
    }
    class.iter().map(|range| range.start()..=range.end()).collect()
}

/// Whether it can be one regular expression within the bounds.
fn is_regular(rules: &Rules) -> bool {
    let mut sizes = vec![None; rules.list.len()];
    for _ in 0..MAX_REGULAR_DEPTH {
        let size = |item: &Item| match item.atom {
            Atom::Character { .. } | Atom::Regex(_) => Some(1),
            Atom::Rule(rule) => sizes[rule],
            Atom::Token { .. } | Atom::Json { .. } | Atom::Unordered(_) => None,
        };
        let totals =
            rules.list.iter().map(|rule| rule.iter().flatten().map(size).sum::<Option<usize>>());
        // A rule that is only written once is no larger for being written out.
        let fits = |(total, rule): (Option<usize>, &Vec<Vec<Item>>)| {
            total.filter(|&total| {
                total <= MAX_REGULAR_ITEMS + rule.iter().map(Vec::len).sum::<usize>()
            })
        };
        let next: Vec<_> = totals.zip(&rules.list).map(fits).collect();
        if next == sizes {
            break;
        }
        sizes = next;
    }
    sizes[ROOT].is_some()
}
