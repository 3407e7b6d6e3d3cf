//! The most that one operation of the engine allocates, told from its operands before it runs.

use std::fmt::{self, Write};
use std::num::Saturating;

use minijinja::Value;
use minijinja::value::Kwargs;

use super::counted::Size;
use super::json;
use super::meter::TEXT_GROWTH;

type Bytes = Saturating<usize>;

const TEXT: Bytes = Saturating(TEXT_GROWTH);
/// For each item of a list that a filter builds.
const ITEM: Bytes = Saturating(96);
/// Likewise where it sorts or groups them, and for an entry of a map.
const ENTRY: Bytes = Saturating(256);
/// What an escape for HTML or JSON makes of one byte.
pub(super) const ESCAPED: usize = 6;
/// The digits of the largest float.
const LONGEST_NUMBER: Bytes = Saturating(400);

#[derive(Debug)]
pub(super) enum Operation {
    Add,
    Multiply,
    Concatenate,
    Slice,
    Contains,
    Filter(String),
    Method(String),
    /// A macro, or a function that at most copies its arguments.
    Call,
}

pub(super) struct Estimator {
    /// Measuring a text stops here.
    pub limit: usize,
    /// The bytes that were printed to measure them.
    pub measured: usize,
}

impl Estimator {
    pub fn peak(&mut self, operation: &Operation, operands: &[Value]) -> usize {
        let peak = match (operation, operands) {
            (Operation::Add, [a, b]) => Saturating(2) * (text(a) + text(b)),
            (Operation::Multiply, [a, b]) => {
                let each = |it: &Value| TEXT * text(it) + ITEM * items(it);
                each(a) * number(b) + each(b) * number(a)
            }
            (Operation::Concatenate, both) => TEXT * self.all_printed(both),
            (Operation::Slice, [value, _, _, step]) => {
                Saturating(if step.is_none() { 1 } else { 12 }) * text(value) + ITEM * items(value)
            }
            (Operation::Contains, [part, whole]) if whole.as_str().is_some() => {
                TEXT * self.printed(part)
            }
            (Operation::Filter(name), [value, rest @ ..]) => self.filter(name, value, rest),
            (Operation::Method(name), [value, rest @ ..]) => self.method(name, value, rest),
            (Operation::Call, all) => flat(all).iter().map(|it| ENTRY * entries(it)).sum(),
            _ => Saturating(0),
        };
        peak.0
    }

    fn method(&mut self, name: &str, value: &Value, arguments: &[Value]) -> Bytes {
        match (name, arguments) {
            _ if value.as_str().is_none() => Saturating(0),
            ("join", [list]) => self.filter(name, list, std::slice::from_ref(value)),
            ("startswith" | "endswith" | "find" | "rfind", _) => Saturating(0),
            _ => self.filter(name, value, arguments),
        }
    }

    fn filter(&mut self, name: &str, value: &Value, given: &[Value]) -> Bytes {
        let arguments = flat(given);
        let largest = arguments.iter().map(number).max().unwrap_or_default();
        let own = match name {
            "attr" | "bool" | "count" | "d" | "default" | "items" | "length" => {
                return Saturating(0);
            }
            "first" | "last" | "reverse" => TEXT * text(value) + ITEM * items(value),
            "list" | "reject" | "rejectattr" | "select" | "selectattr" => ITEM * elements(value),
            "batch" | "slice" => ENTRY * (elements(value) + largest),
            "dictsort" | "groupby" | "max" | "min" | "sort" | "sum" | "unique" => {
                let keys = TEXT * Saturating(Size::of(value).unshared_bytes);
                ENTRY * (elements(value) + self.all_printed(&arguments)) + keys
            }
            "map" => self.map(value, given),
            "join" => {
                let parts = value.try_iter().into_iter().flatten().map(|it| self.printed(&it));
                let parts: Bytes = parts.sum();
                TEXT * (parts + elements(value) * self.all_printed(&arguments))
                    + ITEM * elements(value)
            }
            "tojson" => {
                let options = given.last().and_then(|last| Kwargs::try_from(last.clone()).ok());
                let options = options.unwrap_or_else(|| Kwargs::from_iter::<[(&str, _); 0]>([]));
                let length =
                    self.measure(|out| json::write(value, &options, out).or(Err(fmt::Error)));
                TEXT * length
            }
            "pprint" => TEXT * self.measure(|out| write!(out, "{value:#?}")),
            _ => match (value.as_str(), self.printed(value)) {
                (Some(text), _) => self.on_text(name, text, &arguments, largest),
                // It is printed first, which may be all that there is room for.
                (None, length) if (TEXT * length).0 > self.limit / 2 => Saturating(usize::MAX),
                (None, length) => {
                    TEXT * length + self.on_text(name, &value.to_string(), &arguments, largest)
                }
            },
        };
        own + Saturating(8) * self.all_printed(&arguments)
    }

    fn on_text(&mut self, name: &str, text: &str, arguments: &[Value], largest: Bytes) -> Bytes {
        let length = Saturating(text.len());
        let count = |part: &str| Saturating(text.matches(part).count() + 1);
        let first = arguments.first().and_then(Value::as_str);
        match name {
            "replace" => {
                let new = arguments.get(1).map(|new| self.printed(new)).unwrap_or_default();
                TEXT * (length + first.map_or(length, count) * new)
            }
            "indent" => {
                TEXT * (length + (count("\n") + Saturating(1)) * largest.max(Saturating(4)))
            }
            "split" | "lines" | "splitlines" => {
                let words = || Saturating(text.split_whitespace().count());
                let pieces =
                    if name == "split" { first.map_or_else(words, count) } else { count("\n") };
                TEXT * length + ITEM * pieces
            }
            "format" => {
                // A width is in the text, or is an argument that `*` or an inner `{}` stands for.
                let numbers = text.split(|letter: char| !letter.is_ascii_digit());
                let widths = numbers.filter(|digits| !digits.is_empty());
                let width = widths.map(|digits| digits.parse().unwrap_or(usize::MAX)).max();
                let passed = if text.contains(['*', ':']) { largest } else { Saturating(0) };
                let padding = Saturating(8) * Saturating(width.unwrap_or(0)).max(passed);
                let quoted = Saturating(if text.contains(['!', '%']) { ESCAPED } else { 1 });
                let field = quoted * self.all_printed(arguments) + padding + LONGEST_NUMBER;
                TEXT * (length + Saturating(text.matches(['%', '{']).count()) * field)
            }
            "e" | "escape" => TEXT * Saturating(ESCAPED) * length,
            // A letter's other case may take three times its bytes.
            "capitalize" | "lower" | "title" | "upper" if !text.is_ascii() => TEXT * TEXT * length,
            _ => TEXT * length,
        }
    }

    fn map(&mut self, value: &Value, arguments: &[Value]) -> Bytes {
        let mut total = ITEM * elements(value);
        let Some((name, rest)) = arguments.split_first() else { return total };
        match name.as_str() {
            // Each would call the next, as deep as there are arguments.
            Some("map") if rest.first().and_then(Value::as_str) == Some("map") => {
                return Saturating(usize::MAX);
            }
            Some(name) => {
                for item in value.try_iter().into_iter().flatten() {
                    total += self.filter(name, &item, rest) + ITEM * Saturating(rest.len());
                    if total.0 > self.limit {
                        break;
                    }
                }
            }
            None => {}
        }
        total
    }

    pub fn printed(&mut self, value: &Value) -> Bytes {
        match value.as_str() {
            Some(text) => Saturating(text.len()),
            None => self.measure(|out| write!(out, "{value}")),
        }
    }

    fn all_printed(&mut self, values: &[Value]) -> Bytes {
        values.iter().map(|value| self.printed(value)).sum()
    }

    fn measure(&mut self, write: impl FnOnce(&mut dyn Write) -> fmt::Result) -> Bytes {
        // The limit is on all that one operation measures, so that this takes bounded time too.
        let mut counter =
            Counter { length: 0, limit: (4 * self.limit).saturating_sub(self.measured) };
        // Any other failure is the operation's own to report.
        let _ = write(&mut counter);
        self.measured += counter.length;
        Saturating(if counter.length > counter.limit { usize::MAX } else { counter.length })
    }
}

struct Counter {
    length: usize,
    limit: usize,
}

impl Write for Counter {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.length += text.len();
        if self.length > self.limit { Err(fmt::Error) } else { Ok(()) }
    }
}

/// The arguments, with those that are named among them.
pub(super) fn flat(arguments: &[Value]) -> Vec<Value> {
    let each = |value: &Value| match value.as_object().filter(|_| value.is_kwargs()) {
        Some(named) => named.try_iter_pairs().into_iter().flatten().map(|(_, it)| it).collect(),
        None => vec![value.clone()],
    };
    arguments.iter().flat_map(each).collect()
}

/// What a loop over it would yield.
pub(super) fn elements(value: &Value) -> Bytes {
    text(value) + items(value)
}

fn text(value: &Value) -> Bytes {
    Saturating(value.as_str().map_or(0, str::len))
}

fn items(value: &Value) -> Bytes {
    Saturating(value.as_object().and_then(minijinja::value::DynObject::enumerator_len).unwrap_or(0))
}

fn entries(value: &Value) -> Bytes {
    items(value) + Saturating(1)
}

fn number(value: &Value) -> Bytes {
    let number = i128::try_from(value.clone()).unwrap_or(0);
    Saturating(usize::try_from(number.unsigned_abs()).unwrap_or(usize::MAX))
}
