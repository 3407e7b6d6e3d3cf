//! Seeds, switches and lists of text.

use serde_json::{Value, json};

use super::number::{declared_bounds, request_integer};
use super::{
    Kind, MAX_DECLARED_TEXT, Reading, Setting, Tokenize, check_length, declared_list,
    declared_text, expected, wrong_type,
};
use crate::flags::FlagValue;
use crate::parameter::Echo;
use crate::{Parameter, unescape};

/// A longer text is no single token, and tokenizing it would take memory that nobody reserved.
const LONGEST_TOKEN_BYTES: usize = 1024;

/// Where the random number generators start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Seed {
    Random,
    Fixed(u32),
}

impl Seed {
    /// The seed of completion number `index` of one request, counting from 0.
    #[must_use]
    pub fn for_completion(self, index: u32) -> Self {
        match self {
            Self::Random => Self::Random,
            Self::Fixed(seed) => Self::Fixed(seed.wrapping_add(index)),
        }
    }

    /// Clients send seeds of 64 bits. The low 32 count, as in llama-server, but never mean "random".
    fn of(number: i128) -> Self {
        match number {
            -1 | 0xFFFF_FFFF => Self::Random,
            seed => Self::Fixed((seed as u32).min(u32::MAX - 1)),
        }
    }
}

impl Setting for Seed {
    const KIND: Kind = Kind::Seed;

    fn from_request(value: &Value, _: &Parameter) -> Reading<Option<Self>> {
        Ok(Some(Self::of(request_integer(value)?)))
    }

    fn from_declaration(value: &Value, row: &Parameter) -> Reading<Self> {
        let (low, high) = declared_bounds(row);
        (value.as_f64().filter(|seed| seed.fract() == 0.0 && (low..=high).contains(seed)))
            .map(|seed| Self::of(seed as i128))
            .ok_or_else(|| expected(&format!("a whole number from {low} to {high}"), value))
    }

    fn from_flag(flag: FlagValue, _: Option<&Self>, _: &Parameter) -> Reading<Option<Self>> {
        match flag.raw.trim().parse() {
            Ok(seed @ -1..=0xFFFF_FFFF) => Ok(Some(Self::of(seed))),
            _ => Err(format!(
                "expected a whole number from -1 to {}, but got {:?}",
                u32::MAX,
                flag.raw
            )),
        }
    }

    fn to_declaration(&self) -> Value {
        match *self {
            Self::Random => json!(-1),
            Self::Fixed(seed) => json!(seed),
        }
    }

    fn echo(&self, _: &Parameter, _: Tokenize) -> Value {
        match *self {
            Self::Random => json!(u32::MAX),
            Self::Fixed(seed) => json!(seed),
        }
    }
}

impl Setting for bool {
    const KIND: Kind = Kind::Boolean;

    fn from_request(value: &Value, _: &Parameter) -> Reading<Option<Self>> {
        value.as_bool().map(Some).ok_or_else(|| wrong_type("boolean", value))
    }

    fn from_declaration(value: &Value, _: &Parameter) -> Reading<Self> {
        value.as_bool().ok_or_else(|| expected("true or false", value))
    }

    fn from_flag(_: FlagValue, _: Option<&Self>, _: &Parameter) -> Reading<Option<Self>> {
        Ok(Some(true))
    }

    fn to_declaration(&self) -> Value {
        json!(self)
    }
}

/// An empty text would match everywhere, so no list holds one. That makes `[""]` the way for a
/// request to replace the default list with none.
impl Setting for Vec<String> {
    const KIND: Kind = Kind::Texts;

    fn from_request(value: &Value, row: &Parameter) -> Reading<Option<Self>> {
        let entries = value.as_array().map(Vec::as_slice);
        if row.never_empty_in_requests
            && !entries.is_some_and(|list| !list.is_empty() && list.iter().all(Value::is_string))
        {
            return Err(format!("Error: {} must be a non-empty array of strings", row.field));
        }
        if value == "" || entries.is_some_and(<[Value]>::is_empty) {
            return Ok(None);
        }
        let mut texts = Vec::new();
        for entry in entries.unwrap_or(std::slice::from_ref(value)) {
            let text = entry.as_str().ok_or_else(|| wrong_type("string", entry))?;
            texts.extend((!text.is_empty()).then(|| text.to_owned()));
        }
        Ok(Some(texts))
    }

    fn from_declaration(value: &Value, _: &Parameter) -> Reading<Self> {
        declared_list(value, r#"["User:"]"#, |entry| declared_text(entry, MAX_DECLARED_TEXT))
    }

    fn from_flag(flag: FlagValue, earlier: Option<&Self>, _: &Parameter) -> Reading<Option<Self>> {
        if flag.flag.emptied_by == Some(flag.raw) {
            return Ok(Some(Vec::new()));
        }
        if flag.raw.is_empty() {
            return Err("the text is empty; fill it in or remove the flag".into());
        }
        let text = if flag.escapes {
            unescape(flag.raw).ok_or("its \\x escapes do not spell UTF-8 text")?
        } else {
            flag.raw.to_owned()
        };
        Ok(Some(earlier.into_iter().flatten().cloned().chain([text]).collect()))
    }

    fn to_declaration(&self) -> Value {
        json!(self)
    }

    fn to_request(&self, row: &Parameter) -> Value {
        if self.is_empty() && row.never_empty_in_requests { json!([""]) } else { json!(self) }
    }

    fn echo(&self, row: &Parameter, tokenize: Tokenize) -> Value {
        if row.echo != Echo::ResultsAsIds {
            return json!(self);
        }
        let short = self.iter().filter(|text| text.len() <= LONGEST_TOKEN_BYTES);
        let tokenized = short.map(|text| tokenize(text, true));
        let ids: std::collections::BTreeSet<_> =
            tokenized.filter(|ids| ids.len() == 1).flatten().collect();
        json!(ids)
    }

    fn check(&self, row: &Parameter) -> Reading<()> {
        check_length(self.len(), row)
    }
}
