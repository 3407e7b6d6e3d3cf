//! Finishes cases: each is made to fail the terms that `not`, `oneOf` and `if` exclude.

use std::collections::{HashMap, HashSet};

use super::cases::Case;
use super::containers::{self, lists_properties};
use super::options::Detail;
use super::reader::Reader;
use super::scalars;
use super::terms::{
    ARRAY, Bound, EVERY_TYPE, INTEGER, Id, NUMBER, OBJECT, STRING, Term, Types, Usual,
};
use crate::grammar::meter::Fault;
use crate::grammar::regex::{Rx, UNBOUNDED};

/// How deep into containers a contradiction is looked for.
const SEARCH_DEPTH: usize = 3;
/// Each excluded term can multiply a case. A strict schema keeps this many of the products.
const MAX_PRODUCTS: usize = 16;
const MAX_WAYS: usize = 4096;
const ENTRY_BYTES: usize = 128;

/// Whether a contradiction must be the schema's own, or may come of the ways that were chosen.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Proof {
    Certain,
    AsWritten,
}

/// It remembers which values no case fits.
#[derive(Default)]
pub(super) struct Finisher(HashMap<(Vec<Id>, Proof), bool>);

impl Finisher {
    /// The ways to fit all of `ids`.
    pub fn cases(&mut self, ids: &[Id], reader: &mut Reader) -> Result<Vec<Case>, Fault> {
        self.cases_within(ids, SEARCH_DEPTH, reader)
    }

    fn cases_within(
        &mut self,
        ids: &[Id],
        depth: usize,
        reader: &mut Reader,
    ) -> Result<Vec<Case>, Fault> {
        let mut finished = Vec::new();
        for mut case in Case::any().and(ids, reader)? {
            if reader.detail != Detail::Literal {
                make_usual(&mut case, reader);
            }
            let (mut pending, before) = (vec![case], finished.len());
            while let Some(mut case) = pending.pop() {
                match case.excluded.pop() {
                    Some(id) => {
                        pending.extend(self.exclude(case, id, depth, reader)?.into_iter().rev())
                    }
                    None => finished.push(case),
                }
                if finished.len() - before == MAX_PRODUCTS && !reader.options.is_lenient {
                    break;
                }
            }
        }
        Ok(finished)
    }

    /// The ways to fit `case` and not `id`.
    fn exclude(
        &mut self,
        mut case: Case,
        id: Id,
        depth: usize,
        reader: &mut Reader,
    ) -> Result<Vec<Case>, Fault> {
        let (meter, excluded) = (reader.meter, std::mem::take(&mut case.excluded));
        let overlaps = meter.passing(|| {
            let both = case.and(&[id], reader)?;
            self.is_any_possible(&both, depth, Proof::Certain, reader)
        })?;
        case.excluded = excluded;
        if !overlaps {
            return Ok(vec![case]);
        }
        case.is_alternative = true;
        let mut cases = Vec::new();
        for way in ways_to_fail(id, &case, reader)? {
            for case in case.and(&[way], reader)? {
                let is_possible =
                    meter.passing(|| self.is_possible(&case, depth, Proof::AsWritten, reader))?;
                cases.extend(is_possible.then_some(case));
            }
        }
        // A property that the case does not name is written only if nothing else will do.
        let known = names(&case, reader);
        let demands_more = |other: &Case| {
            let mut added = other.terms[case.terms.len()..].iter().map(|&id| reader.terms.get(id));
            added.any(|term| matches!(term, Term::Required(name) if !known.contains(name)))
        };
        if !reader.options.is_lenient && !cases.iter().all(demands_more) {
            cases.retain(|other| !demands_more(other));
        }
        Ok(cases)
    }

    fn is_any_possible(
        &mut self,
        cases: &[Case],
        depth: usize,
        proof: Proof,
        reader: &mut Reader,
    ) -> Result<bool, Fault> {
        for case in cases {
            if self.is_possible(case, depth, proof, reader)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// It errs towards yes.
    fn is_possible(
        &mut self,
        case: &Case,
        depth: usize,
        proof: Proof,
        reader: &mut Reader,
    ) -> Result<bool, Fault> {
        let mut needs = Vec::new();
        if case.types & ARRAY != 0 {
            let array = containers::array(case, reader)?;
            let (least, most) = array.sizes;
            let items = array.first.into_iter().chain([array.rest]).take(least as usize);
            needs.extend((least <= most).then(|| items.collect::<Vec<_>>()));
        }
        if case.types & OBJECT != 0 {
            let named = containers::named(case, reader)?.into_iter();
            let values: Vec<_> = named.filter(|it| it.is_required).map(|it| it.value).collect();
            let (least, most) = scalars::sizes(case, OBJECT, &reader.terms);
            needs.extend((least.max(values.len() as u32) <= most).then_some(values));
        }
        'container: for values in needs {
            for ids in values {
                if !self.can_fit(ids, depth, proof, reader)? {
                    continue 'container;
                }
            }
            return Ok(true);
        }
        let scalars = scalars::of(case, false, reader)?;
        Ok(scalars.others != Rx::NOTHING || scalars.text != Rx::NOTHING)
    }

    fn can_fit(
        &mut self,
        ids: Vec<Id>,
        depth: usize,
        proof: Proof,
        reader: &mut Reader,
    ) -> Result<bool, Fault> {
        let (meter, key) = (reader.meter, (ids, proof));
        if key.0.contains(&Id::FALSE) || depth == 0 {
            return Ok(!key.0.contains(&Id::FALSE));
        } else if let Some(&known) = self.0.get(&key) {
            return Ok(known);
        }
        let can_fit = meter.passing(|| {
            let cases = match proof {
                Proof::Certain => Case::any().and(&key.0, reader)?,
                Proof::AsWritten => self.cases_within(&key.0, depth - 1, reader)?,
            };
            self.is_any_possible(&cases, depth - 1, proof, reader)
        })?;
        meter.keep(ENTRY_BYTES + 2 * size_of_val(&key.0[..]))?;
        self.0.insert(key, can_fit);
        Ok(can_fit)
    }
}

fn make_usual(case: &mut Case, reader: &mut Reader) {
    let (mut length, mut is_sized, mut types) = (None, false, case.types);
    for term in case.each(&reader.terms) {
        match *term {
            Term::Usual(Usual::Type(kind)) if types & kind != 0 => types &= kind,
            Term::Usual(Usual::Tuple(items)) => length = length.max(Some(items)),
            Term::Size(ARRAY, ..) | Term::Items(..) | Term::Contains(..) => is_sized = true,
            _ => {}
        }
    }
    case.types = types;
    let length = length.filter(|_| !is_sized);
    case.terms.extend(length.map(|length| reader.terms.add(Term::Size(ARRAY, length, length))));
}

fn names<'a>(case: &Case, reader: &Reader<'a, '_>) -> HashSet<&'a str> {
    let names = case.each(&reader.terms).filter_map(|term| match *term {
        Term::Property(name, _) | Term::Required(name) => Some(name),
        _ => None,
    });
    names.collect()
}

/// Terms of which each makes a value of `case` fail `id`.
fn ways_to_fail(id: Id, case: &Case, reader: &mut Reader) -> Result<Vec<Id>, Fault> {
    let (mut pending, mut seen, mut ways) = (vec![id], HashSet::new(), Vec::new());
    let known = names(case, reader);
    let is_closed = case.types == OBJECT && lists_properties(case, reader);
    while let Some(id) = pending.pop() {
        reader.meter.borrow(ENTRY_BYTES)?;
        match reader.term(id)? {
            _ if !seen.insert(id) => {}
            Term::All(parts) => pending.extend(parts.iter().rev()),
            // The case would not have written it anyway.
            Term::Required(name) if is_closed && !known.contains(name) => {
                return Ok(vec![reader.terms.add(Term::Property(name, Id::FALSE))]);
            }
            Term::Properties(matching, listed, inner) if !reader.options.is_lenient => {
                let (mut known, wrong) =
                    (Vec::from_iter(known.iter().copied()), reader.terms.not(inner));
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
