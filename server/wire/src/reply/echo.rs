//! `generation_settings`, which a request's answers share.

use penstock_policy::TokenBias;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::read::Object;

pub struct Echo {
    /// Those of `seed` and `logit_bias` only hold their places.
    pub entries: Object,
    pub biases: Vec<TokenBias>,
}

/// The echo as one answer has it.
pub(super) struct Seeded<'a> {
    pub echo: &'a Echo,
    /// Absent if it is random.
    pub seed: Option<u32>,
}

impl Seeded<'_> {
    /// Writes the entry `name`, if there is one, under `key`.
    pub fn write<M: SerializeMap>(
        &self,
        name: &str,
        key: &str,
        map: &mut M,
    ) -> Result<(), M::Error> {
        match (name, self.seed, self.echo.entries.get(name)) {
            ("seed", Some(seed), _) => map.serialize_entry(key, &seed),
            ("logit_bias", ..) => map.serialize_entry(key, &self.echo.biases),
            (.., Some(value)) => map.serialize_entry(key, value),
            _ => Ok(()),
        }
    }
}

impl Serialize for Seeded<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.echo.entries.keys().try_for_each(|name| self.write(name, name, &mut map))?;
        map.end()
    }
}
