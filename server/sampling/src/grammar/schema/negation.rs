//! The ways for a value to fail a term.

use std::collections::HashSet;

use super::cases::Case;
use super::containers::lists_properties;
use super::reader::Reader;
use super::terms::{ARRAY, Bound, EVERY_TYPE, INTEGER, Id, NUMBER, OBJECT, STRING, Term, Types};
use crate::grammar::meter::Fault;
use crate::grammar::regex::{Rx, UNBOUNDED};

const MAX_WAYS: usize = 4096;
const ENTRY_BYTES: usize = 128;

/// Of the properties that `case` says anything of.
pub(super) fn names<'a>(case: &Case, reader: &Reader<'a, '_>) -> HashSet<&'a str> {
    let names = case.each(&reader.terms).filter_map(|term| match *term {
        Term::Property(name, _) | Term::Required(name) => Some(name),
        _ => None,
    });
    names.collect()
}

/// Terms of which each makes a value of `case` fail `id`.
pub(super) fn ways_to_fail(id: Id, case: &Case, reader: &mut Reader) -> Result<Vec<Id>, Fault> {
    let (mut pending, mut seen, mut ways) = (vec![id], HashSet::new(), Vec::new());
    let known = names(case, reader);
    let is_closed = case.types == OBJECT && lists_properties(case, reader);
    while let Some(id) = pending.pop() {
        reader.meter.borrow(ENTRY_BYTES)?;
        match reader.term(id)? {
            _ if !seen.insert(id) => {}
            Term::All(parts) => pending.extend(parts.iter().rev()),
            Term::Later(inner) => pending.push(inner),
            // The case would not have written it anyway.
            Term::Required(name) if is_closed && !known.contains(name) => {
                return Ok(vec![reader.terms.add(Term::Property(name, Id::FALSE))]);
            }
            Term::Properties(matching, listed, inner) if !reader.options.is_lenient => {
                let (mut known, wrong) =
                    (known.iter().copied().collect::<Vec<_>>(), reader.terms.not(inner));
                known.retain(|&name| !listed.is_some_and(|listed| listed.contains_key(name)));
                known.sort_unstable();
                for name in known {
                    if reader.regexes.matches(matching, name, reader.meter)? {
                        ways.push(reader.terms.all(with_property(name, wrong)));
                        reader.settle()?;
                    }
                }
                if matching == Rx::ANY && listed.is_none() {
                    let all_wrong = Term::Properties(Rx::ANY, None, wrong);
                    let terms = [Term::Types(OBJECT), Term::Size(OBJECT, 1, UNBOUNDED), all_wrong];
                    ways.push(reader.terms.all(terms));
                }
            }
            term => ways.extend(opposite(term, reader)),
        }
        if ways.len() > MAX_WAYS {
            return Err(Fault::WORK);
        }
    }
    Ok(if ways.contains(&Id::UNKNOWN) { vec![Id::TRUE] } else { ways })
}

fn with_property(name: &str, value: Id) -> Vec<Term<'_>> {
    vec![Term::Types(OBJECT), Term::Required(name), Term::Property(name, value)]
}

/// A term that holds only where `term` does not, and everywhere there if the schema is lenient.
fn opposite<'a>(term: Term<'a>, reader: &mut Reader<'a, '_>) -> Option<Id> {
    let Reader { terms, regexes, options, .. } = reader;
    let of = |kind: Types, term| vec![Term::Types(kind), term];
    let with_item = |index: usize, value| {
        let is_there = Term::Size(ARRAY, index as u32 + 1, UNBOUNDED);
        vec![Term::Types(ARRAY), is_there, Term::Item(index, value)]
    };
    let all = match term {
        Term::Usual(_) => return None,
        Term::Not(inner) => return Some(inner),
        Term::Any(options) | Term::One(options) => {
            options.iter().map(|&it| Term::Not(it)).collect()
        }
        Term::Types(types) => vec![Term::Types(EVERY_TYPE & !types)],
        Term::Among(values, _) => vec![Term::Except(values)],
        Term::Except(values) => vec![Term::Among(values, EVERY_TYPE & !(ARRAY | OBJECT))],
        Term::Size(kind, least, most) => {
            let fewer = least.checked_sub(1).map(|most| Term::Size(kind, 0, most));
            let more = most.checked_add(1).map(|least| Term::Size(kind, least, UNBOUNDED));
            of(kind, Term::Any(fewer.into_iter().chain(more).map(|it| terms.add(it)).collect()))
        }
        Term::Text(rx) => of(STRING, Term::Text(regexes.without(Rx::ANY, rx))),
        Term::Bound(bound) => {
            let (is_lower, is_exclusive) = (!bound.is_lower, !bound.is_exclusive);
            of(
                NUMBER,
                Term::Bound(Bound { value: bound.value.clone(), is_lower, is_exclusive }.into()),
            )
        }
        Term::Multiple(1, 0, true) => vec![Term::Types(NUMBER & !INTEGER)],
        Term::Multiple(digits, places, divides) => {
            of(NUMBER, Term::Multiple(digits, places, !divides))
        }
        Term::Item(index, inner) => with_item(index, terms.not(inner)),
        Term::Property(name, inner) => with_property(name, terms.not(inner)),
        Term::Required(name) => of(OBJECT, Term::Property(name, Id::FALSE)),
        Term::Contains(inner, 1, UNBOUNDED) => of(ARRAY, Term::Items(0, terms.not(inner))),
        _ if options.is_lenient => return Some(Id::UNKNOWN),
        Term::Items(first, inner) => with_item(first, terms.not(inner)),
        _ => return None,
    };
    Some(terms.all(all))
}
