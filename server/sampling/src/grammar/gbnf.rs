//! Reads GBNF into flat rules: each group becomes a rule of its own.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use penstock_budget::Tally;

use super::scanner::Scanner;
use super::schema::{self, Prepared};
use super::size::Size;
use crate::{SamplingError, Vocabulary, json_size};

const MAX_RULES: usize = 10_000;
const MAX_NESTING: usize = 64;
const MAX_REPEATS: u32 = 100_000;
pub(super) const ROOT: usize = 0;
const FIELD: &str = "grammar";

/// What each takes here, as Lark text, and in the library's tree of that text.
const ITEM_BYTES: usize = 768;
const RANGE_BYTES: usize = 256;
const RULE_BYTES: usize = 512;
/// Of a schema's text.
const TEXT_COPIES: usize = 4;

pub(super) enum Atom {
    /// One character, from these ranges or from outside them.
    Character {
        ranges: Vec<RangeInclusive<char>>,
        negated: bool,
    },
    /// This token, or any other.
    Token {
        id: u32,
        negated: bool,
    },
    Rule(usize),
    /// JSON that fits this schema.
    Json(Prepared),
}

pub(super) struct Item {
    pub atom: Atom,
    pub least: u32,
    pub most: Option<u32>,
}

impl Item {
    fn once(atom: Atom) -> Self {
        Self { atom, least: 1, most: Some(1) }
    }

    pub fn is_once(&self) -> bool {
        (self.least, self.most) == (1, Some(1))
    }
}

/// A rule's alternatives, each a sequence.
pub(super) type Rule = Vec<Vec<Item>>;

pub(super) struct Rules(pub Vec<Rule>);

impl Rules {
    /// With no vocabulary, any token may be named, and the rules serve only as a check.
    pub fn parse(
        text: &str,
        vocabulary: Option<&Vocabulary>,
        tally: &Tally,
    ) -> Result<Self, SamplingError> {
        let refuse = |reason| SamplingError::Grammar { field: FIELD, reason };
        let (text, names) = (Scanner::new(text), HashMap::from([("root", ROOT)]));
        let mut parser =
            Parser { text, vocabulary, names, rules: vec![vec![]], tally, failure: None };
        if let Err(reason) = parser.definitions() {
            let placed = || refuse(format!("{reason} at {}", parser.text.place()));
            return Err(parser.failure.unwrap_or_else(placed));
        }
        let undefined = parser.names.iter().filter(|(_, rule)| parser.rules[**rule].is_empty());
        match undefined.min_by_key(|(_, rule)| **rule) {
            Some((name, _)) => {
                Err(refuse(format!("no rule is named {name:?}; add \"{name} ::= ...\"")))
            }
            None => Ok(Self(parser.rules)),
        }
    }

    pub fn size(&self) -> Size {
        let mut size = Size { depth: self.depth(), symbols: self.0.len() / 2, largest_schema: 0 };
        for item in self.0.iter().flatten().flatten() {
            size.symbols += 1;
            if let Atom::Json(json) = &item.atom {
                size.symbols += json.size.symbols;
                size.largest_schema = size.largest_schema.max(json.size.largest_schema);
            }
        }
        size
    }

    /// At least the longest chain of rules that use one another, with any schema at its end.
    fn depth(&self) -> usize {
        let mut users = vec![Vec::new(); self.0.len()];
        let (mut unknown, mut heights) = (vec![0; self.0.len()], vec![1; self.0.len()]);
        for (index, rule) in self.0.iter().enumerate() {
            for item in rule.iter().flatten() {
                match &item.atom {
                    Atom::Rule(used) => {
                        users[*used].push(index);
                        unknown[index] += 1;
                    }
                    Atom::Json(json) => heights[index] += json.size.depth,
                    Atom::Character { .. } | Atom::Token { .. } => {}
                }
            }
        }
        let mut known: Vec<_> = (0..self.0.len()).filter(|&rule| unknown[rule] == 0).collect();
        while let Some(used) = known.pop() {
            for &user in &users[used] {
                heights[user] = heights[user].max(heights[used] + 1);
                unknown[user] -= 1;
                known.extend((unknown[user] == 0).then_some(user));
            }
        }
        // A chain could pass through every rule that leads to a circle.
        let circular = unknown.iter().filter(|&&count| count > 0).count();
        circular + heights.into_iter().max().unwrap_or(0)
    }

    /// The tokens that the grammar asks for by name or id.
    pub fn named_tokens(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flatten().flatten().filter_map(|item| match item.atom {
            Atom::Token { id, negated: false } => Some(id),
            _ => None,
        })
    }
}

struct Parser<'a> {
    text: Scanner<'a>,
    vocabulary: Option<&'a Vocabulary>,
    names: HashMap<&'a str, usize>,
    /// A rule that has been used and not yet defined has no alternatives.
    rules: Vec<Rule>,
    tally: &'a Tally,
    /// What ended the parse, if the text was not at fault.
    failure: Option<SamplingError>,
}

impl<'a> Parser<'a> {
    fn charge(&mut self, bytes: usize) -> Result<(), String> {
        self.tally.charge(bytes).map_err(|refusal| self.fail(refusal.into()))
    }

    fn fail(&mut self, error: SamplingError) -> String {
        match error {
            SamplingError::Grammar { reason, .. } => reason,
            other => self.failure.insert(other).to_string(),
        }
    }

    fn schema(&mut self) -> Result<Prepared, String> {
        const EXPECTED: &str = "expected a JSON schema";
        let text = self.text.json().ok_or(EXPECTED)?;
        let parsed = json_size::once_parsed(text);
        self.charge(parsed + TEXT_COPIES * text.len())?;
        let given = serde_json::from_str(text).map_err(|_| EXPECTED)?;
        let prepared = schema::prepare(&given, FIELD, self.tally);
        self.tally.release(parsed);
        prepared.map_err(|error| self.fail(error))
    }

    fn definitions(&mut self) -> Result<(), String> {
        while self.text.skip_space(true).is_some() {
            let name = self.text.name().ok_or("expected the name of a rule")?;
            let rule = self.named(name)?;
            self.text.skip_space(false);
            self.text.expect("::=")?;
            self.text.skip_space(true);
            self.rules[rule] = self.alternatives(0)?;
            if let Some(other) = self.text.peek().filter(|next| !matches!(next, '\r' | '\n')) {
                return Err(format!("unexpected {other:?}"));
            }
        }
        Ok(())
    }

    fn alternatives(&mut self, depth: usize) -> Result<Rule, String> {
        let mut alternatives = vec![self.sequence(depth)?];
        while self.text.eat("|") {
            self.text.skip_space(true);
            alternatives.push(self.sequence(depth)?);
        }
        Ok(alternatives)
    }

    /// Outside parentheses, the end of the line ends a sequence.
    fn sequence(&mut self, depth: usize) -> Result<Vec<Item>, String> {
        let mut items = Vec::new();
        self.text.skip_space(depth > 0);
        while let Some(mut element) = self.element(depth)? {
            self.text.skip_space(depth > 0);
            while let Some((least, most)) = self.repetition()? {
                let atom = match element.as_slice() {
                    [only] if only.is_once() => element.remove(0).atom,
                    _ => Atom::Rule(self.add(vec![element])?),
                };
                element = if most == Some(0) { vec![] } else { vec![Item { atom, least, most }] };
                self.text.skip_space(depth > 0);
            }
            items.append(&mut element);
        }
        // An empty one is written out too.
        self.charge(if items.is_empty() { ITEM_BYTES } else { RANGE_BYTES })?;
        Ok(items)
    }

    fn element(&mut self, depth: usize) -> Result<Option<Vec<Item>>, String> {
        let atom = if self.text.eat("\"") {
            return self.literal().map(Some);
        } else if self.text.eat("[") {
            self.class()?
        } else if self.text.eat(".") {
            Atom::Character { ranges: vec!['\0'..=char::MAX], negated: false }
        } else if self.text.eat("!<") {
            self.token(true)?
        } else if self.text.eat("<") {
            self.token(false)?
        } else if self.text.eat("%json") {
            let json = Atom::Json(self.schema()?);
            // As a rule of its own, it counts against the limit on rules.
            Atom::Rule(self.add(vec![vec![Item::once(json)]])?)
        } else if self.text.eat("(") {
            if depth == MAX_NESTING {
                return Err(format!("more than {MAX_NESTING} nested parentheses"));
            }
            let group = self.alternatives(depth + 1)?;
            self.text.expect(")")?;
            Atom::Rule(self.add(group)?)
        } else if let Some(name) = self.text.name() {
            Atom::Rule(self.named(name)?)
        } else {
            return Ok(None);
        };
        self.charge(ITEM_BYTES)?;
        Ok(Some(vec![Item::once(atom)]))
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
            if high < low {
                return Err(format!("the range from {low:?} to {high:?} runs backwards"));
            }
            ranges.push(low..=high);
        }
        if ranges.is_empty() {
            return Err("empty character class".into());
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
        let least = self.count()?.ok_or("expected a count, as in {2}, {2,} or {0,5}")?;
        let most = if self.text.eat(",") { self.count()? } else { Some(least) };
        self.text.expect("}")?;
        if most.is_some_and(|most| most < least) {
            return Err("the repetition's maximum is below its minimum".into());
        }
        Ok(Some((least, most)))
    }

    fn count(&mut self) -> Result<Option<u32>, String> {
        self.text.skip_space(true);
        let digits = self.text.take_while(|next| next.is_ascii_digit());
        self.text.skip_space(true);
        match digits.parse() {
            _ if digits.is_empty() => Ok(None),
            Ok(count) if count <= MAX_REPEATS => Ok(Some(count)),
            _ => Err(format!("a repetition count above {MAX_REPEATS}")),
        }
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
