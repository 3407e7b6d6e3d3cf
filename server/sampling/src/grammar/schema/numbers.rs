//! The numerals that fit a case.

use super::cases::Case;
use super::decimal::Decimal;
use super::reader::Reader;
use super::terms::{Bound, FRACTION, INTEGER, NUMBER, Scalar, Term};
use crate::grammar::meter::Fault;
use crate::grammar::regex::{Regexes, Rx, UNBOUNDED};

/// llama-server's bound on each part of a number. Without one, a small model can count for ever.
const MAX_DIGITS: usize = 16;
const MAGNITUDE: &str = r"[0-9]+(?:\.[0-9]+)?";
/// The expressions that one digit of a bound becomes.
const DIGIT_BYTES: usize = 2048;

pub(super) struct Numbers {
    /// What is written if the case lists no values.
    pub spelling: Rx,
    /// What its other terms allow.
    pub limits: Rx,
    /// At least how many values fit.
    pub count: usize,
}

/// With `is_plain`, each value has one spelling, but for the zeros that end a fraction.
pub(super) fn of(case: &Case, is_plain: bool, reader: &mut Reader) -> Result<Numbers, Fault> {
    let Reader { terms, regexes, meter, options, .. } = reader;
    let (mut limits, mut bounds, mut places) = (Vec::new(), Vec::new(), 0);
    for term in case.each(terms) {
        match term {
            Term::Bound(bound) => {
                meter.make_room(DIGIT_BYTES * bound.value.digits())?;
                limits.push(within(bound, regexes));
                bounds.push(&**bound);
                places = places.max(bound.value.fraction.len() + 1);
            }
            &Term::Multiple(digits, scale, divides) => {
                let multiples = multiples(digits, scale, regexes);
                limits.push(if divides { multiples } else { regexes.without(Rx::ANY, multiples) });
            }
            Term::Except(values) => {
                for value in &**values {
                    meter.work(value.bytes())?;
                    let Scalar::Number(number) = value else { continue };
                    let zeros = if number.fraction.is_empty() { r"\.0+" } else { "0+" };
                    let (digits, zeros) =
                        (regexes.literal(&number.to_string()), regexes.syntax(zeros));
                    let zeros = regexes.optional(zeros);
                    let same = regexes.concat([digits, zeros]);
                    limits.push(regexes.without(Rx::ANY, same));
                    regexes.settle(meter)?;
                }
            }
            _ => continue,
        }
        regexes.settle(meter)?;
    }
    let is_long =
        options.has_long_numbers || bounds.iter().any(|it| it.value.whole.len() > MAX_DIGITS);
    let run = |least: usize, most: usize| {
        if is_long { format!("[0-9]{{{least},}}") } else { format!("[0-9]{{{least},{most}}}") }
    };
    let whole = format!("-?(?:0|[1-9]{})", run(0, MAX_DIGITS - 1));
    let fraction = format!(r"\.{}", run(1, places.max(MAX_DIGITS)));
    let is_free = limits.is_empty() && !is_plain && case.types & NUMBER != FRACTION;
    let mut syntax = match case.types & NUMBER {
        INTEGER => whole,
        NUMBER if is_free => format!("{whole}(?:{fraction})?(?:[eE][+-]?{})?", run(1, MAX_DIGITS)),
        _ => format!("{whole}(?:{fraction})?"),
    };
    if case.types & FRACTION != 0 && bounds.iter().any(|it| it.is_exclusive && it.value.is_zero()) {
        // A model that has written only zeros may go on until it has another digit.
        syntax += r"|-?0\.0{16,31}[1-9]";
    }
    let mut spelling = regexes.syntax(&syntax);
    if !is_free {
        let unwanted =
            if case.types & INTEGER == 0 { r"-?[0-9]+(?:\.0+)?" } else { r"-0(?:\.0+)?" };
        let unwanted = regexes.syntax(unwanted);
        spelling = regexes.without(spelling, unwanted);
    }
    let count = if case.types & FRACTION == 0 { integers_within(&bounds) } else { usize::MAX };
    Ok(Numbers { spelling, limits: regexes.and(limits), count })
}

fn integers_within(bounds: &[&Bound]) -> usize {
    let (mut low, mut high) = (i128::MIN, i128::MAX);
    for bound in bounds {
        let Some((floor, ceiling)) = bound.value.integers_around() else { continue };
        match (bound.is_lower, bound.is_exclusive) {
            (true, true) => low = low.max(floor.saturating_add(1)),
            (true, false) => low = low.max(ceiling),
            (false, true) => high = high.min(ceiling - 1),
            (false, false) => high = high.min(floor),
        }
    }
    high.saturating_sub(low).saturating_add(1).max(0).try_into().unwrap_or(usize::MAX)
}

fn within(Bound { value, is_lower, is_exclusive }: &Bound, regexes: &mut Regexes) -> Rx {
    // A client reads a double, and a numeral next to an excluded bound would round to it.
    let inner = value.neighbour(*is_lower).filter(|_| *is_exclusive);
    let (value, is_exclusive) = inner.as_ref().map_or((value, *is_exclusive), |it| (it, false));
    let above = above(value, is_exclusive == *is_lower, regexes);
    if *is_lower { above } else { regexes.without(Rx::ANY, above) }
}

/// Of the numerals that have no exponent, no leading zero and no negative zero.
fn above(bound: &Decimal, is_strict: bool, regexes: &mut Regexes) -> Rx {
    if !bound.is_negative {
        return larger(bound, is_strict, regexes);
    }
    let (minus, magnitude) = (regexes.literal("-"), regexes.syntax(MAGNITUDE));
    let too_large = larger(bound, !is_strict, regexes);
    let small = regexes.without(magnitude, too_large);
    let negative = regexes.concat([minus, small]);
    regexes.or([magnitude, negative])
}

/// The numerals with no sign that are above the magnitude of `bound`, or else equal to it.
fn larger(Decimal { whole, fraction, .. }: &Decimal, is_strict: bool, regexes: &mut Regexes) -> Rx {
    let digit = regexes.class(['0'..='9']);
    let (digits, point) = (regexes.repeat(digit, 0, UNBOUNDED), regexes.literal("."));
    let any_fraction = regexes.syntax(r"\.[0-9]+");
    let any_fraction = regexes.optional(any_fraction);
    // Either this digit is equal and the later ones decide, or it is higher and they are free.
    let step = |regexes: &mut Regexes, own: char, later: Rx, free: Rx| {
        let higher = regexes.class([char::from(own as u8 + 1)..='9']);
        let own = regexes.class([own..=own]);
        let ways = [regexes.concat([own, later]), regexes.concat([higher, free])];
        regexes.or(ways)
    };
    let last = if is_strict { regexes.syntax("0*[1-9][0-9]*") } else { digits };
    let after = fraction.chars().rev().fold(last, |later, own| step(regexes, own, later, digits));
    let mut rest = if fraction.is_empty() && !is_strict {
        any_fraction
    } else {
        regexes.concat([point, after])
    };
    for (count, own) in (0..).zip(whole.chars().rev()) {
        let free = regexes.repeat(digit, count, count);
        let free = regexes.concat([free, any_fraction]);
        rest = step(regexes, own, rest, free);
    }
    let longer = regexes.repeat(digit, whole.len() as u32 + 1, UNBOUNDED);
    let longer = regexes.concat([longer, any_fraction]);
    regexes.or([rest, longer])
}

/// The library wants all of a divisor's places, so each smaller count gets a divisor of its own.
fn multiples(mut digits: u32, places: u32, regexes: &mut Regexes) -> Rx {
    let mut options = Vec::new();
    for places in (1..=places).rev() {
        let written = regexes.syntax(&format!(r"[0-9]+\.[0-9]{{{places}}}"));
        let (multiple, zeros) = (regexes.multiple(digits, places), regexes.syntax("0+"));
        let parts = [regexes.and([multiple, written]), regexes.optional(zeros)];
        options.push(regexes.concat(parts));
        digits /= [10, 5, 2, 1].into_iter().find(|&it| digits.is_multiple_of(it)).unwrap_or(1);
    }
    // Zeros that end the divisor end the numeral, and need no arithmetic.
    let mut parts = vec![Rx::EMPTY];
    while digits.is_multiple_of(10) {
        digits /= 10;
        parts.push(regexes.literal("0"));
    }
    parts[0] = regexes.multiple(digits, 0);
    let either = [regexes.concat(parts), regexes.literal("0")];
    let (whole, zeros, minus) = (regexes.or(either), regexes.syntax(r"\.0+"), regexes.literal("-"));
    let zeros = regexes.optional(zeros);
    options.push(regexes.concat([whole, zeros]));
    let signed = [regexes.optional(minus), regexes.or(options)];
    regexes.concat(signed)
}
