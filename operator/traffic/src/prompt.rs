//! The prompt of a request to any API, read in one pass and kept only as text.

use std::fmt;
use std::ops::Range;

use penstock_wire::around_stamps;
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::pictures;

/// The fields that hold a prompt, in the order that a model reads them, and `stream`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Prompt {
    tools: Text,
    system: Text,
    instructions: Text,
    input_extra: Text,
    messages: Text,
    stored_items: StoredItems,
    input: Text,
    input_prefix: Text,
    #[serde(rename = "prompt")]
    plain: Text,
    pub stream: Option<bool>,
}

/// What a gateway has added to a request of the Responses API.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredItems {
    previous: Text,
}

impl Prompt {
    /// All the text, and its opening: up to `bytes` into the first user message, or else into the
    /// turns. If that has a picture, the opening is the picture, whatever is asked about it.
    pub fn flatten(mut self, bytes: usize) -> (Vec<u8>, Range<usize>) {
        if self.input.is_string {
            // It is stored as a user's message, and the next turn begins with that.
            self.input.bytes.splice(..0, *b"user");
            self.input.first_user = Some((0, self.input.bytes.len()));
        }
        let preamble = [self.tools, self.system, self.instructions, self.input_extra];
        let mut text = preamble.map(|field| field.bytes).concat();
        let (start, mut first) = (text.len(), None);
        for turns in
            [self.messages, self.stored_items.previous, self.input, self.input_prefix, self.plain]
        {
            let user = turns.first_user.map(|(start, end)| text.len() + start..text.len() + end);
            first = first.or(user);
            text.extend(turns.bytes);
        }
        let first = first.unwrap_or(start..text.len());
        let picture = pictures::first_in(&text, first.clone());
        (text, picture.unwrap_or(0..first.end.min(first.start + bytes)))
    }
}

/// The strings and token ids of one field, end to end.
#[derive(Default)]
struct Text {
    bytes: Vec<u8>,
    is_string: bool,
    /// Where the first of its items with the role `user` starts and ends.
    first_user: Option<(usize, usize)>,
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut text = Self::default();
        Append { text: &mut text, is_field: true }.deserialize(deserializer)?;
        Ok(text)
    }
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
enum Key {
    Role,
    /// Clients move this marker from turn to turn, and no model reads it.
    CacheControl,
    #[serde(other)]
    Other,
}

/// Adds a value to the text, and says whether it is a user's message.
struct Append<'a> {
    text: &'a mut Text,
    is_field: bool,
}

impl Append<'_> {
    fn inner(&mut self) -> Append<'_> {
        Append { text: self.text, is_field: false }
    }
}

impl<'de> DeserializeSeed<'de> for Append<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Append<'_> {
    type Value = bool;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_str<E>(self, string: &str) -> Result<bool, E> {
        self.text.is_string = self.is_field;
        around_stamps(string).for_each(|part| self.text.bytes.extend_from_slice(part.as_bytes()));
        Ok(false)
    }

    fn visit_u64<E>(self, token: u64) -> Result<bool, E> {
        self.text.bytes.extend_from_slice(&(token as u32).to_le_bytes());
        Ok(false)
    }

    fn visit_i64<E: serde::de::Error>(self, _: i64) -> Result<bool, E> {
        self.visit_u64(0)
    }

    fn visit_f64<E: serde::de::Error>(self, _: f64) -> Result<bool, E> {
        self.visit_u64(0)
    }

    fn visit_bool<E>(self, _: bool) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_unit<E>(self) -> Result<bool, E> {
        Ok(false)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<bool, A::Error> {
        let mut start = self.text.bytes.len();
        while let Some(is_user) = items.next_element_seed(self.inner())? {
            let end = self.text.bytes.len();
            if is_user && self.is_field {
                self.text.first_user.get_or_insert((start, end));
            }
            start = end;
        }
        Ok(false)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<bool, A::Error> {
        let mut is_user = false;
        while let Some(key) = fields.next_key()? {
            let start = self.text.bytes.len();
            if let Key::CacheControl = key {
                fields.next_value::<IgnoredAny>()?;
                continue;
            }
            fields.next_value_seed(self.inner())?;
            is_user |= matches!(key, Key::Role) && self.text.bytes[start..] == *b"user";
        }
        Ok(is_user)
    }
}
