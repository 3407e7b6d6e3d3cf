//! The strict reader of a mapping with a few fixed keys, as `declaration` is for `sampling`.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::declaration::{Key, meant_parameter};
use crate::kinds::Reading;
use crate::suggest::{closest, did_you_mean};

const MERGE_KEY: &str = "<<";

/// Each key is optional while it is read, so that YAML's merge key can supply it.
pub(crate) trait Mapping: Default {
    /// What to call it in an error, with its article.
    const NAME: &str;
    const KEYS: &[&str];

    /// Reads the value of `key`, which is one of [`Self::KEYS`].
    fn read<'de, A: MapAccess<'de>>(&mut self, key: &str, map: &mut A) -> Result<(), A::Error>;

    /// Takes from `merged` whatever was not given.
    fn inherit(&mut self, merged: Self);

    /// What must hold once every key is read.
    fn check(&self) -> Reading<()> {
        Ok(())
    }
}

pub(crate) fn read<'de, T: Mapping, D: Deserializer<'de>>(source: D) -> Result<T, D::Error> {
    source.deserialize_map(Reader { is_whole: true, mapping: PhantomData })
}

struct Reader<T> {
    /// A mapping that is merged into another need not pass the check alone.
    is_whole: bool,
    mapping: PhantomData<T>,
}

impl<'de, T: Mapping> Visitor<'de> for Reader<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}, with the keys {}", T::NAME, T::KEYS.join(", "))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<T, A::Error> {
        let (mut own, mut merged, mut seen) = (T::default(), Vec::new(), Vec::new());
        while let Some(key) = map.next_key_seed(Key { seen: &mut seen, find: find::<T> })? {
            if key == MERGE_KEY {
                merged = match map.next_value()? {
                    serde_yaml::Value::Sequence(sources) => sources,
                    source => vec![source],
                };
            } else {
                own.read(key, &mut map)?;
            }
        }
        for source in merged {
            let part = source.deserialize_map(Self { is_whole: false, ..self });
            own.inherit(part.map_err(de::Error::custom)?);
        }
        if self.is_whole {
            own.check().map_err(de::Error::custom)?;
        }
        Ok(own)
    }
}

fn find<T: Mapping>(key: &str) -> Reading<&'static str> {
    if let Some(known) = T::KEYS.iter().chain([&MERGE_KEY]).find(|known| **known == key) {
        return Ok(known);
    }
    let sampler_setting = || meant_parameter(key).filter(|_| T::KEYS.contains(&"sampling"))?.path();
    let meant = closest(key, T::KEYS.iter().map(|&name| (name, name.to_owned())));
    let hint = did_you_mean(meant.or_else(sampler_setting).as_deref());
    Err(format!("unknown key {key:?}{hint}; the keys of {} are {}", T::NAME, T::KEYS.join(", ")))
}

/// A value that is validated while the reader is still on it, so that a refusal gets its line.
pub(crate) struct Validated<T>(pub T);

pub(crate) trait Scalar: Sized {
    const EXPECTED: &str;

    fn from_value(value: &serde_json::Value) -> Reading<Self>;
}

impl<'de, T: Scalar> Deserialize<'de> for Validated<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Validator(PhantomData)).map(Self)
    }
}

struct Validator<T>(PhantomData<T>);

fn validate<T: Scalar, E: de::Error>(value: impl Into<serde_json::Value>) -> Result<T, E> {
    T::from_value(&value.into()).map_err(E::custom)
}

impl<T: Scalar> Visitor<'_> for Validator<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(T::EXPECTED)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<T, E> {
        validate(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<T, E> {
        validate(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<T, E> {
        validate(value)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<T, E> {
        validate(value)
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<T, E> {
        validate(value)
    }
}
