//! Writes out an intersection of several expressions as the states of its automaton.
//!
//! The library searches an intersection for a match after each character. With a password's
//! look-aheads and a greatest length, that search gives up. What is written out needs none.

use std::collections::{BTreeMap, HashMap, HashSet};

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use super::assertions::split;
use super::parser::everything;
use super::set::{Node, Regexes, Rx, UNBOUNDED};
use crate::grammar::meter::{Fault, Meter};

/// The library does well enough with fewer.
const MIN_PARTS: usize = 3;
const MAX_NODES: usize = 128;
const MAX_KINDS: usize = 48;
const MAX_STATES: usize = 6000;
/// An entry in a map that has just doubled.
const ENTRY_BYTES: usize = 64;

impl Regexes {
    /// An expression for the same texts. Only an automaton that is small, and never comes back to a
    /// state that it has left, is written out.
    pub fn written_out(&mut self, rx: Rx, meter: &Meter) -> Result<Rx, Fault> {
        if let Some(&known) = self.written.get(&rx) {
            return Ok(known);
        }
        if !self.is_intersection(rx) {
            return Ok(rx);
        }
        let Some(kinds) = self.kinds(rx, meter)? else { return Ok(rx) };
        let (counts, others) = self.counts_and_others(rx);
        let mut automaton = Automaton { regexes: self, meter, kinds, steps: HashMap::new() };
        let written = meter.passing(|| match automaton.write(rx)? {
            // A large count multiplies the states, so it is left to the library.
            None if counts != Rx::ANY && others != Rx::ANY => {
                Ok(automaton.write(others)?.map(|it| automaton.regexes.and([it, counts])))
            }
            whole => Ok(whole),
        });
        let written = written?.unwrap_or(rx);
        meter.keep(ENTRY_BYTES)?;
        self.written.insert(rx, written);
        Ok(written)
    }

    /// Two expressions whose intersection is `rx`.
    fn counts_and_others(&mut self, rx: Rx) -> (Rx, Rx) {
        let (mut counts, mut others, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        let mut pending = vec![rx];
        while let Some(part) = pending.pop() {
            match self.node(part) {
                _ if !seen.insert(part) => {}
                Node::And(parts) => pending.extend(parts),
                Node::Repeat(..) => counts.push(part),
                _ => others.push(part),
            }
        }
        (self.and(counts), self.and(others))
    }

    fn is_intersection(&self, rx: Rx) -> bool {
        matches!(self.node(rx), Node::And(_) | Node::Without(_))
    }

    /// The sets of characters that `rx` tells apart, if it is one to write out.
    fn kinds(&self, rx: Rx, meter: &Meter) -> Result<Option<Vec<ClassUnicode>>, Fault> {
        let (mut seen, mut pending, mut parts) = (HashSet::new(), vec![rx], 1);
        let mut kinds = vec![everything()];
        while let Some(rx) = pending.pop() {
            if !seen.insert(rx) {
                continue;
            }
            let node = self.node(rx);
            let classes: Vec<Vec<_>> = match node {
                _ if seen.len() > MAX_NODES || node.parts().len() > MAX_NODES => return Ok(None),
                Node::Literal(text) if text.len() <= MAX_NODES => {
                    text.chars().map(|it| vec![it..=it]).collect()
                }
                Node::Class(ranges) => vec![ranges.clone()],
                Node::And(own) => {
                    parts += own.len() - 1;
                    Vec::new()
                }
                Node::Concat(_) | Node::Or(_) | Node::Without(_) | Node::Repeat(..) => Vec::new(),
                _ => return Ok(None),
            };
            for ranges in classes {
                let known: usize = kinds.iter().map(|kind| kind.ranges().len()).sum();
                meter.work(ENTRY_BYTES * (known + kinds.len() * ranges.len()))?;
                meter.make_room(ENTRY_BYTES * (known + kinds.len() * ranges.len()))?;
                let ranges = ranges.iter().map(|it| ClassUnicodeRange::new(*it.start(), *it.end()));
                let class = ClassUnicode::new(ranges);
                kinds = kinds.iter().flat_map(|kind| split(kind, &class)).flatten().collect();
                if kinds.len() > MAX_KINDS {
                    return Ok(None);
                }
            }
            pending.extend(node.parts());
        }
        Ok((parts >= MIN_PARTS).then_some(kinds))
    }
}

/// A state is the expression for the rest of the text.
struct Automaton<'a> {
    regexes: &'a mut Regexes,
    meter: &'a Meter<'a>,
    kinds: Vec<ClassUnicode>,
    steps: HashMap<(Rx, char), Rx>,
}

impl Automaton<'_> {
    fn write(&mut self, start: Rx) -> Result<Option<Rx>, Fault> {
        // A state has no expression until all that follow it have theirs.
        let (mut written, mut pending) = (HashMap::new(), vec![(start, false)]);
        let mut classes = HashMap::new();
        while let Some((state, is_ready)) = pending.pop() {
            if !is_ready {
                match written.get(&state) {
                    Some(Some(_)) => continue,
                    None if written.len() < MAX_STATES => written.insert(state, None),
                    _ => return Ok(None),
                };
            }
            let edges = self.edges(state)?;
            if !is_ready {
                self.meter.borrow(ENTRY_BYTES * (1 + edges.len()))?;
                pending.push((state, true));
                let next = edges.into_keys();
                let next = next.filter(|&it| it != state && self.regexes.is_intersection(it));
                pending.extend(next.map(|it| (it, false)));
                continue;
            }
            let mut stay = Rx::EMPTY;
            let mut ways = Vec::from_iter(self.regexes.is_nullable(state).then_some(Rx::EMPTY));
            for (next, kinds) in edges {
                let class = *classes.entry(kinds).or_insert_with(|| self.class(kinds));
                if next == state {
                    stay = self.regexes.repeat(class, 0, UNBOUNDED);
                } else {
                    let rest = written.get(&next).copied().flatten().unwrap_or(next);
                    ways.push(self.regexes.concat([class, rest]));
                }
            }
            let ways = self.regexes.or(ways);
            written.insert(state, Some(self.regexes.concat([stay, ways])));
            self.regexes.settle(self.meter)?;
        }
        Ok(written[&start])
    }

    /// The next states, each with a bit for every kind of character that leads to it.
    fn edges(&mut self, state: Rx) -> Result<BTreeMap<Rx, u64>, Fault> {
        let mut edges = BTreeMap::new();
        for index in 0..self.kinds.len() {
            let next = self.after(state, self.kinds[index].ranges()[0].start())?;
            *edges.entry(next).or_default() |= 1 << index;
        }
        Ok(edges)
    }

    fn class(&mut self, kinds: u64) -> Rx {
        let each = self.kinds.iter().enumerate().filter(|(index, _)| kinds >> index & 1 == 1);
        let class = ClassUnicode::new(each.flat_map(|(_, kind)| kind.iter().copied()));
        self.regexes.class(class.iter().map(|range| range.start()..=range.end()))
    }

    /// What may follow `letter` in a text that `rx` matches.
    fn after(&mut self, rx: Rx, letter: char) -> Result<Rx, Fault> {
        self.meter.work(ENTRY_BYTES / 4)?;
        if let Some(&known) = self.steps.get(&(rx, letter)) {
            return Ok(known);
        }
        let rest = match self.regexes.node(rx).clone() {
            Node::Literal(text) => {
                text.strip_prefix(letter).map_or(Rx::NOTHING, |rest| self.regexes.literal(rest))
            }
            Node::Class(ranges) if ranges.iter().any(|it| it.contains(&letter)) => Rx::EMPTY,
            Node::Concat(parts) => {
                let mut ways = Vec::new();
                for (index, &part) in parts.iter().enumerate() {
                    let first = self.after(part, letter)?;
                    ways.push(self.followed(first, &parts[index + 1..]));
                    self.regexes.settle(self.meter)?;
                    if !self.regexes.is_nullable(part) {
                        break;
                    }
                }
                self.any(&ways)
            }
            Node::Repeat(part, least, most) => {
                let fewer = if most == UNBOUNDED { most } else { most - 1 };
                let others = self.regexes.repeat(part, least.saturating_sub(1), fewer);
                let first = self.after(part, letter)?;
                self.followed(first, &[others])
            }
            Node::Or(parts) => self.each_after(&parts, letter).map(|it| self.any(&it))?,
            Node::And(parts) => self.each_after(&parts, letter).map(|it| self.regexes.and(it))?,
            Node::Without(parts) => {
                self.each_after(&parts, letter).map(|it| self.regexes.without(it[0], it[1]))?
            }
            _ => Rx::NOTHING,
        };
        self.regexes.settle(self.meter)?;
        self.meter.borrow(ENTRY_BYTES)?;
        self.steps.insert((rx, letter), rest);
        Ok(rest)
    }

    fn each_after(&mut self, parts: &[Rx], letter: char) -> Result<Vec<Rx>, Fault> {
        parts.iter().map(|&part| self.after(part, letter)).collect()
    }

    /// Alternatives are kept flat and outermost, so that equal states are found equal.
    fn followed(&mut self, first: Rx, rest: &[Rx]) -> Rx {
        let each = self.options(first).into_iter();
        let ways: Vec<_> =
            each.map(|it| self.regexes.concat([it].iter().chain(rest).copied())).collect();
        self.any(&ways)
    }

    fn any(&mut self, ways: &[Rx]) -> Rx {
        let options: Vec<_> = ways.iter().flat_map(|&way| self.options(way)).collect();
        if options.contains(&Rx::ANY) { Rx::ANY } else { self.regexes.or(options) }
    }

    fn options(&self, rx: Rx) -> Vec<Rx> {
        if let Node::Or(options) = self.regexes.node(rx) { options.clone() } else { vec![rx] }
    }
}
