//! A GBNF grammar as flat rules.

use std::ops::RangeInclusive;

use serde_json::Value;

pub(super) const ROOT: usize = 0;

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
    Regex(String),
    /// JSON that fits a schema, whose references point into a document or else into itself.
    Json {
        schema: Box<Value>,
        document: Option<usize>,
    },
    /// All but the last in any order, and then the last.
    Unordered(Vec<Item>),
}

pub(super) struct Item {
    pub atom: Atom,
    pub least: u32,
    pub most: Option<u32>,
}

impl Item {
    pub fn once(atom: Atom) -> Self {
        Self { atom, least: 1, most: Some(1) }
    }

    pub fn is_once(&self) -> bool {
        (self.least, self.most) == (1, Some(1))
    }
}

/// A rule's alternatives, each a sequence.
pub(super) type Rule = Vec<Vec<Item>>;

pub(super) struct Rules {
    pub list: Vec<Rule>,
    pub documents: Vec<Value>,
}

impl Rules {
    fn atoms(&self) -> impl Iterator<Item = &Atom> {
        let mut pending: Vec<_> = self.list.iter().flatten().map(|items| items.iter()).collect();
        std::iter::from_fn(move || {
            loop {
                let Some(item) = pending.last_mut()?.next() else {
                    pending.pop();
                    continue;
                };
                if let Atom::Unordered(members) = &item.atom {
                    pending.push(members.iter());
                }
                return Some(&item.atom);
            }
        })
    }

    /// The tokens that the grammar asks for by name or id.
    pub fn named_tokens(&self) -> impl Iterator<Item = u32> {
        self.atoms().filter_map(|atom| match *atom {
            Atom::Token { id, negated: false } => Some(id),
            _ => None,
        })
    }

    pub fn schemas(&self) -> impl Iterator<Item = &Value> {
        self.atoms().filter_map(|atom| match atom {
            Atom::Json { schema, .. } => Some(&**schema),
            _ => None,
        })
    }
}
