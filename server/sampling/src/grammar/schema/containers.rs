//! What a case asks of each item of an array, and of each property of an object.

use std::collections::HashMap;

use super::cases::Case;
use super::reader::Reader;
use super::scalars::sizes;
use super::terms::{ARRAY, Id, OBJECT, Term, Usual};
use crate::grammar::meter::Fault;
use crate::grammar::regex::{Rx, UNBOUNDED};

/// One member of a container, and each term in its list.
const MEMBER_BYTES: usize = 256;
const ID_BYTES: usize = 32;

/// `V` stands for a value: first its terms, and then its place in a plan.
pub(super) struct Array<V> {
    pub first: Vec<V>,
    pub rest: V,
    pub sizes: (u32, u32),
    pub is_unique: bool,
}

pub(super) struct Object<V> {
    /// The required ones first.
    pub named: Vec<Property<Rx, V>>,
    /// By the names that they may have, which are no named one's.
    pub others: Vec<(Rx, V)>,
    pub sizes: (u32, u32),
}

pub(super) struct Property<N, V> {
    pub name: N,
    pub is_required: bool,
    pub value: V,
}

/// The bounds on the members that follow the first `count`.
pub(super) fn sizes_after((least, most): (u32, u32), count: usize) -> (u32, u32) {
    let fewer = |size: u32| size.saturating_sub(count as u32);
    (fewer(least), if most == UNBOUNDED { most } else { fewer(most) })
}

pub(super) fn array(case: &Case, reader: &mut Reader) -> Result<Array<Vec<Id>>, Fault> {
    let ends = case.each(&reader.terms).map(|term| match *term {
        Term::Item(index, _) => index + 1,
        Term::Items(first, _) => first,
        _ => 0,
    });
    let length = ends.max().unwrap_or(0);
    reader.meter.borrow(length * MEMBER_BYTES + case.terms.len() * ID_BYTES)?;
    let (mut items, mut is_unique) = (vec![Vec::new(); length + 1], false);
    let has_rest = case.each(&reader.terms).any(|term| matches!(term, Term::Items(..)));
    for term in case.each(&reader.terms) {
        match *term {
            Term::Item(index, id) => items[index].push(id),
            Term::Items(first, id) => {
                reader.meter.borrow((length - first) * ID_BYTES)?;
                items[first..].iter_mut().for_each(|item| item.push(id));
            }
            Term::UnevaluatedItems(id) if !has_rest => items[length].push(id),
            Term::Unique => is_unique = true,
            _ => {}
        }
    }
    let rest = items.pop().unwrap_or_default();
    Ok(Array { first: items, rest, sizes: sizes(case, ARRAY, &reader.terms), is_unique })
}

/// Meets each `contains` with the items that follow the listed ones.
pub(super) fn place_contained(
    array: &mut Array<Vec<Id>>,
    case: &Case,
    reader: &mut Reader,
) -> Result<(), Fault> {
    for &id in &case.terms {
        let Term::Contains(wanted, least, most) = *reader.terms.get(id) else { continue };
        let members = array.first.len() + least as usize + 1;
        reader.meter.borrow(members * (MEMBER_BYTES + array.rest.len() * ID_BYTES))?;
        let item = [&array.rest[..], &[wanted]].concat();
        if most != UNBOUNDED {
            let other = reader.terms.not(wanted);
            array.first.iter_mut().chain([&mut array.rest]).for_each(|item| item.push(other));
        }
        array.first.extend(std::iter::repeat_n(item, least as usize));
        if least > 0 {
            array.sizes.0 = array.sizes.0.max(array.first.len() as u32);
        }
        if least > most {
            array.sizes.1 = 0;
        }
    }
    Ok(())
}

/// The properties that the case names, with the required ones first.
pub(super) fn named<'a>(
    case: &Case,
    reader: &mut Reader<'a, '_>,
) -> Result<Vec<Property<&'a str, Vec<Id>>>, Fault> {
    let Reader { terms, regexes, meter, .. } = reader;
    meter.borrow(case.terms.len() * MEMBER_BYTES)?;
    let (mut named, mut places) = (Vec::new(), HashMap::new());
    let listed = case.each(terms).filter(|term| matches!(term, Term::Property(..)));
    for term in listed.chain(case.each(terms).filter(|term| matches!(term, Term::Required(_)))) {
        let (Term::Property(name, _) | Term::Required(name)) = *term else { continue };
        meter.work(name.len())?;
        let place = *places.entry(name).or_insert_with(|| {
            named.push(Property { name, is_required: false, value: Vec::new() });
            named.len() - 1
        });
        match *term {
            Term::Property(_, id) => named[place].value.push(id),
            _ => named[place].is_required = true,
        }
    }
    for term in case.each(terms) {
        let Term::Properties(matching, listed, id) = *term else { continue };
        for Property { name, value, .. } in &mut named {
            meter.borrow(ID_BYTES + name.len())?;
            let is_listed = listed.is_some_and(|listed| listed.contains_key(*name));
            value.extend((!is_listed && regexes.matches(matching, name, meter)?).then_some(id));
        }
    }
    for term in case.each(terms) {
        let Term::UnevaluatedProperties(id) = *term else { continue };
        meter.work(named.len())?;
        named.iter_mut().filter(|it| it.value.is_empty()).for_each(|it| it.value.push(id));
    }
    named.sort_by_key(|property| !property.is_required);
    Ok(named)
}

/// `keys` are those that any property may have.
pub(super) fn object(case: &Case, keys: Rx, reader: &mut Reader) -> Result<Object<Vec<Id>>, Fault> {
    let listed = named(case, reader)?;
    let Reader { terms, regexes, meter, .. } = reader;
    let (sizes, mut named) = (sizes(case, OBJECT, terms), Vec::new());
    for Property { name, is_required, mut value } in listed {
        meter.make_room(3 * name.len())?;
        value.extend((!regexes.matches(keys, name, meter)?).then_some(Id::FALSE));
        named.push(Property { name: regexes.literal(name), is_required, value });
        regexes.settle(meter)?;
    }
    let mut others = vec![(keys, Vec::new())];
    for term in case.each(terms) {
        let Term::Properties(matching, _, id) = *term else { continue };
        for (keys, ids) in std::mem::take(&mut others) {
            meter.borrow(MEMBER_BYTES + ids.len() * ID_BYTES)?;
            let inside = (regexes.and([keys, matching]), [&ids[..], &[id]].concat());
            for (keys, ids) in [inside, (regexes.without(keys, matching), ids)] {
                let keys = regexes.pruned(keys, meter)?;
                others.extend((keys != Rx::NOTHING).then_some((keys, ids)));
            }
        }
    }
    // A part that was loosened may have listed more.
    let is_closed = lists_properties(case, reader)
        && sizes.0 as usize <= named.len()
        && !case.terms.contains(&Id::UNKNOWN);
    let Reader { terms, regexes, meter, .. } = reader;
    let unevaluated = case.each(terms).filter_map(|term| match *term {
        Term::UnevaluatedProperties(id) => Some(id),
        _ => None,
    });
    let (unevaluated, taken): (Vec<_>, _) =
        (unevaluated.collect(), regexes.or(named.iter().map(|it| it.name)));
    for (keys, ids) in &mut others {
        if ids.is_empty() {
            *ids = if unevaluated.is_empty() && is_closed {
                vec![Id::FALSE]
            } else {
                unevaluated.clone()
            };
        }
        let free =
            if ids.contains(&Id::FALSE) { Rx::NOTHING } else { regexes.without(*keys, taken) };
        // The named ones cannot use up all names, and a search would only be slow to say so.
        *keys = if *keys == Rx::ANY { free } else { regexes.pruned(free, meter)? };
    }
    others.retain(|(keys, _)| *keys != Rx::NOTHING);
    Ok(Object { named, others, sizes })
}

pub(super) fn lists_properties(case: &Case, reader: &Reader) -> bool {
    case.each(&reader.terms).any(|term| matches!(term, Term::Usual(Usual::ListedProperties)))
}
