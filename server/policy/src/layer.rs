//! Layers from requests and model metadata, and how layers stack.

use serde_json::{Map, Value};

use crate::flags::FlagValue;
use crate::kinds::Reading;
use crate::parameter::Source;
use crate::{Mode, PARAMETERS, Parameter, PolicyError, SamplingLayer, Settings};

impl SamplingLayer {
    /// Reads the sampler fields of a request body, as leniently as llama-server does. Other keys
    /// are left for the caller, and null means absent.
    pub fn from_request(body: &Map<String, Value>) -> Result<Self, PolicyError> {
        let mut layer = Self::default();
        for row in PARAMETERS {
            let given = |field| Some((field, body.get(field).filter(|value| !value.is_null())?));
            if let Some((field, value)) = row.fields().find_map(given) {
                layer
                    .read_field(row, value)
                    .map_err(|reason| PolicyError::Field { field, reason })?;
            }
        }
        Ok(layer)
    }

    /// Sets one row as a request would, or gives the reason to refuse the value.
    pub fn read_field(&mut self, row: &Parameter, value: &Value) -> Result<(), String> {
        row.slot.read(Source::Request(value), row, self)?;
        if matches!(row.field, "grammar" | "json_schema") {
            self.check_constraint()
        } else {
            Ok(())
        }
    }

    /// Reads a model's `general.sampling.*` metadata, with or without that prefix, each value as it
    /// prints. An unusable value is logged and skipped, since the user cannot change it.
    pub fn from_metadata<K: AsRef<str>, V: ToString>(
        entries: impl IntoIterator<Item = (K, V)>,
    ) -> Self {
        let mut layer = Self::default();
        for (key, value) in entries {
            let key = key.as_ref().trim_start_matches("general.sampling.");
            let Some(row) = PARAMETERS.iter().find(|row| row.metadata_key == Some(key)) else {
                continue;
            };
            let printed = value.to_string();
            let raw = printed.trim_matches('"');
            // Models write -1 for the whole history, as the offline commands do.
            let flag = FlagValue { flag: &row.flags[0], raw, mode: Mode::Offline, escapes: false };
            if let Err(reason) = row.slot.read(Source::Flag(flag), row, &mut layer) {
                tracing::warn!("ignoring the model's general.sampling.{key}: {reason}");
            }
        }
        layer
    }

    /// Lays `upper` over this layer: whatever it sets wins, and a list is replaced whole.
    pub fn merge(&mut self, upper: &Self) {
        if upper.sets_constraint() {
            (self.grammar, self.json_schema) = (None, None);
        }
        for row in PARAMETERS {
            row.slot.merge(upper, self);
        }
    }

    /// Each parameter that the layer sets, with the value that a request would send in the
    /// parameter's `field` to the same effect.
    pub fn request_values(&self) -> Vec<(&'static Parameter, Value)> {
        let mut settings = Settings::default();
        settings.overlay(self);
        let set = PARAMETERS.iter().filter(|row| row.slot.is_set(self));
        set.map(|row| (row, row.request_value(&settings))).collect()
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// A grammar and a schema are two ways to give one constraint, so either replaces both.
    pub(crate) fn sets_constraint(&self) -> bool {
        self.grammar.is_some() || self.json_schema.is_some()
    }

    pub(crate) fn check_constraint(&self) -> Reading<()> {
        if self.grammar.is_some() && self.json_schema.is_some() {
            return Err(TWO_CONSTRAINTS.into());
        }
        Ok(())
    }
}

pub(crate) const TWO_CONSTRAINTS: &str = "give either a grammar or a JSON schema, not both";
