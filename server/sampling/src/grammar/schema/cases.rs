//! Multiplies terms out into cases that have no alternatives.

use super::options::Detail;
use super::reader::Reader;
use super::terms::{EVERY_TYPE, Id, Term, Terms, Types};
use crate::grammar::meter::Fault;

/// Of references and combinations that apply to one value.
const MAX_NESTING: usize = 400;
/// With less than the whole detail, alternatives multiply no more cases than this.
const FEW_CASES: usize = 4;
const CASE_BYTES: usize = 160;
const STEP_WORK: usize = 64;

/// One way for a value to fit.
#[derive(Clone)]
pub(super) struct Case {
    pub types: Types,
    /// None of them combines others.
    pub terms: Vec<Id>,
    /// The terms that it is yet to be made to fail.
    pub excluded: Vec<Id>,
    /// The conditions that it is yet to be divided by.
    pub later: Vec<Id>,
    /// Whether it came of a choice.
    pub is_alternative: bool,
}

impl Case {
    pub fn any() -> Self {
        let [terms, excluded, later] = [(); 3].map(|()| Vec::new());
        Self { types: EVERY_TYPE, terms, excluded, later, is_alternative: false }
    }

    pub fn each<'t, 'a>(&self, terms: &'t Terms<'a>) -> impl Iterator<Item = &'t Term<'a>> {
        self.terms.iter().map(|&id| terms.get(id))
    }

    /// The ways to fit it and all of `ids`.
    pub fn and(&self, ids: &[Id], reader: &mut Reader) -> Result<Vec<Self>, Fault> {
        let cases = copies(std::slice::from_ref(self), reader)?;
        ids.iter().try_fold(cases, |cases, &id| narrow(cases, id, &mut Vec::new(), reader))
    }
}

fn copies(cases: &[Case], reader: &Reader) -> Result<Vec<Case>, Fault> {
    let bytes = |case: &Case| {
        CASE_BYTES + size_of::<Id>() * (case.terms.len() + case.excluded.len() + case.later.len())
    };
    reader.meter.borrow(2 * cases.iter().map(bytes).sum::<usize>()).map(|()| cases.to_vec())
}

/// `path` has the terms that led here.
fn narrow(
    mut cases: Vec<Case>,
    id: Id,
    path: &mut Vec<Id>,
    reader: &mut Reader,
) -> Result<Vec<Case>, Fault> {
    reader.meter.work(STEP_WORK + path.len())?;
    if cases.is_empty() {
        return Ok(cases);
    } else if path.len() == MAX_NESTING {
        return Err(Fault::TooLarge("its references and combinations nest too deeply"));
    } else if path.contains(&id) {
        // A circle of references says nothing of the value.
        return Ok(if reader.options.is_lenient { cases } else { Vec::new() });
    }
    let (term, is_rough) = (reader.term(id)?, matches!(reader.detail, Detail::To(_)));
    reader.meter.borrow(cases.len() * 2 * size_of::<Id>())?;
    path.push(id);
    match &term {
        Term::All(parts) => {
            for &part in &**parts {
                cases = narrow(cases, part, path, reader)?;
            }
        }
        Term::Any(_) if is_rough && cases.len() > FEW_CASES => {}
        Term::Not(_) | Term::Later(_) if is_rough => {}
        Term::Any(options) | Term::One(options) => {
            let before = std::mem::take(&mut cases);
            for (index, &option) in options.iter().enumerate() {
                let mut own = narrow(copies(&before, reader)?, option, path, reader)?;
                for case in own.iter_mut().filter(|_| matches!(term, Term::One(_))) {
                    reader.meter.borrow(2 * size_of_val(&**options))?;
                    case.excluded.extend(options[..index].iter().chain(&options[index + 1..]));
                }
                cases.extend(own.into_iter().map(|case| Case { is_alternative: true, ..case }));
            }
        }
        Term::Not(inner) => cases.iter_mut().for_each(|case| case.excluded.push(*inner)),
        Term::Later(inner) => cases.iter_mut().for_each(|case| case.later.push(*inner)),
        _ => cases.retain_mut(|case| {
            if let Term::Types(types) | Term::Among(_, types) = term {
                case.types &= types;
            }
            case.terms.push(id);
            case.types != 0
        }),
    }
    path.pop();
    Ok(cases)
}

/// The types that `id` names, if its other terms are given up.
pub(super) fn named_types(id: Id, depth: usize, reader: &mut Reader) -> Result<Types, Fault> {
    reader.meter.work(STEP_WORK)?;
    let (parts, is_union) = match reader.term(id)? {
        Term::Types(types) | Term::Among(_, types) => return Ok(types),
        Term::All(parts) if depth > 0 => (parts, false),
        Term::Any(parts) if depth > 0 && !parts.is_empty() => (parts, true),
        _ => return Ok(EVERY_TYPE),
    };
    // A type that is given outright prevails.
    let mut parts = parts.to_vec();
    parts.sort_by_key(|&part| !matches!(reader.terms.get(part), Term::Types(_)));
    parts.into_iter().try_fold(if is_union { 0 } else { EVERY_TYPE }, |types, part| {
        let own = named_types(part, depth - 1, reader)?;
        Ok(if is_union {
            types | own
        } else {
            Some(types & own).filter(|&it| it != 0).unwrap_or(types)
        })
    })
}
