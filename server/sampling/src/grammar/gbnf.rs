//! Reads GBNF into flat rules: each group becomes a rule of its own.

use std::collections::HashMap;

use penstock_budget::Tally;
use penstock_policy::numerals;
use serde_json::Value;

use super::rules::{Atom, Item, ROOT, Rule, Rules};
use super::scanner::Scanner;
use crate::{SamplingError, Vocabulary, json_size};

const MAX_RULES: usize = 10_000;
const MAX_NESTING: usize = 64;
const MAX_REPEATS: u32 = 100_000;
const FIELD: &str = "grammar";

/// What each takes in a list that has just doubled.
const ITEM_BYTES: usize = 256;
const RANGE_BYTES: usize = 32;
const RULE_BYTES: usize = 256;

/// With no vocabulary, any token may be named, and the rules serve only as a check.
pub(super) fn parse(
    text: &str,
    vocabulary: Option<&Vocabulary>,
    tally: &Tally,
) -> Result<Rules, SamplingError> {
    let refuse = |reason| SamplingError::Grammar { field: FIELD, reason };
    let (text, names) = (Scanner::new(text), HashMap::from([("root", ROOT)]));
    let (rules, documents) = (vec![vec![]], Vec::new());
    let mut parser = Parser { text, vocabulary, names, rules, documents, tally, failure: None };
    if let Err(reason) = parser.definitions() {
        let placed = || refuse(format!("{reason} at {}", parser.text.place()));
        return Err(parser.failure.unwrap_or_else(placed));
    }
    let undefined = parser.names.iter().filter(|(_, rule)| parser.rules[**rule].is_empty());
    match undefined.min_by_key(|(_, rule)| **rule) {
        Some((name, _)) => {
            Err(refuse(format!("no rule is named {name:?}; add \"{name} ::= ...\"")))
        }
        None => Ok(Rules { list: parser.rules, documents: parser.documents }),
    }
}

struct Parser<'a> {
    text: Scanner<'a>,
    vocabulary: Option<&'a Vocabulary>,
    names: HashMap<&'a str, usize>,
    /// A rule that has been used and not yet defined has no alternatives.
    rules: Vec<Rule>,
    documents: Vec<Value>,
    tally: &'a Tally,
    /// What ended the parse, if the text was not at fault.
    failure: Option<SamplingError>,
}

impl<'a> Parser<'a> {
    fn charge(&mut self, bytes: usize) -> Result<(), String> {
        let charged = self.tally.charge(bytes);
        charged.map_err(|refusal| self.failure.insert(refusal.into()).to_string())
    }

    fn json(&mut self) -> Result<Value, String> {
        const EXPECTED: &str = "expected a JSON schema or string";
        let text = self.text.json().ok_or(EXPECTED)?;
        self.charge(numerals::carried_bytes(text))?;
        let text = numerals::carried(text);
        self.charge(json_size::once_parsed(&text) + text.len())?;
        serde_json::from_str(&text).map_err(|_| EXPECTED.into())
    }

    fn definitions(&mut self) -> Result<(), String> {
        while self.text.skip_space().is_some() {
            if self.text.eat("%document") {
                let document = self.json()?;
                self.documents.push(document);
                continue;
            }
            let name = self.text.name().ok_or("expected the name of a rule")?;
            let rule = self.named(name)?;
            self.text.skip_space();
            self.text.expect("::=")?;
            self.rules[rule] = self.alternatives(0)?;
            if let Some(other) = self.text.peek().filter(|_| !self.is_at_definition()) {
                return Err(format!("unexpected {other:?}"));
            }
        }
        Ok(())
    }

    fn alternatives(&mut self, depth: usize) -> Result<Rule, String> {
        let mut alternatives = vec![self.sequence(depth)?];
        while self.text.eat("|") {
            alternatives.push(self.sequence(depth)?);
        }
        Ok(alternatives)
    }

    /// A rule goes on, over any lines, until the next one begins.
    fn is_at_definition(&self) -> bool {
        let mut text = self.text.clone();
        text.is_at("%document") || text.name().and(text.skip_space()).is_some() && text.is_at("::=")
    }

    fn sequence(&mut self, depth: usize) -> Result<Vec<Item>, String> {
        let mut items = Vec::new();
        self.text.skip_space();
        while let Some(mut element) = self.element(depth)? {
            self.text.skip_space();
            while let Some((least, most)) = self.repetition()? {
                let atom = match element.as_slice() {
                    [only] if only.is_once() => element.remove(0).atom,
                    _ => Atom::Rule(self.add(vec![element])?),
                };
                element = if most == Some(0) { vec![] } else { vec![Item { atom, least, most }] };
                self.text.skip_space();
            }
            items.append(&mut element);
        }
        self.charge(2 * ITEM_BYTES)?;
        Ok(items)
    }

    fn element(&mut self, depth: usize) -> Result<Option<Vec<Item>>, String> {
        let atom = if self.is_at_definition() {
            return Ok(None);
        } else if self.text.eat("\"") {
            return self.literal().map(Some);
        } else if self.text.eat("[]") || self.text.eat("[^]") {
            // llama-server reads these as the empty text.
            return Ok(Some(Vec::new()));
        } else if self.text.eat("[") {
            self.class()?
        } else if self.text.eat(".") {
            Atom::Character { ranges: vec!['\0'..=char::MAX], negated: false }
        } else if self.text.eat("!<") {
            self.token(true)?
        } else if self.text.eat("<") {
            self.token(false)?
        } else if self.text.eat("%json") {
            Atom::Json {
                schema: self.json()?.into(),
                document: self.documents.len().checked_sub(1),
            }
        } else if self.text.eat("%regex") {
            let Value::String(pattern) = self.json()? else {
                return Err("expected a string".into());
            };
            Atom::Regex(pattern)
        } else if self.text.eat("%unordered") {
            self.text.expect("(")?;
            let mut members = self.group(depth)?;
            match (members.pop(), members.is_empty()) {
                (Some(members), true) if !members.is_empty() => Atom::Unordered(members),
                _ => return Err("expected one sequence, whose last item ends the others".into()),
            }
        } else if self.text.eat("(") {
            let group = self.group(depth)?;
            Atom::Rule(self.add(group)?)
        } else if let Some(name) = self.text.name() {
            Atom::Rule(self.named(name)?)
        } else {
            return Ok(None);
        };
        self.charge(ITEM_BYTES)?;
        Ok(Some(vec![Item::once(atom)]))
    }

    fn group(&mut self, depth: usize) -> Result<Rule, String> {
        if depth == MAX_NESTING {
            return Err(format!("more than {MAX_NESTING} nested parentheses"));
        }
        let group = self.alternatives(depth + 1)?;
        self.text.expect(")").map(|()| group)
    }

    fn literal(&mut self) -> Result<Vec<Item>, String> {
        let mut items = Vec::new();
        while !self.text.eat("\"") {
            self.charge(ITEM_BYTES)?;
            let only = self.text.character('"')?;
            items.push(Item::once(Atom::Character { ranges: vec![only..=only], negated: false }));
        }
        Ok(items)
    }

    fn class(&mut self) -> Result<Atom, String> {
        let negated = self.text.eat("^");
        let mut ranges = Vec::new();
        while !self.text.eat("]") {
            self.charge(RANGE_BYTES)?;
            let low = self.text.character(']')?;
            let is_range = !self.text.is_at("-]") && self.text.eat("-");
            let high = if is_range { self.text.character(']')? } else { low };
            ranges.extend((low <= high).then_some(low..=high));
        }
        Ok(Atom::Character { ranges, negated })
    }

    /// `<[id]>`, or a token's own text such as `<think>`.
    fn token(&mut self, negated: bool) -> Result<Atom, String> {
        let inner = self.text.take_while(|next| next != '>' && next != '\n');
        self.text.expect(">")?;
        let Some(vocabulary) = self.vocabulary else { return Ok(Atom::Token { id: 0, negated }) };
        let text = format!("<{inner}>");
        let id = match inner.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(id) => id.parse().ok().filter(|&id| (id as usize) < vocabulary.size()),
            None => vocabulary.single_token(&text),
        };
        let id = id.ok_or_else(|| format!("{text} is not a token of this model"))?;
        Ok(Atom::Token { id, negated })
    }

    fn repetition(&mut self) -> Result<Option<(u32, Option<u32>)>, String> {
        for (sign, bounds) in [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))] {
            if self.text.eat(sign) {
                return Ok(Some(bounds));
            }
        }
        if !self.text.eat("{") {
            return Ok(None);
        }
        let least = self.count();
        let most = if self.text.eat(",") { self.count() } else { least };
        least.or(most).ok_or("expected a count, as in {2}, {2,} or {0,5}")?;
        let (least, most) = (least.unwrap_or(0), most.filter(|&most| most < u32::MAX));
        if least > MAX_REPEATS {
            return Err(format!("a repetition count above {MAX_REPEATS}"));
        }
        self.text.expect("}")?;
        if most.is_some_and(|most| most < least) {
            return Err("the repetition's maximum is below its minimum".into());
        }
        Ok(Some((least, most)))
    }

    fn count(&mut self) -> Option<u32> {
        self.text.skip_space();
        let digits = self.text.take_while(|next| next.is_ascii_digit());
        self.text.skip_space();
        (!digits.is_empty()).then(|| digits.parse().unwrap_or(u32::MAX))
    }

    fn named(&mut self, name: &'a str) -> Result<usize, String> {
        if let Some(&rule) = self.names.get(name) {
            return Ok(rule);
        }
        let rule = self.add(Vec::new())?;
        self.names.insert(name, rule);
        Ok(rule)
    }

    fn add(&mut self, rule: Rule) -> Result<usize, String> {
        if self.rules.len() == MAX_RULES {
            return Err(format!("more than {MAX_RULES} rules and groups"));
        }
        self.charge(RULE_BYTES)?;
        self.rules.push(rule);
        Ok(self.rules.len() - 1)
    }
}
