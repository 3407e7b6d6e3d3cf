//! The values other than arrays and objects that fit a case.

use super::cases::Case;
use super::numbers;
use super::reader::Reader;
use super::terms::{NUMBER, STRING, Scalar, Term, Terms, Types};
use crate::grammar::meter::Fault;
use crate::grammar::regex::{Rx, UNBOUNDED};

pub(super) struct Scalars {
    /// Nulls, booleans and numbers, as JSON.
    pub others: Rx,
    /// Its nulls and booleans, as Python writes them.
    pub python_words: Vec<&'static str>,
    /// Strings, with no quotes and no escapes.
    pub text: Rx,
    /// The bounds on a string's length, if it has no other.
    pub free_lengths: Option<(u32, u32)>,
    /// At least how many values fit.
    pub count: usize,
    /// Whether the searches for a string and a number that fit both came to an end.
    pub is_certain: bool,
}

/// The fewest and the most characters, items or properties.
pub(super) fn sizes(case: &Case, kind: Types, terms: &Terms) -> (u32, u32) {
    case.each(terms).fold((0, UNBOUNDED), |(least, most), term| match *term {
        Term::Size(own, low, high) if own == kind => (least.max(low), most.min(high)),
        _ => (least, most),
    })
}

/// With `is_plain`, each number has one spelling, but for the zeros that end a fraction.
pub(super) fn of(case: &Case, is_plain: bool, reader: &mut Reader) -> Result<Scalars, Fault> {
    reader.meter.work(16 * case.terms.len())?;
    let has = |kind| case.types & kind != 0;
    let numbers = has(NUMBER).then(|| numbers::of(case, is_plain, reader)).transpose()?;
    let Reader { terms, regexes, meter, .. } = reader;
    let (mut lists, mut exceptions, mut patterns) = (Vec::new(), Vec::new(), Vec::new());
    for term in case.each(terms) {
        match term {
            Term::Among(values, _) => lists.push(&**values),
            Term::Except(values) => exceptions.push(&**values),
            Term::Text(rx) => patterns.push(*rx),
            _ => {}
        }
    }
    let (least, most) = sizes(case, STRING, terms);
    let words = [Scalar::Null, Scalar::Boolean(false), Scalar::Boolean(true)].into();
    let (mut others, mut numerals, mut texts) = (Vec::new(), Vec::new(), Vec::new());
    let mut python_words = Vec::new();
    for value in lists.iter().copied().min_by_key(|list| list.len()).unwrap_or(&words) {
        meter.work(value.bytes() * (lists.len() + exceptions.len()))?;
        if !has(value.kind())
            || !lists.iter().all(|list| list.contains(value))
            || exceptions.iter().any(|list| list.contains(value))
        {
            continue;
        }
        match value {
            Scalar::Null => {
                others.push(regexes.literal("null"));
                python_words.push("None");
            }
            Scalar::Boolean(truth) => {
                others.push(regexes.literal(&truth.to_string()));
                python_words.push(if *truth { "True" } else { "False" });
            }
            Scalar::Number(number) => numerals.push(regexes.literal(&number.to_string())),
            Scalar::Text(text) if (least..=most).contains(&(text.chars().count() as u32)) => {
                meter.make_room(3 * text.len())?;
                texts.push(regexes.literal(text));
            }
            Scalar::Text(_) => {}
        }
        regexes.settle(meter)?;
    }
    let mut count = others.len() + numerals.len() + texts.len();
    let is_open = lists.is_empty();
    if is_open && has(STRING) {
        for value in exceptions.iter().copied().flatten() {
            meter.borrow(4 * value.bytes())?;
            texts.extend(if let Scalar::Text(text) = value {
                Some(regexes.literal(text))
            } else {
                None
            });
        }
        let (free, excepted) = (regexes.repeat(Rx::CHARACTER, least, most), regexes.or(texts));
        (texts, count) = (vec![regexes.without(free, excepted)], usize::MAX);
    }
    let is_free = is_open && patterns.is_empty() && exceptions.is_empty();
    patterns.push(regexes.or(texts));
    let mut number = Rx::NOTHING;
    if let Some(numbers) = numbers {
        let written = if is_open { numbers.spelling } else { regexes.or(numerals) };
        number = regexes.and([written, numbers.limits]);
        count = count.saturating_add(if is_open { numbers.count } else { 0 });
    }
    let text = regexes.and(patterns);
    let text = regexes.written_out(text, meter)?;
    let is_certain =
        regexes.has_match(text, meter)?.and(regexes.has_match(number, meter)?).is_some();
    others.push(regexes.pruned(number, meter)?);
    let text = regexes.pruned(text, meter)?;
    let free_lengths = (is_free && text != Rx::NOTHING).then_some((least, most));
    Ok(Scalars { others: regexes.or(others), python_words, text, free_lengths, count, is_certain })
}
