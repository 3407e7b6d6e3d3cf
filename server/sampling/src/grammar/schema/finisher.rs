//! Finishes cases: each is divided by its conditions, and made to fail the terms that it excludes.

use std::collections::HashMap;

use super::cases::Case;
use super::containers;
use super::negation::{names, ways_to_fail};
use super::options::Detail;
use super::reader::Reader;
use super::scalars;
use super::terms::{ARRAY, Id, OBJECT, Term, Usual};
use crate::grammar::meter::Fault;
use crate::grammar::regex::Rx;

/// How deep into containers a contradiction is looked for.
const SEARCH_DEPTH: usize = 3;
/// Each excluded term can multiply a case. A strict schema keeps this many of the products.
const MAX_PRODUCTS: usize = 16;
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
            let is_capped = case.later.is_empty() && !reader.options.is_lenient;
            let (mut pending, before) = (vec![case], finished.len());
            while let Some(mut case) = pending.pop() {
                let parts = if let Some(id) = case.excluded.pop() {
                    self.exclude(case, id, depth, reader)?
                } else if let Some(id) = case.later.pop() {
                    self.possible_with(&case, id, depth, reader)?
                } else {
                    finished.push(case);
                    Vec::new()
                };
                pending.extend(parts.into_iter().rev());
                if is_capped && finished.len() - before == MAX_PRODUCTS {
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
            cases.extend(self.possible_with(&case, way, depth, reader)?);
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

    fn possible_with(
        &mut self,
        case: &Case,
        id: Id,
        depth: usize,
        reader: &mut Reader,
    ) -> Result<Vec<Case>, Fault> {
        let (meter, mut cases) = (reader.meter, Vec::new());
        for case in case.and(&[id], reader)? {
            let is_possible =
                meter.passing(|| self.is_possible(&case, depth, Proof::AsWritten, reader))?;
            cases.extend(is_possible.then_some(case));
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
