//! Turns [tagged parameters](crate::parameters) into a JSON object, as they arrive.

use serde_json::Value;

use super::held::Held;
use crate::parameters::{CLOSE, END, Form, OPEN, Parameter};
use crate::pattern::{Match, after, after_literal, find};

/// For a key that the function does not have.
const UNKNOWN: Form = Form::Text(Vec::new());

#[derive(Debug, Clone, Copy, Default)]
pub struct TagReader {
    place: Place,
    has_begun: bool,
}

#[derive(Debug, Clone, Copy, Default)]
enum Place {
    #[default]
    Between,
    /// Before the line break that a value starts after. It holds the parameter's index.
    BeforeValue(Option<usize>),
    InValue(Option<usize>),
}

impl TagReader {
    /// Moves what it can from `held` to `json`, and says whether the object is complete.
    pub fn read(&mut self, parameters: &[Parameter], held: &mut Held, json: &mut String) -> bool {
        let form = |index: Option<usize>| {
            index.map_or(const { &UNKNOWN }, |index| &parameters[index].form)
        };
        loop {
            match self.place {
                Place::Between => match after(held, OPEN).then(|rest| key(parameters, rest)) {
                    Match::Yes((name, rest)) => {
                        let named =
                            parameters.iter().position(|it| !it.is_other && it.name == name);
                        let index = named.or_else(|| parameters.iter().position(|it| it.is_other));
                        json.extend([if self.has_begun { ", " } else { "{" }, &quoted(name), ": "]);
                        json.extend(matches!(form(index), Form::Text(_)).then_some('"'));
                        held.take(held.len() - rest.len());
                        *self = Self { place: Place::BeforeValue(index), has_begun: true };
                    }
                    Match::Maybe => return false,
                    Match::No => return self.end(held, json),
                },
                Place::BeforeValue(index) => {
                    match after_literal(held, CLOSE) {
                        Match::Maybe => return false,
                        Match::No if held.starts_with('\n') => _ = held.take(1),
                        _ => {}
                    }
                    self.place = Place::InValue(index);
                }
                Place::InValue(index) => {
                    let (at, close) = find(held, |text| after_literal(text, CLOSE));
                    let is_whole = close.is_some();
                    if let Form::Text(_) = form(index) {
                        let part = quoted(&held[..at]);
                        json.push_str(&part[1..part.len() - usize::from(!is_whole)]);
                    } else if is_whole {
                        json.push_str(&form(index).read(&held[..at]));
                    } else {
                        return false;
                    }
                    held.take(if is_whole { at + CLOSE.len() } else { at });
                    if !is_whole {
                        return false;
                    }
                    self.place = Place::Between;
                }
            }
        }
    }

    /// Anything but another parameter ends the object.
    fn end(self, held: &mut Held, json: &mut String) -> bool {
        match after(held, END) {
            Match::Yes(rest) => _ = held.take(held.len() - rest.len()),
            Match::Maybe => return false,
            Match::No => {}
        }
        json.push_str(if self.has_begun { "}" } else { "{}" });
        true
    }
}

/// The key, and what follows its tag. A key of the function's own may hold a `>`.
fn key<'a>(parameters: &[Parameter], text: &'a str) -> Match<(&'a str, &'a str)> {
    let awkward = parameters.iter().map(|it| &it.name).filter(|name| name.contains('>'));
    let known = Match::any(awkward.map(|name| {
        let rest = after_literal(text, name).then(|rest| after_literal(rest, ">"));
        rest.then(|rest| Match::Yes((&text[..name.len()], rest)))
    }));
    match known {
        Match::No => match find(text, |rest| after_literal(rest, ">")) {
            (at, Some(rest)) => Match::Yes((&text[..at], rest)),
            (_, None) => Match::Maybe,
        },
        _ => known,
    }
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}
