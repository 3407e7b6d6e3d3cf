//! Reads a schema's keywords as terms, each part when it is first needed.

use std::collections::BTreeSet;

use serde_json::Value;

use super::decimal::Decimal;
use super::document::{Document, address};
use super::formats;
use super::options::{Detail, Options};
use super::terms::{
    ARRAY, BOOLEAN, Bound, INTEGER, Id, NULL, NUMBER, OBJECT, STRING, Scalar, Term, Terms, Types,
    Usual,
};
use crate::grammar::meter::{Fault, Meter};
use crate::grammar::regex::{self, Anchoring, Pattern, Regexes, Rx, UNBOUNDED};

const TYPES: [(&str, Types); 7] = [
    ("null", NULL),
    ("boolean", BOOLEAN),
    ("integer", INTEGER),
    ("number", NUMBER),
    ("string", STRING),
    ("array", ARRAY),
    ("object", OBJECT),
];
/// The type of a schema that has the keyword, and names none.
const USUAL_TYPES: [(&str, Types); 4] =
    [("properties", OBJECT), ("items", ARRAY), ("prefixItems", ARRAY), ("pattern", STRING)];
/// No answer is this long.
const ENDLESS: f64 = 1e9;
/// A lenient schema loses a least size, a bound's digits or a divisor above these.
const LENIENT_SIZE: u32 = 4096;
const LENIENT_DIGITS: usize = 40;
const LENIENT_DIVISOR: u32 = 4096;
const LENIENT_PATTERN_WORK: usize = 4 << 20;
/// The library's arithmetic on a divisor has 32 bits.
const MAX_DIVISOR: u32 = 100_000_000;
const MAX_DIVISOR_PLACES: usize = 8;
/// The most that one entry of a keyword's value becomes.
const ENTRY_BYTES: usize = 1024;

pub(super) struct Reader<'a, 'd> {
    document: &'a Document<'d>,
    pub options: &'a Options,
    pub detail: Detail,
    pub regexes: &'a mut Regexes,
    pub meter: &'a Meter<'a>,
    pub terms: Terms<'a>,
    pub has_one_of: bool,
}

/// A schema, and the resource that it lies in.
type Place<'a> = [&'a Value; 2];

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
            let reason =
                format!("a schema must be an object or a boolean, not {:.60}", schema.to_string());
            return self.loosened(Err(Fault::Invalid(reason))).map(|_| Term::Unknown);
        };
        let is_resource = address(schema).is_some_and(|id| !id.starts_with('#'));
        let (place, mut ids) = ([schema, if is_resource { schema } else { scope }], Vec::new());
        for (keyword, value) in node.iter().filter(|(key, it)| !it.is_null() || *key == "const") {
            let entries =
                value.as_array().map(Vec::len).or(value.as_object().map(serde_json::Map::len));
            self.meter.work(ENTRY_BYTES / 16)?;
            self.meter.make_room(entries.unwrap_or(0) * ENTRY_BYTES)?;
            let term = self.keyword(keyword, value, place).and_then(|term| {
                let reason =
                    || format!("cannot use {keyword:?} with the value {:.60}", value.to_string());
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
            _ => self.plain_keyword(keyword, value, place).map(|term| match term {
                Term::All(none) if none.is_empty() => Id::TRUE,
                term => self.terms.add(term),
            }),
        })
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
            if let Some(scalar) = Scalar::of(value) {
                self.meter.keep(scalar.bytes())?;
                scalars.insert(scalar);
                continue;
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

    /// One that takes no more work than its size.
    fn plain_keyword(
        &mut self,
        keyword: &str,
        value: &'a Value,
        place: Place<'a>,
    ) -> Option<Term<'a>> {
        let ([schema, scope], is_lenient) = (place, self.options.is_lenient);
        let terms = &mut self.terms;
        let mut each = |list: &'a Value| {
            let list = list.as_array().filter(|list| !list.is_empty() || !is_lenient)?;
            Some(list.iter().map(|inner| terms.schema(inner, scope)).collect())
        };
        let of_kind = |suffix| {
            [("Length", STRING), ("Items", ARRAY), ("Properties", OBJECT)]
                .into_iter()
                .find(|it| it.0 == suffix)
                .map(|it| it.1)
        };
        Some(match keyword {
            "type" => Term::Types(types(value).filter(|&types| types != 0 || !is_lenient)?),
            "allOf" => Term::All(each(value)?),
            "anyOf" => Term::Any(each(value)?),
            "oneOf" if is_lenient || self.detail == Detail::OneAsAny => Term::Any(each(value)?),
            "oneOf" => {
                self.has_one_of = true;
                Term::One(each(value)?)
            }
            "not" => Term::Not(terms.schema(value, scope)),
            "if" => {
                let [condition, then, otherwise] =
                    ["if", "then", "else"].map(|it| match &schema[it] {
                        Value::Null => Id::TRUE,
                        inner => terms.schema(inner, scope),
                    });
                let both = [[condition, then], [terms.not(condition), otherwise]];
                Term::Any(both.map(|both| terms.add(Term::All(both.into()))).into())
            }
            "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
                return bound(keyword, value, schema, is_lenient);
            }
            "multipleOf" => return multiple(&Decimal::of(value.as_number()?), is_lenient),
            _ if let Some(kind) = keyword.strip_prefix("min").and_then(of_kind) => {
                let least = size(value).filter(|&least| least <= LENIENT_SIZE || !is_lenient)?;
                Term::Size(kind, least.min(ENDLESS as u32), UNBOUNDED)
            }
            _ if let Some(kind) = keyword.strip_prefix("max").and_then(of_kind) => {
                Term::Size(kind, 0, size(value)?)
            }
            _ => return container_keyword(keyword, value, place, terms),
        })
    }
}

fn container_keyword<'a>(
    keyword: &str,
    value: &'a Value,
    [schema, scope]: Place<'a>,
    terms: &mut Terms<'a>,
) -> Option<Term<'a>> {
    let length = |keyword: &str| schema[keyword].as_array().map(Vec::len);
    let mut inner = |value| terms.schema(value, scope);
    let several: Vec<_> = match (keyword, value) {
        ("prefixItems" | "items", Value::Array(list)) => {
            let items = list.iter().enumerate().map(|(index, it)| Term::Item(index, inner(it)));
            items.chain([Term::Usual(Usual::Tuple(list.len() as u32))]).collect()
        }
        ("items", _) => vec![Term::Items(length("prefixItems").unwrap_or(0), inner(value))],
        ("additionalItems", _) => {
            Vec::from_iter(length("items").map(|first| Term::Items(first, inner(value))))
        }
        ("unevaluatedItems", _) => vec![Term::UnevaluatedItems(inner(value))],
        ("uniqueItems", _) => Vec::from_iter(value.as_bool()?.then_some(Term::Unique)),
        ("contains", _) => {
            let (least, most) = (size(&schema["minContains"]), size(&schema["maxContains"]));
            vec![Term::Contains(inner(value), least.unwrap_or(1), most.unwrap_or(UNBOUNDED))]
        }
        ("properties", Value::Object(listed)) => {
            let each = listed.iter().map(|(name, it)| Term::Property(name, inner(it)));
            each.chain([Term::Usual(Usual::ListedProperties)]).collect()
        }
        // Draft 3 put it on the property.
        ("required", Value::Bool(_)) => Vec::new(),
        ("required", _) => required(value)?,
        ("propertyNames", _) => vec![Term::Names(inner(value))],
        ("unevaluatedProperties", _) => vec![Term::UnevaluatedProperties(inner(value))],
        ("dependencies" | "dependentRequired" | "dependentSchemas", _) => {
            let each = value.as_object()?.iter().map(|(name, then)| {
                let then = if then.is_array() {
                    terms.all(required(then)?)
                } else {
                    terms.schema(then, scope)
                };
                let present = terms.all([Term::Required(name), Term::All([then].into())]);
                Some(Term::Any([terms.add(Term::Property(name, Id::FALSE)), present].into()))
            });
            each.collect::<Option<_>>()?
        }
        ("prefixItems" | "properties", _) => return None,
        _ => Vec::new(),
    };
    Some(Term::All(several.into_iter().map(|term| terms.add(term)).collect()))
}

fn required(names: &Value) -> Option<Vec<Term<'_>>> {
    names.as_array()?.iter().map(|name| name.as_str().map(Term::Required)).collect()
}

fn types(value: &Value) -> Option<Types> {
    let named = |name: &Value| {
        let name = if name.is_null() { "null" } else { name.as_str()? };
        TYPES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|it| it.1)
    };
    let names = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    names.iter().try_fold(0, |types, name| Some(types | named(name)?))
}

fn size(value: &Value) -> Option<u32> {
    let size = value.as_f64().filter(|&size| size >= 0.0 && size.fract() == 0.0)?;
    Some(if size < ENDLESS { size as u32 } else { UNBOUNDED })
}

fn bound(keyword: &str, value: &Value, schema: &Value, is_lenient: bool) -> Option<Term<'static>> {
    let (is_lower, is_exclusive) = (keyword.ends_with("inimum"), keyword.starts_with("exclusive"));
    // In draft 4, the exclusive keyword is a flag on the other.
    let flag = &schema[if is_lower { "exclusiveMinimum" } else { "exclusiveMaximum" }];
    if is_exclusive && value.is_boolean() {
        return Some(Term::All([].into()));
    }
    let (value, is_exclusive) = (Decimal::of(value.as_number()?), is_exclusive || *flag == true);
    let is_extreme = value.whole.len() + value.fraction.len() > LENIENT_DIGITS;
    (!(is_lenient && is_extreme))
        .then(|| Term::Bound(Bound { value, is_lower, is_exclusive }.into()))
}

fn multiple(divisor: &Decimal, is_lenient: bool) -> Option<Term<'static>> {
    let digits: u32 = format!("{}{}", divisor.whole, divisor.fraction).parse().ok()?;
    let most = if is_lenient { LENIENT_DIVISOR } else { MAX_DIVISOR };
    let is_usable = (1..=most).contains(&digits) && divisor.fraction.len() <= MAX_DIVISOR_PLACES;
    is_usable.then(|| Term::Multiple(digits, divisor.fraction.len() as u32, true))
}
