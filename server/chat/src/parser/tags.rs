//! Turns [tagged parameters](crate::parameters) into a JSON object, as they arrive.

use std::cell::Cell;

use serde_json::Value;

use super::held::Held;
use crate::parameters::{Form, Parameter};
use crate::pattern::{Match, after, after_literal, find};
use crate::syntax::TagLayout;

/// For a key that the function does not have, and a value that its tag calls a string.
static TEXT: Form = Form::Text(Vec::new());

#[derive(Debug, Clone, Copy)]
pub struct TagReader {
    layout: &'static TagLayout,
    place: Place,
    has_begun: bool,
}

#[derive(Debug, Clone, Copy)]
enum Place {
    Between,
    /// Before the line break that a value may start after. It holds the parameter's index.
    BeforeValue(Option<usize>),
    InValue(Option<usize>),
}

impl TagReader {
    pub fn new(layout: &'static TagLayout) -> Self {
        Self { layout, place: Place::Between, has_begun: false }
    }

    /// Moves what it can from `held` to `json`, and says whether the object is complete.
    pub fn read(&mut self, parameters: &[Parameter], held: &mut Held, json: &mut String) -> bool {
        let form = |index: Option<usize>| index.map_or(&TEXT, |index| &parameters[index].form);
        let TagLayout { open, lead, close, .. } = *self.layout;
        loop {
            match self.place {
                Place::Between => match after(held, open).then(|it| self.key(parameters, it)) {
                    Match::Yes((name, (is_string, rest))) => {
                        let index = index_of(name, is_string, parameters);
                        json.extend([if self.has_begun { ", " } else { "{" }, &quoted(name), ": "]);
                        json.extend(matches!(form(index), Form::Text(_)).then_some('"'));
                        held.take(held.len() - rest.len());
                        (self.place, self.has_begun) = (Place::BeforeValue(index), true);
                    }
                    Match::Maybe => return false,
                    Match::No => return self.end(held, json),
                },
                Place::BeforeValue(index) => {
                    match after_literal(held, close) {
                        Match::Maybe => return false,
                        Match::No if held.starts_with(lead) => _ = held.take(lead.len()),
                        _ => {}
                    }
                    self.place = Place::InValue(index);
                }
                Place::InValue(index) => {
                    let (at, is_whole) = self.value_end(held, form(index));
                    if let Form::Text(_) = form(index) {
                        let part = quoted(&held[..at]);
                        json.push_str(&part[1..part.len() - usize::from(!is_whole)]);
                    } else if is_whole {
                        json.push_str(&form(index).read(&held[..at]));
                    } else {
                        return false;
                    }
                    held.take(if is_whole { at + close.len() } else { at });
                    if !is_whole {
                        return false;
                    }
                    self.place = Place::Between;
                }
            }
        }
    }

    /// Where the closing tag is or may be, and whether it is. A string in JSON may hold one, unless
    /// that begins with a line break.
    fn value_end(self, text: &str, form: &Form) -> (usize, bool) {
        let close = self.layout.close;
        let skips_strings = *form == Form::Json && !close.starts_with('\n');
        let (in_string, is_escaped) = (Cell::new(false), Cell::new(false));
        let (at, found) = find(text, |rest| {
            if skips_strings && !is_escaped.take() {
                is_escaped.set(in_string.get() && rest.starts_with('\\'));
                in_string.set(in_string.get() != rest.starts_with('"'));
            }
            if in_string.get() { Match::No } else { after_literal(rest, close) }
        });
        (at, found.is_some())
    }

    /// Anything but another parameter ends the object.
    fn end(self, held: &mut Held, json: &mut String) -> bool {
        match after(held, self.layout.end) {
            Match::Yes(rest) => _ = held.take(held.len() - rest.len()),
            Match::Maybe => return false,
            Match::No => {}
        }
        json.push_str(if self.has_begun { "}" } else { "{}" });
        true
    }

    /// The key, whether its tag calls the value a string, and what follows that. A key of the
    /// function's own may hold a `>`.
    fn key<'a>(self, parameters: &[Parameter], text: &'a str) -> Match<(&'a str, (bool, &'a str))> {
        let ends = self.layout.after_key;
        let end = |rest| {
            let each = ends.iter().enumerate().map(|(index, end)| {
                after(rest, end).then(|rest| Match::Yes((index + 1 < ends.len(), rest)))
            });
            Match::any(each)
        };
        let awkward = parameters.iter().map(|it| &it.name).filter(|name| name.contains('>'));
        let known = Match::any(awkward.map(|name| {
            after_literal(text, name).then(end).then(|end| Match::Yes((&text[..name.len()], end)))
        }));
        match known {
            Match::No => match find(text, end) {
                (at, Some(end)) => Match::Yes((&text[..at], end)),
                (_, None) => Match::Maybe,
            },
            _ => known,
        }
    }
}

/// Of the parameter that says how to read a value. A tag decides only where any string would do.
fn index_of(name: &str, is_string: bool, parameters: &[Parameter]) -> Option<usize> {
    let named = parameters.iter().position(|it| !it.is_other && it.name == name);
    let is_open = |it: &Parameter| matches!(it.form, Form::TextOr(_)) && it.schema.is_none();
    let index = named.or_else(|| parameters.iter().position(|it| it.is_other));
    index.filter(|&index| !(is_string && is_open(&parameters[index])))
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string()
}
