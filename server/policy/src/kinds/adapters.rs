//! How much of each `LoRA` adapter a request takes.

use serde_json::{Value, json};

use super::number::as_written;
use super::{
    Kind, MAX_COUNT, MAX_DECLARED_MAGNITUDE, Reading, Setting, check_length, declared_list,
    expected, wrong_type,
};
use crate::Parameter;
use crate::flags::FlagValue;
use crate::lists::repeated;

/// `id` counts the adapters that the server loaded, from 0.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct AdapterUse {
    pub id: usize,
    pub scale: f32,
}

impl AdapterUse {
    /// Reads `[{id, scale}]` as a request has it, where a missing scale is 0.
    pub fn list(value: &Value) -> Result<Vec<Self>, String> {
        let entries = value.as_array().ok_or_else(|| wrong_type("array", value))?;
        entries.iter().map(Self::read).collect()
    }

    fn read(entry: &Value) -> Reading<Self> {
        let id = entry["id"].as_u64().filter(|&id| id <= MAX_COUNT as u64);
        let scale = if entry["scale"].is_null() { Some(0.0) } else { entry["scale"].as_f64() };
        match id.zip(scale.filter(|scale| scale.abs() <= MAX_DECLARED_MAGNITUDE)) {
            Some((id, scale)) => Ok(Self { id: id as usize, scale: scale as f32 }),
            None => Err(expected(FORM, entry)),
        }
    }
}

const FORM: &str = "an adapter's id and a scale within ±1000000, as in {\"id\": 0, \"scale\": 1}";

impl Setting for Vec<AdapterUse> {
    const KIND: Kind = Kind::Adapters;

    fn from_request(value: &Value, _: &Parameter) -> Reading<Option<Self>> {
        Ok(Some(AdapterUse::list(value)?).filter(|uses| !uses.is_empty()))
    }

    fn from_declaration(value: &Value, _: &Parameter) -> Reading<Self> {
        let uses = declared_list(value, "[{id: 0, scale: 1}]", |entry| {
            let is_whole = entry.as_object().is_some_and(|keys| keys.len() == 2);
            if !is_whole || entry["scale"].is_null() {
                return Err(expected(FORM, entry));
            }
            AdapterUse::read(entry)
        })?;
        match repeated(&uses, |used| used.id) {
            Some(id) => Err(format!("lists the adapter {id} a second time")),
            // In a request that would mean "as the lower layers say", so the gate could not state it.
            None if uses.is_empty() => {
                Err("is empty; for no adapter, give one a scale of 0".into())
            }
            None => Ok(uses),
        }
    }

    fn from_flag(_: FlagValue, _: Option<&Self>, _: &Parameter) -> Reading<Option<Self>> {
        Err("the flags that load adapters give their scales".into())
    }

    fn to_declaration(&self) -> Value {
        self.iter().map(|used| json!({"id": used.id, "scale": as_written(used.scale)})).collect()
    }

    fn check(&self, row: &Parameter) -> Reading<()> {
        check_length(self.len(), row)
    }
}
