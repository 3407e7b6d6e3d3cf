//! The values of a schema as a graph, with only the parts that some finite text can fill.

use std::collections::{HashMap, HashSet};

use serde_json::Value as Json;

use super::cases::{Case, named_types};
use super::containers::{self, Array, Object, Property};
use super::finisher::Finisher;
use super::options::Detail;
use super::reader::Reader;
use super::scalars::{self, Scalars};
use super::terms::{ARRAY, EVERY_TYPE, Id, OBJECT, STRING, Term};
use crate::grammar::meter::Fault;
use crate::grammar::regex::{Rx, UNBOUNDED};

/// The parser holds two items for each, and 2,000 at one place.
const MAX_CHOICES: usize = 900;
/// References that only lead on are followed this far, to find values that are the same.
const MAX_HOPS: usize = 8;
const PART_WORK: usize = 8 << 20;
const VALUE_BYTES: usize = 512;
const MEMBER_BYTES: usize = 96;
const CASE_BYTES: usize = 256;

/// The first value is the whole.
pub(super) struct Plan(pub Vec<Value>);

#[derive(Default)]
pub(super) struct Value {
    pub scalars: Vec<Scalars>,
    pub arrays: Vec<Array<usize>>,
    pub objects: Vec<Object<usize>>,
    /// It lies in an array of unique items, so it has few spellings.
    pub is_plain: bool,
}

/// What makes a value: its terms, whether it is plain, and its depth where that matters.
type Key = (Vec<Id>, bool, usize);

struct Planner<'r, 'a, 'd> {
    reader: &'r mut Reader<'a, 'd>,
    finisher: Finisher,
    keys: Vec<Key>,
    places: HashMap<Key, usize>,
}

impl Plan {
    pub fn new<'a>(schema: &'a Json, reader: &mut Reader<'a, '_>) -> Result<Self, Fault> {
        let (root, meter) = (reader.root(schema), reader.meter);
        let (keys, places) = (Vec::new(), HashMap::new());
        let mut planner = Planner { reader, finisher: Finisher::default(), keys, places };
        planner.place(vec![root], false, 0)?;
        let mut plan = Self(Vec::new());
        while let Some(key) = planner.keys.get(plan.0.len()).cloned() {
            plan.0.push(meter.passing(|| planner.value(&key))?);
        }
        plan.prune(planner.reader)?;
        if plan.0[0].is_empty() {
            let reason = "no text can complete it; its keywords contradict each other, or it must \
                          always contain itself";
            return Err(Fault::Invalid(reason.into()));
        }
        if plan.0.iter().any(|value| value.choices() > MAX_CHOICES) {
            return Err(Fault::TooLarge(
                "it has over 900 ways to go on at one place; give it fewer alternatives or optional \
                 properties",
            ));
        }
        Ok(plan)
    }

    fn prune(&mut self, reader: &Reader) -> Result<(), Fault> {
        // At least how many texts each value has. It rises until nothing more is possible.
        let (mut counts, mut has_risen) = (vec![0; self.0.len()], true);
        while std::mem::take(&mut has_risen) {
            for (place, value) in self.0.iter().enumerate().rev() {
                reader.meter.work(16 * (1 + value.members()))?;
                let has_container = value.arrays.iter().any(|it| it.can_be_filled(&counts))
                    || value.objects.iter().any(|it| it.can_be_filled(&counts));
                let scalars = value.scalars.iter().map(|it| it.count.max(1));
                let count =
                    scalars.fold(if has_container { usize::MAX } else { 0 }, usize::saturating_add);
                has_risen |= std::mem::replace(&mut counts[place], count) != count;
            }
        }
        for value in &mut self.0 {
            value.arrays.retain(|array| array.can_be_filled(&counts));
            value.objects.retain(|object| object.can_be_filled(&counts));
            for array in &mut value.arrays {
                array.sizes.1 = array.longest(&counts);
                array.first.truncate(array.sizes.1 as usize);
            }
            for object in &mut value.objects {
                object.named.retain(|property| counts[property.value] > 0);
                object.others.retain(|&(_, value)| counts[value] > 0);
            }
        }
        Ok(())
    }
}

impl Value {
    pub fn is_empty(&self) -> bool {
        self.scalars.is_empty() && self.arrays.is_empty() && self.objects.is_empty()
    }

    pub fn members(&self) -> usize {
        let items = self.arrays.iter().map(|it| 1 + it.first.len());
        items.chain(self.objects.iter().map(|it| 1 + it.named.len() + it.others.len())).sum()
    }

    fn choices(&self) -> usize {
        let optional = |it: &Object<_>| it.named.iter().filter(|it| !it.is_required).count();
        let keys = self.objects.iter().map(|it| 1 + optional(it) + it.others.len());
        self.arrays.len() + keys.sum::<usize>()
    }
}

impl Array<usize> {
    fn longest(&self, counts: &[usize]) -> u32 {
        let rest = match counts[self.rest] {
            count if count == 0 || self.is_unique => count,
            _ => usize::MAX,
        };
        let gap = self.first.iter().position(|&item| counts[item] == 0);
        gap.unwrap_or(rest.saturating_add(self.first.len())).min(self.sizes.1 as usize) as u32
    }

    fn can_be_filled(&self, counts: &[usize]) -> bool {
        self.sizes.0 <= self.longest(counts)
    }
}

impl Object<usize> {
    fn can_be_filled(&self, counts: &[usize]) -> bool {
        let required = || self.named.iter().filter(|property| property.is_required);
        let named = self.named.iter().filter(|property| counts[property.value] > 0).count() as u32;
        let is_open = self.others.iter().any(|&(_, value)| counts[value] > 0);
        let most = self.sizes.1.min(if is_open { UNBOUNDED } else { named });
        required().all(|property| counts[property.value] > 0)
            && self.sizes.0.max(required().count() as u32) <= most
    }
}

impl Planner<'_, '_, '_> {
    fn place(&mut self, mut ids: Vec<Id>, is_plain: bool, depth: usize) -> Result<usize, Fault> {
        self.reader.meter.keep(MEMBER_BYTES)?;
        for id in &mut ids {
            for _ in 0..MAX_HOPS {
                match self.reader.term(*id)? {
                    Term::All(parts) if parts.is_empty() => *id = Id::TRUE,
                    Term::All(parts) if parts.len() == 1 => *id = parts[0],
                    _ => break,
                }
            }
        }
        let mut seen = HashSet::from([Id::TRUE]);
        ids.retain(|&id| seen.insert(id));
        let counts_depth = !ids.is_empty() && matches!(self.reader.detail, Detail::To(_));
        let key = (ids, is_plain, if counts_depth { depth } else { 0 });
        if let Some(&known) = self.places.get(&key) {
            return Ok(known);
        }
        self.reader.meter.keep(VALUE_BYTES + 3 * size_of_val(&key.0[..]))?;
        self.places.insert(key.clone(), self.keys.len());
        self.keys.push(key);
        Ok(self.keys.len() - 1)
    }

    fn value(&mut self, key @ (ids, is_plain, depth): &Key) -> Result<Value, Fault> {
        let empty = || Value { is_plain: *is_plain, ..Value::default() };
        let (meter, is_lenient) = (self.reader.meter, self.reader.options.is_lenient);
        // One part of a lenient schema leaves work for the others.
        let work = if is_lenient && self.keys[0] != *key { PART_WORK } else { usize::MAX };
        let exact = meter.within(work, || {
            let mut value = empty();
            if self.reader.detail != Detail::To(*depth) {
                for case in self.finisher.cases(ids, self.reader)? {
                    self.add(&case, key, &mut value)?;
                }
            }
            Ok(value)
        });
        let mut value = match exact {
            Ok(value) if is_lenient && value.choices() > MAX_CHOICES => empty(),
            Err(Fault::TooLarge(_)) if work == PART_WORK => empty(),
            exact => exact?,
        };
        // Only `false` and `not` are meant to leave a value nothing.
        let is_barred =
            |&id: &Id| id == Id::FALSE || matches!(self.reader.terms.get(id), Term::Not(_));
        if value.is_empty() && is_lenient && !ids.iter().any(is_barred) {
            let types =
                ids.first().map(|&id| named_types(id, MAX_HOPS, self.reader)).transpose()?;
            self.add(&Case { types: types.unwrap_or(EVERY_TYPE), ..Case::any() }, key, &mut value)?;
        }
        Ok(value)
    }

    fn add(
        &mut self,
        case: &Case,
        (_, is_plain, depth): &Key,
        value: &mut Value,
    ) -> Result<(), Fault> {
        self.reader.meter.keep(CASE_BYTES)?;
        let options = self.reader.options;
        let scalars = scalars::of(case, *is_plain, self.reader)?;
        let has_any = scalars.others != Rx::NOTHING || scalars.text != Rx::NOTHING;
        if has_any && !scalars.is_certain && options.is_lenient {
            // The lexer might run out of fuel in the middle of it.
            return self.add(
                &Case { types: case.types, ..Case::any() },
                &(vec![], *is_plain, *depth),
                value,
            );
        }
        value.scalars.extend(has_any.then_some(scalars));
        if case.types & ARRAY != 0 && options.until.is_none() {
            value.arrays.extend(self.array(case, *is_plain, depth + 1)?);
        }
        if case.types & OBJECT != 0 && options.until.is_none() {
            value.objects.push(self.object(case, *is_plain, depth + 1)?);
        }
        Ok(())
    }

    fn array(
        &mut self,
        case: &Case,
        is_plain: bool,
        depth: usize,
    ) -> Result<Option<Array<usize>>, Fault> {
        let mut array = containers::array(case, self.reader)?;
        if !self.reader.options.is_lenient {
            containers::place_contained(&mut array, case, self.reader)?;
        }
        let Array { first, rest, sizes, is_unique } = array;
        if sizes.0 > sizes.1 {
            return Ok(None);
        }
        let mut place = |ids| self.place(ids, is_plain || is_unique, depth);
        let first = first.into_iter().map(&mut place).collect::<Result<_, _>>()?;
        Ok(Some(Array { first, rest: place(rest)?, sizes, is_unique }))
    }

    fn object(
        &mut self,
        case: &Case,
        is_plain: bool,
        depth: usize,
    ) -> Result<Object<usize>, Fault> {
        let names = self.names(case)?;
        let Object { named, others, mut sizes } = containers::object(case, names, self.reader)?;
        let is_lenient = self.reader.options.is_lenient;
        let mut object = Object { named: Vec::new(), others: Vec::new(), sizes };
        for Property { name, is_required, mut value } in named {
            // It is both required and forbidden, and no other case can make up for that.
            if is_lenient && is_required && !case.is_alternative {
                value.retain(|&id| id != Id::FALSE);
            }
            object.named.push(Property {
                name,
                is_required,
                value: self.place(value, is_plain, depth)?,
            });
        }
        for (names, ids) in others {
            object.others.push((names, self.place(ids, is_plain, depth)?));
        }
        let required = object.named.iter().filter(|property| property.is_required).count() as u32;
        let is_short = object.others.is_empty() && sizes.0 as usize > object.named.len();
        if is_lenient && (is_short || sizes.0.max(required) > sizes.1) {
            sizes = (0, UNBOUNDED);
        }
        Ok(Object { sizes, ..object })
    }

    /// The names that `propertyNames` leaves.
    fn names(&mut self, case: &Case) -> Result<Rx, Fault> {
        let ids = case.each(&self.reader.terms).filter_map(|term| match *term {
            Term::Names(id) => Some(id),
            _ => None,
        });
        let (ids, mut texts) = (ids.collect::<Vec<_>>(), Vec::new());
        for mut case in self.finisher.cases(&ids, self.reader)? {
            case.types &= STRING;
            texts.push(scalars::of(&case, false, self.reader)?.text);
        }
        let names = self.reader.regexes.or(texts);
        Ok(if names == Rx::NOTHING && self.reader.options.is_lenient { Rx::ANY } else { names })
    }
}
