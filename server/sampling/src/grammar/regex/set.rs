//! The regular expressions of one grammar. Equal ones are stored once.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use crate::grammar::meter::{Fault, Meter};

pub(in crate::grammar) const UNBOUNDED: u32 = u32::MAX;
/// A node in a list and a map that have just doubled.
const NODE_BYTES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(in crate::grammar) struct Rx(u32);

impl Rx {
    pub const NOTHING: Self = Self(0);
    pub const EMPTY: Self = Self(1);
    pub const CHARACTER: Self = Self(2);
    pub const ANY: Self = Self(3);
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Literal(String),
    Byte(u8),
    Class(Vec<RangeInclusive<char>>),
    Syntax(String),
    /// A numeral that a divisor divides once its point is moved right by so many places.
    Multiple(u32, u32),
    Concat(Vec<Rx>),
    Or(Vec<Rx>),
    And(Vec<Rx>),
    Without([Rx; 2]),
    Repeat(Rx, u32, u32),
    Escaped(Rx),
}

impl Node {
    pub fn parts(&self) -> &[Rx] {
        match self {
            Self::Concat(parts) | Self::Or(parts) | Self::And(parts) => parts,
            Self::Without(parts) => parts,
            Self::Repeat(part, ..) | Self::Escaped(part) => std::slice::from_ref(part),
            _ => &[],
        }
    }
}

struct Entry {
    node: Node,
    is_nullable: bool,
    /// Whether it is known without a search that some text matches.
    has_match: bool,
}

pub(in crate::grammar) struct Regexes {
    entries: Vec<Entry>,
    ids: HashMap<Node, Rx>,
    /// What searches for a match have found.
    pub(super) searched: HashMap<Rx, Option<bool>>,
    /// Intersections, as they have been written out.
    pub(super) written: HashMap<Rx, Rx>,
    unpaid_bytes: usize,
}

impl Regexes {
    pub fn new() -> Self {
        let (ids, searched, written) = Default::default();
        let mut set = Self { entries: Vec::new(), ids, searched, written, unpaid_bytes: 0 };
        set.add(Node::Or(Vec::new()));
        set.add(Node::Literal(String::new()));
        set.add(Node::Class(vec!['\0'..=char::MAX]));
        set.add(Node::Repeat(Rx::CHARACTER, 0, UNBOUNDED));
        set
    }

    /// Charges for what has been added since the last call.
    pub fn settle(&mut self, meter: &Meter) -> Result<(), Fault> {
        meter.keep(self.unpaid_bytes).map(|()| self.unpaid_bytes = 0)
    }

    pub(super) fn node(&self, rx: Rx) -> &Node {
        &self.entries[rx.0 as usize].node
    }

    pub fn is_nullable(&self, rx: Rx) -> bool {
        self.entries[rx.0 as usize].is_nullable
    }

    pub(super) fn has_plain_match(&self, rx: Rx) -> bool {
        self.entries[rx.0 as usize].has_match
    }

    pub fn literal(&mut self, text: &str) -> Rx {
        self.add(Node::Literal(text.into()))
    }

    pub fn byte(&mut self, byte: u8) -> Rx {
        self.add(Node::Byte(byte))
    }

    pub fn class(&mut self, ranges: impl IntoIterator<Item = RangeInclusive<char>>) -> Rx {
        let ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        match &ranges[..] {
            [] => Rx::NOTHING,
            [only] if only.start() == only.end() => self.literal(&only.start().to_string()),
            _ => self.add(Node::Class(ranges)),
        }
    }

    /// One of our own, in the syntax of Rust's regex crate. It matches some text, but not the empty
    /// one, and [`Self::escaped`] leaves it as it is.
    pub fn syntax(&mut self, text: &str) -> Rx {
        self.add(Node::Syntax(text.into()))
    }

    pub fn multiple(&mut self, divisor: u32, places: u32) -> Rx {
        self.add(Node::Multiple(divisor, places))
    }

    pub fn concat(&mut self, parts: impl IntoIterator<Item = Rx>) -> Rx {
        let parts: Vec<_> = parts.into_iter().filter(|&part| part != Rx::EMPTY).collect();
        match parts[..] {
            [] => Rx::EMPTY,
            [only] => only,
            _ if parts.contains(&Rx::NOTHING) => Rx::NOTHING,
            _ => self.add(Node::Concat(parts)),
        }
    }

    pub fn or(&mut self, parts: impl IntoIterator<Item = Rx>) -> Rx {
        let parts = distinct(parts, Rx::NOTHING);
        if let [only] = parts[..] { only } else { self.add(Node::Or(parts)) }
    }

    pub fn and(&mut self, parts: impl IntoIterator<Item = Rx>) -> Rx {
        let parts = distinct(parts, Rx::ANY);
        match parts[..] {
            [] => Rx::ANY,
            [only] => only,
            [Rx::EMPTY, ..] if parts.iter().all(|&part| self.is_nullable(part)) => Rx::EMPTY,
            [Rx::NOTHING | Rx::EMPTY, ..] => Rx::NOTHING,
            _ => self.add(Node::And(parts)),
        }
    }

    pub fn without(&mut self, kept: Rx, removed: Rx) -> Rx {
        match (kept, removed) {
            (Rx::NOTHING, _) | (_, Rx::ANY) => Rx::NOTHING,
            _ if kept == removed || kept == Rx::EMPTY && self.is_nullable(removed) => Rx::NOTHING,
            (Rx::EMPTY, _) | (_, Rx::NOTHING) => kept,
            _ => self.add(Node::Without([kept, removed])),
        }
    }

    pub fn repeat(&mut self, part: Rx, least: u32, most: u32) -> Rx {
        match (part, least, most) {
            _ if least > most => Rx::NOTHING,
            (Rx::EMPTY, ..) | (Rx::NOTHING, 0, _) | (_, _, 0) => Rx::EMPTY,
            (Rx::NOTHING, ..) | (_, 1, 1) => part,
            _ => self.add(Node::Repeat(part, least, most)),
        }
    }

    pub fn optional(&mut self, part: Rx) -> Rx {
        self.repeat(part, 0, 1)
    }

    /// The same texts as they stand between the quotes of JSON, each in its shortest spelling.
    pub fn escaped(&mut self, text: Rx) -> Rx {
        if text == Rx::NOTHING { text } else { self.add(Node::Escaped(text)) }
    }

    fn add(&mut self, node: Node) -> Rx {
        if let Some(&known) = self.ids.get(&node) {
            return known;
        }
        let parts = || node.parts().iter().map(|part| &self.entries[part.0 as usize]);
        let (is_nullable, has_match) = match &node {
            Node::Literal(text) => (text.is_empty(), true),
            Node::Byte(_) | Node::Class(_) | Node::Syntax(_) | Node::Multiple(..) => (false, true),
            Node::Repeat(_, 0, _) => (true, true),
            Node::Concat(_) | Node::Repeat(..) | Node::Escaped(_) => {
                (parts().all(|it| it.is_nullable), parts().all(|it| it.has_match))
            }
            Node::Or(_) => (parts().any(|it| it.is_nullable), parts().any(|it| it.has_match)),
            Node::And(_) => (parts().all(|it| it.is_nullable), false),
            Node::Without([kept, removed]) => {
                (self.is_nullable(*kept) && !self.is_nullable(*removed), false)
            }
        };
        let own_bytes = match &node {
            Node::Literal(text) | Node::Syntax(text) => text.len(),
            Node::Class(ranges) => size_of_val(&ranges[..]),
            other => size_of_val(other.parts()),
        };
        self.unpaid_bytes += NODE_BYTES + 3 * own_bytes;
        let rx = Rx(self.entries.len() as u32);
        self.ids.insert(node.clone(), rx);
        self.entries.push(Entry { node, is_nullable, has_match: has_match || is_nullable });
        rx
    }
}

fn distinct(parts: impl IntoIterator<Item = Rx>, neutral: Rx) -> Vec<Rx> {
    let mut parts: Vec<_> = parts.into_iter().filter(|&part| part != neutral).collect();
    parts.sort_unstable();
    parts.dedup();
    parts
}
