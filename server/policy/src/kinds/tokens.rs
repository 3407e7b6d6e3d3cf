//! Lists of tokens, and of words that are banned. No policy or flag sets them.

use serde_json::{Value, json};

use super::grammar::REQUEST_ONLY;
use super::{Kind, MAX_COUNT, Reading, Setting, Tokenize, check_length, wrong_type};
use crate::Parameter;
use crate::flags::FlagValue;

/// In bytes or in tokens. Every bad word is compared with the answer at every step.
const LONGEST_WORD: usize = 256;

/// A run of tokens that an answer may not complete.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BadWord {
    Text(String),
    Tokens(Vec<u32>),
}

impl BadWord {
    /// A text counts at the start of a line, and after a space. No spelling is empty.
    pub fn spellings(&self, tokenize: Tokenize) -> Vec<Vec<u32>> {
        let mut spellings = match self {
            Self::Tokens(tokens) => vec![tokens.clone()],
            Self::Text(text) => match text.trim_start_matches(' ') {
                bare if bare.trim().is_empty() => vec![tokenize(text, true)],
                bare => vec![tokenize(bare, true), tokenize(&format!(" {bare}"), true)],
            },
        };
        spellings.retain(|tokens| !tokens.is_empty());
        spellings
    }

    /// In bytes or in tokens.
    pub fn length(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Tokens(tokens) => tokens.len(),
        }
    }
}

fn entries(value: &Value) -> Reading<&[Value]> {
    value.as_array().map(Vec::as_slice).ok_or_else(|| wrong_type("array", value))
}

fn ids(value: &Value) -> Reading<Vec<u32>> {
    let id = |entry: &Value| match entry.as_u64().filter(|&id| id <= MAX_COUNT as u64) {
        Some(id) => Ok(id as u32),
        None if entry.is_number() => Err(format!("{entry} is not a token id")),
        None => Err(format!("a token id's {}", wrong_type("number", entry))),
    };
    entries(value)?.iter().map(id).collect()
}

impl Setting for Vec<u32> {
    const KIND: Kind = Kind::Tokens;

    fn from_request(value: &Value, row: &Parameter) -> Reading<Option<Self>> {
        match ids(value)? {
            ids if !ids.is_empty() => Ok(Some(ids)),
            _ if row.never_empty_in_requests => {
                Err("is empty; list a token, or leave it out".into())
            }
            _ => Ok(None),
        }
    }

    fn from_declaration(_: &Value, _: &Parameter) -> Reading<Self> {
        Err(REQUEST_ONLY.into())
    }

    fn from_flag(_: FlagValue, _: Option<&Self>, _: &Parameter) -> Reading<Option<Self>> {
        Err(REQUEST_ONLY.into())
    }

    fn to_declaration(&self) -> Value {
        if self.is_empty() { Value::Null } else { json!(self) }
    }

    fn check(&self, row: &Parameter) -> Reading<()> {
        check_length(self.len(), row)
    }
}

/// As with stop strings, `[]` leaves a model's own list, and `[""]` replaces it with none.
impl Setting for Vec<BadWord> {
    const KIND: Kind = Kind::BadWords;

    fn from_request(value: &Value, _: &Parameter) -> Reading<Option<Self>> {
        let word = |entry: &Value| match entry {
            Value::String(text) => Ok(BadWord::Text(text.clone())),
            Value::Array(_) => ids(entry).map(BadWord::Tokens),
            _ => Err(format!("a word's {}", wrong_type("string or array", entry))),
        };
        let mut words: Self = entries(value)?.iter().map(word).collect::<Reading<_>>()?;
        let is_given = !words.is_empty();
        words.retain(|word| word.length() > 0);
        Ok(is_given.then_some(words))
    }

    fn from_declaration(_: &Value, _: &Parameter) -> Reading<Self> {
        Err(REQUEST_ONLY.into())
    }

    fn from_flag(_: FlagValue, _: Option<&Self>, _: &Parameter) -> Reading<Option<Self>> {
        Err(REQUEST_ONLY.into())
    }

    fn to_declaration(&self) -> Value {
        let entry = |word: &BadWord| match word {
            BadWord::Text(text) => json!(text),
            BadWord::Tokens(tokens) => json!(tokens),
        };
        self.iter().map(entry).collect()
    }

    fn check(&self, row: &Parameter) -> Reading<()> {
        if self.iter().any(|word| word.length() > LONGEST_WORD) {
            return Err(format!("a word may have {LONGEST_WORD} bytes or tokens at most"));
        }
        check_length(self.len(), row)
    }
}
