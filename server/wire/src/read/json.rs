//! JSON text that has been checked, and not yet read.

use std::borrow::Cow;
use std::fmt;

use penstock_budget::{Refusal, Tally};
use serde::de::{self, Deserializer as _, MapAccess, SeqAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;

use super::error::{ReadError, Reading, refuse};

const MAX_NESTING: usize = 120;
/// What the allocator adds to a block, at most.
pub(super) const BLOCK_BYTES: usize = 32;

/// One value of a body.
#[derive(Clone, Copy)]
pub struct Json<'a> {
    pub(crate) text: &'a str,
    pub(crate) tally: &'a Tally,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

/// The entries of an object, with their values unread.
pub struct Fields<'a> {
    entries: Vec<(Cow<'a, str>, &'a str)>,
    pub(crate) tally: &'a Tally,
    /// What `entries` was charged.
    bytes: usize,
}

impl<'a> Json<'a> {
    /// JSON text with U+FFFD for each half of a surrogate pair, which no string can hold.
    pub fn mend(text: &'a str, tally: &Tally) -> Reading<Cow<'a, str>> {
        if !penstock_text::has_lone_surrogates(text) {
            return Ok(text.into());
        }
        tally.charge(text.len())?;
        Ok(penstock_text::replace_lone_surrogates(text))
    }

    /// The text of a body, [mended](Self::mend).
    pub fn decode(bytes: &'a [u8], tally: &Tally) -> Reading<Cow<'a, str>> {
        // Decoding copies only what is not UTF-8.
        tally.charge(if str::from_utf8(bytes).is_ok() { 0 } else { 4 * bytes.len() })?;
        match penstock_text::decode_cut(bytes) {
            Ok(Cow::Borrowed(text)) => Self::mend(text, tally),
            Ok(Cow::Owned(text)) => Ok(Json::mend(&text, tally)?.into_owned().into()),
            Err(_) => Err(ReadError::Syntax("it is not UTF-8".into())),
        }
    }

    /// Checks a whole body that has been [decoded](Self::decode). No string in it may have more than
    /// `longest_text` bytes.
    pub fn of_body(text: &'a str, longest_text: usize, tally: &'a Tally) -> Reading<Self> {
        check_sizes(text.as_bytes(), longest_text)?;
        let value = serde_json::from_str::<&RawValue>(text);
        Ok(Self { text: value.map_err(|cause| ReadError::Syntax(cause.to_string()))?.get(), tally })
    }

    /// The fields of a body, which must be an object.
    pub fn body_fields(self) -> Reading<Fields<'a>> {
        match self.kind() {
            Kind::Object => self.fields(),
            _ => Err(ReadError::Body("The request body must be a JSON object".into())),
        }
    }

    pub(crate) fn kind(self) -> Kind {
        match self.text.as_bytes()[0] {
            b'n' => Kind::Null,
            b't' | b'f' => Kind::Boolean,
            b'"' => Kind::String,
            b'[' => Kind::Array,
            b'{' => Kind::Object,
            _ => Kind::Number,
        }
    }

    pub(crate) fn wrong_type<T>(self, expected: &str) -> Reading<T> {
        let found = match self.kind() {
            Kind::Null => "null",
            Kind::Boolean => "a boolean",
            Kind::Number => "a number",
            Kind::String => "a string",
            Kind::Array => "an array",
            Kind::Object => "an object",
        };
        refuse("", format!("must be {expected}, but is {found}"))
    }

    /// A copy is made, and charged, only if it has escapes.
    pub(crate) fn string(self) -> Reading<Cow<'a, str>> {
        if self.kind() != Kind::String {
            return self.wrong_type("a string");
        }
        if !self.text.contains('\\') {
            return Ok(self.text[1..self.text.len() - 1].into());
        }
        self.tally.charge(self.text.len() + BLOCK_BYTES)?;
        self.tally.make_room(3 * self.text.len())?;
        let text = serde_json::from_str::<String>(self.text);
        text.map(Cow::Owned).map_err(|cause| ReadError::Syntax(cause.to_string()))
    }

    /// Calls `each` with the items of an array, in order.
    pub(crate) fn items(self, mut each: impl FnMut(Self) -> Reading<()>) -> Reading<()> {
        if self.kind() != Kind::Array {
            return self.wrong_type("an array");
        }
        self.walk(&mut |_, text| each(Self { text, ..self }))
    }

    pub(crate) fn fields(self) -> Reading<Fields<'a>> {
        if self.kind() != Kind::Object {
            return self.wrong_type("an object");
        }
        let mut fields = Fields { entries: Vec::new(), tally: self.tally, bytes: 0 };
        let before = self.tally.charged();
        self.walk(&mut |key, value| {
            let key = Self { text: key, ..self }.string()?;
            Ok(self.push(&mut fields.entries, (key, value))?)
        })?;
        fields.bytes = self.tally.charged() - before;
        Ok(fields)
    }

    /// Adds to a list, which is charged for before it grows.
    pub(crate) fn push<T>(self, list: &mut Vec<T>, item: T) -> Result<(), Refusal> {
        if list.len() == list.capacity() {
            let more = list.len().max(2);
            self.tally.charge(more * size_of::<T>() + BLOCK_BYTES)?;
            self.tally.make_room(list.len() * size_of::<T>())?;
            list.reserve_exact(more);
        }
        list.push(item);
        Ok(())
    }

    fn walk(self, each: &mut dyn FnMut(&'a str, &'a str) -> Reading<()>) -> Reading<()> {
        let mut outcome = Ok(());
        let walked =
            Deserializer::from_str(self.text).deserialize_any(Walk { each, outcome: &mut outcome });
        outcome.and(walked.map_err(|cause| ReadError::Syntax(cause.to_string())))
    }
}

impl<'a> Fields<'a> {
    /// The last entry of this name, even if it is null.
    pub(crate) fn entry(&self, name: &str) -> Option<Json<'a>> {
        let &(_, text) = self.entries.iter().rfind(|(key, _)| key == name)?;
        Some(Json { text, tally: self.tally })
    }

    pub(crate) fn get(&self, name: &str) -> Option<Json<'a>> {
        self.entry(name).filter(|value| value.kind() != Kind::Null)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, Json<'a>)> {
        self.entries.iter().map(|(key, text)| (&**key, Json { text, tally: self.tally }))
    }
}

impl Drop for Fields<'_> {
    fn drop(&mut self) {
        self.entries = Vec::new();
        self.tally.release(self.bytes);
    }
}

/// Hands out the text of each key and value. An array's keys are empty.
struct Walk<'w, 'a> {
    each: &'w mut dyn FnMut(&'a str, &'a str) -> Reading<()>,
    outcome: &'w mut Reading<()>,
}

impl<'a> Walk<'_, 'a> {
    fn visit<E: de::Error>(&mut self, key: &'a str, value: &'a RawValue) -> Result<(), E> {
        *self.outcome = (self.each)(key, value.get());
        self.outcome.as_ref().copied().map_err(|_| E::custom("refused"))
    }
}

impl<'a> Visitor<'a> for Walk<'_, 'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an array or an object")
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            self.visit("", item)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut entries: A) -> Result<(), A::Error> {
        while let Some((key, value)) = entries.next_entry::<&RawValue, _>()? {
            self.visit(key.get(), value)?;
        }
        Ok(())
    }
}

/// Whether it is JSON at all is the parser's to say.
fn check_sizes(bytes: &[u8], longest_text: usize) -> Reading<()> {
    let (mut depth, mut text_length, mut in_text) = (0_usize, 0, false);
    let mut bytes = bytes.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' if text_length > longest_text => {
                return Err(ReadError::long_text(text_length, longest_text));
            }
            b'"' => (text_length, in_text) = (0, !in_text),
            b'\\' if in_text => text_length += usize::from(bytes.next().is_some()),
            _ if in_text => text_length += 1,
            b'[' | b'{' if depth == MAX_NESTING => {
                let problem = format!("The request body is nested more than {MAX_NESTING} deep");
                return Err(ReadError::Body(problem));
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}
