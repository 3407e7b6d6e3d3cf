//! A client's own JSON, such as a schema or a call's arguments, which is carried and not read.

use std::cell::Cell;
use std::fmt;

use penstock_budget::{Refusal, Tally};
use penstock_policy::numerals;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Deserializer, Value};

use super::error::{ReadError, Reading};
use super::json::{BLOCK_BYTES, Json};

/// A JSON object, with its keys in order.
pub type Object = serde_json::Map<String, Value>;

/// An entry takes 104 bytes and a place in a hash table, and the map may have doubled for it.
const ENTRY_BYTES: usize = 280;
/// A map starts with room for three.
const MAP_BYTES: usize = 160;

impl Json<'_> {
    /// As [`Self::opaque`], for a schema, whose [`numerals`] must keep their digits.
    pub fn exact(self) -> Reading<Value> {
        let bytes = numerals::carried_bytes(self.text);
        self.tally.charge(bytes)?;
        let tree = self.with_text(&numerals::carried(self.text)).opaque();
        self.tally.release(bytes);
        tree
    }

    /// The value as a tree. Its text need not have been checked or mended.
    pub fn opaque(self) -> Reading<Value> {
        self.check_texts()?;
        let text = Self::mend(self.text, self.tally)?;
        // The parser copies a string that has escapes into a buffer of its own.
        let buffer = if self.text.contains('\\') { 3 * self.text.len() } else { 0 };
        self.tally.charge(buffer)?;
        let (refusal, mut parser) = (Cell::new(None), Deserializer::from_str(&text));
        let tree = Tree { json: self, refusal: &refusal }.deserialize(&mut parser);
        let tree = tree.and_then(|tree| parser.end().map(|()| tree));
        drop(parser);
        self.tally.release(buffer);
        tree.map_err(|cause| refusal.get().map_or(ReadError::Syntax(cause.to_string()), Into::into))
    }
}

/// Adds an entry to an object, which is charged for first.
pub fn insert(tally: &Tally, object: &mut Object, key: &str, value: Value) -> Result<(), Refusal> {
    let first = if object.is_empty() { MAP_BYTES } else { 0 };
    tally.charge(first + ENTRY_BYTES + key.len() + BLOCK_BYTES)?;
    object.insert(key.into(), value);
    Ok(())
}

/// Builds a [`Value`], and charges for each part as it goes.
#[derive(Clone, Copy)]
struct Tree<'t> {
    json: Json<'t>,
    refusal: &'t Cell<Option<Refusal>>,
}

impl Tree<'_> {
    fn stop<E: de::Error>(self) -> impl FnOnce(Refusal) -> E {
        move |refusal| {
            self.refusal.set(Some(refusal));
            E::custom(refusal)
        }
    }
}

impl<'de> DeserializeSeed<'de> for Tree<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Tree<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    /// It is charged as it is written, since its later copies are JSON text again.
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        let escapes = text.bytes().filter(|byte| *byte < b' ').count();
        self.json.tally.charge(text.len() + 5 * escapes + BLOCK_BYTES).map_err(self.stop())?;
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(item) = items.next_element_seed(self)? {
            self.json.push(&mut list, item).map_err(self.stop())?;
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Object::new();
        while let Some((Value::String(key), value)) = entries.next_entry_seed(self, self)? {
            let first = if object.is_empty() { MAP_BYTES } else { 0 };
            self.json.tally.charge(first + ENTRY_BYTES).map_err(self.stop())?;
            object.insert(key, value);
        }
        Ok(object.into())
    }
}
