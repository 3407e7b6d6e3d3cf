//! Whether a template from a flag sets off its turns as the model's own does. It may add to them.

use super::template::{ANSWER, LAST, OWN_ROLES, QUESTION, between};
use crate::markers;

pub(super) const OTHER_ROLES: [&str; 2] = ["user", "system"];
/// A line break that was quoted once too often.
const STRAY: &str = r"\n";

/// What follows each of three turns: the user's, the assistant's and the user's.
pub(super) struct Turns<'a>([&'a str; 3]);

impl<'a> Turns<'a> {
    pub fn of(prompt: &'a str) -> Option<Self> {
        let ending = prompt.rsplit_once(LAST.0)?.1;
        Some(Self([between(prompt, QUESTION, ANSWER)?, between(prompt, ANSWER, LAST)?, ending]))
    }

    /// From `model_example` in `/props`, whose messages are `(1)`, `(2)` and `(3)`.
    pub fn of_example(example: &'a str) -> Option<Self> {
        let (first, rest) = example.split_once("(1)")?.1.split_once("(2)")?;
        let (second, third) = rest.split_once("(3)")?;
        Some(Self([first, second, third]))
    }

    /// The first place where these depart from the model's, and what the model has there.
    pub fn departure(&self, own: &Self) -> Option<[&'a str; 2]> {
        let departs = |[ours, own]: &[&str; 2]| {
            let mut signs = signs_in(ours).into_iter();
            !signs_in(own).iter().all(|needed| signs.any(|sign| sign == *needed))
                || ours.contains(STRAY) && !own.contains(STRAY)
        };
        self.0.into_iter().zip(own.0).map(Into::into).find(departs)
    }

    /// Whether the prompt ends the answer that it opens.
    pub fn is_closed_by(&self, end: &str) -> bool {
        let ending = self.0[2].to_ascii_lowercase();
        let opened = OWN_ROLES.iter().filter_map(|role| ending.find(role)).min();
        opened.is_some_and(|start| self.0[2][start..].contains(end))
    }
}

/// Markers and the names of roles, in order. A template may well leave out the model's reasoning.
fn signs_in(text: &str) -> Vec<&str> {
    let markers = markers::all_in(text).into_iter().filter(|marker| !marker.contains("think"));
    let names = markers.chain(OWN_ROLES).chain(OTHER_ROLES);
    let mut found: Vec<_> = names.flat_map(|name| text.match_indices(name)).collect();
    found.sort_unstable();
    found.into_iter().map(|(_, sign)| sign).collect()
}
