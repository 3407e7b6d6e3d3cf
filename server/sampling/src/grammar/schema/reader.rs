//! Reads a schema's keywords as terms, each part when it is first needed.

use std::collections::BTreeSet;

use penstock_policy::numerals;
use serde_json::Value;

use super::document::{Document, address};
use super::formats;
use super::keywords::{self, Place};
use super::options::{Detail, Options};
use super::terms::{ARRAY, Id, NULL, OBJECT, STRING, Scalar, Term, Terms, Types, Usual};
use crate::grammar::meter::{Fault, Meter};
use crate::grammar::regex::{self, Anchoring, Pattern, Regexes, Rx};

/// The type of a schema that has the keyword, and names none.
const USUAL_TYPES: [(&str, Types); 4] =
    [("properties", OBJECT), ("items", ARRAY), ("prefixItems", ARRAY), ("pattern", STRING)];
const LENIENT_PATTERN_WORK: usize = 4 << 20;
/// The most that one entry of a keyword's value becomes.
const ENTRY_BYTES: usize = 1024;
/// Of a number's text, as it is read.
const NUMERAL_COPIES: usize = 8;

pub(super) struct Reader<'a, 'd> {
    document: &'a Document<'d>,
    pub options: &'a Options,
    pub detail: Detail,
    pub regexes: &'a mut Regexes,
    pub meter: &'a Meter<'a>,
    pub terms: Terms<'a>,
    pub has_one_of: bool,
}

impl<'a, 'd> Reader<'a, 'd> {
    pub fn new(
        document: &'a Document<'d>,
        options: &'a Options,
        detail: Detail,
        regexes: &'a mut Regexes,
        meter: &'a Meter<'a>,
    ) -> Self {
        Self { document, options, detail, regexes, meter, terms: Terms::new(), has_one_of: false }
    }

    pub fn root(&mut self, schema: &'a Value) -> Id {
        self.terms.schema(schema, self.document.root())
    }

    pub fn term(&mut self, id: Id) -> Result<Term<'a>, Fault> {
        if let &Term::Unread(place) = self.terms.get(id) {
            let term = self.read(place)?;
            self.terms.replace(id, term);
        }
        self.settle().map(|()| self.terms.get(id).clone())
    }

    pub fn settle(&mut self) -> Result<(), Fault> {
        match self.terms.unpaid_bytes() {
            0 => Ok(()),
            bytes => self.meter.keep(bytes),
        }
    }

    fn read(&mut self, [schema, scope]: Place<'a>) -> Result<Term<'a>, Fault> {
        let Some(node) = schema.as_object() else {
            let reason = format!("a schema must be an object or a boolean, not {}", shown(schema));
            return self.loosened(Err(Fault::Invalid(reason))).map(|_| Term::Unknown);
        };
        let is_resource = address(schema).is_some_and(|id| !id.starts_with('#'));
        let (place, mut ids) = ([schema, if is_resource { schema } else { scope }], Vec::new());
        for (keyword, value) in node.iter().filter(|(key, it)| !it.is_null() || *key == "const") {
            let entries =
                value.as_array().map(Vec::len).or(value.as_object().map(serde_json::Map::len));
            let digits = numerals::of(value).map_or(0, str::len);
            self.meter
                .work((1 + entries.unwrap_or(0)) * ENTRY_BYTES / 16 + NUMERAL_COPIES * digits)?;
            self.meter.make_room(entries.unwrap_or(0) * ENTRY_BYTES + NUMERAL_COPIES * digits)?;
            let term = self.keyword(keyword, value, place).and_then(|term| {
                let reason = || format!("cannot use {keyword:?} with the value {}", shown(value));
                term.ok_or_else(|| Fault::Invalid(reason()))
            });
            ids.push(self.loosened(term)?);
            self.settle()?;
        }
        let usual = USUAL_TYPES.iter().find(|(keyword, _)| !schema[keyword].is_null());
        if let Some(&(_, kind)) = usual.filter(|_| schema["type"].is_null()) {
            ids.push(self.terms.add(Term::Usual(Usual::Type(kind))));
        }
        ids.retain(|&id| id != Id::TRUE);
        if self.options.is_lenient && schema["nullable"] == true {
            let either = [Term::All(ids.into()), Term::Types(NULL)].map(|it| self.terms.add(it));
            return Ok(Term::Any(either.into()));
        }
        Ok(Term::All(ids.into()))
    }

    fn loosened(&self, term: Result<Id, Fault>) -> Result<Id, Fault> {
        match term {
            Err(Fault::Invalid(_)) if self.options.is_lenient => Ok(Id::UNKNOWN),
            other => other,
        }
    }

    /// Nothing if the keyword cannot have this value.
    fn keyword(
        &mut self,
        keyword: &str,
        value: &'a Value,
        place: Place<'a>,
    ) -> Result<Option<Id>, Fault> {
        let [schema, scope] = place;
        Ok(match (keyword, value) {
            ("const", _) => Some(self.among(std::slice::from_ref(value))?),
            ("enum", Value::Array(values)) if !values.is_empty() || !self.options.is_lenient => {
                Some(self.among(values)?)
            }
            ("pattern", Value::String(pattern)) => {
                let Pattern { rx, loosened } = self.pattern(pattern)?;
                Some(
                    self.terms
                        .all([Term::Text(rx)].into_iter().chain(loosened.map(|_| Term::Unknown))),
                )
            }
            ("format", _) => Some(
                value
                    .as_str()
                    .and_then(formats::syntax)
                    .map_or(Id::TRUE, |it| self.terms.add(Term::Text(self.regexes.syntax(&it)))),
            ),
            ("$ref" | "$dynamicRef" | "$recursiveRef", Value::String(reference)) => {
                self.meter.work(reference.len())?;
                self.meter.keep(self.document.bytes_to_resolve(reference))?;
                let [target, scope] = self.document.resolve(reference, scope).ok_or_else(|| {
                    Fault::Invalid(format!("the reference {reference:.200} leads to nothing in it"))
                })?;
                Some(self.terms.schema(target, scope))
            }
            ("patternProperties", Value::Object(entries)) => {
                let mut terms = Vec::new();
                for (pattern, inner) in entries {
                    let names = self.pattern(pattern)?.rx;
                    terms.push(Term::Properties(names, None, self.terms.schema(inner, scope)));
                }
                Some(self.terms.all(terms))
            }
            ("additionalProperties", _) => {
                let patterns = schema["patternProperties"].as_object().into_iter().flatten();
                let taken = patterns.map(|(pattern, _)| Ok(self.pattern(pattern)?.rx));
                let taken = taken.collect::<Result<Vec<_>, Fault>>()?;
                let taken = self.regexes.or(taken);
                let (names, listed) = (self.regexes.without(Rx::ANY, taken), &schema["properties"]);
                let inner = self.terms.schema(value, scope);
                Some(self.terms.add(Term::Properties(names, listed.as_object(), inner)))
            }
            ("enum" | "pattern" | "$ref" | "patternProperties", _) => None,
            _ => keywords::term(keyword, value, place, self.options.is_lenient, &mut self.terms)
                .map(|term| self.add(term)),
        })
    }

    fn add(&mut self, term: Term<'a>) -> Id {
        let is_rough = self.options.is_lenient || self.detail == Detail::OneAsAny;
        self.has_one_of |= matches!(term, Term::One(_));
        match term {
            Term::All(none) if none.is_empty() => Id::TRUE,
            Term::One(options) if is_rough => self.terms.add(Term::Any(options)),
            term => self.terms.add(term),
        }
    }

    fn pattern(&mut self, pattern: &str) -> Result<Pattern, Fault> {
        if self.options.is_lenient {
            let compile = || regex::compile(pattern, Anchoring::Anywhere, self.regexes, self.meter);
            return self.meter.within(LENIENT_PATTERN_WORK, compile).map_err(|fault| match fault {
                Fault::TooLarge(reason) => Fault::Invalid(reason.into()),
                other => other,
            });
        }
        let rx = Pattern::exact(pattern, Anchoring::Anywhere, self.regexes, self.meter)?;
        Ok(Pattern { rx, loosened: None })
    }

    fn among(&mut self, values: &'a [Value]) -> Result<Id, Fault> {
        let (mut scalars, mut options) = (BTreeSet::new(), Vec::new());
        for value in values {
            let mut terms = Vec::new();
            let numeral = numerals::of(value);
            if let Some(bytes) = numeral.map(|text| NUMERAL_COPIES * text.len()) {
                self.meter.work(bytes).and_then(|()| self.meter.make_room(bytes))?;
            }
            if let Some(scalar) = Scalar::of(value) {
                self.meter.keep(scalar.bytes())?;
                scalars.insert(scalar);
                continue;
            }
            if let Some(number) = numeral {
                let reason =
                    format!("cannot use the number {number:.60}: its exponent is too large");
                return Err(Fault::Invalid(reason));
            }
            for (index, item) in value.as_array().into_iter().flatten().enumerate() {
                terms.push(Term::Item(index, self.among(std::slice::from_ref(item))?));
            }
            for (name, item) in value.as_object().into_iter().flatten() {
                let item = self.among(std::slice::from_ref(item))?;
                terms.extend([Term::Required(name), Term::Property(name, item)]);
            }
            self.meter.make_room(terms.len() * ENTRY_BYTES)?;
            let size = terms.len() as u32;
            terms.extend(match value.as_object() {
                None => [Term::Types(ARRAY), Term::Size(ARRAY, size, size)],
                listed => [Term::Types(OBJECT), Term::Properties(Rx::ANY, listed, Id::FALSE)],
            });
            options.push(self.terms.all(terms));
            self.settle()?;
        }
        let types = scalars.iter().fold(0, |types, scalar| types | scalar.kind());
        options.extend((types != 0).then(|| self.terms.add(Term::Among(scalars.into(), types))));
        let id =
            if let [only] = options[..] { only } else { self.terms.add(Term::Any(options.into())) };
        self.settle().map(|()| id)
    }
}

/// For a message. A value can be large, and be refused once for each schema that refers to it.
fn shown(value: &Value) -> String {
    match (value, numerals::of(value)) {
        (_, Some(number)) => format!("{number:.60}"),
        (Value::String(text), _) => Value::from(&text[..text.floor_char_boundary(60)]).to_string(),
        (Value::Array(items), _) if !items.is_empty() => "[...]".into(),
        (Value::Object(entries), _) if !entries.is_empty() => "{...}".into(),
        _ => value.to_string(),
    }
}
