//! Turns arguments in a [notation](Notation) into a JSON object, as they arrive.

use serde_json::Value;

use super::held::Held;
use crate::parameters::Form;
use crate::pattern::{Match, after_literal, find, trim_start};
use crate::syntax::Notation;

const SIGNS: &str = "(){}[],:=";

#[derive(Debug, Clone)]
pub struct LiteralReader {
    notation: Notation,
    /// For each container that is open, whether it is an object.
    open: Vec<bool>,
    place: Place,
    /// It is written only once another member follows.
    owes_comma: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Place {
    BeforeKey,
    BeforeValue,
    /// It holds the closing quote.
    InString(&'static str),
}

impl LiteralReader {
    pub fn new(notation: Notation) -> Self {
        Self { notation, open: Vec::new(), place: Place::BeforeValue, owes_comma: false }
    }

    /// Moves what it can from `held`, which begins with a bracket, to `json`. It says whether the
    /// object is complete.
    pub fn read(&mut self, held: &mut Held, json: &mut String) -> bool {
        while let Some(length) = self.step(held, json) {
            held.take(length);
            if self.open.is_empty() {
                return true;
            }
        }
        false
    }

    /// The bytes that it has read, unless it needs more.
    fn step(&mut self, text: &str, json: &mut String) -> Option<usize> {
        let first = text.chars().next()?;
        if let Place::InString(quote) = self.place {
            return self.string(text, quote, json);
        }
        match (first, text.len() - trim_start(text).len()) {
            (_, spaces @ 1..) => return Some(spaces),
            (')' | ']' | '}', _) => {
                json.push(if self.open.pop()? { '}' } else { ']' });
                (self.place, self.owes_comma) = (Place::BeforeValue, false);
            }
            (',', _) => (self.place, self.owes_comma) = (self.before_member(), true),
            (':' | '=', _) => json.push_str(": "),
            _ => return self.begin(text, first, json),
        }
        Some(1)
    }

    /// Reads the start of a key or a value.
    fn begin(&mut self, text: &str, first: char, json: &mut String) -> Option<usize> {
        let quotes: &[_] = match self.notation {
            Notation::Python => &["'", "\""],
            Notation::Gemma => &[r#"<|"|>"#],
        };
        let quote = quotes.iter().map(|&it| after_literal(text, it).then(|_| Match::Yes(it)));
        let quote = Match::any(quote);
        if quote == Match::Maybe {
            return None;
        }
        json.push_str(if std::mem::take(&mut self.owes_comma) { ", " } else { "" });
        if let Match::Yes(quote) = quote {
            json.push('"');
            self.place = Place::InString(quote);
            return Some(quote.len());
        }
        if matches!(first, '(' | '[' | '{') {
            let is_object = first == '{' || self.open.is_empty();
            json.push(if is_object { '{' } else { '[' });
            self.open.push(is_object);
            self.place = self.before_member();
            return Some(1);
        }
        let length = text.find(|it: char| SIGNS.contains(it))?;
        let word = text[..length].trim_end();
        let is_key = std::mem::replace(&mut self.place, Place::BeforeValue) == Place::BeforeKey;
        json.push_str(&if is_key { Form::Text(Vec::new()) } else { Form::Json }.read(word));
        Some(length)
    }

    fn string(&mut self, text: &str, quote: &str, json: &mut String) -> Option<usize> {
        let has_escapes = self.notation == Notation::Python;
        let (at, found) = find(text, |rest| match rest.strip_prefix('\\') {
            Some(escape) if has_escapes => Match::Yes(Some(escape)),
            _ => after_literal(rest, quote).then(|_| Match::Yes(None)),
        });
        if at > 0 {
            let quoted = Value::from(&text[..at]).to_string();
            json.push_str(&quoted[1..quoted.len() - 1]);
            return Some(at);
        }
        let Some(escape) = found? else {
            json.push('"');
            self.place = Place::BeforeValue;
            return Some(quote.len());
        };
        let (spelled, length) = match escape.chars().next()? {
            '\'' => ("'", 2),
            'x' => (r"\u00", 2),
            '"' | '\\' | 'b' | 'f' | 'n' | 'r' | 't' | 'u' => (&text[..2], 2),
            // Python keeps the backslash of an escape that it does not know.
            _ => (r"\\", 1),
        };
        json.push_str(spelled);
        Some(length)
    }

    fn before_member(&self) -> Place {
        if self.open.last() == Some(&true) { Place::BeforeKey } else { Place::BeforeValue }
    }
}
