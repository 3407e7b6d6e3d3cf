//! The keywords that take no more work than their size, as terms.

use serde_json::Value;

use super::decimal::Decimal;
use super::terms::{
    ARRAY, BOOLEAN, Bound, INTEGER, Id, NULL, NUMBER, OBJECT, STRING, Term, Terms, Types, Usual,
};
use crate::grammar::regex::UNBOUNDED;

const TYPES: [(&str, Types); 7] = [
    ("null", NULL),
    ("boolean", BOOLEAN),
    ("integer", INTEGER),
    ("number", NUMBER),
    ("string", STRING),
    ("array", ARRAY),
    ("object", OBJECT),
];
/// No answer is this long.
const ENDLESS: u32 = 1_000_000_000;
/// Of a bound. Any double has fewer.
const MAX_DIGITS: usize = 400;
/// A lenient schema loses a least size, a bound's digits or a divisor above these.
const LENIENT_SIZE: u32 = 4096;
const LENIENT_DIGITS: usize = 40;
const LENIENT_DIVISOR: u32 = 4096;
/// The library's arithmetic on a divisor has 32 bits.
const MAX_DIVISOR: u32 = 100_000_000;
const MAX_DIVISOR_PLACES: usize = 8;

/// A schema, and the resource that it lies in.
pub(super) type Place<'a> = [&'a Value; 2];

/// Nothing if the keyword cannot have this value.
pub(super) fn term<'a>(
    keyword: &str,
    value: &'a Value,
    place @ [schema, scope]: Place<'a>,
    is_lenient: bool,
    terms: &mut Terms<'a>,
) -> Option<Term<'a>> {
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
        "oneOf" => Term::One(each(value)?),
        "not" => Term::Not(terms.schema(value, scope)),
        "if" => {
            let [condition, then, otherwise] = ["if", "then", "else"].map(|it| match &schema[it] {
                Value::Null => Id::TRUE,
                inner => terms.schema(inner, scope),
            });
            let both = [[condition, then], [terms.not(condition), otherwise]];
            let both = both.map(|both| terms.add(Term::All(both.into())));
            terms.branches(both)
        }
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => {
            return bound(keyword, value, schema, is_lenient);
        }
        "multipleOf" => return multiple(&Decimal::of(value)?, is_lenient),
        _ if let Some(kind) = keyword.strip_prefix("min").and_then(of_kind) => {
            let least = size(value).filter(|&least| least <= LENIENT_SIZE || !is_lenient)?;
            Term::Size(kind, least.min(ENDLESS), UNBOUNDED)
        }
        _ if let Some(kind) = keyword.strip_prefix("max").and_then(of_kind) => {
            Term::Size(kind, 0, size(value)?)
        }
        _ => return container_keyword(keyword, value, place, terms),
    })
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
                let absent = terms.add(Term::Property(name, Id::FALSE));
                Some(terms.branches([absent, present]))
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
    let type_of = |name: &Value| {
        let name = if name.is_null() { "null" } else { name.as_str()? };
        TYPES.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|it| it.1)
    };
    let names = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    names.iter().try_fold(0, |types, name| Some(types | type_of(name)?))
}

fn size(value: &Value) -> Option<u32> {
    let size = Decimal::of(value).filter(|size| !size.is_negative && size.fraction.is_empty())?;
    Some(size.whole.parse().ok().filter(|&size| size < ENDLESS).unwrap_or(UNBOUNDED))
}

fn bound(keyword: &str, value: &Value, schema: &Value, is_lenient: bool) -> Option<Term<'static>> {
    let (is_lower, is_exclusive) = (keyword.ends_with("inimum"), keyword.starts_with("exclusive"));
    // In draft 4, the exclusive keyword is a flag on the other.
    let flag = &schema[if is_lower { "exclusiveMinimum" } else { "exclusiveMaximum" }];
    if is_exclusive && value.is_boolean() {
        return Some(Term::All([].into()));
    }
    let (value, is_exclusive) = (Decimal::of(value)?, is_exclusive || *flag == true);
    (value.digits() <= if is_lenient { LENIENT_DIGITS } else { MAX_DIGITS })
        .then(|| Term::Bound(Bound { value, is_lower, is_exclusive }.into()))
}

fn multiple(divisor: &Decimal, is_lenient: bool) -> Option<Term<'static>> {
    let digits: u32 = format!("{}{}", divisor.whole, divisor.fraction).parse().ok()?;
    let most = if is_lenient { LENIENT_DIVISOR } else { MAX_DIVISOR };
    let is_usable = (1..=most).contains(&digits) && divisor.fraction.len() <= MAX_DIVISOR_PLACES;
    is_usable.then_some(Term::Multiple(digits, divisor.fraction.len() as u32, true))
}
