//! Carries text past a template that would change it or drop it: the digits of a number, arguments
//! that are no JSON, what the assistant thought or said before its calls, or a tag that it mentioned.
//!
//! The template is given a stand-in, which is replaced in the prompt. That is a number, since a
//! template prints one alike wherever it stands.

use std::ops::Range;

use penstock_budget::{Refusal, Tally};
use penstock_policy::numerals;
use serde_json::Value;

/// What all stand-ins of a prompt start with. It is random, so that no request can hold one. It never
/// reaches the prompt.
const PREFIXES: Range<u64> = 10_u64.pow(11)..9 * 10_u64.pow(11);
/// A template's memory holds fewer values than that counts.
const INDEX_DIGITS: usize = 7;
const STAND_IN_BYTES: usize = 256;

/// Numbers that differ only in their last digits.
pub struct StandIns {
    prefix: String,
}

pub struct Verbatim {
    stand_ins: StandIns,
    texts: Vec<(String, Place)>,
}

enum Place {
    /// Where the stand-in is, if the template shows it.
    Here,
    Arguments,
    /// Before the last of this markup that precedes the stand-in.
    Before(&'static str),
    /// Over this markup, if it stands right before the stand-in.
    InsteadOf(String),
}

impl StandIns {
    pub fn new() -> Self {
        Self { prefix: fastrand::u64(PREFIXES).to_string() }
    }

    pub fn numbered(&self, index: usize) -> u64 {
        let prefix: u64 = self.prefix.parse().expect("it was a number");
        prefix * 10_u64.pow(INDEX_DIGITS as u32) + index as u64
    }

    /// The text before the first, and each one's index with the text after it, unless it is broken.
    pub fn split<'t>(
        &self,
        text: &'t str,
    ) -> (&'t str, impl Iterator<Item = Option<(usize, &'t str)>>) {
        let mut parts = text.split(self.prefix.as_str());
        let read = |part: &'t str| {
            let (index, rest) = part.split_at_checked(INDEX_DIGITS)?;
            Some((index.parse().ok()?, rest))
        };
        (parts.next().unwrap_or_default(), parts.map(read))
    }
}

impl Verbatim {
    pub fn new() -> Self {
        Self { stand_ins: StandIns::new(), texts: Vec::new() }
    }

    /// What [`Self::numbers`] takes, beside a copy of the value and of its text.
    pub fn cost(json: &str) -> usize {
        fragile_numbers(json).count() * STAND_IN_BYTES
    }

    pub fn arguments(&mut self, text: String) -> Value {
        self.stand_in(text, Place::Arguments).into()
    }

    pub fn text(&mut self, text: String) -> String {
        self.stand_in(text, Place::Here).to_string()
    }

    /// A start for a message's content, which turns the `markup` before it into `text`.
    pub fn instead_of(&mut self, markup: String, text: String) -> String {
        self.stand_in(text, Place::InsteadOf(markup)).to_string()
    }

    /// A name for the first call of a message, which brings `text` in before the call's `markup`.
    pub fn name_after(&mut self, text: String, markup: &'static str, name: &str) -> String {
        format!("{}{name}", self.stand_in(text, Place::Before(markup)))
    }

    /// `json` with stand-ins, if it has numbers that would be printed otherwise.
    pub fn numbers(&mut self, json: &str) -> Option<Value> {
        let (mut replaced, mut copied) = (String::new(), 0);
        for number in fragile_numbers(json) {
            let stand_in = self.stand_in(json[number.clone()].into(), Place::Here);
            replaced.extend([&json[copied..number.start], &stand_in.to_string()]);
            copied = number.end;
        }
        (copied > 0).then(|| serde_json::from_str(&(replaced + &json[copied..])).ok())?
    }

    /// A tool, with stand-ins for the numbers that its schema carries as text.
    pub fn tool(&mut self, mut tool: Value) -> Value {
        numerals::replace(&mut tool, &mut |text| self.stand_in(text.into(), Place::Here).into());
        tool
    }

    fn stand_in(&mut self, text: String, place: Place) -> u64 {
        self.texts.push((text, place));
        self.stand_ins.numbered(self.texts.len() - 1)
    }

    /// Nothing if the template left no place for a text.
    pub fn restore(&self, prompt: String, tally: &Tally) -> Result<Option<String>, Refusal> {
        if self.texts.is_empty() {
            return Ok(Some(prompt));
        }
        let is_known = |(index, _): &(usize, &str)| *index < self.texts.len();
        let parts = || self.stand_ins.split(&prompt).1.map(|part| part.filter(is_known));
        let added = parts().flatten().map(|(index, _)| self.texts[index].0.len());
        let length = prompt.len() + added.sum::<usize>();
        tally.make_room(prompt.len() + length)?;

        let mut restored = String::with_capacity(length);
        restored.push_str(self.stand_ins.split(&prompt).0);
        let is_owed =
            |(_, place): &(String, Place)| matches!(place, Place::Arguments | Place::Before(_));
        let (mut owed, mut settled) = (self.texts.iter().map(is_owed).collect::<Vec<_>>(), 0);
        for part in parts() {
            let Some((index, rest)) = part else { return Ok(None) };
            match (&self.texts[index], std::mem::take(&mut owed[index])) {
                ((text, Place::Before(markup)), true) => {
                    let Some(at) = restored[settled..].rfind(markup) else { return Ok(None) };
                    restored.insert_str(settled + at, text);
                    settled = restored.len();
                }
                ((_, Place::Before(_)), false) => {}
                ((text, Place::InsteadOf(markup)), _) => {
                    if restored[settled..].ends_with(markup) {
                        restored.truncate(restored.len() - markup.len());
                        restored.push_str(text);
                    }
                }
                ((text, _), _) => restored.push_str(text),
            }
            restored.push_str(rest);
        }
        Ok((!owed.contains(&true)).then_some(restored))
    }
}

fn fragile_numbers(json: &str) -> impl Iterator<Item = Range<usize>> {
    numerals::places(json).filter(|number| !survives(&json[number.clone()]))
}

fn survives(number: &str) -> bool {
    let is_same = |printed: String| printed == number && !number.contains('e');
    number.parse::<i64>().is_ok_and(|integer| is_same(integer.to_string()))
        || number
            .parse::<f64>()
            .is_ok_and(|float| number.len() < 16 && is_same(format!("{float:?}")))
}
