//! What a schema's keywords say of a value, each on its own.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use serde_json::{Map, Value};

use super::decimal::Decimal;
use crate::grammar::regex::Rx;

/// A set of JSON types. A number is an integer or has a fraction.
pub(super) type Types = u8;
pub(super) const NULL: Types = 1;
pub(super) const BOOLEAN: Types = 2;
pub(super) const INTEGER: Types = 4;
pub(super) const FRACTION: Types = 8;
pub(super) const STRING: Types = 16;
pub(super) const ARRAY: Types = 32;
pub(super) const OBJECT: Types = 64;
pub(super) const NUMBER: Types = INTEGER | FRACTION;
pub(super) const EVERY_TYPE: Types = 127;

/// A term in a list that has just doubled, with its place in another term and in a map.
const TERM_BYTES: usize = 192;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Id(usize);

impl Id {
    pub const TRUE: Self = Self(0);
    pub const FALSE: Self = Self(1);
    /// What was loosened. It holds, and so does its negation.
    pub const UNKNOWN: Self = Self(2);
}

/// A term about one type holds for all values of other types.
#[derive(Clone)]
pub(super) enum Term<'a> {
    /// A schema, and the resource that it lies in.
    Unread([&'a Value; 2]),
    All(Rc<[Id]>),
    Any(Rc<[Id]>),
    One(Rc<[Id]>),
    Not(Id),
    /// A condition's two branches. They are tried late, when most can be ruled out.
    Later(Id),
    Unknown,
    Types(Types),
    /// The value is one of these, which have these types.
    Among(Rc<BTreeSet<Scalar<'a>>>, Types),
    Except(Rc<BTreeSet<Scalar<'a>>>),
    /// The fewest and the most characters, items or properties.
    Size(Types, u32, u32),
    Text(Rx),
    Bound(Rc<Bound>),
    /// A divisor's digits, how many of them follow the point, and whether it must divide.
    Multiple(u32, u32, bool),
    Item(usize, Id),
    /// For each item from an index on.
    Items(usize, Id),
    UnevaluatedItems(Id),
    Contains(Id, u32, u32),
    Unique,
    Property(&'a str, Id),
    Required(&'a str),
    /// For each property whose name matches, and is not listed here.
    Properties(Rx, Option<&'a Map<String, Value>>, Id),
    UnevaluatedProperties(Id),
    Names(Id),
    /// It forbids nothing, but narrows what is written where no other term says more.
    Usual(Usual),
}

/// llama-server's reading of a schema that leaves things open.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Usual {
    Type(Types),
    Tuple(u32),
    ListedProperties,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scalar<'a> {
    Null,
    Boolean(bool),
    Number(Decimal),
    Text(&'a str),
}

#[derive(Clone)]
pub(super) struct Bound {
    pub value: Decimal,
    pub is_lower: bool,
    pub is_exclusive: bool,
}

impl<'a> Scalar<'a> {
    pub fn of(value: &'a Value) -> Option<Self> {
        match value {
            Value::Null => Some(Self::Null),
            Value::Bool(truth) => Some(Self::Boolean(*truth)),
            Value::String(text) => Some(Self::Text(text)),
            _ => Decimal::of(value).map(Self::Number),
        }
    }

    pub fn kind(&self) -> Types {
        match self {
            Self::Null => NULL,
            Self::Boolean(_) => BOOLEAN,
            Self::Number(number) if number.fraction.is_empty() => INTEGER,
            Self::Number(_) => FRACTION,
            Self::Text(_) => STRING,
        }
    }

    /// What it takes in a set, or as an expression.
    pub fn bytes(&self) -> usize {
        TERM_BYTES
            + match self {
                Self::Number(number) => number.digits(),
                Self::Text(text) => text.len(),
                Self::Null | Self::Boolean(_) => 0,
            }
    }
}

pub(super) struct Terms<'a> {
    list: Vec<Term<'a>>,
    schemas: HashMap<*const Value, Id>,
    negations: HashMap<Id, Id>,
    paid: usize,
}

impl<'a> Terms<'a> {
    pub fn new() -> Self {
        let list = vec![Term::All([].into()), Term::Any([].into()), Term::Unknown];
        let negations = [(Id::TRUE, Id::FALSE), (Id::FALSE, Id::TRUE), (Id::UNKNOWN, Id::UNKNOWN)];
        Self { paid: list.len(), list, schemas: HashMap::new(), negations: negations.into() }
    }

    /// The bytes that have been added since the last call.
    pub fn unpaid_bytes(&mut self) -> usize {
        (self.list.len() - std::mem::replace(&mut self.paid, self.list.len())) * TERM_BYTES
    }

    pub fn add(&mut self, term: Term<'a>) -> Id {
        self.list.push(term);
        Id(self.list.len() - 1)
    }

    pub fn all(&mut self, terms: impl IntoIterator<Item = Term<'a>>) -> Id {
        let ids = terms.into_iter().map(|term| self.add(term)).collect();
        self.add(Term::All(ids))
    }

    pub fn branches(&mut self, both: [Id; 2]) -> Term<'a> {
        Term::Later(self.add(Term::Any(both.into())))
    }

    /// The same schema always has the same id, which ends the recursion of references.
    pub fn schema(&mut self, schema: &'a Value, scope: &'a Value) -> Id {
        match (schema, self.schemas.get(&std::ptr::from_ref(schema))) {
            (Value::Bool(true), _) => Id::TRUE,
            (Value::Bool(false), _) => Id::FALSE,
            (_, Some(&known)) => known,
            (_, None) => {
                let id = self.add(Term::Unread([schema, scope]));
                self.schemas.insert(schema, id);
                id
            }
        }
    }

    pub fn not(&mut self, id: Id) -> Id {
        let known = self.negations.get(&id).copied();
        known.unwrap_or_else(|| {
            let negation = self.add(Term::Not(id));
            self.negations.extend([(id, negation), (negation, id)]);
            negation
        })
    }

    pub fn get(&self, id: Id) -> &Term<'a> {
        &self.list[id.0]
    }

    pub fn replace(&mut self, id: Id, term: Term<'a>) {
        self.list[id.0] = term;
    }
}
